"""The two kinds of machine behind a `Risk`: those that hold items, and those that hold terms.

The coordinator keeps a few numbers for each item. It never holds the features or the terms.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from dlsrank.arrays import Floats, Integers
from dlsrank.cluster.memory import fits_a_worker
from dlsrank.cluster.tasks import compute, hold, shared, stream, task
from dlsrank.datasets.table import Table, chunk_rows
from dlsrank.kernels import Basis
from dlsrank.rows import Rows
from dlsrank.solvers.losses import Loss, Sweep, Terms, join_terms
from dlsrank.solvers.risk import summed_gram
from dlsrank.solvers.whitening import Whitening
from dlsrank.storage.shards import Shard
from dlsrank.storage.tables import Chunk
from dlsrank.training.machines.meter import Meter, bundled

Encode = Callable[[Floats], Floats]

_KEPT_BYTES = 2**28
_TERM_BYTES = 24


class ItemMachines:
    """`solvers.risk.Items`. Each machine streams its chunks through the tile loop."""

    def __init__(
        self, table: Table, encode: Encode, whitening: Whitening, count: int, meter: Meter
    ) -> None:
        self._table, self._encode, self._whitening, self._meter = table, encode, whitening, meter
        width = whitening.basis.centers.shape[1]  # which texts can make far more than the table's
        bundles = bundled(_cut(table.chunks, count), count)
        self._edges = np.cumsum([0, *(sum(chunk.size for chunk in bundle) for bundle in bundles)])
        self._machines: list[Any] = bundles
        if (size := 8 * table.size * width) <= _KEPT_BYTES and fits_a_worker(2 * size):
            self._machines = hold(task("read items", _kept, b, encode, width) for b in bundles)
        self._basis = hold([shared("share centres", whitening.basis)])[0]
        self.count, self.patience = len(bundles), len(whitening) ** 2 / (10 * table.size)

    def scores(self, coordinates: Floats) -> Floats:
        coefficients = self._whitening.coefficients(coordinates)
        return np.concatenate(self._ask("scores", _scores, [coefficients] * self.count))

    def pull(self, values: Floats) -> Floats:
        pulls = self._ask("gradient", _pull, np.split(values, self._edges[1:-1]))
        return self._whitening.whiten(np.sum(pulls, axis=0))

    def gram(self, terms: Terms) -> Floats:
        items, terms = terms.compact()
        features, whitening = features_at(self._table, items), self._whitening

        def rows_at(places: Integers) -> Floats:
            return whitening.basis.matrix(self._encode(features[places]))

        return summed_gram(terms, len(whitening), rows_at, whitening.whiten)

    def _ask(self, name: str, function: Callable[..., Floats], sent: list[Floats]) -> list[Any]:
        calls = [
            (function, machine, self._encode, self._basis, values)
            for machine, values in zip(self._machines, sent, strict=True)
        ]
        self._meter.bytes += 8 * (self._table.size + self.count * len(self._whitening))
        return _results(self._meter, name, calls)


class TermMachines:
    """`solvers.risk.LossTerms`. A machine is sent the scores of the span of items that it names."""

    def __init__(self, shards: Sequence[Shard], count: int, meter: Meter) -> None:
        self.size, self.total = sum(s.size for s in shards), sum(s.total for s in shards)
        self._meter, bundles = meter, bundled(shards, count)
        self._spans = [slice(min(s.start for s in b), max(s.stop for s in b)) for b in bundles]
        self._machines: list[Any] = bundles
        if _TERM_BYTES * self.size <= _KEPT_BYTES:
            self._machines = hold(task("read terms", _loaded, bundle) for bundle in bundles)

    def sweep(self, loss: Loss, scores: Floats, direction: Floats | None = None) -> Sweep:
        vectors = np.array([scores] if direction is None else [scores, direction])
        calls = [
            (_sweep, machine, span.start, loss, vectors[:, span])
            for machine, span in zip(self._machines, self._spans, strict=True)
        ]
        self._meter.bytes += 2 * sum(vectors[:, span].nbytes for span in self._spans)
        answers = _results(self._meter, "loss", calls)
        return _add_sweeps(zip(self._spans, answers, strict=True), vectors)

    def draw(self, loss: Loss, scores: Floats, rate: float, seed: tuple[int, ...]) -> Terms:
        calls = [
            (_draw, machine, span.start, loss, scores[span], rate, (*seed, index))
            for index, (machine, span) in enumerate(zip(self._machines, self._spans, strict=True))
        ]
        return join_terms(_results(self._meter, "sample terms", calls))


def features_at(table: Table, items: Integers) -> Floats:
    """The features of these rows of the table, which are given in order."""
    edges = np.cumsum([0, *(chunk.size for chunk in table.chunks)])
    wanted = [items[low:high] for low, high in pairwise(np.searchsorted(items, edges))]
    calls = list(zip(table.chunks, wanted, edges, strict=False))
    if isinstance(table.chunks[0].source, Rows):
        return np.concatenate([_take(*call) for call in calls])
    run = stream if len(items) > chunk_rows(table.width) else compute
    return np.concatenate(list(run(task("gather items", _take, *call) for call in calls)))


def _take(chunk: Chunk, items: Integers, start: int) -> Floats:
    return np.asarray(chunk.load().features[items - start], np.float64)


def _results(meter: Meter, name: str, calls: Sequence[tuple[Any, ...]]) -> list[Any]:
    answers = compute(meter.task(name, *call) for call in calls)
    meter.machine_seconds += max(answer.seconds for answer in answers)
    return [answer.result for answer in answers]


def _cut(chunks: Sequence[Chunk], count: int) -> list[Chunk]:
    """At least `count` chunks, if they lie in memory. Those in a store stay whole."""
    if not isinstance(chunks[0].source, Rows):
        return list(chunks)
    pieces = -(-count // len(chunks))
    return [Chunk.of(rows) for chunk in chunks for rows in chunk.load().cut(pieces)]


def _points(machine: Sequence[Chunk | Floats], encode: Encode, width: int) -> Iterator[Floats]:
    for part in machine:
        if isinstance(part, Chunk):
            features, step = part.load().features, chunk_rows(width)
            yield from (encode(features[at : at + step]) for at in range(0, part.size, step))
        else:
            yield part


def _kept(machine: list[Chunk], encode: Encode, width: int) -> list[Floats]:
    return list(_points(machine, encode, width))


def _scores(machine: list[Chunk], encode: Encode, basis: Basis, coefficients: Floats) -> Floats:
    blocks = _points(machine, encode, basis.centers.shape[1])
    return np.concatenate([basis.apply(block, coefficients) for block in blocks])


def _pull(machine: list[Chunk], encode: Encode, basis: Basis, values: Floats) -> Floats:
    total = np.zeros(len(basis))
    for block in _points(machine, encode, basis.centers.shape[1]):
        total += basis.apply_transposed(block, values[: len(block)])
        values = values[len(block) :]
    return total


def _loaded(machine: list[Shard]) -> list[Shard]:
    return [shard._replace(source=shard.load()) for shard in machine]


def _sweep(machine: list[Shard], start: int, loss: Loss, vectors: Floats) -> Sweep:
    spans = [slice(shard.start - start, shard.stop - start) for shard in machine]
    sweeps = (
        (span, shard.load().sweep(loss, *vectors[:, span]))
        for shard, span in zip(machine, spans, strict=True)
    )
    return _add_sweeps(sweeps, vectors)


def _add_sweeps(sweeps: Iterator[tuple[slice, Sweep]], vectors: Floats) -> Sweep:
    """In the order given. `vectors` are the scores, and the direction if there is one."""
    totals, gradient, image = np.zeros(3), np.zeros(vectors.shape[1]), np.zeros(vectors[1:].size)
    for span, sweep in sweeps:
        totals += sweep[:3]
        gradient[span] += sweep.gradient
        image[span] += sweep.image
    return Sweep(totals[0], totals[1], totals[2], gradient, image)


def _draw(
    machine: list[Shard], start: int, loss: Loss, scores: Floats, rate: float, seed: tuple[int, ...]
) -> Terms:
    return join_terms(
        shard.load()
        .draw(loss, scores[shard.start - start : shard.stop - start], rate, (*seed, index))
        .shifted(shard.start)
        for index, shard in enumerate(machine)
    )
