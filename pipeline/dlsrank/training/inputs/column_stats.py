"""What a sample can miss, counted over all rows: each column's range, empty cells and texts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dlsrank.arrays import Array, Floats
from dlsrank.compiled import compiled
from dlsrank.errors import InputError
from dlsrank.progress import say
from dlsrank.readers.formats.raw import listed

_COMMONEST = 500  # the texts that are kept of a column with a long tail
_MOST_BESIDE_MEANS, _KEPT_BESIDE_MEANS = 48, 24  # texts, where out-of-fold means can be had
_MOST_TEXTS, _MOST_TEXTS_IN_ALL = 2000, 8000
_RARER = 5  # a long tail's texts are this many times rarer than the commonest
_MOST_COUNTED = 2**14
_LEAVE_OUT = "drop the column, or name it with --id and not with --feature"


class ValueCounts(NamedTuple):
    """How often each 32-bit key occurs, in bounded memory: exactly, up to 16,384 different keys."""

    keys: Array  # the commonest first
    counts: Array
    lowest: Array  # the lowest keys, whose spacing estimates the number of different keys
    total: int

    @classmethod
    def of(cls, keys: Array) -> "ValueCounts":
        distinct, counts = np.unique(keys, return_counts=True)
        return cls._capped(distinct, counts, distinct, len(keys))

    def plus(self, other: "ValueCounts") -> "ValueCounts":
        keys, places = np.unique(np.append(self.keys, other.keys), return_inverse=True)
        counts = np.bincount(places, np.append(self.counts, other.counts))
        lowest = np.union1d(self.lowest, other.lowest)
        return self._capped(keys, counts, lowest, self.total + other.total)

    @classmethod
    def _capped(cls, keys: Array, counts: Array, lowest: Array, total: int) -> "ValueCounts":
        order = np.argsort(-counts, kind="stable")[:_MOST_COUNTED]
        return cls(keys[order], counts[order], lowest[:_MOST_COUNTED].copy(), total)

    @property
    def distinct(self) -> int:
        if len(self.lowest) < _MOST_COUNTED:
            return len(self.lowest)
        return round(_MOST_COUNTED * 2.0**32 / float(self.lowest[-1]))

    @property
    def scattered(self) -> bool:
        """Whether most rows lie outside the commonest keys."""
        return bool(2 * self.counts[:_COMMONEST].sum() < self.total)

    @property
    def long_tailed(self) -> bool:
        head, others = self.counts[:_COMMONEST].sum(), self.distinct - _COMMONEST
        return others > 0 and bool(_RARER * (self.total - head) / others < head / _COMMONEST)


class ColumnStats(NamedTuple):
    lowest: Floats  # NaN where all cells are empty
    highest: Floats
    gaps: Array  # whether a column has an empty cell
    texts: dict[int, ValueCounts]
    names: Sequence[str]
    averaged: Sequence[int] = ()  # the text columns that are left to out-of-fold means

    @classmethod
    def of(
        cls, features: Floats, categorical: Sequence[int], names: Sequence[str]
    ) -> "ColumnStats":
        lowest, highest, gaps = _ranges(np.require(features, requirements=["C", "W"]))
        texts = {column: ValueCounts.of(features[:, column]) for column in categorical}
        return cls(lowest, highest, gaps, texts, names)

    def plus(self, other: "ColumnStats") -> "ColumnStats":
        texts = {
            column: counted.plus(other.texts[column]) for column, counted in self.texts.items()
        }
        ranges = np.fmin(self.lowest, other.lowest), np.fmax(self.highest, other.highest)
        return ColumnStats(*ranges, self.gaps | other.gaps, texts, self.names)

    @property
    def whole_texts(self) -> dict[int, ValueCounts]:
        """The text columns in which every value gets a 0/1 column."""
        alone = len(self.gaps) == 1
        return {
            column: counted
            for column, counted in self.texts.items()
            if 1 < counted.distinct <= _MOST_TEXTS and (alone or not counted.long_tailed)
            if column not in self.averaged
        }

    @property
    def most_texts(self) -> int:
        """Texts that no centre holds are all equally far from the centres, and so score alike."""
        return max((counted.distinct for counted in self.whole_texts.values()), default=0)

    @property
    def pooled_texts(self) -> dict[str, ValueCounts]:
        """The text columns whose rarer values all count as one, by name."""
        others = sorted(self.texts.keys() - self.whole_texts.keys() - set(self.averaged))
        return {self.names[c]: self.texts[c] for c in others if self.texts[c].distinct > 1}

    def with_means(self) -> "ColumnStats":
        """For a fit in which out-of-fold means can stand in for most of the 0/1 columns."""
        most = _MOST_TEXTS if len(self.gaps) == 1 else _MOST_BESIDE_MEANS
        return self._replace(
            averaged=[c for c, counted in self.texts.items() if counted.distinct > most]
        )

    @property
    def notes(self) -> list[str]:
        """Warnings about the pooled texts."""
        return [
            f"{name} has {counted.distinct:,} texts. All but the {_COMMONEST} commonest count as "
            f"one, in {1 - counted.counts[:_COMMONEST].sum() / counted.total:.1%} of the rows."
            for name, counted in self.pooled_texts.items()
        ]

    def known_texts(self) -> list[tuple[int, float]]:
        """Each (column, key) that gets a 0/1 column. Other texts encode as all zeros."""
        whole = self.whole_texts
        varied = {column: counted for column, counted in self.texts.items() if counted.distinct > 1}
        for name, counted in self.pooled_texts.items():
            if counted.scattered and not counted.long_tailed:
                raise InputError(
                    f"The text column {name} has {counted.distinct:,} values, about equally "
                    f"common, and a feature can have {_MOST_TEXTS:,}, except in a fit to labels "
                    "with no settings or weights. Merge them into fewer, "
                    "replace them by numbers that describe them, or leave them out: "
                    f"{_LEAVE_OUT}."
                )
        most = dict.fromkeys(self.averaged, _KEPT_BESIDE_MEANS) | dict.fromkeys(whole, _MOST_TEXTS)
        kept = {c: counted.keys[: most.get(c, _COMMONEST)] for c, counted in varied.items()}
        if (count := sum(map(len, kept.values()))) > _MOST_TEXTS_IN_ALL:
            widest = [self.names[c] for c in sorted(kept, key=lambda c: -len(kept[c]))]
            raise InputError(
                f"The text columns have {count:,} values in all. Each becomes a dense 0/1 column, "
                f"and there can be {_MOST_TEXTS_IN_ALL:,}. Those with the most are "
                f"{listed(widest)}. To leave one out, {_LEAVE_OUT}."
            )
        for note in self.notes:
            say(note)
        return [(column, key) for column, keys in kept.items() for key in keys]


@compiled
def _ranges(features: Floats) -> tuple[Floats, Floats, Array]:
    """In one pass. NumPy takes three, and is slow down the columns of a narrow table."""
    width = features.shape[1]
    lowest, highest, gaps = np.full(width, np.inf), np.full(width, -np.inf), np.zeros(width)
    for i in range(len(features)):
        for j in range(width):
            value = features[i, j]
            lowest[j] = value if value < lowest[j] else lowest[j]
            highest[j] = value if value > highest[j] else highest[j]
            gaps[j] += value != value
    for j in range(width):
        if gaps[j] == len(features):
            lowest[j] = highest[j] = np.nan
    return lowest, highest, gaps > 0
