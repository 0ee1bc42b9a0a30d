"""The files of retrieval: TREC runs, and judgements as TREC's or BEIR's qrels."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import pyarrow as pa

from dlsrank.errors import InputError
from dlsrank.readers.files.listing import find_files
from dlsrank.readers.files.text import text_blocks
from dlsrank.readers.options import TableOptions
from dlsrank.readers.schema.names import first_named, is_known
from dlsrank.readers.tables import Source, TableReader, open_table, paths_of

QUERY = ("qid", "queryid", "topicid", "query", "topic")
DOCUMENT = ("docno", "docid", "doc", "corpusid", "documentid", "passageid", "pid")
RUN_COLUMNS = "1", "3", "5"  # the query, the document and the score. trec_eval ignores the rank
_GRADE = ("relevance", "rel", "score", "label", "grade")
_RUN = r"\S+ Q?0 \S+ \d+ \S+ \S+|\S+ Q\d+ \S+ \S+ \S+ \S+"
_QRELS = r"\S+ Q?0 \S+ -?\d\d?(\.\d+)?"
_QRELS_IN_ROUNDS = r"\S+ Q?[\d.]+ \S+ -?\d\d?(\.\d+)?"
_NESTED_JSON = re.compile(r'\s*\{\s*"([^"]*)"\s*:\s*\{')
_HEAD_LINES = 2000


class Qrels(NamedTuple):
    """A table of judgements, and its columns."""

    reader: TableReader
    query: str
    document: str
    grade: str


def open_run(source: Source, options: TableOptions) -> TableReader | None:
    """The reader, if the lines are `query Q0 document rank score tag`."""
    return _open_if(source, options, _RUN)


def open_qrels(source: Source, options: TableOptions, beside_run: bool) -> Qrels | None:
    """Lines of `query 0 document grade`, or a table with columns named like those of BEIR.

    The second field may also hold a round of judging. That could be an item of a rating log, so
    it is taken only `beside_run`.
    """
    if reader := _open_if(source, options, _QRELS_IN_ROUNDS if beside_run else _QRELS):
        return Qrels(reader, *map(reader.column, "134"))
    if reader := open_run(source, options):
        raise InputError(f"{reader.name} is a TREC run. Give the run first, and qrels as --truth.")
    try:
        reader = open_nested(source) or open_table(source, options)
    except InputError:  # a store, say, or a fault that the reader of ratings will name
        return None
    columns = [first_named(reader.columns, usual) for usual in (QUERY, DOCUMENT, _GRADE)]
    return Qrels(reader, *map(str, columns)) if all(columns) else None


def open_nested(source: Source) -> TableReader | None:
    """The reader, if the source is JSON like `{query: {document: score}}`. It is read whole."""
    if len(files := find_files(paths_of(source) or [])) != 1:
        return None
    head = next(files[0].blocks(), b"")[:1000]
    start = _NESTED_JSON.match(head.decode(json.detect_encoding(head), "ignore"))
    if start and not is_known(start[1]):  # or it is a table by columns, as pandas writes it
        with suppress(ValueError, AttributeError, TypeError):
            nested = json.loads(b"".join(files[0].blocks()))
            columns = {
                "query": [query for query, scores in nested.items() for _ in scores],
                "doc": [document for scores in nested.values() for document in scores],
                "score": [float(score) for scores in nested.values() for score in scores.values()],
            }
            return TableReader(files[0].name, [], TableOptions(), pa.table(columns))
    return None


def _open_if(source: Source, options: TableOptions, line: str) -> TableReader | None:
    """If most lines match `line`. The others are then reported as bad rows."""
    try:
        files = find_files(paths_of(source) or [])
        head = next(text_blocks(files[0], options.encoding), None) if files else None
    except InputError:  # it is not text
        return None
    if head is None:
        return None
    lines = [found[0] for found in islice(re.finditer(r"(?m)^(?!#).*\S", head.text), _HEAD_LINES)]
    for delimiter in " ,;":  # a spreadsheet saves with the last two, and may add quotes
        spaced = (" ".join(text.replace('"', "").replace(delimiter, " ").split()) for text in lines)
        fits = [bool(re.fullmatch(line, text, re.IGNORECASE)) for text in spaced]
        if sum(fits) > len(lines) / 2:
            header = False if fits[0] else options.header
            return open_table(source, replace(options, delimiter=delimiter, header=header))
    return None
