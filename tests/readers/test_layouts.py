"""Ratings that are not a row per line of delimited text."""

import gzip
import json
import re
import shutil
import subprocess
from datetime import UTC, datetime

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
import scipy.io
from scipy import sparse

import dlsrank
from dlsrank.errors import InputError
from dlsrank.readers.exports import read_export
from dlsrank.readers.files import limits
from dlsrank.readers.ratings import open_ratings
from dlsrank.readers.tables import open_table

ROWS = [("007", "1", 4.5), ("Zoë", "2", 3), ("007", "A7", 1)]
OBJECTS = [
    {"user": {"id": "007"}, "item": 1, "rating": 4.5, "tags": ["a", 1]},
    {"rating": "3", "item": 2, "user": {"id": "Zoë"}, "tags": None},
    {"user": {"id": "007"}, "item": "A7", "rating": 1, "note": "two\nlines"},
]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in OBJECTS)


def rows_of(source, **keywords):
    batches = open_ratings(source, **keywords).batches()
    return [tuple(row.values()) for batch in batches for row in batch.to_pylist()]


@pytest.mark.parametrize(
    "content",
    [
        LINES,
        LINES.replace("\n", "\r\n\r\n").encode("utf-16"),
        json.dumps(OBJECTS),
        json.dumps(OBJECTS, indent=2),
    ],
    ids=["lines", "Windows", "array", "indented"],
)
def test_json(write, monkeypatch, content):
    path = write(content, "only/reviews.json")
    assert rows_of(path) == rows_of(str(path).removesuffix("reviews.json")) == ROWS
    monkeypatch.setattr(limits, "BLOCK_BYTES", 64)  # so that objects span blocks
    assert isinstance(content, bytes) or rows_of(path) == ROWS


def test_a_broken_json_line_is_a_bad_row(write):
    path = write(LINES + '{"user": {"id": "x"}, "item": \n' + LINES)
    with pytest.raises(InputError, match="line 4: the row is not a whole JSON object"):
        rows_of(path)
    assert rows_of(path, max_bad_rows=1) == ROWS * 2


def test_json_by_columns_is_refused(write):
    with pytest.raises(InputError, match="not an object per row"):
        rows_of(write(pd.DataFrame(ROWS, columns=["user", "item", "rating"]).to_json()))


def test_a_workbook_as_people_keep_it(tmp_path):
    book, day = openpyxl.Workbook(), datetime(2024, 2, 1, 9, 30)
    book.active.append(["Exported on Monday"])
    sheet = book.create_sheet("Sales")
    sheet.append(["Sales, by customer"])
    sheet.append([])
    sheet.append([None, "Customer", "Product", "Stars", "Sold"])
    for user, item, rating in ROWS:
        sheet.append([None, user, int(item) if item.isdigit() else item, rating, day])
    book.save(path := tmp_path / "sales.xlsx")
    assert rows_of(path) == [(*row, day.replace(tzinfo=UTC).timestamp()) for row in ROWS]
    assert "read 'Sales'" in open_ratings(path).notes[-1]
    sheet["D5"] = "good"
    book.save(path)
    with pytest.raises(InputError, match="line 5: 'good'"):
        rows_of(path)


def test_sheets_with_one_header_are_one_table(tmp_path):
    frame = pd.DataFrame(ROWS, columns=["user", "item", "rating"])
    with pd.ExcelWriter(path := tmp_path / "years.xlsx") as writer:
        frame[:1].to_excel(writer, sheet_name="2023", index=False)
        frame[1:].to_excel(writer, sheet_name="2024", index=False)
    assert rows_of(path) == ROWS


def test_a_recbole_folder(write, tmp_path):
    write("user_id:token\titem_id:token\trating:float\n1\t7\t4\n", "shop/shop.inter")
    write("user_id:token\tage:token\n1\t30\n", "shop/shop.user")
    write("item_id:token\tname:token_seq\n7\tGreen tea\n", "shop/shop.item")
    assert rows_of(tmp_path / "shop") == [("1", "7", 4)]


@pytest.mark.parametrize("kind", [pl.String, pl.Categorical])
def test_polars(kind):
    frame = pl.DataFrame(ROWS, {"user": kind, "item": kind, "rating": pl.Float64}, orient="row")
    assert rows_of(frame.with_columns(tags=pl.lit(["a"]))) == ROWS
    assert list(dlsrank.read_ratings(frame).compute().itertuples(index=False, name=None)) == ROWS
    long_ids = pl.Series("user", [2**60 + 1, None])
    assert open_table(long_ids.to_frame()).read(text=["user"])[0][0].as_py() == str(2**60 + 1)


def test_a_sparse_matrix_and_matrix_market(tmp_path):
    matrix = sparse.coo_array(([5.0, 1, 2, 0], ([0, 2, 2, 1], [1, 0, 0, 1])), shape=(3, 4))
    for form in matrix, sparse.csr_matrix(matrix), matrix.tolil():
        assert rows_of(form) == [("0", "1", 5), ("1", "1", 0), ("2", "0", 3)]
    assert rows_of(matrix.tobsr((1, 2))) == [("0", "1", 5), ("2", "0", 3)]
    assert matrix.nnz == 4
    assert rows_of(matrix.tocsr() > 0) == [("0", "1"), ("2", "0")]
    scipy.io.mmwrite(path := tmp_path / "m.mtx", matrix)
    assert rows_of(path) == [("1", "2", 5), ("2", "2", 0), ("3", "1", 3)]


@pytest.mark.parametrize("corner", ["", "userId", "who"])
@pytest.mark.parametrize("items", [["Heat", "Up", "Jaws"], [11, 12, 13, 14], [*"abcdefgh"]])
def test_a_wide_matrix_is_refused_with_a_conversion(tmp_path, monkeypatch, corner, items):
    monkeypatch.chdir(tmp_path)
    marks = np.random.default_rng(0).integers(1, 6, (4, len(items))).astype(float)
    marks[1, 1] = np.nan
    pd.DataFrame(marks, pd.Index([5, 6, 7, 8], name=corner), items).to_csv("wide.csv")
    with pytest.raises(InputError, match="wide matrix") as refusal:
        rows_of("wide.csv")
    eval(
        re.search(r"pandas\..*'long.csv'\)", str(refusal.value))[0],
        {"pandas": pd, "FILE": "wide.csv"},
    )
    assert rows_of("long.csv") == [
        (str(5 + row), str(items[column]), mark)
        for (row, column), mark in np.ndenumerate(marks)
        if not np.isnan(mark)
    ]


@pytest.mark.skipif(not shutil.which("awk"), reason="the conversion needs awk")
def test_the_netflix_layout_is_refused_with_a_conversion(write, tmp_path):
    path = write("1:\n501,3,1970-01-02\n2:\n501,1,1970-01-03\n", "mv.txt")
    with pytest.raises(InputError, match="Netflix") as refusal:
        rows_of(path)
    command = refusal.value.message.partition("with: ")[2].replace("FILES", "mv.txt")
    subprocess.run(command, shell=True, check=True, cwd=tmp_path)
    assert rows_of(tmp_path / "ratings.csv") == [("501", "1", 3, 86400), ("501", "2", 1, 172800)]


def test_goodreads_exports_0_for_unrated(write):
    export = read_export(write("Book Id,Title,My Rating,Average Rating\n1,A,5,3.9\n2,B,0,4.1\n"))
    assert [(entry.title, entry.rating) for entry in export.entries] == [("A", 5), ("B", None)]


def test_a_listening_history_is_summed(write):
    plays = [{"trackName": name, "msPlayed": ms} for name, ms in [("A", 5), ("B", 1), ("A", 7)]]
    export = read_export(write(json.dumps(plays, indent=1)))
    assert [(entry.title, entry.rating) for entry in export.entries] == [("A", 12), ("B", 1)]
    assert export.counts


def test_a_key_that_comes_late_is_a_column(write, monkeypatch):
    monkeypatch.setattr(limits, "BLOCK_BYTES", 64)
    early = '{"user": {"name": "ann"}, "item": {"id": 1}}\n' * 9
    table = open_table(write(early + '{"item": {"id": 2, "name": "jam"}, "stars": 4}\n'))
    assert table.read(["stars"], ["item.name"]).to_pylist()[-1] == {"stars": 4, "item.name": "jam"}


def test_a_folder_gives_all_its_data_and_names_the_rest(write, tmp_path):
    write(gzip.compress(b'{"user": "a", "item": "x"}\n'), "logs/day1.json.gz")
    write('{"user": "b", "item": "x"}\n{"user": "c", "item": "x"}\n', "logs/day2.json")
    write("user,item\nd,x\n", "logs/license_fees.csv")
    for name in "info.json", "LICENSE.txt", "_old.csv", ".hidden":
        write('{"rows": 4}\n', f"logs/{name}")
    shutil.make_archive(tmp_path / "logs", "zip", tmp_path / "logs")
    for source in tmp_path / "logs", tmp_path / "logs" / "*", tmp_path / "logs.zip":
        assert [user for user, _ in rows_of(source)] == [*"abcd"]
        note = open_ratings(source).notes[0]
        assert re.findall(r"/([^/]+)[,.](?: |$)", note) == ["LICENSE.txt", "_old.csv", "info.json"]


def test_a_sheets_errors_are_bad_rows_and_other_tables_stay_apart(tmp_path):
    book = openpyxl.Workbook()
    for row in [], ["user", "item", "rating"], ["a", "x", 4], ["b", "x", 2], ["c", "x", "#REF!"]:
        book.active.append(row)
    other = book.create_sheet("Rooms")
    for row in [], ["room", "floor", "desks"], ["east", "top", 5]:
        other.append(row)
    book.save(path := tmp_path / "book.xlsx")
    with pytest.raises(InputError, match="line 5: column 'rating' holds the error #REF!"):
        rows_of(path)
    assert rows_of(path, max_bad_rows=1) == [("a", "x", 4), ("b", "x", 2)]


def test_a_column_that_only_a_later_file_has_is_named(write, read):
    files = [write("user,item\na,x\n", "1.csv"), write("User,item,city\nb,x,Oslo\n", "2.csv")]
    assert any("Did not read 'city' in" in note for note in read(files)[1].notes)
