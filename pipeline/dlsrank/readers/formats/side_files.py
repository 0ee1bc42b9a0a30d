"""The files of group sizes and of weights that LightGBM and XGBoost keep beside a table."""

import posixpath
from collections.abc import Iterator
from itertools import chain, groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.arrays import Floats, Integers
from dlsrank.errors import InputError
from dlsrank.readers.files.listing import InputFile
from dlsrank.readers.files.text import text_blocks
from dlsrank.readers.formats.raw import Parser, RawRows, counted, shown
from dlsrank.readers.formats.svmlight import GROUP, SvmlightParser
from dlsrank.readers.schema.cells import parse_numbers

WEIGHT = "weight"
_ENDINGS = {GROUP: ("query", "group"), WEIGHT: ("weight",)}


def side_files(file: InputFile) -> dict[str, InputFile]:
    """By role. Their names may leave out the table's compression ending."""
    name = posixpath.basename(file.inner_path)
    stems = dict.fromkeys([name, name[: len(file.base_name)]])
    found = {
        role: next(filter(None, (file.sibling(f"{s}.{e}") for e in endings for s in stems)), None)
        for role, endings in _ENDINGS.items()
    }
    return {role: side for role, side in found.items() if side}


class Sides:
    """The columns that side files add to one file. Its groups are numbered after `prefix`."""

    def __init__(self, parser: Parser, files: dict[str, InputFile], prefix: str) -> None:
        has_groups = isinstance(parser, SvmlightParser) and GROUP in parser.columns
        self._name, self._prefix = parser.name, prefix
        self._files = {role: f for role, f in files.items() if role == WEIGHT or not has_groups}
        self.columns = {role: _unused(role, parser.columns) for role in self._files}
        sizes = self._read(GROUP) if GROUP in self._files else np.empty(0)
        sizes = _runs(parser) if has_groups and WEIGHT in files else sizes
        self._ends = np.append(0, sizes).astype(np.int64).cumsum()
        weights = sum(map(len, self._numbers(WEIGHT))) if WEIGHT in files else 0
        # LightGBM has a weight per row, and XGBoost one per group.
        is_per_group = weights == len(sizes) > 0
        self._group_weights = self._read(WEIGHT) if is_per_group else None
        self._rows = {GROUP: self._ends[-1], WEIGHT: self._ends[-1] if is_per_group else weights}
        meanings = {GROUP: "Groups", WEIGHT: f"Weights{' of groups' * is_per_group} for training"}
        self.notes = [f"{meanings[role]} come from {f.name}." for role, f in self._files.items()]

    def beside(self, blocks: Iterator[RawRows]) -> Iterator[tuple[RawRows, dict[str, pa.Array]]]:
        """Each block of one whole pass, with its cells of these columns."""
        done, held, pending = 0, np.empty(0), self._numbers(WEIGHT)
        for raw in blocks:
            lines = _all_lines(raw)
            if any(done + len(lines) > self._rows[role] for role in self._files):
                done += sum(len(_all_lines(rest)) for rest in chain([raw], blocks))
                break
            places = np.searchsorted(lines, raw.lines)
            groups = np.searchsorted(self._ends, done + places, "right")
            names = pa.array(groups).cast(pa.string())
            cells = {GROUP: pc.binary_join_element_wise(self._prefix, names, "")}
            if self._group_weights is not None:
                cells[WEIGHT] = pa.array(self._group_weights[groups - 1])
            elif WEIGHT in self._files:
                while len(held) < len(lines):
                    held = np.concatenate([held, next(pending)])
                cells[WEIGHT], held = pa.array(held[places]), held[len(lines) :]
            done += len(lines)
            yield raw, {column: cells[role] for role, column in self.columns.items()}
        for role, side in self._files.items():
            if self._rows[role] != done:
                raise InputError(
                    f"{side.name} gives {'groups' if role == GROUP else 'weights'} for "
                    f"{counted(self._rows[role], 'row')}, but {self._name} has {done:,}. Use the "
                    "side file that was written with it."
                )

    def _read(self, role: str) -> Floats:
        return np.concatenate([np.empty(0), *self._numbers(role)])

    def _numbers(self, role: str) -> Iterator[Floats]:
        side = self._files[role]
        for block in text_blocks(side, None):
            words = pa.array(block.text.split(), pa.string())
            values = np.asarray(parse_numbers(words)[0])
            sound = (values >= 0) & (values < 1e12 if role == GROUP else np.isfinite(values))
            sound &= (values == values.round()) | (role == WEIGHT)
            if not sound.all():
                kind = "a group's size" if role == GROUP else "a weight"
                word = shown(words[int(sound.argmin())])
                raise InputError(f"{side.name}: {word} is not {kind}. Correct it.")
            yield values


def _unused(name: str, taken: list[str]) -> str:
    return _unused(f"side_{name}", taken) if name in taken else name


def _runs(parser: Parser) -> Floats:
    """The sizes of the groups in the file's column qid."""
    names = chain.from_iterable(raw.columns[0].to_pylist() for raw in parser.raw_rows([GROUP]))
    return np.array([sum(1 for _ in run) for _, run in groupby(names)], float)


def _all_lines(raw: RawRows) -> Integers:
    """A row too broken to have cells still has its place in a side file."""
    return np.union1d(raw.lines, list(raw.faults)) if raw.faults else raw.lines
