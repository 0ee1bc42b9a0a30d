"""A messy log gives the events that plain pandas finds, by every way in."""

from itertools import cycle, pairwise
from typing import NamedTuple

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import dlsrank
from dlsrank import prepare
from dlsrank.readers.files import limits
from dlsrank.recommend.model.stored import open_model
from dlsrank.storage.ratings import RatingsStore
from stored_events import events_of

ROWS, DAY, START = 150, 86_400, 1_578_528_000  # 9 January 2020
PAIR = ["user", "item"]
WEIGHTS = {"view": 1, "purchase": 4, "refund": -5, "poke": 2, "wave": 7}


def dated(seconds, layout):
    return pd.to_datetime(seconds, unit="s").strftime(layout)


# For each way to write times: the first time, the step between two, and how they are spelled.
TIMES = {
    "relative": (10, 3001, lambda seconds: seconds),  # these pass through a spreadsheet's days
    "compact": (START, DAY, lambda seconds: dated(seconds, "%Y%m%d").astype(int)),
    "worded": (START, 40_001, lambda seconds: dated(seconds, "%d %b %Y %H:%M:%S")),
    "day first": (START, DAY, lambda seconds: dated(seconds, "%d/%m/%Y")),
}


class Case(NamedTuple):
    """The `log` as it was exported, and its `events` as plain pandas reads them."""

    log: pd.DataFrame
    options: dict
    events: pd.DataFrame
    summed: bool
    seed: int

    def pairs(self):
        """The value of each user and item that has one."""
        values = self.events.dropna().groupby(PAIR).value
        return (values.sum() if self.summed else values.last()).to_dict()

    def cuts(self, count):
        inner = np.random.default_rng(self.seed).integers(ROWS // 2, ROWS, count - 1)
        return [0, *sorted(inner), ROWS]

    def partitioned(self):
        """The first partitions are empty and tiny, and so settle nothing."""
        pieces = [self.log[start:stop] for start, stop in pairwise([0, 0, 2, *self.cuts(3)[1:]])]
        with dask.config.set({"dataframe.convert-string": False}):
            return dd.from_map(lambda n: pieces[n], range(len(pieces)), meta=self.log[:0])

    def batches(self, folder):
        """Overlapping exports, as files and frames. Ids are floats only where there are guests."""
        for number, (start, stop) in enumerate(pairwise(self.cuts(4))):
            batch = self.log[max(0, start - 8 - number) : stop]
            if (number + self.seed) % 2:
                batch = batch.dropna(subset="user").astype({"user": int})
            batch.to_csv(path := folder / f"batch{number}.csv", index=False)
            yield batch if (number + self.seed) % 3 == 0 else path


def messy_case(seed, kind, times):
    rng, (first, step, spelled) = np.random.default_rng(seed), TIMES[times]
    seconds = first + step * np.sort(rng.integers(0, 22, ROWS))
    users, items = rng.integers(1, 13, ROWS).astype(float), rng.integers(100, 110, ROWS)
    users[-8:] += 20 * rng.integers(0, 2, 8)  # newcomers
    log = pd.DataFrame({"user": users, "item": items.astype(str), "time": spelled(seconds)})
    log["user"] = log.user.mask(rng.random(ROWS) < 0.06).mask(rng.random(ROWS) < 0.05, -1)
    log["item"] = log.item.mask(rng.random(ROWS) < 0.2, log.item + ".0")
    log["item"] = log.item.mask(items == 109, "0109").mask(rng.random(ROWS) < 0.04, "(not set)")
    log["status"] = rng.choice(["paid", "Shipped", "cancelled"], ROWS, p=[0.5, 0.4, 0.1])
    options = {"where": "status=paid,shipped", "missing_id": ["user=-1", "(not set)"]}
    if kind == "type":
        log[kind] = rng.choice(["view", "purchase", "refund"], ROWS, p=[0.5, 0.35, 0.15])
        log.loc[ROWS - 3 :, kind] = "poke"  # the first batches have none, and no row has a wave
        values = log[kind].map(WEIGHTS)
        options["event_weights"] = "purchase=4,poke=2,wave=7"
    else:
        values = pd.Series(rng.choice([1, 2, 3, 4, 5] if kind == "rating" else [-1, 1, 2, 6], ROWS))
        log[kind] = values = values.mask(rng.random(ROWS) < 0.1)
    kept = (log.user > 0) & (log.item != "(not set)") & (log.status != "cancelled")
    events = pd.DataFrame({"value": values, "time": seconds}, dtype=float)[kept]
    return Case(log, options, with_plain_ids(log[kept][PAIR].join(events)), kind != "rating", seed)


def plain(ids):
    return [str(label).removesuffix(".0") for label in ids]


def with_plain_ids(rows):
    return rows.assign(user=plain(rows.user), item=plain(rows.item))


def assert_same(rows, expected):
    tables = (pd.DataFrame(table, columns=[*PAIR, "value", "time"]) for table in (rows, expected))
    found, wanted = (sorted(with_plain_ids(t).fillna(np.inf).to_numpy().tolist()) for t in tables)
    assert found == wanted


def assert_holds(store, case):
    assert_same(events_of(store), case.events)
    users, items, pairs = plain(store.user_ids().to_pylist()), plain(store.item_ids()), {}
    assert (len(set(users)), len(set(items))) == (len(users), len(items))
    for chunk in map(store.chunk, range(store.n_chunks)):
        rows = zip(chunk.users, chunk.items, chunk.ratings, strict=True)
        pairs |= {(users[user], items[item]): value for user, item, value in rows}
    assert pairs == case.pairs()


# Each kind of value with two ways to write times, and each of those at least once.
KINDS = ["rating", "quantity", "type"] * 2
CASES = [(seed, *how) for seed, how in enumerate(zip(KINDS, cycle(TIMES)))]


@pytest.fixture(params=CASES, ids=lambda case: " ".join(case[1:]))
def case(request):
    return messy_case(*request.param)


def test_files_and_frames_give_the_same_events(case, tmp_path, monkeypatch):
    case.log.to_csv(csv := tmp_path / "log.csv", index=False)
    case.log.to_parquet(parquet := tmp_path / "log.parquet", row_group_size=40)

    def check(source):
        dlsrank.ingest(source, tmp_path / "log.zarr", overwrite=True, **case.options)
        assert_holds(RatingsStore.open(tmp_path / "log.zarr"), case)
        rows = dlsrank.read_ratings(source, **case.options).compute()
        rows["time"] = (rows.time - pd.Timestamp(0)).dt.total_seconds()
        assert_same(rows.to_numpy().tolist(), case.events.dropna())

    for source in csv, parquet, case.log, case.partitioned():
        check(source)
    for name, size in {"BLOCK_BYTES": 900, "PARTITION_BLOCKS": 2, "PARTITION_ROWS": 40}.items():
        monkeypatch.setattr(limits, name, size)
    for source in csv, parquet:
        check(source)


def test_overlapping_batches_give_the_same_events(case, tmp_path):
    first, *later = case.batches(tmp_path)
    dlsrank.ingest(first, store := tmp_path / "log.zarr", **case.options)
    for batch in later:
        dlsrank.append(store, batch)
    assert_holds(RatingsStore.open(store), case)


@pytest.mark.parametrize("how", CASES[:3], ids=lambda case: " ".join(case[1:]))
def test_updates_give_the_same_events(how, tmp_path):
    first, *later = (case := messy_case(*how)).batches(tmp_path)
    model = dlsrank.Recommender().fit(first, **case.options)
    model.save(saved := tmp_path / "model.zarr")
    for batch in later:
        model.update(batch)
        dlsrank.update(saved, batch)
    for updated in model, saved:
        assert_holds(open_model(updated).log, case)


@pytest.mark.parametrize("lazy", [False, True])
def test_prepare_sees_the_same_events(case, lazy):
    frame, events, pairs = case.partitioned() if lazy else case.log, case.events, case.pairs()
    matrix, users, items = prepare.to_sparse(frame, **case.options)
    entries = matrix.tocoo()
    ids = zip(plain(users[entries.row]), plain(items[entries.col]), strict=True)
    assert dict(zip(ids, entries.data, strict=True)) == pairs

    filters, date = (
        {name: case.options[name] for name in ("where", "missing_id")},
        events.time.median(),
    )
    coded, users, items = prepare.encode(frame, **filters)
    labelled, coded, core, (train, test) = dask.compute(
        prepare.negatives(frame, 0, **case.options),
        coded,
        prepare.k_core(frame, 6, **filters),
        prepare.split(frame, date=date, keep_newcomers=True, **filters),
    )
    liked = [pair for pair, value in pairs.items() if value > 0]
    assert sorted(zip(plain(labelled.user), plain(labelled.item), strict=True)) == liked
    assert [plain(users[coded.user]), plain(items[coded.item])] == events[
        PAIR
    ].T.to_numpy().tolist()
    is_active = events.user.map(events.dropna().groupby("user").item.nunique()) >= 6
    assert list(core.index) == list(events.index[is_active])
    assert sorted(train.index) == list(events.index[events.time < date])
    assert sorted(test.index) == list(events.dropna().query("time >= @date").index)
