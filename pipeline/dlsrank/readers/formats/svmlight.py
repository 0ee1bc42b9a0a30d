"""SVMlight and LETOR: `label qid:7 1:0.5 4:2 # comment`."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.arrays import Floats, Integers
from dlsrank.errors import InputError
from dlsrank.readers.files import limits
from dlsrank.readers.files.listing import InputFile
from dlsrank.readers.files.text import TextBlock, text_blocks
from dlsrank.readers.formats.raw import RawRows, shown
from dlsrank.readers.options import TableOptions
from dlsrank.readers.schema.cells import matches

LABEL, GROUP, DOCUMENT = "label", "qid", "docid"
# Not among the `columns`. Asked for, it gives each row's features as the line lists them.
CELLS, CELLS_TYPE = "index:value", pa.list_(pa.struct({"index": pa.int64(), "value": pa.float64()}))
FEATURE = re.compile(r"f(0|[1-9]\d{0,8})")

_NUMBER = r"[+-]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?|(?i:nan|inf|infinity))"
_ROW = rf"^{_NUMBER}(?:\s+qid:[^\s:]+)?(?:\s+\d+:{_NUMBER})*$"
_LOOKS_LIKE_ROW = re.compile(r"\s*[^\s:,;|]+\s+(qid:\S+|\d+:[^\s:]+)(\s+\d+:|\s*(#|$))")


def is_svmlight(head: TextBlock) -> bool:
    found = re.finditer(r"(?m)^[ \t]*[^#\s].*", head.text)
    # A label alone is a row of zeros, and is evidence for neither side.
    lines = [line[0] for line in islice(found, 20) if not re.fullmatch(_NUMBER, line[0].strip())]
    return 2 * sum(bool(_LOOKS_LIKE_ROW.match(line)) for line in lines) >= max(len(lines), 1)


def is_optional(column: str) -> bool:
    """Whether a file that never mentions the column has it all the same, as zeros or nulls."""
    return column in (DOCUMENT, CELLS) or bool(FEATURE.fullmatch(column))


class _Rows(NamedTuple):
    """The rows of a block, with their features as (row, index, value) in order of row."""

    lines: Integers
    named: dict[str, pa.Array]
    rows: Integers
    indices: Integers
    values: Floats
    faults: dict[int, str]


class SvmlightParser:
    """The columns are the features that occur. Any other may be asked for, and is zero."""

    has_header = True

    def __init__(self, file: InputFile, options: TableOptions) -> None:
        self._file, self._encoding = file, options.encoding
        self.name = file.name
        self.notes: list[str] = []
        features: set[int] = set()
        named, self.size, self.cells = {LABEL}, 0, 0
        for block in text_blocks(file, self._encoding):
            parsed = self._parse(block)
            features.update(pc.unique(parsed.indices).to_pylist())
            if len(features) > limits.SPARSE_FEATURES:
                raise InputError(
                    f"{self.name} has more than {limits.SPARSE_FEATURES:,} features, which is the "
                    "limit. Leave out the rarest, or hash them."
                )
            self.size, self.cells = self.size + len(parsed.lines), self.cells + len(parsed.values)
            named |= {name for name, cells in parsed.named.items() if cells.null_count < len(cells)}
        self.columns = [name for name in (LABEL, GROUP) if name in named]
        self.columns += [f"f{index}" for index in sorted(features)]
        self.columns += [DOCUMENT] if DOCUMENT in named else []

    def raw_rows(self, columns: Sequence[str]) -> Iterator[RawRows]:
        wanted = np.unique([int(name[1:]) for name in columns if FEATURE.fullmatch(name)])
        limits.check_width(self.name, len(wanted))
        slots = {f"f{index}": slot for slot, index in enumerate(wanted)}
        step = max(1, limits.BATCH_CELLS // max(1, len(wanted)))
        for block in text_blocks(self._file, self._encoding):
            parsed = self._parse(block)
            named = parsed.named | ({CELLS: _listed(parsed)} if CELLS in columns else {})
            for start in range(0, len(parsed.lines), step):
                lines = parsed.lines[start : start + step]
                dense = _dense(parsed, wanted, start, len(lines))
                cells = [
                    pa.array(dense[slots[name]])
                    if name in slots
                    else named[name][start : start + step]
                    for name in columns
                ]
                faults = {n: parsed.faults[n] for n in parsed.faults.keys() & set(lines.tolist())}
                yield RawRows(self.name, cells, lines, block, faults=faults)

    def _parse(self, block: TextBlock) -> _Rows:
        lines = block.lines()
        bodies = pc.list_element(pc.split_pattern(lines, "#", max_splits=1), 0)
        bodies = pc.ascii_trim_whitespace(bodies)
        filled = np.flatnonzero(pc.binary_length(bodies))
        lines, bodies, numbers = lines.take(filled), bodies.take(filled), block.first_line + filled
        sound = matches(bodies, _ROW)
        faults = {int(numbers[row]): _cause(bodies[row].as_py()) for row in np.flatnonzero(~sound)}
        bodies = pc.if_else(sound, bodies, "nan")
        # With colons as blanks a row is: label, perhaps "qid" and its value, then pairs.
        words = pc.ascii_split_whitespace(pc.replace_substring(bodies, ":", " "))
        offsets, flat = words.offsets.to_numpy(), words.values
        has_qid = matches(bodies, r"^\S+\s+qid:")
        first_pair = offsets[:-1] + 1 + 2 * has_qid
        pairs = (offsets[1:] - first_pair) // 2
        rows = np.repeat(np.arange(len(words)), pairs)
        at = 2 * np.arange(len(rows)) + (first_pair - 2 * (np.cumsum(pairs) - pairs))[rows]
        indices = flat.take(at).cast(pa.float64()).to_numpy()
        if len(beyond := np.flatnonzero(indices > limits.FEATURE_INDEX)):
            raise InputError(
                f"{self.name}, line {numbers[rows[beyond[0]]]}: a feature index is above "
                f"{limits.FEATURE_INDEX:,}, which is the limit. Number the features from 1."
            )
        indices = indices.astype(np.int64)
        for row, index in _repeated(rows, indices):
            faults[int(numbers[row])] = f"feature {index} is given twice"
        named = {
            LABEL: flat.take(offsets[:-1]),
            GROUP: flat.take(pa.array(offsets[:-1] + 2, mask=~has_qid)),
            DOCUMENT: pc.struct_field(pc.extract_regex(lines, r"#.*docid\s*=\s*(?P<id>\S+)"), 0),
        }
        values = flat.take(at + 1).cast(pa.float64()).to_numpy()
        return _Rows(numbers, named, rows, indices, values, faults)


def _repeated(rows: Integers, indices: Integers) -> list[tuple[int, int]]:
    keys = np.sort(rows * (limits.FEATURE_INDEX + 1) + indices, kind="stable")
    return [divmod(int(key), limits.FEATURE_INDEX + 1) for key in keys[1:][np.diff(keys) == 0]]


def _listed(parsed: _Rows) -> pa.Array:
    cells = pa.StructArray.from_arrays([parsed.indices, parsed.values], ["index", "value"])
    return pa.ListArray.from_arrays(parsed.rows.searchsorted(range(len(parsed.lines) + 1)), cells)


def _dense(parsed: _Rows, wanted: Integers, start: int, count: int) -> Floats:
    """The `wanted` features (sorted) of `count` rows, shaped (features, rows)."""
    dense = np.zeros((len(wanted), count))
    span = slice(*np.searchsorted(parsed.rows, [start, start + count]))
    kept = np.isin(parsed.indices[span], wanted)
    slots = np.searchsorted(wanted, parsed.indices[span][kept])
    dense[slots, parsed.rows[span][kept] - start] = parsed.values[span][kept]
    return dense


def _cause(body: str) -> str:
    label, *pairs = body.split() or [body]
    if not re.fullmatch(_NUMBER, label):
        return f"the label {shown(label)} is not a number"
    pairs = pairs[1:] if pairs and re.fullmatch(r"qid:[^:]+", pairs[0]) else pairs
    wrong = next((pair for pair in pairs if not re.fullmatch(rf"\d+:{_NUMBER}", pair)), body)
    return f"{shown(wrong)} is not a feature written as index:number"
