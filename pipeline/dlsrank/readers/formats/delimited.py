"""Delimited text, parsed by Arrow a block at a time."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dlsrank.readers.files import limits
from dlsrank.readers.files.listing import InputFile
from dlsrank.readers.files.text import Cursor, TextBlock, blocks_from, line_feeds
from dlsrank.readers.formats.raw import RawRows, counted
from dlsrank.readers.formats.records import records
from dlsrank.readers.options import TableOptions
from dlsrank.readers.schema.cells import as_mask, matches
from dlsrank.readers.schema.dialect import find_layout
from dlsrank.readers.schema.names import positions_of
from dlsrank.storage import formulas


class DelimitedParser:
    """Every cell is read as text, without the blanks around it."""

    def __init__(
        self, file: InputFile, head: TextBlock, options: TableOptions, quoted: bool = True
    ) -> None:
        self._file, self._encoding = file, options.encoding
        self._layout = find_layout(file.name, head, options, quoted)
        self.name, self.columns, self.notes = file.name, self._layout.names, self._layout.notes
        self.has_header = self._layout.header is not None
        self._is_guarded = (self._layout.header or "").startswith('"')  # as our own outputs are
        if self._is_guarded:
            self.columns = formulas.as_written(pa.array(self.columns)).to_pylist()

    def raw_rows(
        self,
        columns: Sequence[str],
        start: Cursor | None = None,
        stop: int | None = None,
        integers: bool = False,
    ) -> Iterator[RawRows]:
        """The rows that end after `start`, which comes from `skip`, and before byte `stop`.

        With `integers`, a column of plain whole numbers may come as integers instead of text.
        """
        positions = positions_of(self.name, self.columns, columns)
        at = replace(start or Cursor(self._encoding))
        for block, following in pairwise(chain(self._data_blocks(at, stop), [None])):
            assert block is not None
            whole, is_last = _after_tail(at, block), following is None and stop is None
            if (raw := self._regular(whole, positions, integers)) is None:
                raw, at.tail = self._irregular(whole, positions, is_last)
            if self._is_guarded and "\"'" in whole.text:
                raw.columns = [formulas.as_written(cells) for cells in raw.columns]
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
        for line in raw.lines[-1:].tolist():
            after = block.first_line + block.text.count("\n") - line
            is_total = re.match(total, block.text.rsplit("\n", after + 1)[-after - 1])
            if is_total and len(re.findall(total, block.text)) == 1:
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

    def _regular(self, block: TextBlock, positions: list[int], integers: bool) -> RawRows | None:
        """The block's cells, provided that each line is one whole row of the right width."""
        if not self._has_simple_quotes(block):
            return None
        blanks = {" ", "\t"} - {self._layout.dialect.separator}
        is_padded = any(blank in block.text for blank in blanks)
        data, header = block.text.encode(), f"{self._layout.header}\n"
        cells, rows, count, width = None, None, line_feeds(data), self._layout.width
        separator = self._layout.dialect.separator
        is_plain = not (is_padded or '"' in block.text or separator.isdigit())
        if integers and is_plain and width == len(self.columns):
            from dlsrank.readers.formats.unquoted import split_unquoted  # numba is slow to import

            cells = split_unquoted(data, count, separator, width, positions)
        cells = cells or self._cells(data, positions, is_padded)
        # Looking for empty rows is slow, and there is none if a column has a cell for each line.
        if cells is None or header in block.text or not any(_is_full(c, count) for c in cells):
            lines = block.lines()
            empty = rf'^[ \t"{re.escape(self._layout.dialect.separator)}]*\n'
            filled = ~matches(lines, empty)
            if self.has_header:
                filled &= ~as_mask(pc.equal(lines, header))
            if not filled.all():
                rows = np.flatnonzero(filled)
                kept = pa.ListArray.from_arrays([0, len(rows)], lines.filter(filled))
                cells = self._cells(pc.binary_join(kept, "")[0].as_buffer(), positions, is_padded)
        if cells is None:
            return None
        if any(pc.max(pc.binary_length(column)).as_py() for column in cells[len(positions) :]):
            return None
        numbers = block.first_line + (np.arange(len(cells[0])) if rows is None else rows)
        return RawRows(self.name, cells[: len(positions)], numbers, block, self._layout.decimal)

    def _cells(
        self, data: bytes | pa.Buffer, positions: list[int], is_padded: bool
    ) -> list[pa.Array] | None:
        """The columns at `positions` and those past the named ones, if each line is one row."""
        dialect, width = self._layout.dialect, self._layout.width
        wanted = [str(position) for position in (*positions, *range(len(self.columns), width))]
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
                    column_types=dict.fromkeys(wanted, pa.string()),
                    include_columns=wanted,
                ),
            )
        except pa.ArrowInvalid:
            return None
        cells = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table]
        return [pc.ascii_trim(column, " \t") for column in cells] if is_padded else cells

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
            elif not (self.has_header and cells[:width] == self._layout.names):
                lines.append(line)
                for column, position in zip(columns, positions, strict=True):
                    column.append(cells[position])
        arrays = [pa.array(column, pa.string()) for column in columns]
        decimal = self._layout.decimal
        return RawRows(self.name, arrays, np.array(lines, np.int64), block, decimal, faults), tail


def _is_full(cells: pa.Array, lines: int) -> bool:
    is_filled = cells.type != pa.string() or pc.min(pc.binary_length(cells)).as_py()
    return len(cells) == lines and bool(is_filled)


def _after_tail(at: Cursor, block: TextBlock) -> TextBlock:
    tail, at.tail = at.tail, None
    return TextBlock(tail.first_line, tail.text + block.text) if tail else block
