"""Tables written by the standard library come back the same, wherever the blocks are cut."""

import contextlib
import csv
import io
from unittest import mock

import fsspec
from hypothesis import given, settings
from hypothesis import strategies as st

from dlsrank.errors import InputError
from dlsrank.readers.files import limits
from dlsrank.readers.options import TableOptions
from dlsrank.readers.tables import open_table

URL = "memory://readers/property.csv"
words = st.text('ab07é€ ,;\t|:"\n#', min_size=1, max_size=8).filter(lambda s: s == s.strip())
ids = st.builds("{}{}".format, st.sampled_from(["", "0", "u", "tt0"]), st.integers(0, 2**64))
values = st.floats(-1e6, 1e6).map(lambda value: round(value, 2))
delimiters = st.sampled_from(",;\t|")
styles = st.fixed_dictionaries(
    {
        "lineterminator": st.sampled_from(["\n", "\r\n"]),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    }
)
encodings = st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"])


def saved(rows, encoding, **style):
    with fsspec.open(URL, "wb") as file:
        text = io.StringIO(newline="")
        csv.writer(text, **style).writerows(rows)
        file.write(text.getvalue().encode(encoding))
    return URL


@settings(max_examples=150)
@given(
    st.lists(st.tuples(words, values, words), min_size=1, max_size=12),
    delimiters,
    styles,
    encodings,
    st.integers(1, 60),
)
def test_any_cells_survive_any_cut(rows, delimiter, style, encoding, block):
    url = saved([("name", "score", "title"), *rows], encoding, delimiter=delimiter, **style)
    table = open_table(url, TableOptions(delimiter=delimiter, encoding=encoding))
    with mock.patch.object(limits, "BLOCK_BYTES", block):
        read = table.read(["score"], ["name", "title"]).select(["name", "score", "title"])
    assert [tuple(row.values()) for row in read.to_pylist()] == rows


@settings(max_examples=150)
@given(
    st.lists(st.tuples(ids, ids, values, words), min_size=1, max_size=12),
    delimiters,
    styles,
    encodings,
    st.booleans(),
    st.booleans(),
)
def test_layouts_need_no_options(read, rows, delimiter, style, encoding, has_header, commas):
    spelled = [
        (u, i, f"{r:.2f}".replace(".", "," if commas else "."), note) for u, i, r, note in rows
    ]
    lines = (
        [("user", "item", "rating", "note"), *spelled] if has_header else [s[:3] for s in spelled]
    )
    url = saved(lines, encoding, delimiter=delimiter, **style)
    assert read(url)[0] == [row[:3] for row in rows]


@settings(max_examples=200)
@given(st.lists(st.sampled_from([*b'12a,;:. "\n\n\t#\xe9\xff', *b"qid"]), max_size=40).map(bytes))
def test_noise_is_read_or_refused_but_never_crashes(read, noise):
    with fsspec.open(URL, "wb") as file:
        file.write(noise)
    with contextlib.suppress(InputError):
        assert all(row[0] and row[1] for row in read(URL, max_bad_rows=2)[0])
    with contextlib.suppress(InputError):
        table = open_table(URL)
        assert len(table.read(table.numeric, table.columns)) <= noise.count(b"\n") + 1
