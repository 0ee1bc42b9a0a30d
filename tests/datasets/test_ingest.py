import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dlsrank.datasets.ingest import append, as_store, fingerprint, ingest
from dlsrank.datasets.log import builder, parts
from dlsrank.datasets.log.sources import store_dataset
from dlsrank.datasets.options import Filters, IngestOptions, epoch_seconds
from dlsrank.errors import InputError
from dlsrank.storage.ratings import RatingsStore
from dlsrank.storage.spills import Form

COLUMNS = ["user", "item", "rating", "time"]


def random_ratings(rows=3000, users=150, items=120, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "user": (users * rng.random(rows) ** 2).astype(int).astype(str),
            "item": [f"film {item}" for item in (items * rng.random(rows) ** 2).astype(int)],
            "rating": rng.integers(-4, 7, rows) / 2,
            "time": 10**9 + 86_400 * rng.integers(0, 5, rows),
        }
    )


def latest(frame):
    return frame.sort_values("time", kind="stable").drop_duplicates(["user", "item"], keep="last")


def rows_of(frame):
    return sorted(frame[COLUMNS].itertuples(index=False, name=None))


def stored(store):
    return pd.concat(store.table(index).to_pandas() for index in range(store.n_chunks))


@pytest.fixture
def small_blocks(monkeypatch):
    """A few thousand rows then pass through several blocks, buckets and chunks."""
    monkeypatch.setattr(builder, "BLOCK_ROWS", 400)
    monkeypatch.setattr(builder, "CHUNK_RATINGS", 600)


@pytest.fixture
def csv(tmp_path):
    def write(text, name="ratings.csv"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


def test_chunks_hold_whole_users_and_the_latest_of_each_pair(tmp_path, small_blocks):
    frame = random_ratings()
    store = pickle.loads(pickle.dumps(as_store(frame, tmp_path / "s")))
    expected = latest(frame)
    assert rows_of(stored(store)) == rows_of(expected)
    assert store.summary.dropped == {"repeated pair": len(frame) - len(expected)}
    chunks = [store.chunk(index) for index in range(store.n_chunks)]
    sizes = [len(store.events(index).items) for index in range(store.n_chunks)]
    assert len(chunks) == 5
    assert max(sizes) - min(sizes) <= 2 * frame.user.value_counts().max()
    assert store.user_ids().to_pylist() == sorted(set(frame.user), key=int)
    assert np.array_equal(np.concatenate([chunk.counts for chunk in chunks]), store.user_counts())
    assert store.item_counts().tolist() == (
        expected.item.value_counts()[store.item_ids().to_pylist()].tolist()
    )
    assert [store.chunk_of(chunk.first_user) for chunk in chunks] == list(range(5))
    assert {low: count for low, _, count in store.summary.histogram} == (
        expected.rating.value_counts().to_dict()
    )


def test_the_same_ratings_give_the_same_store(tmp_path, small_blocks):
    frame = latest(random_ratings())
    frame.sample(frac=1, random_state=1).to_csv(
        tmp_path / "a.tsv", sep="\t", header=False, index=False
    )
    frame[COLUMNS[::-1]].to_parquet(tmp_path / "b.parquet")
    first = as_store(frame, tmp_path / "first")
    for name in ("copy.csv", "copy.parquet", "copy.zarr"):
        ingest(first.path, tmp_path / name)
    for name in ("a.tsv", "b.parquet", "copy.csv", "copy.parquet", "copy.zarr"):
        assert as_store(tmp_path / name, tmp_path / "other").fingerprint == first.fingerprint, name
    assert as_store(frame[1:], tmp_path / "other").fingerprint != first.fingerprint
    assert fingerprint(first.path) == fingerprint(tmp_path / "copy.zarr") != fingerprint(frame)


IDS = st.sampled_from(
    ["196", "007", "7", "u1", "NA", "9007199254740992", "9007199254740993", "é=1"]
)
ROWS = st.tuples(IDS, IDS, st.floats(-1e9, -1e-3) | st.just(3.7), st.integers(10**9, 10**9 + 3))


@settings(max_examples=15)
@given(st.lists(ROWS, min_size=1, max_size=30))
def test_ids_and_ratings_survive_the_store(tmp_path_factory, rows):
    frame = pd.DataFrame(rows, columns=COLUMNS)
    store = as_store(frame, tmp_path_factory.mktemp("trip") / "s")
    assert rows_of(stored(store)) == rows_of(latest(frame))


def test_filters_repeat_until_stable_on_a_file_and_on_a_store(tmp_path, small_blocks):
    frame = random_ratings()
    filters = Filters(5, 6, min_rating=-1, since=10**9 + 86_400, until=10**9 + 4 * 86_400)
    expected = latest(frame.query("@filters.since <= time < @filters.until")).query("rating >= -1")
    passes = 0
    while True:
        users, items = (expected.groupby(name).rating.transform("size") for name in COLUMNS[:2])
        if (keep := (users >= 5) & (items >= 6)).all():
            break
        expected, passes = expected[keep], passes + 1
    assert passes > 2
    store = as_store(frame, tmp_path / "a", IngestOptions(filters=filters))
    assert rows_of(stored(store)) == rows_of(expected)
    assert (store.n_users, store.n_items) == (expected.user.nunique(), expected.item.nunique())
    assert sum(store.summary.dropped.values()) == len(frame) - len(expected)
    whole = as_store(frame, tmp_path / "b")
    again = as_store(whole.path, tmp_path / "c", IngestOptions(filters=filters))
    assert again.fingerprint == store.fingerprint


def test_titles_and_links_follow_their_items(cli, csv, tmp_path):
    (tmp_path / "ml").mkdir()
    csv("userId,movieId,rating,timestamp\n1,10,4,5\n1,9,3,5\n2,11,1,7\n", "ml/ratings.csv")
    csv("movieId,title,genres\n8,Unrated,x\n10,=1+1,x\n9,Nine,x\n", "ml/movies.csv")
    csv("movieId,imdbId,tmdbId\n10,0114709,1\n", "ml/links.csv")
    store = as_store(tmp_path / "ml", tmp_path / "s")
    assert store.titles().to_pylist() == ["Nine", "=1+1", None]
    assert store.catalogue()["imdb"].to_pylist() == [None, "114709", None, None]
    assert cli("ingest", tmp_path / "s", "--out", tmp_path / "out.csv").code == 0
    assert pd.read_csv(tmp_path / "out.csv").title[1] == "'=1+1"


def test_zeros_that_may_mean_unrated_are_refused_until_told(cli, csv, tmp_path):
    ratings = [0] * 30 + [7, 8, 8, 9, 10] * 4
    path = csv("user,item,rating\n" + "".join(f"{i % 7},{i},{r}\n" for i, r in enumerate(ratings)))
    arguments = ("ingest", path, "--out", tmp_path / "s", "--overwrite", "--json")
    refused = cli(*arguments)
    assert refused.code == 2
    assert "--unrated-value 0" in refused.err
    assert "--unrated-value none" in refused.err
    assert not (tmp_path / "s").exists()
    assert cli(*arguments, "--unrated-value", "0").json["dropped"] == {"not rated": 30}
    assert cli(*arguments, "--unrated-value", "none").json["ratings"] == 50
    assert cli("split", tmp_path / "s", "--out", tmp_path / "parts", "--min-rating", 0).code == 0


@pytest.mark.parametrize("rest", [[1], [1, 1, 2, 3, 40], [-9.5, 6, 8, 9, 10]])
def test_other_zeros_are_real_ratings(tmp_path, rest):
    ratings = [0] * 30 + rest
    frame = pd.DataFrame({"user": "a", "item": range(len(ratings)), "rating": ratings})
    assert ingest(frame, tmp_path / "s").ratings == len(ratings)


def test_continuous_ratings_are_counted_in_bins(tmp_path, small_blocks):
    frame = latest(random_ratings())
    frame["rating"] = np.random.default_rng(0).uniform(-10, 10, len(frame))
    summary = ingest(frame, tmp_path / "s")
    assert [row[2] for row in summary.histogram] == np.histogram(frame.rating)[0].tolist()
    assert summary.mean == pytest.approx(frame.rating.mean())


def test_rows_with_no_rating_column_are_likes(cli, csv, tmp_path):
    outcome = cli("ingest", csv("user,item\na,x\na,y\na,x\n"), "--out", tmp_path / "s")
    store = RatingsStore.open(tmp_path / "s")
    assert "liked" in outcome.out
    assert store.implicit
    assert store.chunk(0).ratings.tolist() == [2, 1]
    assert store.schema.names == ["user", "item"]


def test_ambiguous_dates_matter_only_where_time_is_used(cli, csv, tmp_path):
    text = "user,item,rating,date\na,x,1,03/04/2020\na,y,2,04/03/2020\n"
    assert cli("ingest", csv(text), "--out", tmp_path / "s").code == 0
    for arguments in (
        ("split", tmp_path / "s", "--by", "time"),
        ("ingest", csv(text), "--since", "2020"),
        ("ingest", csv(text + "a,x,5,02/05/2020\n", "repeated.csv")),
    ):
        outcome = cli(*arguments, "--out", tmp_path / "out")
        assert outcome.code == 2
        assert "03/04/2020" in outcome.err
        assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("start", ["1600000000", "1600000000.", "2020-09-13T12:26:40."])
def test_fractions_of_a_second_keep_their_order(cli, csv, tmp_path, start):
    rows = [("x", 5, 900), ("x", 1, 100), *((f"i{n}", 3, 200 + n) for n in range(9))]
    path = csv("user,item,rating,time\n" + "".join(f"a,{i},{r},{start}{t}\n" for i, r, t in rows))
    assert cli("split", path, "--out", tmp_path / "parts", "--last", 1).code == 0
    test = pd.read_parquet(tmp_path / "parts/test.parquet")
    assert rows_of(test) == [("a", "x", 5, 1_600_000_000.9)]
    ingest(path, tmp_path / "copy.csv")
    first, copy = (as_store(file, f"{file}.zarr") for file in (path, tmp_path / "copy.csv"))
    assert first.table(0) == copy.table(0)


def test_skipped_and_bad_rows_are_counted(cli, csv, tmp_path):
    path = csv("user,item,rating\na,x,1\na,y,\nb,x,abc\nb,y,2\n")
    refused = cli("ingest", path, "--out", tmp_path / "s")
    assert (refused.code, "line 4" in refused.err) == (2, True)
    result = cli("ingest", path, "--out", tmp_path / "s", "--max-bad-rows", 1, "--json").json
    assert result["dropped"] == {"empty rating": 1, "bad row": 1}
    assert "abc" in (tmp_path / "s.bad-rows.csv").read_text()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--min-user-ratings", 9), "No rating"),
        (("--since", "2020-01-01"), "no times"),
        (("--until", "03/04/2020"), "--until"),
        (("--unrated-value", "zero"), "--unrated-value"),
    ],
)
def test_a_refusal_leaves_the_earlier_store(cli, csv, tmp_path, options, cause):
    arguments = ("ingest", csv("user,item,rating\na,x,1\nb,x,2\n"), "--out", tmp_path / "s")
    assert cli(*arguments).code == 0
    before = sorted(tmp_path.rglob("*"))
    outcome = cli(*arguments, "--overwrite", *options)
    assert (outcome.code, cause in outcome.err) == (2, True)
    assert "--overwrite" in cli(*arguments).err
    assert sorted(tmp_path.rglob("*")) == before


def test_a_store_refuses_column_options(cli, tmp_path):
    ingest(random_ratings(50), tmp_path / "s")
    outcome = cli("ingest", tmp_path / "s", "--out", tmp_path / "t", "--user-column", "2")
    assert (outcome.code, "is a store" in outcome.err) == (2, True)


def test_info_counts_and_names_a_damaged_chunk(cli, tmp_path):
    frame = latest(random_ratings(200))
    ingest(frame, tmp_path / "s")
    described = cli("info", tmp_path / "s", "--json").json
    assert [described[key] for key in ("kind", "ratings", "users", "items")] == (
        ["ratings", len(frame), frame.user.nunique(), frame.item.nunique()]
    )
    assert "whole ratings store" in cli("info", tmp_path).out
    chunk = next(tmp_path.glob("s/*/chunk-00000/ratings/c*"))
    chunk.write_bytes(chunk.read_bytes()[:-1])
    damaged = cli("info", tmp_path / "s")
    assert (damaged.code, str(chunk) in damaged.err) == (2, True)
    assert cli("info", tmp_path / "absent").code == 2


def test_info_lists_a_folder_of_results_with_no_store(cli, csv, tmp_path):
    path, out = csv("user,item\na,x\na,y\n"), tmp_path / "parts"
    assert cli("split", path, "--out", out, "--test", 0.5).code == 0
    assert "`dlsrank split`: test.parquet, train.parquet" in cli("info", out).out
    record = out / ".dlsrank.json"
    record.write_text(record.read_text().replace("true", "false"))
    assert "is not whole" in cli("info", out).err


def test_a_store_may_be_a_url(tmp_path):
    frame, url = latest(random_ratings(200)), f"memory://{tmp_path.name}/s"
    ingest(frame, url)
    assert rows_of(stored(RatingsStore.open(url))) == rows_of(frame)


def test_dates_in_options():
    spellings = ["2020", "2020-01-01", "20200101", "2020-01-01T02:00+02:00", "1577836800"]
    assert {epoch_seconds(text, "--since") for text in spellings} == {1_577_836_800}
    assert epoch_seconds("1501011112", "--since") == 1_501_011_112
    with pytest.raises(InputError, match="since"):
        epoch_seconds("soon", "--since")


def test_options_may_be_keywords_and_dates_datetimes(tmp_path):
    frame, day = random_ratings(300), 10**9 + 86_400
    expected = ingest(frame, tmp_path / "a", IngestOptions(filters=Filters(2, since=day)))
    since = pd.Timestamp(day, unit="s", tz="Asia/Tokyo")
    assert ingest(frame, tmp_path / "b", min_user_ratings=2, since=since) == expected
    assert set(expected.dropped) >= {"outside the dates", "too few ratings a user or item"}
    with pytest.raises(TypeError, match="min_user_ratings"):
        ingest(frame, tmp_path / "c", min_user_rating=2)


def test_workers_write_the_store_that_one_block_gives(tmp_path, client, request):
    frame, options = random_ratings(1300), IngestOptions(filters=Filters(3, 3, min_rating=0))
    frame.loc[frame.user.astype(int) < 12, "rating"] = -1  # which leaves a bucket empty
    request.getfixturevalue("monkeypatch").setattr(builder, "CHUNK_RATINGS", 600)
    expected = as_store(frame, tmp_path / "a", options)
    request.getfixturevalue("small_blocks")
    store = as_store(frame, tmp_path / "b", options)
    assert (store.fingerprint, store.summary) == (expected.fingerprint, expected.summary)
    assert not list(tmp_path.rglob("spill"))
    chunks = store_dataset(store)
    assert chunks.sizes == [len(chunk.items) for chunk in chunks.blocks()]


@pytest.mark.parametrize("scale", [1, 10**7])  # a table codes dense ids, and a hash sparse ones
def test_tasks_that_grow_write_the_same_store_and_read_each_row_about_once(
    tmp_path, monkeypatch, small_blocks, scale
):
    frame = random_ratings(6000)
    frame["item"] = frame.item.str[5:].astype(int) * scale
    monkeypatch.setattr(builder, "PART_USERS", 40)
    with monkeypatch.context() as patch:
        patch.setattr(builder, "BLOCK_ROWS", 10**6)
        expected = as_store(frame, tmp_path / "a")
    monkeypatch.setattr(builder, "MANY_TASKS", 2)
    monkeypatch.setattr(builder, "MANY_BUCKETS", 2)
    monkeypatch.setattr("dlsrank.datasets.log.filters._PIECE_ROWS", 50)
    rows, parsed = [], Form.parsed

    def counted(form, content):
        block = parsed(form, content)
        rows.append(len(block.items) if "items" in block._fields else 0)
        return block

    monkeypatch.setattr(Form, "parsed", counted)
    store = as_store(frame, tmp_path / "b")
    assert (store.fingerprint, store.summary) == (expected.fingerprint, expected.summary)
    assert rows_of(stored(store)) == rows_of(latest(frame).astype({"item": str}))
    assert sum(rows) < 3.1 * len(frame) and len(store.named("users")) == 4


def test_a_chunk_is_read_with_its_own_parts_alone(tmp_path, monkeypatch, small_blocks):
    for module in builder, parts:
        monkeypatch.setattr(module, "PART_USERS", 20)
    monkeypatch.setattr("dlsrank.datasets.log.sources._MOST_COUNTED_HERE", 0)
    frame, batch = random_ratings(), random_ratings(1500, users=300, seed=1)
    batch["time"] += 10**6
    ingest(frame, tmp_path / "s")
    store = as_store(append(tmp_path / "s", batch).store.path, tmp_path / "unused")
    expected, ids = latest(pd.concat([frame, batch])), store.user_ids().to_pylist()
    assert rows_of(stored(store)) == rows_of(expected) and store.summary.ratings == len(expected)
    assert store.user_counts().tolist() == expected.user.value_counts()[ids].tolist()
    assert [u for i in range(store.n_chunks) for u in store.at(i).user_ids().to_pylist()] == ids
    first = pickle.dumps(store_dataset(store).chunks[0])
    assert b"chunk-00000" in first and b"chunk-00001" not in first and b"-00003" not in first


def test_a_user_who_stands_for_nobody_is_found_in_any_bucket(tmp_path, small_blocks):
    frame = random_ratings()
    for name, rows in ("guest", 1300), ("NULL", 2), ("77", 1300):
        named = frame.assign(user=frame.user.mask(frame.index < rows, name))
        with pytest.raises(InputError, match=f"the user .{name}. has"):
            ingest(named, tmp_path / "s", repeats="latest")
    named = frame.assign(user=frame.user.mask(frame.index < 1000, "77"))  # a third is no crowd
    assert ingest(named, tmp_path / "s", repeats="latest").users == named.user.nunique()


def test_workers_read_a_dask_frame_and_number_its_rows(tmp_path, client, monkeypatch):
    frame = random_ratings(900).set_index("user")
    expected, lazy = as_store(frame, tmp_path / "a"), dd.from_pandas(frame, 3, sort=False)
    monkeypatch.setattr("dlsrank.readers.schema.sample.LogSample.all_blocks", None)
    assert as_store(lazy, tmp_path / "b").fingerprint == expected.fingerprint
    frame.iloc[700, 1] = np.inf
    with pytest.raises(InputError, match="row 701"):
        ingest(dd.from_pandas(frame, 3, sort=False), tmp_path / "c")
