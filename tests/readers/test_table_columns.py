"""Money, dates, stored indexes and side files."""

from datetime import UTC, datetime
from decimal import Decimal

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dlsrank.errors import InputError
from dlsrank.readers.files import limits
from dlsrank.readers.tables import TableOptions, open_table
from dlsrank.training.inputs.columns import Roles, choose_columns


def seconds(*date):
    return datetime(*date, tzinfo=UTC).timestamp()


MARCH = [seconds(2024, 3, 12), seconds(2024, 3, 25)]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["$584.77", "$2,005.69", "-$3", "($5.00)", "$ (6)"], [584.77, 2005.69, -3, -5, -6]),
        (["$584", "$2,005"], [584, 2005]),
        (["1.234,50\u00a0€", "7 €", "NA"], [1234.5, 7, None]),
        (["EUR 7.5", "EUR 8"], [7.5, 8]),
        (["43.0%", "48.9 %", "-100%"], [0.43, 0.489, -1]),
        (["43,5%", "1%"], [0.435, 0.01]),
        (["12.03.2024", "01.03.2024"], [MARCH[0], seconds(2024, 3, 1)]),
        (["12/03/2024", "25/03/2024", "NA"], [*MARCH, None]),
        (["3/12/2024 12:00 AM", "3/25/2024 0:00"], MARCH),
        (["12 Mar 2024", "March 25, 2024"], MARCH),
        (["2024/03/12", "2024/3/25"], MARCH),
    ],
)
def test_money_percentages_and_dates_are_numbers(write, cells, expected):
    frame = pd.DataFrame({"label": 1, "x": cells})
    for table in (open_table(frame), open_table(write(frame.to_csv(index=False)))):
        assert table.numeric == ["label", "x"]
        assert table.read(["x"])[0].to_pylist() == expected


@pytest.mark.parametrize(
    "cells", [["$", "$$"], ["1.12.10", "2.3.11"], ["$1", "$2", "€3", "€4"], ["May", "Up (2009)"]]
)
def test_what_only_resembles_them_is_text(cells):
    assert open_table(pd.DataFrame({"x": cells})).numeric == []


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024", "03/04/2024"], "column 'x' may have the day or the month first"),
        (["25/03/24", "26/03/24"], "day_first=True"),
        (["25/03/2024", "26/03/2024", "03/27/2024"], "row 3.*not a date with the day first"),
        (["2024-03-12", "2024-03-13", "45363"], "row 3.*not a date"),
        (["$1", "$2", "€3"], "row 3.*currency"),
        (["1.234 €", "5 €"], "decimal mark"),
        ([*map(str, range(30)), *["unknown"] * 30], "'unknown' in column 'x' is not a number"),
    ],
)
def test_doubtful_cells_are_refused(cells, message):
    table = open_table(pd.DataFrame({"x": cells}))
    with pytest.raises(InputError, match=message):
        table.read(table.numeric)


def test_the_order_of_day_and_month_may_show_late_or_be_given(write, monkeypatch):
    monkeypatch.setattr(limits, "BLOCK_BYTES", 100)
    path = write("n,x\n" + "1,\n" * 50 + "1,03/12/2024\n" * 50 + "1,03/25/2024\n")
    assert open_table(path).read(["x"])[0].to_pylist()[-2:] == MARCH
    given = open_table(write("n,x\n1,12/03/24\n2,01/02/70\n"), TableOptions(day_first=True))
    assert given.read(["x"])[0].to_pylist() == [MARCH[0], seconds(1970, 2, 1)]


@pytest.mark.parametrize("name", [None, "row"])
@pytest.mark.parametrize("index", [range(10, 16, 2), [5, 5, 9]])
def test_a_stored_index_is_no_feature_and_a_named_one_can_be_read(tmp_path, name, index):
    frame = pd.DataFrame({"x": [0.5, 1, 2], "y": [0, 1, 1]}, pd.Index(index, name=name))
    frame.to_parquet(tmp_path / "pandas.parquet", row_group_size=2)
    dd.from_pandas(frame, 2).to_parquet(tmp_path / "dask")
    for source in (tmp_path / "pandas.parquet", tmp_path / "dask", frame, pa.table(frame)):
        table = open_table(source)
        assert table.numeric == ["x", "y"]
        assert set(table.columns) == {"x", "y", name} - {None}
        if name:
            assert table.is_index(name) and table.read([name])[0].to_pylist() == list(index)
        if not name or isinstance(index, range):
            assert choose_columns(table, Roles(label="y")).features == ["x"]


def test_a_named_index_holds_the_users_and_items(tmp_path, read):
    frame = pd.DataFrame({"userId": [3, 4], "movieId": [7, 7], "rating": [1.0, 2.0]})
    for index in ("userId", ["userId", "movieId"]):
        frame.set_index(index).to_parquet(tmp_path / "r.parquet")
        assert read(tmp_path / "r.parquet")[0] == [("3", "7", 1), ("4", "7", 2)]


def test_decimal_ids_and_far_times_are_exact(tmp_path):
    ids = ["7", "0", "100", "-2.5", str(2**53 + 1)]
    columns = {
        "id": pa.array(map(Decimal, ids), pa.decimal128(38, 10)),
        "until": [datetime(9999, 12, 31)] * 5,
    }
    pq.write_table(pa.table(columns), tmp_path / "t.parquet", use_deprecated_int96_timestamps=True)
    read = open_table(tmp_path / "t.parquet").read(["until"], ["id"])
    assert read.to_pydict() == {"until": [seconds(9999, 12, 31)] * 5, "id": ids}


@pytest.mark.parametrize("row", ["1\t0.5\n", "1 1:0.5\n"])
@pytest.mark.parametrize("ending", ["query", "group"])
@pytest.mark.parametrize("per_group", [False, True])
def test_side_files_give_groups_and_weights(write, monkeypatch, row, ending, per_group):
    monkeypatch.setattr(limits, "BLOCK_BYTES", 20)
    path, expected = write(row * 12, "train"), [2] * 5 + [0.5] * 7
    prints = [open_table(path).fingerprint]
    write("5\n7\n", f"train.{ending}")
    prints.append(open_table(path).fingerprint)
    write("2\n.5\n" if per_group else "".join(f"{w}\n" for w in expected), "train.weight")
    table = open_table(path)
    read = table.read([table.weight], [table.group])
    assert read.to_pydict() == {"weight": expected, "qid": ["1"] * 5 + ["2"] * 7}
    assert f"train.{ending}" in table.notes[0] and "train.weight" in table.notes[1]
    assert len({*prints, table.fingerprint}) == 3


def test_weights_keep_their_rows_past_bad_ones_and_must_fit(write):
    path = write("weight,y\n70,1\n1,2,3\n80,0\n")
    write("1\n2\n3\n", "data.csv.weight")
    table = open_table(path, TableOptions(max_bad_rows=1))
    read = table.read([*table.numeric, table.weight])
    assert read.to_pydict() == {"weight": [70, 80], "y": [1, 0], "side_weight": [1, 3]}
    for text, message in [("1\n2\n", "for 2 rows, but .* has 3"), ("1\n-2\n3", "'-2' is not")]:
        write(text, "data.csv.weight")
        with pytest.raises(InputError, match=message):
            open_table(path).read(["side_weight"])


def test_groups_named_in_the_rows_take_a_weight_each(write):
    write("2\n3\n", "train.weight")
    table = open_table(write("1 qid:9 1:1\n0 qid:9 1:2\n1 qid:4 1:1\n", "train"))
    assert table.read([table.weight])[0].to_pylist() == [2, 2, 3]
