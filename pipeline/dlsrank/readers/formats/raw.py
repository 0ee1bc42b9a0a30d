"""What every format is read into: blocks of cells, with their file and line numbers."""

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from dlsrank.arrays import Booleans, Integers
from dlsrank.errors import InputError
from dlsrank.readers.files.text import TextBlock
from dlsrank.redaction import redacted
from dlsrank.storage import formulas, paths

if TYPE_CHECKING:
    from dlsrank.readers.options import TableOptions


class BadRow(NamedTuple):
    """A row that cannot be read. Outside text files, `line` is the row's position from 1."""

    file: str
    line: int
    cause: str
    text: str


@dataclass
class RawRows:
    """Cells as the file holds them, by column, and the faults found in them so far."""

    name: str
    columns: list[pa.Array]
    lines: Integers
    block: TextBlock | None = None
    decimal: str | None = None  # the decimal mark that the head of the file shows
    faults: dict[int, str] = field(default_factory=dict)  # causes, by line
    skipped: dict[str, Booleans] = field(default_factory=dict)  # sound rows to leave out, by cause
    time_problem: str | None = None

    def flag(self, faulty: Booleans, cause: Callable[[int], str]) -> None:
        """Mark the rows where `faulty` holds as bad; `cause` is given the row's index."""
        if faulty.any():
            for row in np.flatnonzero(faulty & self.kept()).tolist():
                self.faults[int(self.lines[row])] = cause(row)

    def require(self, values: pa.Array, cause: str) -> None:
        """Mark the rows that have no value as bad."""
        if values.null_count:
            self.flag(np.asarray(values.is_null()), lambda _: cause)

    def skip(self, rows: Booleans, cause: str) -> None:
        """Mark rows as ones to leave out. Nothing else is then asked of them."""
        if rows.any():
            self.skipped[cause] = self.skipped.get(cause, False) | (rows & self.kept())

    def kept(self) -> Booleans:
        """The rows that are neither bad nor to be skipped."""
        is_bad = np.isin(self.lines, list(self.faults))
        return np.asarray(~np.any([is_bad, *self.skipped.values()], axis=0))

    def place(self, line: int) -> str:
        return f"{self.name}, {'row' if self.block is None else 'line'} {line}"

    def text_of(self, line: int) -> str:
        if self.block is None:
            return ",".join(str(column[line - int(self.lines[0])]) for column in self.columns)
        return self._texts[line - self.block.first_line]

    @cached_property
    def _texts(self) -> list[str]:
        return self.block.text.split("\n") if self.block else []


class Parser(Protocol):
    """One file or dataframe of an input."""

    name: str
    columns: list[str]
    has_header: bool
    notes: list[str]

    def raw_rows(self, columns: Sequence[str]) -> Iterator[RawRows]: ...


class BadRows:
    """Sets faulty rows aside during one pass over an input, up to the number allowed."""

    def __init__(self, options: "TableOptions", rows: Sequence[BadRow] = ()) -> None:
        self._options, self.rows = options, list(rows)

    def sift(self, raw: RawRows, batch: pa.RecordBatch) -> pa.RecordBatch:
        """The rows of `batch`, which was made from `raw`, that are kept."""
        allowed = self._options.max_bad_rows
        for line, cause in sorted(raw.faults.items()):
            if len(self.rows) == allowed:
                remedy = (
                    f"That is one more bad row than --max-bad-rows {allowed} allows."
                    if allowed
                    else "Correct it, leave out the column if it is not needed, or set such rows "
                    "aside with --max-bad-rows N."
                )
                raise InputError(f"{raw.place(line)}: {cause}. {remedy}")
            self.rows.append(BadRow(raw.name, line, cause, raw.text_of(line)))
        return batch.filter(raw.kept()) if raw.faults or raw.skipped else batch

    def save(self) -> None:
        if not self.rows or (url := self._options.bad_rows_file) is None:
            return
        columns = [list(map(str, cells)) for cells in zip(*self.rows, strict=True)]
        table, content = pa.table(columns, BadRow._fields), io.StringIO()
        rows = (row.values() for row in formulas.as_text(table).to_pylist())
        csv.writer(content).writerows([BadRow._fields, *rows])
        paths.make_folder(paths.parent(url))
        paths.write_bytes(url, content.getvalue().encode())

    @property
    def notes(self) -> list[str]:
        if not self.rows:
            return []
        first, file = self.rows[0], redacted(self._options.bad_rows_file or "")
        return [
            f"Set aside {counted(len(self.rows), 'bad row')}{f' in {file}' if file else ''}; the "
            f"first is line {first.line} of {first.file}: {first.cause}."
        ]


def shown(value: object) -> str:
    """A user's text for a message: quoted, short, and with control characters escaped."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(names: Sequence[str], most: int = 20) -> str:
    return ", ".join(map(shown, names[:most])) + (", ..." if len(names) > most else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
