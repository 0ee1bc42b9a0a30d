"""`read_ratings` gives the rows of `open_ratings`, lazily, however they are partitioned."""

import csv
import gzip
import io
import warnings
import zipfile
from unittest import mock

import dask.dataframe as dd
import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from dlsrank.datasets.frames import read_ratings
from dlsrank.datasets.ingest import ingest
from dlsrank.errors import InputError
from dlsrank.readers.files import limits
from dlsrank.readers.files.listing import InputFile
from dlsrank.readers.ratings import open_ratings
from dlsrank.readers.schema import sample
from dlsrank.storage.ratings import RatingsStore

LOG = pd.DataFrame(
    {
        "user": np.arange(300) // 7,
        "item": [f"0{n % 11}" for n in range(300)],
        "rating": 1.0 + np.arange(300) % 5,
        "time": 1_600_000_000 + np.arange(300) / 4,
    }
)
EXPECTED = LOG.astype({"user": "string[pyarrow]", "item": "string[pyarrow]"}).assign(
    time=pd.to_datetime(LOG["time"], unit="s").astype("datetime64[us]")
)


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setattr(sample, "HEAD_ROWS", 50)
    for name, value in [("BLOCK_BYTES", 400), ("PARTITION_BLOCKS", 2), ("PARTITION_ROWS", 40)]:
        monkeypatch.setattr(limits, name, value)


def computed(frame):
    rows = frame.compute().reset_index(drop=True)
    assert rows.dtypes.equals(frame.dtypes)
    return rows


def outcome(read):
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return read()
    except InputError as error:
        return error.message


notes = st.text('aé€ ,"\n', max_size=12)
times = st.sampled_from(["", "2020-01-02", "1600000000.25", "13/01/2020", "01/02/2020", "44000"])
rows = st.tuples(
    st.integers(0, 9), st.integers(0, 9), st.sampled_from(["1", "4.5", ""]), times, notes
)


@settings(max_examples=40, derandomize=True, phases=[Phase.generate])
@given(
    st.lists(rows, min_size=8, max_size=25),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([bytes, bytes, gzip.compress]),
    st.sampled_from([None, None, None, '1,2,3,,"open', "1,2"]),
    st.integers(40, 70),
    st.integers(1, 3),
)
def test_partitions_hold_the_rows_of_one_stream(rows, encoding, ending, pack, slip, half, blocks):
    text = io.StringIO(newline="")
    csv.writer(text, lineterminator=ending, quoting=csv.QUOTE_NONNUMERIC).writerows(
        [("user", "item", "rating", "time", "note"), *rows]
    )
    with fsspec.open("memory://frames/any.csv", "wb") as file:
        file.write(pack((text.getvalue() + (slip or "")).encode(encoding)))
    keywords = {"encoding": encoding, "delimiter": ",", "header": True}

    def streamed():
        reader = open_ratings("memory://frames/any.csv", **keywords)
        table = pa.Table.from_batches(reader.batches())
        return reader.time_problem or table.to_pydict()

    def partitioned():
        frame = read_ratings("memory://frames/any.csv", **keywords).compute(scheduler="sync")
        seconds = (frame["time"] - pd.Timestamp(0)).dt.total_seconds()
        return pa.Table.from_pandas(frame.assign(time=seconds), preserve_index=False).to_pydict()

    with mock.patch.multiple(limits, BLOCK_BYTES=2 * half, PARTITION_BLOCKS=blocks):
        expected, found = outcome(streamed), outcome(partitioned)
    # Of two faults, either may be met first.
    assert found == expected or (slip and isinstance(expected, str) and "the time" in found)


@pytest.mark.parametrize("kind", ["csv", "csv.gz", "zip", "parquet", "one group", "folder"])
def test_large_files_are_lazy_and_come_in_bounded_partitions(kind, tmp_path, small, no_compute):
    path = tmp_path / f"log.{kind}"
    if kind == "folder":
        dd.from_pandas(LOG, npartitions=6).to_csv(f"{path}/*.csv", index=False)
    elif kind == "zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("ratings.csv", LOG.to_csv(index=False))
    elif kind in ("parquet", "one group"):
        LOG.to_parquet(path, row_group_size=20 if kind == "parquet" else None)
    else:
        LOG.to_csv(path, index=False)
    with mock.patch.multiple(limits, BATCH_CELLS=80, PARTITION_BLOCKS=1):
        # So small a file is buffered whole, which hides how well its first block packs.
        ratio = 5.0 if kind == "csv.gz" else None
        with no_compute(), mock.patch.object(InputFile, "compression_ratio", lambda _: ratio):
            frame = read_ratings(path)
        assert frame.map_partitions(len).compute().max() <= 60
        pd.testing.assert_frame_equal(computed(frame), EXPECTED)


def test_a_cluster_reads_files_stores_and_frames(client, tmp_path):
    LOG.to_csv(tmp_path / "log.csv", index=False)
    LOG.to_parquet(tmp_path / "log.parquet")
    with mock.patch.object(limits, "PARTITION_ROWS", 40):
        frames = [read_ratings(tmp_path / name) for name in ("log.csv", "log.parquet")]
        frames.append(read_ratings(LOG).astype({"user": "string[pyarrow]"}))
    for frame in frames:
        pd.testing.assert_frame_equal(computed(frame), EXPECTED, check_dtype=False)


def test_the_frame_means_the_same_as_its_file_and_its_store(tmp_path, no_compute):
    LOG.to_csv(tmp_path / "log.csv", index=False)
    ingest(tmp_path / "log.csv", tmp_path / "a.zarr")
    ingest(read_ratings(tmp_path / "log.csv"), tmp_path / "b.zarr")
    with no_compute():
        stored = read_ratings(tmp_path / "a.zarr")
    assert len({RatingsStore.open(tmp_path / f"{name}.zarr").fingerprint for name in "ab"}) == 1
    by_time = computed(stored).sort_values("time", ignore_index=True)
    pd.testing.assert_frame_equal(by_time, EXPECTED)
    with pytest.raises(InputError, match="is a store"):
        read_ratings(tmp_path / "a.zarr", delimiter=";")


@pytest.mark.parametrize("kind", ["int32", "category", "object", "string"])
@pytest.mark.parametrize("partitions", [0, 4])
def test_a_frames_ids_keep_their_type(kind, partitions, small):
    given = LOG.astype({"user": kind}).rename(columns={"user": "Customer"})
    given = given.assign(note="x", time=EXPECTED["time"])
    given = dd.from_pandas(given, npartitions=partitions) if partitions else given
    frame = read_ratings(given, unrated_value=1)
    assert frame.dtypes["user"] == given.dtypes["Customer"]
    rated = EXPECTED[LOG["rating"] != 1].reset_index(drop=True)
    pd.testing.assert_frame_equal(computed(frame).astype(EXPECTED.dtypes), rated)


@pytest.mark.parametrize("as_file", [True, False])
def test_an_early_day_above_12_orders_the_dates_of_every_partition(as_file, write, small):
    log = LOG.assign(time=[""] * 100 + ["13/01/2020"] + ["01/02/2020"] * 199)
    source = write(log.to_csv(index=False)) if as_file else dd.from_pandas(log, npartitions=9)
    frame = read_ratings(source)
    assert frame.tail(1)["time"].item() == pd.Timestamp("2020-02-01")
    assert computed(frame)["time"].isna().sum() == 100


def test_a_frame_whose_names_and_types_settle_all_is_not_computed(no_compute):
    log = LOG.assign(item=LOG["item"].astype(int), time=EXPECTED["time"], note="x")
    with no_compute():
        assert list(read_ratings(dd.from_pandas(log, npartitions=3)).columns) == list(LOG)


def test_each_partition_of_a_frame_is_read_by_itself(monkeypatch):
    monkeypatch.setattr(sample, "HEAD_ROWS", 50)
    read = []

    def partition(start):
        read.append(start)
        return LOG[start : start + 100]

    frame = read_ratings(dd.from_map(partition, [0, 100, 200], meta=partition(300)))
    assert set(read) == {0, 300}
    read.clear()
    assert len(frame.partitions[2].compute()) == 100
    assert read == [200]
    faulty = dd.from_pandas(LOG.assign(rating=["1"] * 250 + ["good"] * 50), npartitions=3)
    with pytest.raises(InputError, match=r"partition 2 of the dataframe, row 51: .*'good'"):
        read_ratings(faulty).compute()


def test_day_first_settles_dates_that_could_be_either(write):
    path = write("user,item,date\na,b,01/02/2020\n")
    with pytest.raises(InputError, match="line 2: the time '01/02/2020' may have the day"):
        read_ratings(path)
    assert read_ratings(path, day_first=False).compute()["time"].item().month == 1
    assert list(read_ratings(path, time_column="none").columns) == ["user", "item"]


@pytest.mark.parametrize("as_file", [True, False])
@pytest.mark.parametrize("column", ["rating", "time"])
def test_a_late_fault_is_named_by_its_place(column, as_file, write, small):
    log = LOG.astype(str)
    log.loc[250, column] = "soon"
    frame = read_ratings(write(log.to_csv(index=False)) if as_file else log)
    assert len(frame.head(3)) == 3
    with pytest.raises(InputError, match=f"{'line 252' if as_file else 'row 251'}: .*'soon'"):
        frame.compute()


@pytest.mark.parametrize("as_file", [True, False])
def test_bad_rows_are_counted_over_all_partitions_and_reported(as_file, write, tmp_path, small):
    log = LOG.astype(str)
    log.loc[[100, 250], "rating"] = "good"
    source, saved = write(log.to_csv(index=False)) if as_file else log, tmp_path / "bad.csv"
    with pytest.raises(InputError, match="one more bad row"):
        read_ratings(source, max_bad_rows=1).compute()
    with pytest.warns(UserWarning, match="Set aside 2 bad rows"):
        assert len(read_ratings(source, max_bad_rows=2, bad_rows_file=str(saved)).compute()) == 298
    assert len(pd.read_csv(saved)) == 2


SHOP = pd.DataFrame(
    {
        "customer": ["a", None, "a", "b", "a"],
        "product": list("xxxyx"),
        "quantity": [12, 3, -1, 2, 4],
        "action": ["buy", "buy", "buy", "dislike", "view"],
    }
)


@pytest.mark.parametrize(
    ("keywords", "name", "values"),
    [
        ({"event_column": "none"}, "count", [12, -1, 2, 4]),
        ({"event_column": "none", "repeats": "latest"}, "rating", [12, -1, 2, 4]),
        ({"event_weights": {"buy": 2}, "unrated_value": 4}, "count", [24, -2, -10]),
        ({"rating_column": "none"}, "count", [5, 5, -5, 1]),
    ],
)
def test_a_log_gives_weighed_counts_and_no_guests(keywords, name, values, write, tmp_path):
    sources = write(SHOP.to_csv(index=False)), SHOP, dd.from_pandas(SHOP, 5), pa.table(SHOP)
    for source in sources:
        rows = computed(read_ratings(source, **keywords))
        assert (list(rows.columns), rows[name].tolist()) == (["user", "item", name], values)
    if name == "count":
        ingest(SHOP, tmp_path / "shop.zarr", **keywords)
        assert sorted(read_ratings(tmp_path / "shop.zarr")["count"].compute()) == sorted(values)


def test_differing_repeats_under_an_unknown_name_are_asked_about():
    log = SHOP.drop(columns="action").rename(columns={"quantity": "n"})
    with pytest.raises(InputError, match=r"2 of 4 rows repeat .* repeats"):
        read_ratings(log, rating_column="n")
    assert "count" in read_ratings(log, rating_column="n", repeats="sum")
