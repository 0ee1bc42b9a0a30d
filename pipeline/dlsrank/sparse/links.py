"""Sparse rows of weighted items, which all sparse signals use."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from dlsrank.arrays import Array, Booleans, Floats, Integers, offsets_of, runs
from dlsrank.sparse.products import fill_strongest, fill_wanted

_NONE = np.empty(0, np.float32)


class Links(NamedTuple):
    """Row r, an item or a user, links to `items[offsets[r]:offsets[r + 1]]` with those `weights`.

    The types are int64, int32 and float32 throughout, so that each loop is compiled once.
    """

    offsets: Integers
    items: Integers
    weights: Floats

    @classmethod
    def of(cls, counts: Array, items: Array, weights: Array | float = 1.0) -> "Links":
        values = np.empty(len(items), np.float32)
        values[:] = weights
        return cls(offsets_of(counts), np.array(items, np.int32), values)

    @classmethod
    def row(cls, items: Array, weights: Array | float = 1.0) -> "Links":
        return cls.of(np.array([len(items)]), items, weights)

    @classmethod
    def tiled(cls, items: Array, n_rows: int, weights: Array | float = 1.0) -> "Links":
        """The same items in every row."""
        return cls.of(np.full(n_rows, len(items)), np.tile(items, n_rows), weights)

    @classmethod
    def empty(cls, n_rows: int) -> "Links":
        return cls(np.zeros(n_rows + 1, np.int64), np.empty(0, np.int32), np.empty(0, np.float32))

    @classmethod
    def dense(cls, table: Floats) -> "Links":
        """Every entry of the table."""
        rows, width = table.shape
        items = np.tile(np.arange(width, dtype=np.int32), rows)
        return cls(np.arange(rows + 1) * width, items, np.asarray(table, np.float32).ravel())

    @classmethod
    def stacked(cls, parts: Sequence["Links"]) -> "Links":
        """The rows of each part in turn."""
        columns = zip(*((part.counts, part.items, part.weights) for part in parts), strict=True)
        counts, items, weights = map(np.concatenate, columns)
        return cls(offsets_of(counts), items, weights)

    @classmethod
    def identity(cls, size: int) -> "Links":
        return cls(np.arange(size + 1), np.arange(size, dtype=np.int32), np.ones(size, np.float32))

    @classmethod
    def joined(cls, parts: Sequence["Links"]) -> "Links":
        """Row r holds the entries of each part's row r in turn."""
        rows = parts[0].n_rows
        in_turn = np.arange(len(parts) * rows).reshape(len(parts), rows).T.ravel()
        both = cls.stacked(parts).rows(in_turn)
        return both._replace(offsets=both.offsets[:: len(parts)].copy())

    @classmethod
    def summed(
        cls,
        parts: Sequence["Links"],
        scales: Floats | None,
        kept: Array | int,
        discounts: Floats,
        banned: "Links | None" = None,
    ) -> "Links":
        """The parts' sum, pruned by `strongest_sums`. `scales` has a factor per part and row."""
        rows, (_, items, values) = parts[0].n_rows, zip(*parts, strict=True)
        firsts = accumulate((len(part.items) for part in parts), initial=0)
        edges = np.array([part.offsets + next(firsts) for part in parts]).T
        factors = np.ones((len(parts), rows), np.float32) if scales is None else scales
        weights = factors.T.astype(np.float32, "C").ravel()
        each = cls(np.arange(rows + 1) * len(parts), _NOTHING.items, weights)
        entries = np.concatenate(items), np.concatenate(values)
        spans = Spans(edges[:-1].ravel(), edges[1:].ravel())
        return strongest_sums(each, spans, *entries, kept, discounts, banned)

    @property
    def n_rows(self) -> int:
        return len(self.offsets) - 1

    @property
    def counts(self) -> Integers:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def owners(self) -> Integers:
        """The row of each entry."""
        return self.repeated(np.arange(self.n_rows, dtype=np.int32))

    @property
    def places(self) -> Integers:
        """The place of each entry in its row, from 0."""
        return np.arange(len(self.items)) - self.repeated(self.offsets[:-1])

    def repeated(self, by_row: Array) -> Array:
        """A value per row, as a value per entry."""
        return by_row.repeat(len(self.items) if len(self.offsets) == 2 else self.counts, axis=-1)

    def sums(self, values: Array) -> Floats:
        """A value per entry, summed over each row."""
        starts, ends = self.offsets[:-1], self.offsets[1:]
        if len(self.items) if len(starts) == 1 else np.count_nonzero(starts < ends) == len(starts):
            return np.asarray(np.add.reduceat(values, starts, axis=-1, dtype=np.float32))
        sums, filled = np.zeros((*values.shape[:-1], self.n_rows), np.float32), starts < ends
        sums[..., filled] = np.add.reduceat(values, starts[filled], axis=-1, dtype=np.float32)
        return sums

    def means(self, values: Floats, prior: float = 0.0) -> Floats:
        """Of each row's values and `prior` zeros, or 0 if it has neither."""
        return np.asarray(self.sums(values) / np.maximum(self.counts + prior, 1), np.float32)

    def among(self, by_item: Array) -> Array:
        """Each entry's value in a table that has one row for all, or one for each row."""
        return np.asarray(
            by_item[self.items] if by_item.ndim == 1 else by_item[self.owners, self.items]
        )

    def weighted(self, weights: Array) -> "Links":
        return Links(self.offsets, self.items, np.ascontiguousarray(weights, np.float32))

    def where(self, mask: Booleans) -> "Links":
        kept = np.flatnonzero(mask)
        return Links(kept.searchsorted(self.offsets), self.items[kept], self.weights[kept])

    def without(self, others: "Links", size: int) -> "Links":
        """Each row less the items that have a weight in that row of `others`."""
        return self.where(others.at(self, size) == 0)

    def rows(self, index: Integers) -> "Links":
        counts = self.counts[index]
        entries = runs(self.offsets[index], counts)
        return Links(offsets_of(counts), self.items[entries], self.weights[entries])

    def between(self, start: int, stop: int) -> "Links":
        """These rows, without a copy."""
        offsets = self.offsets[start : stop + 1]
        entries = slice(offsets[0], offsets[-1])
        return Links(offsets - offsets[0], self.items[entries], self.weights[entries])

    def scaled(self, by_row: Floats, by_item: Floats) -> "Links":
        return self.weighted(self.weights * self.repeated(by_row) * by_item[self.items])

    def transposed(self, size: int) -> "Links":
        """A row for each of `size` items, which links to the rows that hold it, in order."""
        from scipy.sparse import csr_array

        shape = self.n_rows, size
        columns = csr_array((self.weights, self.items, self.offsets), shape=shape).tocsc()
        return Links(
            columns.indptr.astype(np.int64), columns.indices.astype(np.int32), columns.data
        )

    def columns(self, start: int, stop: int) -> "Links":
        """These rows of the `transposed` links."""
        some = self.where((self.items >= start) & (self.items < stop))
        return some._replace(items=some.items - np.int32(start)).transposed(stop - start)

    def descending(self) -> "Links":
        """Each row from its highest weight down. Ties keep their order."""
        keys = (self.owners.astype(np.int64) << 32) - _ordinals(self.weights)
        order = keys.argsort(kind="stable")
        return Links(self.offsets, self.items[order], self.weights[order])

    def highest(self, count: int, allowed: Booleans) -> "Links":
        """The front of each row's `descending` order, among `allowed` items."""
        if self.n_rows == 1:  # for one request, the table below would take most of the time
            front = (-self.weights).argsort(kind="stable")
            front = front[allowed[self.items[front]]][:count]
            return Links(np.array([0, len(front)]), self.items[front], self.weights[front])
        places, last = self.places, np.iinfo(np.int64).max
        table = np.full((self.n_rows, self.counts.max(initial=0)), last)
        keys = places - (_ordinals(self.weights).astype(np.int64) << 32)
        table[self.owners, places] = np.where(self.among(allowed), keys, last)
        front = np.sort(table, axis=1)[:, :count]
        filled = front < last
        entries = (self.offsets[:-1, None] + (front & 2**32 - 1))[filled]
        return Links(offsets_of(filled.sum(axis=1)), self.items[entries], self.weights[entries])

    def strongest(
        self, kept: Array | int, discounts: Floats, banned: "Links | None" = None
    ) -> "Links":
        """Repeated items are summed, and `strongest_sums` keeps a few entries per row."""
        rows, spans = Links.identity(self.n_rows), Spans(self.offsets[:-1], self.offsets[1:])
        return strongest_sums(rows, spans, self.items, self.weights, kept, discounts, banned)

    def largest(self, kept: Array | int, sizes: Floats) -> "Links":
        """The entries of either sign that are largest times their items' `sizes`."""
        found = self.weighted(np.abs(self.weights)).strongest(kept, sizes)
        return found.weighted(self.at(found, len(sizes)))

    def times(
        self, links: "Links", kept: Array | int, discounts: Floats, banned: "Links | None" = None
    ) -> "Links":
        """The matrix product, of which `strongest_sums` keeps a few entries per row."""
        spans = Spans(links.offsets[self.items], links.offsets[1:][self.items])
        return strongest_sums(self, spans, links.items, links.weights, kept, discounts, banned)

    def at(self, wanted: "Links", size: int) -> Floats:
        """The weights at the entries of `wanted`, summed where an item is repeated, or else 0."""
        return Links.identity(self.n_rows).times_at(self, wanted, size)

    def times_at(self, links: "Links", wanted: "Links", size: int) -> Floats:
        """The matrix product, at the entries of `wanted`. Its columns are `size` items."""
        return np.asarray(self.powers_at(links, wanted, size, 1)[0])

    def powers_at(self, links: "Links", wanted: "Links", size: int, count: int) -> Floats:
        """`times_at` as a row. With a `count` of 2, a second row is for the squares of `links`."""
        found = np.empty((count, len(wanted.items)), np.float32)
        room = np.zeros(count * size, np.float32)
        fill_wanted(*self, *links, wanted.offsets, wanted.items, room, found)
        return found


class Spans(NamedTuple):
    """Slices `low:high` of an array. An entry is weighted by `profile[distance from anchor]`."""

    lows: Integers
    highs: Integers
    anchors: Integers | None = None
    profile: Floats = _NONE


_NOTHING = Links.empty(0)


def _ordinals(weights: Floats) -> Integers:
    """Integers that sort as these floats do."""
    bits = weights.view(np.int32)
    return np.where(bits < 0, -(bits & 2**31 - 1), bits)


def strongest_sums(
    left: Links,
    spans: Spans,
    items: Integers,
    values: Floats,
    kept: Array | int,
    discounts: Floats,
    banned: Links | None = None,
) -> Links:
    """Each entry of `left` adds its span of `values`, times its weight, to those `items`.

    A row keeps the `kept` items, in no order, whose sums times their `discounts` are highest and
    above 0. It never keeps those in its row of `banned`. `discounts` may have a row for each row.
    """
    lows, highs = spans.lows.astype(np.int64, copy=False), spans.highs.astype(np.int64, copy=False)
    anchors = lows if spans.anchors is None else spans.anchors.astype(np.int64, copy=False)
    most, size = np.empty(len(left.offsets) - 1, np.int64), discounts.shape[-1]
    most[:] = kept
    room = min(most[0], size) if len(most) == 1 else min(most.sum(), (highs - lows).sum())
    banned = banned or _NOTHING
    offsets, found = np.zeros(len(left.offsets), np.int64), np.empty(room, np.int32)
    weights, scratch = np.empty(room, np.float32), np.empty((3, size), np.float32)
    met, key_bits = scratch.view(np.int32)[:2]
    all_discounts, sums = discounts.reshape(-1, size), np.zeros(size, np.float32)
    fill_strongest(
        *(left.offsets, left.weights, lows, highs, anchors, spans.profile, items, values),
        *(most, all_discounts, banned.offsets, banned.items, sums, met),
        *(key_bits, scratch[1], scratch[2], offsets, found, weights),
    )
    return Links(offsets, found[: offsets[-1]], weights[: offsets[-1]])
