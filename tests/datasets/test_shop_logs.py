"""Logs as shops and analytics tools export them give one result by every route."""

import io

import dask.dataframe as dd
import pandas as pd
import pytest

import dlsrank
from dlsrank import prepare
from dlsrank.errors import InputError

VISITS = """user,item,step,quantity,moment
a,,session_start,,2024-01-01
a,tea,view_item,,2024-01-02
a,tea,purchase,2,2024-01-03
a,jam,purchase,2,2024-01-03
a,jam,refund,-2,2024-01-04
b,tea,refund,1,2024-01-05
b,jam,view_item,,2024-01-05
,tea,view_item,,2024-01-06
,,,,2024-01-06
"""
SUMS = {("a", "jam"): 0, ("a", "tea"): 11, ("b", "jam"): 1, ("b", "tea"): -5}
FRAME = pd.read_csv(io.StringIO(VISITS))


def sums(rows):
    return rows.groupby(["user", "item"])["count"].sum().to_dict()


def test_rows_that_lack_an_id_are_counted_and_a_refund_is_never_a_like(tmp_path):
    (log := tmp_path / "log.csv").write_text(VISITS)
    summary = dlsrank.ingest(log, tmp_path / "clean.parquet")
    assert summary.dropped == {"guest, with no user": 2, "no item": 1}
    assert sums(pd.read_parquet(tmp_path / "clean.parquet")) == SUMS
    for source in (log, FRAME, dd.from_pandas(FRAME, 2)):
        rows = dlsrank.read_ratings(source).compute()
        assert (sums(rows), rows.time.dt.day.max()) == (SUMS, 5)


@pytest.mark.parametrize("lazy", [False, True])
def test_prepare_reads_the_log_as_the_commands_do(lazy):
    frame = FRAME.rename(columns={"step": "event"}).fillna({"item": ""})
    frame = dd.from_pandas(frame, 2) if lazy else frame
    assert prepare.to_sparse(frame)[0].data.tolist() == list(SUMS.values())
    assert len(prepare.k_core(frame, 2, 2)) == len(prepare.encode(frame)[0]) == 6
    train, test = prepare.split(frame, date="2024-01-04", time_column="moment")
    assert (len(train), len(test)) == (3, 1)


def test_a_rating_needs_its_item_and_a_log_needs_some(tmp_path):
    frame = pd.DataFrame({"user": ["a", "b"], "item": ["x", None], "rating": [1, 2]})
    with pytest.raises(InputError, match="row 2: the item is empty"):
        dlsrank.ingest(frame, tmp_path / "s")
    with pytest.raises(InputError, match=r"has an item in column 'item'.*item_column"):
        dlsrank.ingest(frame[1:], tmp_path / "s", repeats="sum")


def test_a_lazy_frame_is_asked_about_repeats_in_words_that_python_takes():
    frame = dd.from_pandas(pd.DataFrame({"user": 1, "item": 2, "value": [40, 55, 1]}), 1)
    with pytest.raises(InputError, match=r"repeats='sum'\..*repeats='latest'\."):
        dlsrank.read_ratings(frame)


def test_read_ratings_asks_about_a_value_that_stands_apart(tmp_path):
    lines = (f"{n},7,{rating}\n" for n, rating in enumerate([-1, -1, -1, 7, 8, 9]))
    (path := tmp_path / "marks.csv").write_text("user,item,rating\n" + "".join(lines))
    with pytest.raises(InputError, match="unrated_value=-1"):
        dlsrank.read_ratings(path)
    assert [len(dlsrank.read_ratings(path, unrated_value=own)) for own in (-1, "none")] == [3, 6]


@pytest.mark.parametrize("delimiter", ",;\t")
def test_reviews_may_run_over_many_lines(delimiter, tmp_path):
    text = 'Fine; a "5" | no, 4\n\n# Good\n' + "would buy again\n" * 80
    frame = pd.DataFrame({"user": list("abc"), "text": text, "item": "x", "rating": [1, 2, 3]})
    frame.to_csv(tmp_path / "reviews.csv", sep=delimiter, index=False)
    assert dlsrank.read_ratings(tmp_path / "reviews.csv").rating.compute().tolist() == [1, 2, 3]


def test_ingest_replaces_its_own_csv_whatever_the_columns(tmp_path):
    dlsrank.ingest(FRAME, out := tmp_path / "clean.csv")
    dlsrank.ingest(FRAME[["user", "item"]], out, overwrite=True)
    assert list(pd.read_csv(out)) == ["user", "item"]
