"""Any loss by Newton's method, on machines that hold items and machines that hold terms.

The coordinator keeps a few numbers per item, and fetches the features of bounded samples alone.
"""

import math
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import islice, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from dlsrank.arrays import Floats, Integers
from dlsrank.blocks import rebatch
from dlsrank.cluster.blas import one_blas_thread
from dlsrank.cluster.dataset import Dataset
from dlsrank.cluster.memory import fits_a_worker
from dlsrank.cluster.placement import fetched_once, worth_caching
from dlsrank.cluster.tasks import hold, shared
from dlsrank.datasets.table import Table, in_slices, split_among
from dlsrank.fields import join_rows
from dlsrank.kernels.basis import Basis, Prepared
from dlsrank.rows import Rows, chunk_rows
from dlsrank.solvers.losses import LOGISTIC, SOFTMAX, Loss, Sweep, Terms
from dlsrank.solvers.risk import HeldItems, Items, LossTerms, Risk, summed_gram
from dlsrank.solvers.softmax import SoftmaxTerms
from dlsrank.solvers.whitening import Whitening
from dlsrank.training.inputs.preprocessing import Preprocessing
from dlsrank.training.methods.history import Meter, RoundHistory
from dlsrank.training.methods.problem import Solution
from dlsrank.training.settings import AUTO, USUAL_TOL, Settings
from dlsrank.training.tuning.folds import Fold
from dlsrank.training.tuning.sampling import Sample, distinct_points

if TYPE_CHECKING:  # the search is slow to import, and leaderboards need only the machines
    from dlsrank.training.tuning.choices import Choices

Encode = Callable[[Floats], Floats]

_THREADED_CENTERS = 1000
_LARGE_TABLE, _LOOSEST_TOL = 20_000, 0.05
_PROBE_ROWS, _ROUNDING_IN_SCORES = 500, 0.005  # scores are logarithms of odds
_HELD_ENTRIES, _GRAM_ENTRIES = 2**24, 2**21
_TERMS_PER_MACHINE = 2**22
_MOST_MACHINES = 32
_TERM_BYTES = 24
_CHUNK_TERMS = 2**19


class TermTable(NamedTuple):
    """Chunk i names only the items `spans[i]`, and numbers them from 0."""

    terms: Dataset[Terms]
    spans: list[slice]
    total: float

    @property
    def size(self) -> int:
        return self.terms.size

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


class TuningSample(NamedTuple):
    """A sample to choose λ on: its items, and folds of its terms."""

    items: Sample
    folds: list[Fold[Any]]
    share: float  # of all the terms' weight


class LossProblem(NamedTuple):
    """What to learn from. `proxy` is a least-squares ranking problem with much the same answer.

    The kernel, the metric and the number of centres are chosen on it, at a fraction of the cost.
    There is none if the terms are too few to choose by.
    """

    items: Table
    terms: TermTable | SoftmaxTerms
    proxy: Table | None
    tuning: TuningSample
    loss: Loss
    offset: bool = False
    positions: Floats | None = None  # of the items


def solve_newton(
    problem: LossProblem,
    sample: Rows,
    chosen: "Choices",
    asked: Settings,
    table: Table,
    history: RoundHistory,
) -> Solution:
    """Minimise the mean loss plus λ|f|². `sample` and `table` have any neighbour features."""
    settings, preprocessing = chosen.settings, chosen.transform.preprocessing
    with blas_threads(int(settings.centers)):
        whitening = _whitening(table, sample, chosen)
        precision: DTypeLike = np.float64
        if _may_stop_early(problem, asked):
            sampling_error = math.sqrt(len(whitening) / table.size)
            asked = replace(asked, tol=float(np.clip(2 * sampling_error, USUAL_TOL, _LOOSEST_TOL)))
            precision = _cheapest_precision(
                whitening, preprocessing.points(sample.features[:_PROBE_ROWS]), settings
            )
        items, terms, count = _machines(
            table, problem.terms, asked, preprocessing, whitening, history.meter, precision
        )
        shape = (float(settings.regularization), len(whitening), problem.offset, settings.seed)
        places, codes = position_codes(problem.positions)
        risk = Risk(items, terms, problem.loss, *shape, codes)
        last = history.newton(risk, asked, "Raise tol or the regularization.")
    point, shifts, offset = np.split(last.point, [len(whitening), risk.effects.stop])
    effects = dict(
        zip(map("{:.0f}".format, places), np.exp(shifts - shifts[:1]).tolist(), strict=True)
    )
    used = replace(settings, machines=count, rounds=last.round, centers=len(whitening))
    fitted = whitening.basis.centers, whitening.coefficients(point)
    return Solution(used, *fitted, last.converged, float(offset.sum()), effects)


def _may_stop_early(problem: LossProblem, asked: Settings) -> bool:
    """At the sampling error, since a step leaves only a small part of the residual it reports."""
    is_large = min(problem.items.size, problem.terms.size) >= _LARGE_TABLE
    return is_large and asked.tol == AUTO and problem.loss.form in (SOFTMAX, LOGISTIC)


def _cheapest_precision(whitening: Whitening, points: Floats, settings: Settings) -> DTypeLike:
    """float32, if it scores well a function as rough as the penalty allows."""
    basis, spread = whitening.basis, (float(settings.regularization) * len(whitening)) ** -0.5
    coefficients = whitening.coefficients(np.random.default_rng(0).normal(0, spread, len(basis)))
    with np.errstate(all="ignore"):
        quick = Basis(basis.kernel, basis.centers, np.float32).apply(points, coefficients)
        is_safe = np.std(quick - basis.apply(points, coefficients)) < _ROUNDING_IN_SCORES
    return np.float32 if is_safe else np.float64


def position_codes(positions: Floats | None) -> tuple[Floats, Integers | None]:
    """The different positions in order, and each item's place among them."""
    return (np.empty(0), None) if positions is None else np.unique(positions, return_inverse=True)


def blas_threads(centers: int) -> AbstractContextManager[object]:
    """NumPy and SciPy each have a BLAS, whose idle threads slow the other on small work."""
    return one_blas_thread() if centers <= _THREADED_CENTERS else nullcontext()


def whitening_on(
    points: Floats, priorities: Floats | None, count: int, chosen: "Choices"
) -> Whitening:
    kernel, seed = chosen.settings.kernel, chosen.settings.seed
    assert not isinstance(kernel, str)
    return Whitening(kernel, distinct_points(points, priorities, count, seed, chosen.moved_centers))


def _whitening(table: Table, sample: Rows, chosen: "Choices") -> Whitening:
    settings, preprocessing = chosen.settings, chosen.transform.preprocessing
    count, size = int(settings.centers), table.size
    features, priorities = sample.features, sample.priorities
    if count >= min(size, len(features)):
        order = np.random.default_rng(settings.seed).permutation(size)
        unpaired = features_at(table, np.sort(order[:count]))
        if count >= size:
            features, priorities = unpaired, None
        else:
            features = np.concatenate([features, unpaired])
            if priorities is not None:
                priorities = np.append(priorities, np.full(count, np.inf))
    return whitening_on(preprocessing.points(features), priorities, count, chosen)


def _machines(
    table: Table,
    terms: TermTable | SoftmaxTerms,
    asked: Settings,
    preprocessing: Preprocessing,
    whitening: Whitening,
    meter: Meter,
    precision: DTypeLike,
) -> tuple[Items, LossTerms, int]:
    """Items or terms stay in this process if a Dask graph would take longer than the work."""
    given = None if asked.machines == AUTO else int(asked.machines)
    items: Items
    entries = table.size * max(len(whitening), preprocessing.width)
    if given in (None, 1) and entries <= _HELD_ENTRIES:
        points = preprocessing.points(features_at(table, np.arange(table.size)))
        items, count = HeldItems(whitening, points), 1
    else:
        count = given or int(np.clip(len(table.rows.partitions), 2, _MOST_MACHINES))
        items = ItemMachines(table, preprocessing.points, whitening, count, meter, precision)
        count = items.count
    if isinstance(terms, SoftmaxTerms):  # a few numbers per item
        return items, terms, count
    if given in (None, 1) and len(terms.spans) == 1:
        return items, terms.terms.read().shifted(terms.spans[0].start), count
    wanted = -(-terms.size // (2 * _TERMS_PER_MACHINE)) * 2
    return items, TermMachines(terms, given or min(wanted, _MOST_MACHINES), meter), count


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
        is_small = worth_caching(size := 8 * table.size * width) and fits_a_worker(2 * size)
        if is_small or fetched_once(table.url, rows.sizes, width):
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
        if len(items) * len(whitening) <= _GRAM_ENTRIES:  # once for all of an item's terms
            values, here = here(values), np.asarray
        return summed_gram(terms, len(whitening), lambda at: here(values[at]), whitening.whiten)

    def _ask(self, name: str, function: Callable[..., Floats], sent: list[Floats]) -> list[Floats]:
        self._meter.bytes += 8 * (self._table.size + self.count * len(self._whitening))
        return self._meter.apply(name, self._points, function, self._basis, each=sent)


class TermMachines:
    """`solvers.risk.LossTerms`. A machine is sent the scores of the span of items that it names."""

    def __init__(self, table: TermTable, count: int, meter: Meter) -> None:
        self.size, self.total, self._meter = table.size, table.total, meter
        self._terms, spans = table.terms.repartition(count), iter(table.spans)
        self._spans: list[tuple[slice, list[slice]]] = []  # a machine's, and its chunks' within it
        for chunks in self._terms.partitions:
            covered = list(islice(spans, len(chunks)))
            low, high = min(span.start for span in covered), max(span.stop for span in covered)
            within = [slice(span.start - low, span.stop - low) for span in covered]
            self._spans.append((slice(low, high), within))
        if worth_caching(_TERM_BYTES * self.size):
            self._terms = self._terms.persist("read terms")

    def sweep(self, loss: Loss, scores: Floats, direction: Floats | None = None) -> Sweep:
        vectors = np.array([scores] if direction is None else [scores, direction])
        sent = [(vectors[:, span], within) for span, within in self._spans]
        self._meter.bytes += 2 * sum(part.nbytes for part, _ in sent)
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
        return np.concatenate([_take(Dataset([[chunk]]), at, encode) for chunk, at in pairs])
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
