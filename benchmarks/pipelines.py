"""Visitors, single requests and capped lists.

python benchmarks/pipelines.py DATA [sessions visitors request caps] [--earlier] [--folder FOLDER]

DATA is a folder with diginetica/{train,test}.parquet and online-retail/events.csv.xz.
Each test session of Diginetica is given through `events=`, less its last click, which is the truth.
`--earlier` judges on the last sessions of `train` instead, for tuning. The peer is tuned on those.
FOLDER keeps the source of release 0.2.0, which then need not be compiled again.
"""

import argparse
import tempfile
from functools import cache, partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from dlsrank import Recommender
from harness import best_seconds, compare
from regression import both_sides, seconds
from shop import retail

TOP, HIT_RATE, MRR = 20, 0.545, 0.200
RELEASE = "8defda5"
TUNING_SESSIONS, TIMED_USERS, NEAR = 5000, 10_000, 10
# How fast earlier clicks fade, the penalty on popular items, and the weight of a session's own.
RULES = list(product((0.6, 0.8), (0.25, 0.5), (0.3, 1, 3)))


@cache
def diginetica(data, is_earlier):
    """The log, and the sessions to judge on. Each prefix of a session counts as one."""
    train = pd.read_parquet(data / "diginetica/train.parquet")
    if not is_earlier:
        return train, pd.read_parquet(data / "diginetica/test.parquet")
    is_late = train.user > train.user.max() - TUNING_SESSIONS
    train, late = train[~is_late], train[is_late]
    late = late[late.item.isin(train.item)]
    late = late.assign(timestamp=late.groupby("user").cumcount())
    ends = late[late.timestamp > 0].reset_index()[["index", "user", "timestamp"]]
    rows = ends.merge(late, on="user", suffixes=("_end", "")).query("timestamp <= timestamp_end")
    return train, rows.assign(user=rows["index"])[["user", "item", "timestamp"]]


@cache
def session_model(data, is_earlier):
    return Recommender(by="time", include_seen=True).fit(diginetica(data, is_earlier)[0])


def split_last(sessions):
    is_last = ~sessions.user.duplicated(keep="last")
    return sessions[~is_last], sessions[is_last]


def figures(ranks):
    """Hit rate and MRR, from the rank of each session's truth."""
    return float(np.mean(ranks <= TOP)), float(np.mean(np.where(ranks <= TOP, 1 / ranks, 0)))


def rule_figures(train, sessions, rules):
    """The session's own items and those clicked near them, with its latest counting most."""
    shape, users, items = (train.item.max() + 1,) * 2, train.user.to_numpy(), train.item.to_numpy()
    near = sparse.csr_array(shape)
    for gap in range(1, NEAR + 1):
        at = np.flatnonzero((users[gap:] == users[:-gap]) & (items[gap:] != items[:-gap]))
        near += sparse.csr_array((np.full(len(at), gap**-0.5), (items[at], items[at + gap])), shape)
    near, (given, truth) = near + near.T, split_last(sessions)
    sums, ages = near.sum(axis=1) + 1, given.groupby("user").cumcount(ascending=False)
    cells = pd.Index(truth.user).get_indexer(given.user), given.item
    for fading, penalty, own in rules:
        links = near * sums**-penalty
        links = sparse.csr_array(links / (links.sum(axis=1) + 1e-9)[:, None])
        recent = sparse.csr_array((fading**ages, cells), (len(truth), shape[0]))
        scores = (recent @ links + own * recent).tocoo()
        is_true = scores.col == truth.item.to_numpy()[scores.row]
        true = np.bincount(scores.row[is_true], scores.data[is_true], len(truth))
        above, level = (
            np.bincount(scores.row, test(scores.data, true[scores.row]), len(truth))
            for test in (np.greater, np.greater_equal)
        )
        yield figures(np.where(true > 0, (above + 1 + level) / 2, np.inf))


def sessions(arguments):
    source = arguments.data, arguments.earlier
    given, truth = split_last(diginetica(*source)[1])
    lists = session_model(*source).recommend(events=given, top=TOP)
    ours = figures(truth.merge(lists, "left", on=["user", "item"])["rank"].fillna(np.inf))
    tuned = np.array([*rule_figures(*diginetica(arguments.data, True), RULES)])
    best = [RULES[place] for place in tuned.argmax(axis=0)]  # for each figure
    theirs = np.diag([*rule_figures(*diginetica(*source), best)])
    for name, own, rule, peer, least in zip(
        ("Hit rate", "MRR"), ours, best, theirs, (HIT_RATE, MRR), strict=True
    ):
        work = f"{name} at {TOP}, {len(truth):,} sessions"
        yield work, own, f"Own and nearby items {rule}", peer, ">=", 1.0
        yield work, own, "Target", least, None if arguments.earlier else ">=", 1.0


def visitors(arguments):
    """The visitors are sessions that the model lacks, as long as those of the known users."""
    (train, test), model = (
        f(arguments.data, arguments.earlier) for f in (diginetica, session_model)
    )
    sizes = test.groupby("user").size().sample(frac=1, random_state=0)[:TIMED_USERS]
    own = train.groupby("user").size().sample(frac=1, random_state=0)
    visiting, known = (
        s.rename("size").reset_index().assign(turn=s.groupby(s).cumcount().array)
        for s in (sizes, own)
    )
    alike = visiting.merge(known, on=["size", "turn"])
    asked = (None, test[test.user.isin(alike.user_x)]), (alike.user_y, None)
    calls = [partial(model.recommend, who, TOP, events=its) for who, its in asked]
    ours, theirs = np.min([[best_seconds(call, 1) for call in calls] for _ in range(5)], axis=0)
    yield f"Lists for {len(alike):,} visitors, seconds", ours, "Known users", theirs, "<=", 1.0


def request(arguments):
    with tempfile.TemporaryDirectory() as folder:
        sides = both_sides(RELEASE, arguments.folder or Path(folder)).items()
        times = [[seconds("requests", turn, *side) for side in sides] for turn in range(2)]
    then, now = np.min(times, axis=0) * 1000 / 599
    yield "One request on the sample, milliseconds", now, "0.2.0", then, "<=", 1.0


def caps(arguments):
    """An item's kind is the last word of its title, and its range the start of its code.

    Few ranges are popular, so one item of each makes nearly every list ask for more candidates.
    """
    events = retail(arguments.data)
    items = events.drop_duplicates("item")[["item", "title"]]
    items = items.assign(kind=items.title.str.split().str[-1], range=items.item.str[:2])
    model = Recommender(include_seen=True).fit(events.drop(columns="title"), items=items)
    free = best_seconds(model.recommend)
    for name, limit in ("kind", 1), ("range", 3), ("range", 1):
        ours = best_seconds(partial(model.recommend, max_per={name: limit}))
        yield f"All lists with {name}={limit}, seconds", ours, "No cap", free, None, None


ROWS = {row.__name__: row for row in (sessions, visitors, request, caps)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--earlier", action="store_true", help="judge on the sessions for tuning")
    parser.add_argument("--folder", type=Path)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(ROWS):
        parser.error(f"{unknown.pop()} is no row")
    compare(row for name in arguments.names or ROWS for row in ROWS[name](arguments))


if __name__ == "__main__":
    main()
