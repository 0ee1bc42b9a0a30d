"""The two kinds of machine behind a `Risk`: those that hold items, and those that hold terms.

The coordinator keeps a few numbers per item, and fetches the features of bounded samples alone.
"""

import math
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from dlsrank.arrays import Floats, Integers
from dlsrank.blocks import rebatch
from dlsrank.cluster.dataset import Dataset
from dlsrank.cluster.memory import fits_a_worker
from dlsrank.cluster.tasks import hold, shared
from dlsrank.datasets.table import Table, split_among
from dlsrank.fields import join_rows
from dlsrank.kernels.basis import Basis, Prepared
from dlsrank.rows import Rows, chunk_rows
from dlsrank.solvers.losses import Loss, Sweep, Terms
from dlsrank.solvers.risk import summed_gram
from dlsrank.solvers.whitening import Whitening
from dlsrank.training.methods.meter import Meter
from dlsrank.training.methods.nystrom_machines import in_slices

Encode = Callable[[Floats], Floats]

_KEPT_BYTES = 2**28
_TERM_BYTES = 24
_CHUNK_TERMS = 2**19


class TermTable(NamedTuple):
    """Chunk i names only the items `spans[i]`, and numbers them from 0."""

    terms: Dataset[Terms]
    spans: list[slice]
    total: float

    @classmethod
    def of(cls, blocks: Iterable[Terms], url: str | None = None) -> "TermTable":
        """Given a `url`, terms that fill more than one chunk are spilled there."""
        spans, totals = [], []

        def renumbered(terms: Terms) -> Terms:
            items = terms.items
            spans.append(slice(int(items.min()), int(items.max()) + 1))
            totals.append(terms.total)
            return terms.shifted(-spans[-1].start)

        chunks = map(renumbered, rebatch(blocks, _CHUNK_TERMS))
        memory = _TERM_BYTES * _CHUNK_TERMS if url else math.inf
        return cls(Dataset.from_stream(chunks, _CHUNK_TERMS, url or "", memory), spans, sum(totals))


class ItemMachines:
    """`solvers.risk.Items`. Each machine streams its chunks through the tile loop."""

    def __init__(
        self,
        table: Table,
        encode: Encode,
        whitening: Whitening,
        count: int,
        meter: Meter,
        precision: DTypeLike = np.float64,
    ) -> None:
        self._table, self._encode, self._whitening, self._meter = table, encode, whitening, meter
        width = whitening.basis.centers.shape[1]  # which texts can make far more than the table's
        rows = split_among(table.rows.map(_ungrouped), count)
        basis = Basis(whitening.basis.kernel, whitening.basis.centers, precision)
        self._basis = hold([shared("share centres", basis)])[0]
        self._points = rows.flat_map(
            in_slices, partial(_prepared, encode, basis), chunk_rows(width)
        )
        if (size := 8 * table.size * width) <= _KEPT_BYTES and fits_a_worker(2 * size):
            self._points = self._points.persist("read items")
        self.count, self.patience = len(rows.partitions), len(whitening) ** 2 / (10 * table.size)

    def scores(self, coordinates: Floats) -> Floats:
        coefficients = self._whitening.coefficients(coordinates)
        return np.concatenate(self._ask("scores", _scores, [coefficients] * self.count))

    def pull(self, values: Floats) -> Floats:
        pulls = self._ask("gradient", _pull, np.split(values, self._points.starts[1:]))
        return self._whitening.whiten(np.sum(pulls, axis=0))

    def gram(self, terms: Terms) -> Floats:
        (items, terms), whitening = terms.compact(), self._whitening
        kernel_rows = partial(_kernel_rows, self._encode, whitening.basis)
        # An item comes back as its features or as its kernel values, whichever are fewer.
        few_centers = len(whitening) < self._table.width
        there, here = (kernel_rows, np.asarray) if few_centers else (np.asarray, kernel_rows)
        values = features_at(self._table, items, there)
        return summed_gram(terms, len(whitening), lambda at: here(values[at]), whitening.whiten)

    def _ask(self, name: str, function: Callable[..., Floats], sent: list[Floats]) -> list[Floats]:
        self._meter.bytes += 8 * (self._table.size + self.count * len(self._whitening))
        return self._meter.apply(name, self._points, function, self._basis, each=sent)


class TermMachines:
    """`solvers.risk.LossTerms`. A machine is sent the scores of the span of items that it names."""

    def __init__(self, table: TermTable, count: int, meter: Meter) -> None:
        self.size, self.total, self._meter = table.terms.size, table.total, meter
        self._terms, spans = table.terms.repartition(count), iter(table.spans)
        self._spans: list[tuple[slice, list[slice]]] = []  # a machine's, and its chunks' within it
        for chunks in self._terms.partitions:
            own = list(islice(spans, len(chunks)))
            low, high = min(span.start for span in own), max(span.stop for span in own)
            within = [slice(span.start - low, span.stop - low) for span in own]
            self._spans.append((slice(low, high), within))
        if _TERM_BYTES * self.size <= _KEPT_BYTES:
            self._terms = self._terms.persist("read terms")

    def sweep(self, loss: Loss, scores: Floats, direction: Floats | None = None) -> Sweep:
        vectors = np.array([scores] if direction is None else [scores, direction])
        sent = [(vectors[:, span], within) for span, within in self._spans]
        self._meter.bytes += 2 * sum(own.nbytes for own, _ in sent)
        answers = self._meter.apply("loss", self._terms, _sweep, loss, each=sent)
        return _add_sweeps([span for span, _ in self._spans], answers, vectors)

    def draw(self, loss: Loss, scores: Floats, rate: float, seed: tuple[int, ...]) -> Terms:
        sent = [(scores[s], within, (*seed, i)) for i, (s, within) in enumerate(self._spans)]
        drawn: list[Terms]
        drawn = self._meter.apply("sample terms", self._terms, _draw, loss, rate, each=sent)
        return join_rows(t.shifted(s.start) for t, (s, _) in zip(drawn, self._spans, strict=True))


def features_at(table: Table, items: Integers, encode: Encode = np.asarray) -> Floats:
    """The features of a bounded sample of the table's rows, which are given in order."""
    data = table.rows.repartition()
    cuts = pairwise([*np.searchsorted(items, data.starts), len(items)])
    wanted = [items[low:high] - start for (low, high), start in zip(cuts, data.starts, strict=True)]
    if all(isinstance(chunk.source, Rows) for chunk in data.chunks):  # already in this process
        pairs = zip(data.chunks, wanted, strict=True)
        return np.concatenate([_take(Dataset([[chunk]]), own, encode) for chunk, own in pairs])
    run = data.stream if len(items) > chunk_rows(table.width) else data.apply
    return np.concatenate(list(run("gather items", _take, encode, each=wanted)))


def _take(chunk: Dataset[Rows], items: Integers, encode: Encode) -> Floats:
    return encode(np.asarray(chunk.read().features[items], np.float64))


def _kernel_rows(encode: Encode, basis: Basis, features: Floats) -> Floats:
    step = chunk_rows(basis.centers.shape[1])
    slices = [features[at : at + step] for at in range(0, len(features), step)]
    return np.concatenate([np.empty((0, len(basis))), *(basis.matrix(encode(s)) for s in slices)])


def _ungrouped(rows: Rows) -> Rows:
    return Rows(rows.features, rows.labels)


def _prepared(encode: Encode, basis: Basis, rows: Rows) -> Prepared:
    return basis.prepared(encode(rows.features))


def _scores(machine: Dataset[Prepared], coefficients: Floats, basis: Basis) -> Floats:
    return np.concatenate([basis.apply(rows, coefficients) for rows in machine.blocks()])


def _pull(machine: Dataset[Prepared], values: Floats, basis: Basis) -> Floats:
    total = np.zeros(len(basis))
    for rows in machine.blocks():
        total += basis.apply_transposed(rows, values[: rows.size])
        values = values[rows.size :]
    return total


def _sweep(machine: Dataset[Terms], sent: tuple[Floats, list[slice]], loss: Loss) -> Sweep:
    vectors, spans = sent
    chunks = zip(machine.blocks(), spans, strict=True)
    return _add_sweeps(spans, (terms.sweep(loss, *vectors[:, s]) for terms, s in chunks), vectors)


def _add_sweeps(spans: list[slice], sweeps: Iterable[Sweep], vectors: Floats) -> Sweep:
    """In the order given. `vectors` are the scores, and the direction if there is one."""
    totals, gradient, image = np.zeros(3), np.zeros(vectors.shape[1]), np.zeros(vectors[1:].size)
    for span, sweep in zip(spans, sweeps, strict=True):
        totals += sweep[:3]
        gradient[span] += sweep.gradient
        image[span] += sweep.image
    return Sweep(totals[0], totals[1], totals[2], gradient, image)


def _draw(
    machine: Dataset[Terms],
    sent: tuple[Floats, list[slice], tuple[int, ...]],
    loss: Loss,
    rate: float,
) -> Terms:
    scores, spans, seed = sent
    return join_rows(
        terms.draw(loss, scores[span], rate, (*seed, index)).shifted(span.start)
        for index, (terms, span) in enumerate(zip(machine.blocks(), spans, strict=True))
    )
