"""A shop's lists beside what it would otherwise use: their quality, `update`, and one request.

python benchmarks/shop.py DATA [ROW ...] [--rows 25000000] [--release PIPELINE]

DATA is a folder with online-retail/events.csv.xz, beauty/events.csv.gz, beauty/items.csv and
ml-latest-small. PIPELINE is that folder of release 0.1.0. With no ROW, all are run.
Nothing is tuned on the events that it is judged on.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from functools import cache, partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from pyarrow import csv
from scipy import sparse

from dlsrank import Recommender
from harness import compare, dlsrank

TOP = 10
RELEASE_MILLISECONDS = 13.0
TUNING_DATE, DATE = pd.Timestamp("2011-10-01"), pd.Timestamp("2011-11-01")
WEEK = pd.Timedelta(days=7)
ORDERINGS = list(product(("orders", "quantity"), ("latest", "quantity", "buyers")))
ALS_SETTINGS = list(product((8, 16, 32, 64), (1, 10, 100), (0, 1, 4)))


@cache
def retail(data):
    """Customers' purchases, without guests and returns."""
    names = {"CustomerID": "user", "StockCode": "item", "Quantity": "quantity"}
    names |= {"InvoiceDate": "time", "Description": "title"}
    lines = pd.read_csv(data / "online-retail/events.csv.xz", parse_dates=["InvoiceDate"])
    lines = lines.rename(columns=names)[list(names.values())].dropna(subset="user")
    return lines[lines.quantity > 0].astype({"user": int})


def cut(events, date, new_only=False):
    """The events before the date, and the pairs that their users have from it on."""
    train, later = events[events.time < date], events[events.time >= date]
    truth = later.loc[later.user.isin(train.user), ["user", "item"]].drop_duplicates()
    return train, truth[~pairs(truth).isin(pairs(train))] if new_only else truth


def pairs(frame):
    return pd.MultiIndex.from_frame(frame[["user", "item"]])


def ndcg(lists, truth):
    """Over the users of `truth`. Each user's rows in `lists` are in order."""
    discounts = 1 / np.log2(np.arange(TOP) + 2)
    lists = lists.groupby("user").head(TOP)
    gains = discounts[lists.groupby("user").cumcount()] * pairs(lists).isin(pairs(truth))
    ideals = truth.groupby("user").size().clip(upper=TOP).map(lambda n: discounts[:n].sum())
    sums = pd.Series(gains).groupby(lists.user.to_numpy()).sum()
    return float((sums.reindex(ideals.index, fill_value=0) / ideals).mean())


def matrix(rows, columns):
    """How often each pair occurs, with the ids of the rows and of the columns."""
    (row_codes, row_ids), (codes, ids) = pd.factorize(rows), pd.factorize(columns)
    return sparse.csr_matrix((np.ones(len(rows), "f"), (row_codes, codes))), row_ids, ids


def as_lists(users, items):
    """From a row of items per user."""
    return pd.DataFrame({"user": np.repeat(users, items.shape[1]), "item": items.ravel()})


def fitted_als(counts, factors=64, ridge=100.0, alpha=1.0):
    from implicit.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):  # as implicit asks: it brings its own threads
        model = AlternatingLeastSquares(factors, ridge, 1.0, iterations=15, random_state=0)
        confidences = counts.copy()
        confidences.data = 1 + alpha * np.log1p(counts.data)
        model.fit(confidences, show_progress=False)
    return model


def als_ndcg(train, truth, settings):
    counts, users, items = matrix(train.user, train.item)
    rows = users.get_indexer(truth.user.unique())
    best, _ = fitted_als(counts, *settings).recommend(rows, counts[rows], N=TOP)
    return ndcg(as_lists(users[rows], items.to_numpy()[best]), truth)


def most_bought_ndcg(train, truth, ordering):
    """Each customer's own items in this ordering, and then the best sellers."""
    own = train.groupby(["user", "item"], as_index=False).agg(
        orders=("time", "nunique"), quantity=("quantity", "sum"), latest=("time", "max")
    )
    own["buyers"] = own.item.map(buyers := own.item.value_counts())
    own = own.sort_values(list(dict.fromkeys(ordering)), ascending=False)[["user", "item"]]
    users = truth.user.unique()
    sellers = as_lists(users, np.tile(buyers.index[:TOP], (len(users), 1)))
    return ndcg(pd.concat([own, sellers]).drop_duplicates(), truth)


def buy_again(arguments):
    train, truth = cut(retail(arguments.data), DATE)
    inner = cut(train, TUNING_DATE)
    best = max(ORDERINGS, key=lambda ordering: most_bought_ndcg(*inner, ordering))
    peer = f"Most bought, by {' and '.join(best)}", most_bought_ndcg(train, truth, best)
    ours = Recommender(include_seen=True).fit(train).recommend(truth.user)
    yield "Buying again, NDCG@10", ndcg(ours, truth), *peer, ">=", 1.06


def new_to_them(arguments):
    train, truth = cut(retail(arguments.data), DATE, new_only=True)
    inner = cut(train, TUNING_DATE, new_only=True)
    best = arguments.als or max(ALS_SETTINGS, key=lambda settings: als_ndcg(*inner, settings))
    peer = f"`implicit` ALS {best}", als_ndcg(train, truth, best)
    ours = Recommender("date").fit(train).recommend(truth.user)
    yield "Items new to the customer, NDCG@10", ndcg(ours, truth), *peer, ">=", 1.15


def new_items(arguments):
    events = pd.read_csv(arguments.data / "beauty/events.csv.gz")
    catalogue = pd.read_csv(arguments.data / "beauty/items.csv")
    withheld = catalogue.item.sample(frac=0.1, random_state=0).to_numpy()
    train = events[~events.item.isin(withheld)]
    truth = events[events.item.isin(withheld) & events.user.isin(train.user)]
    ours = Recommender().fit(train, items=catalogue).recommend(truth.user, only_items=withheld)
    # The sum of an item's cosines with those of the history, with rare tags weighing more or not.
    tagged = catalogue.assign(tags=catalogue.tags.fillna("").str.split("|")).explode("tags")
    tags, items, _ = matrix(tagged.item, tagged.tags)
    counts, users, had = matrix(train.user, train.item)
    asked, peers = truth.user.unique(), []
    for weights in np.ones(tags.shape[1]), np.log(len(items) / tags.getnnz(axis=0)):
        rows = tags @ sparse.diags(weights)
        rows = sparse.diags(1 / np.sqrt(rows.power(2).sum(axis=1).A1)) @ rows
        profiles = counts[users.get_indexer(asked)] @ rows[items.get_indexer(had)]
        scores = (profiles @ rows[items.get_indexer(withheld)].T).toarray()
        peers.append(ndcg(as_lists(asked, withheld[np.argsort(-scores)[:, :TOP]]), truth))
    yield "Withheld items, NDCG@10", ndcg(ours, truth), "Tag similarity", max(peers), ">=", 1.0


def update_quality(arguments):
    """A week of daily updates, judged on the week after. Figures are gains over the stale model."""
    events = retail(arguments.data)
    events = events[events.time < DATE + 2 * WEEK]
    for include_seen, kind in (True, "all"), (False, "new"):
        known, truth = cut(events, DATE + WEEK, new_only=not include_seen)
        model, retrained = (
            Recommender("date", include_seen=include_seen).fit(own)
            for own in (known[known.time < DATE], known)
        )
        stale, recent = ndcg(model.recommend(truth.user), truth), known[known.time >= DATE]
        for _, day in recent.groupby(recent.time.dt.date):
            model.update(day)
        ours, best = (ndcg(own.recommend(truth.user), truth) - stale for own in (model, retrained))
        yield f"`update`, gain on {stale:.4f} for {kind} items", ours, "Retrained", best, ">=", 0.5


def update_time(arguments):
    """On a late day of synthetic ratings. Both commands write lists, and neither measures."""
    with tempfile.TemporaryDirectory() as folder:
        whole, log, day, out = (
            f"{folder}/{n}" for n in ("all.parquet", "log.csv", "day.csv", "out")
        )
        dlsrank("synth", "ratings", "--rows", arguments.rows, "--out", whole, "--quiet")
        table = pq.read_table(whole)
        times = np.asarray(table.column(3))
        is_late = times > np.quantile(times, 0.99, method="lower")
        is_day = is_late & (times <= times[is_late].min() + 86_400)
        csv.write_csv(table.filter(~is_late), log)
        csv.write_csv(table.filter(is_day), day)
        del table, times
        run = dlsrank("run", log, "--out", out, "--holdout", 0, "--quiet")
        ours = dlsrank("update", out, day, "--quiet")
    work = f"`update` with {is_day.sum():,} ratings, seconds"
    yield work, ours.seconds, "`run --holdout 0`", run.seconds, "<=", 0.1


def milliseconds(ask, requests):
    """The median, once each request has been made before."""

    def timed(request):
        started = time.perf_counter()
        ask(request)
        return 1000 * (time.perf_counter() - started)

    return float(np.median([timed(request) for request in 2 * requests][len(requests) :]))


def films(data):
    """Ratings, a model of them, and some of their users."""
    ratings = pd.read_csv(
        data / "ml-latest-small/ratings.csv", dtype={"userId": str, "movieId": str}
    )
    model = Recommender().fit(data / "ml-latest-small")
    return ratings, model, ratings.userId.unique()[::3].tolist()


def user_milliseconds(model, users):
    return milliseconds(lambda user: model.recommend([user]), users)


def latency(arguments):
    ratings, model, users = films(arguments.data)
    peer = "0.1.0, as once measured", RELEASE_MILLISECONDS
    if arguments.release:
        script = "from shop import *; print(user_milliseconds(*films(Path(sys.argv[1]))[1:]))"
        paths = os.pathsep.join(map(str, [arguments.release, Path(__file__).parent]))
        command = [sys.executable, "-c", script, arguments.data]
        peer = (
            "0.1.0",
            float(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": paths})),
        )
    baskets = ratings.groupby("userId").movieId.agg(lambda own: own[:3].tolist())[users].tolist()
    ours = user_milliseconds(model, users)
    yield "A user's list, ms", ours, *peer, "<=", 0.1
    for reasons, work in (False, "A basket's list, ms"), (True, "The same with reasons, ms"):
        ask = partial(model.recommend_from, reasons=reasons)
        yield work, milliseconds(ask, baskets), *peer, "<=", 0.1
    counts, ids, _ = matrix(ratings.userId, ratings.movieId)
    als, rows = fitted_als(counts), ids.get_indexer(users).tolist()
    theirs = milliseconds(lambda row: als.recommend(row, counts[row], N=TOP), rows)
    yield "A user's list, ms", ours, "`implicit` ALS, as codes", theirs, None, None


ROWS = {
    row.__name__.replace("_", "-"): row
    for row in (buy_again, new_to_them, new_items, update_quality, update_time, latency)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument(
        "--als", type=int, nargs=3, help="its factors, ridge and alpha, to skip tuning"
    )
    parser.add_argument("--rows", type=int, default=25_000_000, help="of ratings, for update-time")
    parser.add_argument("--release", type=Path, help="the pipeline folder of release 0.1.0")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(ROWS):
        parser.error(f"{unknown.pop()} is none of {', '.join(ROWS)}")
    compare(row for name in arguments.names or ROWS for row in ROWS[name](arguments))


if __name__ == "__main__":
    main()
