"""Output files: Parquet or CSV by their ending, streamed, and whole or absent."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from dlsrank.errors import InputError
from dlsrank.storage import paths
from dlsrank.storage.paths import Location

_ENDINGS = (".parquet", ".csv")
_FORMULA_START = r"^([=+\-@\t\r])"


def is_table_file(location: Location) -> bool:
    return str(location).lower().endswith(_ENDINGS)


def check_output_file(location: Location, overwrite: bool, inputs: Iterable[object] = ()) -> None:
    """Refuse an output file before the work starts, rather than after it."""
    filesystem, path = paths.locate(location)
    if not is_table_file(location):
        raise InputError(f"{location} must end in .parquet or .csv, which chooses the format.")
    if filesystem.isdir(path):
        raise InputError(f"{location} is a folder. Give the name of a file.")
    sources = {paths.absolute(source) for source in inputs if isinstance(source, str)}
    if paths.absolute(location) in sources:
        raise InputError(f"{location} is an input of this command. Choose another --out.")
    if filesystem.exists(path) and not overwrite:
        raise InputError(f"{location} already exists. Pass --overwrite to replace it.")


@contextmanager
def table_writer(
    location: Location, schema: pa.Schema, *, overwrite: bool = False, prose: Iterable[str] = ()
) -> Iterator[Callable[[Any], None]]:
    """Yield a function that appends an Arrow table or batch.

    In a CSV, a cell of `title` or another `prose` column that a spreadsheet would run as a formula
    gets a leading apostrophe. Ids are left as they are spelled.
    """
    check_output_file(location, overwrite)
    is_csv = str(location).lower().endswith(".csv")
    guarded = {"title", *prose} & set(schema.names) if is_csv else set()
    open_writer = pyarrow.csv.CSVWriter if is_csv else pyarrow.parquet.ParquetWriter
    with paths.replacing(location) as temporary:
        filesystem, path = paths.locate(temporary)
        with filesystem.open(path, "wb") as file, open_writer(file, schema) as writer:
            yield lambda rows: writer.write(_defused(pa.table(rows).cast(schema), guarded))
    paths.remove_partial_files(location)


def write_table(
    location: Location, rows: Any, *, overwrite: bool = False, prose: Iterable[str] = ()
) -> None:
    """Write a pandas dataframe or an Arrow table."""
    if not isinstance(rows, pa.Table):
        rows = pa.Table.from_pandas(rows, preserve_index=False).replace_schema_metadata()
    with table_writer(location, rows.schema, overwrite=overwrite, prose=prose) as write:
        write(rows)


def _defused(table: pa.Table, columns: set[str]) -> pa.Table:
    for name in columns:
        if not pa.types.is_null(table[name].type):
            text = pc.replace_substring_regex(table[name], _FORMULA_START, r"'\1")
            table = table.set_column(table.schema.get_field_index(name), name, text)
    return table
