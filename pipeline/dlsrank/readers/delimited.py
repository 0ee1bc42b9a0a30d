"""Delimited text, parsed by Arrow a block at a time."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dlsrank.arrays import Integers
from dlsrank.readers import limits
from dlsrank.readers.cells import as_mask, matches
from dlsrank.readers.files import InputFile
from dlsrank.readers.layout import find_layout
from dlsrank.readers.names import positions_of
from dlsrank.readers.options import TableOptions
from dlsrank.readers.raw import RawRows, counted
from dlsrank.readers.records import records
from dlsrank.readers.text import Cursor, TextBlock, blocks_from


class DelimitedParser:
    """Every cell is read as text, without the blanks around it."""

    def __init__(
        self, file: InputFile, head: TextBlock, options: TableOptions, quoted: bool = True
    ) -> None:
        self._file, self._encoding = file, options.encoding
        self._layout = find_layout(file.name, head, options, quoted)
        self.name, self.columns, self.notes = file.name, self._layout.names, self._layout.notes
        self.has_header = self._layout.header is not None

    def raw_rows(
        self, columns: Sequence[str], start: Cursor | None = None, stop: int | None = None
    ) -> Iterator[RawRows]:
        """The rows that end after `start`, which comes from `skip`, and before byte `stop`."""
        positions = positions_of(self.name, self.columns, columns)
        at = replace(start or Cursor(self._encoding))
        for block, following in pairwise(chain(self._data_blocks(at, stop), [None])):
            assert block is not None
            whole, is_last = _after_tail(at, block), following is None and stop is None
            if (raw := self._regular(whole, positions)) is None:
                raw, at.tail = self._irregular(whole, positions, is_last)
            if is_last:
                self._flag_totals(raw, whole)
            yield raw

    def skip(self, start: Cursor | None, stop: int) -> Cursor:
        """Go on to byte `stop`. This only counts lines and follows quotes, so it is quick."""
        at = replace(start or Cursor(self._encoding))
        for block in self._data_blocks(at, stop):
            if not self._has_simple_quotes(whole := _after_tail(at, block)):
                at.tail = self._irregular(whole, [], is_last=False)[1]
        return at

    def _flag_totals(self, raw: RawRows, block: TextBlock) -> None:
        """A spreadsheet's last row may hold sums, which would pass for one more row of data."""
        total = rf'(?im)^"?(?:grand )?totals?:?"?{re.escape(self._layout.dialect.separator)}'
        if len(raw.lines) and len(re.findall(total, block.text)) == 1:
            line = int(raw.lines[-1])
            if re.match(total, raw.text_of(line)):
                raw.faults[line] = "the last row holds totals"

    def _data_blocks(self, at: Cursor, stop: int | None) -> Iterator[TextBlock]:
        for line, text in blocks_from(self._file, at, stop):
            if (above := self._layout.first_line - line) > 0:
                line, text = line + above, "".join(text.split("\n", above)[above:])
            if text:
                yield TextBlock(line, self._layout.dialect.prepared(text))

    def _has_simple_quotes(self, block: TextBlock) -> bool:
        """Whether each quoted cell closes on its own line, and just before a separator."""
        if not self._layout.dialect.quoted or '"' not in block.text:
            return True
        separator = re.escape(self._layout.dialect.separator)
        cell = rf'(?:"(?:[^"\n]|"")*"| *(?:[^" \n{separator}][^\n{separator}]*)?)'
        return bool(matches(pa.array([block.text]), rf"^(?:{cell}[\n{separator}])*$")[0])

    def _regular(self, block: TextBlock, positions: list[int]) -> RawRows | None:
        """The block's cells, provided that each line is one whole row of the right width."""
        dialect, width = self._layout.dialect, self._layout.width
        if not self._has_simple_quotes(block):
            return None
        data, rows = self._filled_lines(block)
        spare = list(range(len(self.columns), width))
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(
                    use_threads=False,
                    block_size=len(data) + 1,
                    column_names=[str(position) for position in range(width)],
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=dialect.separator, quote_char='"' if dialect.quoted else False
                ),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False,
                    column_types={str(position): pa.string() for position in positions + spare},
                    include_columns=[str(position) for position in positions + spare],
                ),
            )
        except pa.ArrowInvalid:
            return None
        cells = [column.combine_chunks() for column in table.columns]
        if any(blank in block.text for blank in {" ", "\t"} - {dialect.separator}):
            cells = [pc.ascii_trim(column, " \t") for column in cells]
        if any(pc.max(pc.binary_length(column)).as_py() for column in cells[len(positions) :]):
            return None
        lines = block.first_line + (np.arange(len(table)) if rows is None else rows)
        return RawRows(self.name, cells[: len(positions)], lines, block, self._layout.decimal)

    def _filled_lines(self, block: TextBlock) -> tuple[pa.Buffer, Integers | None]:
        """The bytes without empty rows or repeats of the header, and the lines kept if not all."""
        empty = rf'[ \t"{re.escape(self._layout.dialect.separator)}]*\n'
        header = f"{self._layout.header}\n"
        whole = pa.array([block.text])
        if header not in block.text and not matches(whole, rf"(?:^|\n){empty}")[0]:
            return whole[0].as_buffer(), None
        lines = block.lines()
        filled = ~matches(lines, f"^{empty}")
        if self.has_header:
            filled &= ~as_mask(pc.equal(lines, header))
        kept = pa.ListArray.from_arrays([0, int(filled.sum())], lines.filter(filled))
        return pc.binary_join(kept, "")[0].as_buffer(), np.flatnonzero(filled)

    def _irregular(
        self, block: TextBlock, positions: list[int], is_last: bool
    ) -> tuple[RawRows, TextBlock | None]:
        """The block's cells, and its tail if a quote there may close in the next block."""
        width, tail = len(self.columns), None
        columns: list[list[str]] = [[] for _ in positions]
        lines, faults = [], {}
        for line, start, cells in records(block, self._layout.dialect, self._layout.width):
            if cells is None:
                if not is_last and len(block.text) - start <= limits.LINE_CHARACTERS:
                    tail = TextBlock(line, block.text[start:])
                    break
                faults[line] = "a quote is opened and not closed"
            elif len(cells) < width or any(cells[width:]):
                faults[line] = f"the row has {counted(len(cells), 'cell')}, not {width}"
            elif not (self.has_header and cells[:width] == self.columns):
                lines.append(line)
                for column, position in zip(columns, positions, strict=True):
                    column.append(cells[position])
        arrays = [pa.array(column, pa.string()) for column in columns]
        decimal = self._layout.decimal
        return RawRows(self.name, arrays, np.array(lines, np.int64), block, decimal, faults), tail


def _after_tail(at: Cursor, block: TextBlock) -> TextBlock:
    tail, at.tail = at.tail, None
    return TextBlock(tail.first_line, tail.text + block.text) if tail else block
