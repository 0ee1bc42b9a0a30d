"""Output files: Parquet or CSV by their ending, streamed, and whole or absent."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from dlsrank.errors import InputError
from dlsrank.storage import claims, formulas, paths
from dlsrank.storage.part_files import part_spans
from dlsrank.storage.paths import Location

_ENDINGS = (".parquet", ".csv")
_SIGNATURE = {b"writer": b"dlsrank"}
_ATTRS = b"PANDAS_ATTRS"
_CLEAN_LOG = {"user", "item", "rating", "count", "time", "title"}  # `ingest` writes some of these


def is_table_file(location: Location) -> bool:
    return str(location).lower().endswith(_ENDINGS)


def is_csv(location: Location) -> bool:
    return str(location).lower().endswith(".csv")


def check_output_file(
    location: Location, overwrite: bool, inputs: Iterable[str] = (), columns: Sequence[str] = ()
) -> None:
    """Refuse an output file before the work starts, rather than after it. `inputs` are files."""
    if not is_table_file(location):
        raise InputError(f"{location} must end in .parquet or .csv, which chooses the format.")
    paths.check_writable(location)
    if not paths.exists(location):
        return
    files: Iterable[Location] | None = [location]
    if not paths.is_file(location):
        files = part_spans(location) if paths.children(location) else None
    if files is None:
        raise InputError(f"{location} is a folder of other files. Give the name of a file.")
    if {*map(_resolved, files)} & {*map(_resolved, inputs)}:
        raise InputError(f"{location} is an input of this command. Choose another --out.")
    if not overwrite:
        raise InputError(f"{location} already exists. Pass --overwrite to replace it.")
    if not all(_is_ours(file, columns) for file in islice(files, 1)):
        raise InputError(
            f"{location} was not written by this command, so it is never replaced. "
            "Remove it, or choose another --out."
        )


@contextmanager
def replacing_table(
    location: Location, overwrite: bool, columns: Sequence[str] = ()
) -> Iterator[str]:
    """Yield where to write the file, or the folder of parts, that then becomes `location`."""
    check = partial(check_output_file, location, overwrite, columns=columns)
    check()
    if paths.is_work(url := paths.absolute(location)) and not paths.is_local(url):
        yield url  # no reader looks there, and a move would be a copy
    else:
        with claims.replacing(location, check) as temporary:
            yield temporary


@contextmanager
def table_writer(
    location: Location, schema: pa.Schema, *, overwrite: bool = False
) -> Iterator[Callable[[Any], None]]:
    """Yield a function that appends an Arrow table or batch. In a CSV, text stays text."""
    open_writer = pyarrow.csv.CSVWriter if is_csv(location) else pyarrow.parquet.ParquetWriter
    schema = _signed(schema)

    def saved(rows: Any) -> pa.Table:
        table = pa.table(rows).cast(schema)
        return formulas.as_text(table) if is_csv(location) else table

    header = saved(schema.empty_table()).schema
    with (
        replacing_table(location, overwrite, header.names) as temporary,
        paths.opened(temporary, "wb", location) as file,
        open_writer(file, header) as writer,
    ):
        yield lambda rows: writer.write(saved(rows))


def parquet_bytes(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pyarrow.parquet.write_table(table.cast(_signed(table.schema)), sink)
    return bytes(sink.getvalue())


def attrs_metadata(attrs: Mapping[str, Any]) -> dict[bytes, str]:
    """A schema's metadata, from which `pandas.read_parquet` sets a frame's `attrs`."""
    return {_ATTRS: json.dumps(attrs)}


def write_table(location: Location, rows: Any, *, overwrite: bool = False) -> None:
    """Write a pandas dataframe or an Arrow table."""
    if not isinstance(rows, pa.Table):
        rows = pa.Table.from_pandas(rows, preserve_index=False).replace_schema_metadata()
    with table_writer(location, rows.schema, overwrite=overwrite) as write:
        write(rows)


def _signed(schema: pa.Schema) -> pa.Schema:
    attrs = {key: text for key, text in (schema.metadata or {}).items() if key == _ATTRS}
    return schema.with_metadata(_SIGNATURE | attrs)


def _resolved(location: Location) -> str:
    """A file's location without credentials, caches or symbolic links, for comparing two."""
    return re.sub(r"://[^/]*@", "://", paths.resolved(os.fspath(location).rpartition("::")[2]))


def _is_ours(location: Location, columns: Sequence[str]) -> bool:
    """Whether dlsrank wrote this file.

    Parquet says so in its metadata. A CSV must have a fully quoted header that fits `columns`.
    """
    with paths.opened(location, "rb") as file, suppress(pa.ArrowException):
        if not is_csv(location):
            return _SIGNATURE.items() <= (pyarrow.parquet.read_schema(file).metadata or {}).items()
        if header := re.fullmatch(r'"(.*)"\n', file.readline().decode(errors="replace")):
            names = header[1].split('","')
            if {*names, *columns} <= _CLEAN_LOG:
                return True
            return not columns or names[-1] == columns[-1] or names[:3] == list(columns[:3])
    return False
