import errno
import os
import pickle
from pathlib import Path

import cloudpickle
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.datasets import dump_svmlight_file

from dlsrank.errors import InputError
from dlsrank.readers.files import limits
from dlsrank.readers.options import TableOptions
from dlsrank.readers.partitions import partitioned
from dlsrank.readers.scores import read_ids, read_scores
from dlsrank.readers.tables import open_table


def test_numbers_are_floats_and_text_is_as_spelled(write):
    table = open_table(
        write("id,x,ok,kind,y\n007,1.5,true,NA,1\n7,,False,a,NaN\n8,NA,TRUE,,-inf\n")
    )
    assert table.numeric == ["x", "ok", "y"]
    assert table.read(table.numeric, ["id", "kind"]).to_pydict() == {
        "x": [1.5, None, None],
        "ok": [1, 0, 1],
        "y": [1, None, -np.inf],
        "id": ["007", "7", "8"],
        "kind": ["NA", "a", None],
    }
    assert (table.column("KIND"), table.column("2")) == ("kind", "x")
    with pytest.raises(InputError, match=r"no column 'z'.*'kind'.*give label "):
        table.column("z", "--label")


@pytest.mark.parametrize(
    ("text", "columns", "numeric"),
    [
        ("1,2.5\n3,4.5\n", ["1", "2"], ["1", "2"]),
        (",a,b\n0,5,6\n1,7,8\n", ["1", "a", "b"], ["a", "b"]),
        (",0,1,2\n0,.5,.1,1\n1,.2,.3,0\n", ["Unnamed: 0", *"012"], list("012")),
        ("0,1,label\n.5,.1,1\n.2,.3,0\n", ["0", "1", "label"], ["0", "1", "label"]),
        ("0,1,2,3,4\n.5,.1,1,2,3\n", list("01234"), list("01234")),
        ("# a b\n1 2\n3 4\n", ["a", "b"], ["a", "b"]),
        ("winner,loser\nann,bob\n", ["winner", "loser"], []),
        ("my label\n1\n2\n", ["my label"], ["my label"]),
        ("Exported:,2020-01-01,\nRows:,2,\na,b,c\n1,2,3\n4,5,6\n", list("abc"), list("abc")),
        ("1,2,2020-01-01 10:00\n3,4,2020-01-01 11:00\n", ["1", "2", "3"], ["1", "2", "3"]),
    ],
)
def test_headers(write, text, columns, numeric):
    table = open_table(write(text))
    assert (table.columns, table.numeric) == (columns, numeric)


@pytest.mark.parametrize(
    ("cells", "decimal", "expected"),
    [
        (["1,234", "2,5"], None, [1.234, 2.5]),
        (["1.234", "2,5"], None, [1234, 2.5]),
        (["1.234", "2"], None, [1.234, 2]),
        (["1,234.5", "1,234"], None, [1234.5, 1234]),
        (["1\u00a0234,5", "\u22122"], None, [1234.5, -2]),
        (["1,234", "2"], ",", [1.234, 2]),
        (["1,234", "2"], ".", [1234, 2]),
    ],
)
def test_decimal_marks(write, cells, decimal, expected):
    path = write("name;x\n" + "".join(f"a;{cell}\n" for cell in cells))
    assert open_table(path, TableOptions(decimal=decimal)).read(["x"])[0].to_pylist() == expected


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("c;1,234", "line 4: the decimal mark of '1,234'.*decimal=','"),
        ("c;abc", "line 4: 'abc' in column 'x' is not a number"),
        ("c;2020-03-04", "line 4: '2020-03-04' in column 'x' is not a number"),
        ("Total;3", "line 4: the last row holds totals"),
    ],
)
def test_a_slip_is_refused_and_does_not_turn_the_column_into_text(write, last, message):
    table = open_table(write(f"name;x\na;1\nb;2\n{last}\n"))
    assert table.numeric == ["x"]
    with pytest.raises(InputError, match=message):
        table.read(["x"])


def test_a_required_cell_is_missed_by_line_or_by_row(write, tmp_path):
    with pytest.raises(InputError, match="line 4: column 'y' is empty or NaN"):
        open_table(write("x,y\n,1\n\n2,NaN\n")).read(["x", "y"], required=["y"])
    pq.write_table(pa.table({"q": ["a", "b", None]}), tmp_path / "t.parquet", row_group_size=2)
    with pytest.raises(InputError, match="row 3: column 'q'"):
        open_table(tmp_path / "t.parquet").read(text=["q"], required=["q"])


def test_dates_are_the_same_seconds_in_a_frame_and_in_its_csv(write):
    frame = pd.DataFrame({"day": pd.to_datetime(["1970-01-02", None, "2020-03-04"]), "n": 1})
    frame["at"] = frame["day"].dt.tz_localize("Europe/Paris") + pd.Timedelta("1.5s")
    expected = {"day": [86400, None, 1583280000], "at": [82801.5, None, 1583276401.5]}
    for table in (open_table(frame), open_table(write(frame.to_csv(index=False)))):
        assert table.numeric == ["day", "n", "at"]
        assert table.read(["day", "at"]).to_pydict() == expected
    waits = open_table(pd.DataFrame({"wait": pd.to_timedelta(["90s"])}))
    assert waits.read(waits.numeric).to_pydict() == {"wait": [90]}


def test_a_header_that_the_user_vouches_for_is_the_first_row(write):
    table = open_table(write("a,b\nuser,item\n1,2\n"), TableOptions(header=True))
    assert table.columns == ["a", "b"]


def test_dataframe_types():
    frame = pd.DataFrame(
        {
            "n": pd.array([1, None], "Int64"),
            "when": pd.to_datetime(["1970-01-02", None]),
            "kind": pd.Categorical([3, 4]),
            "list": [[1], [2]],
        }
    )
    table = open_table(frame)
    assert table.numeric == ["n", "when"]
    expected = {"n": [1, None], "when": [86400, None], "kind": ["3", "4"]}
    assert table.read(["n", "when"], ["kind"]).to_pydict() == expected
    with pytest.raises(InputError, match="column 'list'"):
        table.read(text=["list"])


def test_parquet_partitions_travel_and_cover_every_row(write, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "PARTITION_ROWS", 20)
    for part, values in enumerate([range(45), range(0), range(45, 50)]):
        data = pa.table({"x": pa.array(values, pa.int32())})
        pq.write_table(data, write(b"", f"t/q={part}/0.parquet"), row_group_size=10)
    table = open_table(tmp_path / "t")
    rows = partitioned(table).map(lambda part: part.read(["x"], ["q"]))
    rows = pickle.loads(cloudpickle.dumps(rows))
    assert rows.sizes == [20, 20, 5, 5]
    joined = rows.read()
    assert joined.to_pydict() == {"x": list(range(50)), "q": ["0"] * 45 + ["2"] * 5}
    assert joined == table.read(["x"], ["q"])


@pytest.mark.parametrize("zero_based", [True, False])
def test_svmlight_agrees_with_scikit_learn(tmp_path, monkeypatch, zero_based):
    monkeypatch.setattr(limits, "BLOCK_BYTES", 1500)
    monkeypatch.setattr(limits, "BATCH_CELLS", 50)
    random = np.random.default_rng(0)
    features = random.normal(size=(200, 7)) * (random.random((200, 7)) < 0.3)
    labels, groups, path = random.integers(3, size=200), np.arange(200) // 9, str(tmp_path / "s")
    dump_svmlight_file(features, labels, path, query_id=groups, zero_based=zero_based, comment="c")
    table = open_table(path)
    read = table.read(table.numeric, [table.group])
    expected = np.column_stack([labels, features, groups])
    np.testing.assert_allclose(np.array(read.columns, float).T, expected, rtol=1e-14)


def test_letor_comments_and_absent_features(write):
    table = open_table(write("2 qid:007 3:1 1:.5 #docid = GX1 inc = 1\n\n0\tqid:7\t3:nan\n"))
    assert (table.columns, table.ids) == (["label", "qid", "f1", "f3", "docid"], ["docid"])
    assert table.has("f9")
    assert table.read(["f1", "f3", "f9"], ["qid", "docid"]).to_pydict() == {
        "f1": [0.5, 0],
        "f3": [1, None],
        "f9": [0, 0],
        "qid": ["007", "7"],
        "docid": ["GX1", None],
    }


def test_query_side_files(write):
    path = write("1 1:1\n0 2:x\n0\n2 1:3\n", "rank.train")
    assert open_table(path).group is None
    write("2\r\n2\r\n", "rank.train.query")
    table = open_table([path, path], TableOptions(max_bad_rows=2))
    assert table.read(text=["qid"])[0].to_pylist() == ["1-1", "1-2", "1-2", "2-1", "2-2", "2-2"]
    write("2\n3\n", "rank.train.query")
    with pytest.raises(InputError, match=r"groups for 5 rows, but .* has 4"):
        open_table(path, TableOptions(max_bad_rows=1)).read(text=["qid"])


@pytest.mark.parametrize(
    ("row", "cause"),
    [("1 2:abc", "'2:abc'"), ("x 1:1", "label 'x'"), ("1 1:1 2", "'2'"), ("1 2:1 2:3", "twice")],
)
def test_bad_svmlight_rows(write, row, cause):
    with pytest.raises(InputError, match=f"line 3: .*{cause}"):
        open_table(write(f"1 1:1\n0 1:2\n{row}\n")).read(["label"])


@pytest.mark.parametrize(
    ("text", "decimal"),
    [
        ("0.5\n-2\n", None),
        ("score\r\n5e-1\r\n-2", None),
        ("my model,\n0.5,\n-2,\n", None),
        (",0\n0,0.5\n1,-2\n", None),
        ("id,score\na,0.5\nb,-2\n", None),
        ("0,5\n-2,0\n", ","),
    ],
)
def test_scores(write, text, decimal):
    scores = read_scores(write(text), TableOptions(decimal=decimal))
    assert np.concatenate(list(scores)).tolist() == [0.5, -2]


@pytest.mark.parametrize(
    ("text", "message"),
    [("1\nNaN\n", "line 2: the score is missing"), ("0,5\n1,5\n", "decimal=','")],
)
def test_unusable_scores(write, text, message):
    with pytest.raises(InputError, match=message):
        list(read_scores(write(text)))


@pytest.mark.parametrize("text", ["007\nNA\nx y\n", "n,item\n1,007\n2,NA\n3,x y\n"])
def test_lists_of_ids(write, text):
    assert read_ids(write(text)) == ["007", "NA", "x y"]


def test_dates_with_a_month_name_and_a_short_year(tmp_path):
    (file := tmp_path / "t.csv").write_text("day,y\n05-Jan-21,1\n31-Dec-99,2\n7-mar-68,3\n")
    days = pd.to_datetime(["2021-01-05", "1999-12-31", "2068-03-07"])
    table = open_table(file)
    assert "day" in table.numeric
    assert table.read(["day"])[0].to_pylist() == [day.timestamp() for day in days]


@pytest.mark.parametrize("source", ["in", "in/*", "in/*/*.csv", "in/**/*.csv"])
def test_no_subfolder_is_skipped_unseen(tmp_path, monkeypatch, source):
    for value, folder in enumerate(["in/a", "elsewhere"]):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "part.csv").write_text(f"x,y\n{value},1\n")
    (tmp_path / "in/b").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "in/latest").symlink_to(tmp_path / "elsewhere")
    assert open_table(f"{tmp_path}/{source}").read(["x"])[0].to_pylist() == [0, 1]

    def scandir(path, allowed=os.scandir):  # the tests may run as root, whom no mode stops
        if Path(path).name == "a":
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return allowed(path)

    monkeypatch.setattr(os, "scandir", scandir)
    with pytest.raises(InputError, match="Permission denied"):
        open_table(f"{tmp_path}/{source}")
