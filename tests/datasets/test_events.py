"""A store keeps events: their order, their batches and how they are read make no difference."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from dlsrank.datasets.ingest import append, as_store, ingest
from dlsrank.datasets.log import append as appending
from dlsrank.datasets.log import builder
from dlsrank.datasets.log.buckets import places_among
from dlsrank.datasets.options import Filters, IngestOptions
from dlsrank.errors import InputError
from dlsrank.ids import natural_order
from dlsrank.readers import partitions
from dlsrank.readers.files import limits
from dlsrank.readers.options import RatingsOptions
from dlsrank.storage.ratings import RatingsStore
from dlsrank.storage.tally import RatingCounts

WEIGHTS = {"view": 1.0, "purchase": 5.0, "dislike": -1.0}
DAY = 86_400


def random_log(seed, rows=600, value="quantity"):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "user": rng.choice([f"{n}{'' if n % 3 else 'é'}" for n in range(60)], rows),
            "item": (30 * rng.random(rows) ** 3).astype(int).astype(str),
            value: rng.integers(-3, 60, rows) / 10,
            "time": 10**9 + DAY * rng.integers(0, 4, rows),
            "event": rng.choice(list(WEIGHTS), rows),
        }
    )


def by_ids(store, load="events"):
    """Rows with ids and kinds as text, in an order that does not depend on their codes."""
    items, kinds, frames = store.item_ids(), np.array([*store.summary.event_weights]), []
    for index in range(store.n_chunks):
        chunk = getattr(store, load)(index)
        assert (np.diff(chunk.users.astype(int) * len(items) + chunk.items) >= 0).all()
        assert (chunk.user_keys == store.user_keys()[chunk.first_user :][: chunk.n_users]).all()
        columns = {
            "user": store.user_ids(index).take(chunk.users - chunk.first_user).to_pylist(),
            "item": items.take(chunk.items).to_pylist(),
            "value": chunk.ratings,
            "time": chunk.times,
            "kind": None if chunk.kinds is None else kinds[chunk.kinds],
        }
        frames.append(pd.DataFrame(columns))
    return pd.concat(frames).sort_values(["user", "item"], kind="stable", ignore_index=True)


def values(store):
    return by_ids(store, "chunk").set_index(["user", "item"])["value"].to_dict()


def built(source, out, **keywords):
    ingest(source, out, **keywords)
    return RatingsStore.open(out)


def log_of(*rows, columns=("user", "item", "plays")):
    return pd.DataFrame(list(rows), columns=list(columns))


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(builder, "CHUNK_RATINGS", 250)


@pytest.fixture
def small_pieces(monkeypatch):
    """Returns whether each reading was done in pieces."""
    monkeypatch.setattr(builder, "BLOCK_ROWS", 300)
    for name, value in [("BLOCK_BYTES", 2000), ("PARTITION_BLOCKS", 1), ("PARTITION_ROWS", 100)]:
        monkeypatch.setattr(limits, name, value)
    read, outcomes = partitions.read_in_pieces, []

    def watched(*arguments, **keywords):
        outcomes.append((result := read(*arguments, **keywords)) is not None)
        return result

    monkeypatch.setattr(partitions, "read_in_pieces", watched)
    return outcomes


@pytest.mark.parametrize("unused", [[], ["time"], ["quantity", "event"]])
def test_the_order_of_rows_never_changes_a_summed_store(tmp_path, monkeypatch, unused):
    log = random_log(len(unused)).drop(columns=unused)
    given = {} if "event" in unused else {"event_weights": WEIGHTS}
    first = built(log, tmp_path / "a", **given)
    weights = log.get("event", log.user).map(WEIGHTS).fillna(1)
    worth = log.get("quantity", 1) * weights
    worth = worth.mask(weights < 0, -worth.abs())
    assert values(first) == pytest.approx(worth.groupby([log.user, log.item]).sum().to_dict())
    assert first.summary.repeats == log.duplicated(["user", "item"]).sum()
    assert first.summary.returns == ((worth < 0) & (weights > 0)).sum()
    monkeypatch.setattr(builder, "BLOCK_ROWS", 400)
    other = built(log.sample(frac=1, random_state=0), tmp_path / "b", **given)
    assert (other.fingerprint, other.summary) == (first.fingerprint, first.summary)
    assert built(first.path, tmp_path / "c").fingerprint == first.fingerprint


@pytest.mark.parametrize("value", ["quantity", "rating"])
def test_appending_equals_ingesting_all_at_once(tmp_path, small_chunks, value):
    log = random_log(1, value=value).drop(columns=["event"] * (value == "rating"))
    log["title"] = "No. " + log.item
    early = (log.user.str.len() < 3) & (log.item != "7") & (log.get("event") != "dislike")
    batches = [log[early][:150], log[early][150:], log[~early]]
    whole = built(pd.concat(batches), tmp_path / "whole")
    before = built(batches[0], tmp_path / "s")
    rows, files = by_ids(before), {f: f.read_bytes() for f in tmp_path.glob("s/*/*/*/*")}
    for batch in batches[1:]:
        store, _, users, is_new, *_ = append(tmp_path / "s", batch)
        assert is_new and set(store.user_ids().take(users).to_pylist()) == set(batch.user)
    assert store.n_chunks > before.n_chunks
    pd.testing.assert_frame_equal(by_ids(store), by_ids(whole))
    assert store.summary.to_dict() == whole.summary.to_dict() | {
        "mean": pytest.approx(whole.summary.mean)
    }
    assert store.catalogue().sort_by("item") == whole.catalogue().sort_by("item")
    assert store.user_ids()[: before.n_users] == before.user_ids()
    assert store.item_ids()[: before.n_items] == before.item_ids()
    assert all(file.read_bytes() == content for file, content in files.items())
    pd.testing.assert_frame_equal(by_ids(before), rows)  # a reader keeps what it opened
    for batch in batches[::2]:
        again = append(tmp_path / "s", batch[::-1])
        assert not again.is_new and again.store.fingerprint == store.fingerprint
    assert values(built(tmp_path / "s", tmp_path / "compact")) == values(whole)
    assert not append(tmp_path / "compact", batches[1]).is_new


def test_an_append_that_fails_leaves_no_trace(tmp_path, monkeypatch):
    ingest(log_of(("a", "x", 1)), tmp_path / "s")
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(InputError, match="has ratings, but"):
        append(tmp_path / "s", log_of(("a", "x"), columns=["user", "item"]))
    with pytest.raises(InputError, match="hold for all"):
        append(tmp_path / "s", log_of(("a", "x", 2)), repeats="latest")
    monkeypatch.setattr(appending, "title_count", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        append(tmp_path / "s", log_of(("b", "y", 2)))
    assert sorted(tmp_path.rglob("*")) == before


def test_a_store_of_format_1_takes_a_batch(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "released/format-1/ratings.zarr", tmp_path / "s")
    old = RatingsStore.open(tmp_path / "s")
    assert not old.summed
    (user, item), columns = next(iter(values(old))), ["user", "item", "rating", "time"]
    batch = log_of((user, item, 0.25, 2 * 10**9), ("new", item, 4, 10**9), columns=columns)
    store = append(old, batch).store
    assert values(store) == values(old) | {(user, item): 0.25, ("new", item): 4}


def test_the_catalogue_keeps_items_that_nobody_has_had(tmp_path):
    items = pd.DataFrame({"item": list("zyx"), "title": list("ZYX"), "a/b": [3, None, 1]})
    url = f"memory://{tmp_path.name}/s"
    ingest(log_of(("a", "x", 1), ("a", "w", 1)), f"{url}-bare")
    store = built(f"{url}-bare", url, items=items)
    assert store.titles().to_pylist() == [None, "X"]
    assert store.catalogue()["a/b"].to_pylist() == [None, 1, 3, None]
    store = append(url, log_of(("b", "y", 1)), items=items[:1].assign(title="New")).store
    assert store.catalogue().select(["item", "title"]).to_pydict() == {
        "item": list("wxzy"),
        "title": [None, "X", "New", "Y"],
    }


def test_dropped_rows_stay_seen_and_the_future_is_gone(tmp_path):
    rows = [("x", 5, 1), ("x", 1, 2), ("y", 0, 2), ("z", 4, 0), ("w", 4, 2), ("w", 1, 3)]
    rows = [("a", *row) for row in rows] + [("b", item, 5, 2) for item in "xyz"]
    log = log_of(*rows, columns=["user", "item", "rating", "time"]).eval("time = time + 1e9")
    filters = Filters(min_rating=3, since=10**9 + 1, until=10**9 + 3)
    store = as_store(log, tmp_path / "s", IngestOptions(filters=filters, unrated_value=0))
    own = by_ids(store).query("user == 'a'")
    assert own.item.tolist() == list("wxxyz")
    assert own.value.fillna(-1).tolist() == [4, -1, -1, -1, -1]
    assert store.summary.dropped == {
        "outside the dates": 2,
        "not rated": 1,
        "under --min-rating": 2,
    }


def test_differing_repeats_under_an_unknown_name_are_asked_about(tmp_path):
    log = log_of(*(("a", "x", n) for n in (40, 55, 1)), columns=["user", "item", "zork"])
    with pytest.raises(InputError, match="2 of 3 rows repeat"):
        ingest(log, tmp_path / "s", rating_column="zork")
    for repeats, value in (("sum", 96), ("latest", 1)):
        assert ingest(log, tmp_path / repeats, rating_column="zork", repeats=repeats).mean == value
    options = IngestOptions(RatingsOptions(repeats="sum"))
    assert as_store(tmp_path / "latest", tmp_path / "again", options).summary.mean == 96


def test_the_summary_of_counts(cli, tmp_path):
    plays = np.r_[-2, np.arange(98) % 40 + 1, 80_000]
    lines = "".join(f"u{n % 7},{n},{own}\n" for n, own in enumerate(plays))
    (tmp_path / "log.csv").write_text(f"user,item,plays\n,5,1\n{lines},6,1\nu0,0,1\n")
    shown = cli("ingest", tmp_path / "log.csv", "--out", tmp_path / "s").out
    summary = RatingsStore.open(tmp_path / "s").summary
    assert (summary.guests, summary.repeats, summary.returns) == (2, 1, 1)
    assert summary.dropped == {"guest, with no user": 2}
    assert summary.quantiles["50%"] == np.quantile(plays, 0.5, method="inverted_cdf")
    assert f"50% up to {summary.quantiles['50%']:g}" in shown
    assert max(count for _, _, count in summary.histogram) < 20


def test_many_values_are_rounded_but_for_the_ends_and_the_common():
    spread = np.r_[np.random.default_rng(0).uniform(-10, 10, 50_000), [1.23456] * 2000]
    counts = RatingCounts.of(spread[::2]) + RatingCounts.of(spread[1::2])
    assert len(counts.values) < 6000 and counts.counts.sum() == len(spread)
    assert counts.values[[0, -1]].tolist() == [spread.min(), spread.max()]
    assert counts.counts[counts.values == 1.23456] == 2000
    assert counts.quantiles(np.array([0.9])) == pytest.approx(np.quantile(spread, 0.9), rel=0.01)


def test_places_follow_the_natural_order():
    rng = np.random.default_rng(0)
    ids = pa.array(["".join(rng.choice(list("09aé"), rng.integers(1, 4))) for _ in range(300)])[5:]
    marks = ids.take(natural_order(ids)[::40])
    keys = [
        [(len(own.encode()), own.encode()) for own in some.to_pylist()] for some in (marks, ids)
    ]
    assert places_among(marks, ids).tolist() == [sum(m <= key for m in keys[0]) for key in keys[1]]


@pytest.mark.parametrize("odd", ["4000000000", "007", "0x1F", "+7", "5000000000"])
def test_ids_that_are_numbers_keep_their_spelling(tmp_path, monkeypatch, odd):
    """Only the last block has the odd id, so the others are held as numbers."""
    log = random_log(3, 300).drop(columns="event")
    log = log.assign(user=log.user.str.rstrip("é"))
    log.loc[299, ["user", "item"]] = odd
    monkeypatch.setattr(builder, "BLOCK_ROWS", 100)
    store = built(log, tmp_path / "s")
    assert values(store) == pytest.approx(log.groupby(["user", "item"]).quantity.sum().to_dict())
    assert store.user_ids().to_pylist() == sorted(set(log.user), key=lambda own: (len(own), own))


def untidy_text(seed):
    """A log with quoted line breaks, guests, empty values and rows, and three bad rows."""
    log = random_log(seed, 400, "rating").drop(columns="event").astype(str)
    log["title"] = 'The "' + log.item + '",\nover, two lines'
    log.loc[::37, "user"], log.loc[5::41, "rating"] = "", ""
    log.loc[[150, 250, 390], "rating"] = "abc"
    return log.to_csv(index=False, lineterminator="\r\n").replace("\r\n5,", "\r\n\r\n5,")


def test_text_read_in_pieces_gives_what_one_pass_does(tmp_path, request):
    (path := tmp_path / "log.csv").write_text(untidy_text(0), newline="")

    def outcomes(name):
        faults = []
        for allowed in (0, 2):
            with pytest.raises(InputError, match=r"line \d+: 'abc'") as refusal:
                ingest(path, tmp_path / name, max_bad_rows=allowed)
            faults.append(str(refusal.value))
        bad = tmp_path / "bad.csv"
        store = built(path, tmp_path / name, max_bad_rows=3, bad_rows_file=str(bad))
        return faults, store.fingerprint, store.summary, bad.read_text(), bad.unlink()

    expected, in_pieces = outcomes("whole"), request.getfixturevalue("small_pieces")
    assert expected[2].guests and expected[2].titles
    assert outcomes("pieces") == expected
    assert in_pieces == [True]


@pytest.mark.parametrize("seed", range(3))
def test_unquoted_text_read_in_pieces_keeps_each_spelling(tmp_path, request, seed):
    rng, log = np.random.default_rng(seed), random_log(seed, 500, "rating").astype(str)
    log = log.assign(user=log.user.str.rstrip("é")).drop(columns="event")
    for odd in ["007", "0", "1.50", "-3", "9" * 19, "5000000000", "é", ""]:
        log.loc[rng.integers(150, 500), rng.choice(["user", "item"]) if odd else "user"] = odd
    lines = log.to_csv(index=False).splitlines()
    lines[rng.integers(100, 500)] += rng.choice(["\n,,,", "\n", ",", "\n1,2", f"\n{lines[0]}"])
    (path := tmp_path / "log.csv").write_text("\n".join(lines))
    expected = built(path, tmp_path / "whole", max_bad_rows=1, until=10**9 + 3 * DAY)
    in_pieces = request.getfixturevalue("small_pieces")
    store = built(path, tmp_path / "s", max_bad_rows=1, until=10**9 + 3 * DAY)
    assert (store.fingerprint, store.summary) == (expected.fingerprint, expected.summary)
    assert in_pieces == [True]


def test_workers_read_files_and_row_groups(tmp_path, request, client):
    log = random_log(2)
    expected = built(log, tmp_path / "whole")
    (tmp_path / "parts").mkdir()
    log[:400].to_parquet(tmp_path / "parts/a.parquet", row_group_size=50)
    log[400:].to_parquet(tmp_path / "parts/b.parquet")
    in_pieces = request.getfixturevalue("small_pieces")
    assert built(tmp_path / "parts", tmp_path / "s").fingerprint == expected.fingerprint
    assert in_pieces == [True]


@pytest.mark.parametrize("late", ["soon", "03/04/2020"])
def test_times_that_the_head_does_not_show_are_read_as_in_one_pass(tmp_path, request, late):
    times = [""] * 500 + ["13/04/2020"] * 200 + [late] * 200
    log = pd.DataFrame({"user": np.arange(900) % 9, "item": range(900), "time": times})
    log.to_csv(tmp_path / "log.csv", index=False)
    expected = built(tmp_path / "log.csv", tmp_path / "whole")
    request.getfixturevalue("small_pieces")
    store = built(tmp_path / "log.csv", tmp_path / "s")
    assert (store.fingerprint, store.summary) == (expected.fingerprint, expected.summary)
    assert store.has_times == (late != "soon")
