"""Least-squares ranking on a Nyström basis, for tables of any size, and its machines."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.cluster.dataset import Dataset
from dlsrank.cluster.memory import fits_a_worker
from dlsrank.cluster.placement import fetched_once, placed, stays_in_memory
from dlsrank.cluster.tasks import hold, identity, shared
from dlsrank.datasets.table import Table, in_slices, split_among
from dlsrank.kernels import Basis, DistanceKernel, Kernel
from dlsrank.rows import Rows, chunk_rows
from dlsrank.solvers.batches import Batch
from dlsrank.solvers.conjugate import Iterate, start_from
from dlsrank.solvers.moments import NormalEquations, Scatter, merge, scatter, transform_for
from dlsrank.solvers.nystrom import NystromProblem, PassRequest, Preconditioners, Sums, pass_over
from dlsrank.solvers.whitening import Whitening
from dlsrank.training.inputs.fingerprints import row_keys
from dlsrank.training.methods.history import Meter, RoundHistory
from dlsrank.training.methods.one_pass import one_pass, tolerance_after
from dlsrank.training.methods.problem import FEWER_MACHINES, RankingProblem, Solution
from dlsrank.training.plan import preconditioner_rows, suits_one_pass
from dlsrank.training.settings import AUTO
from dlsrank.training.tuning.rarity import subsample
from dlsrank.training.tuning.sampling import spread_centers

_PROBE_ROWS = _ROWS_TO_SUM = 8192
_MOST_CENTERS_ON_WORKERS = 3000  # beyond, the sums are too large to be worth sending
_SAMPLE_COPIES = 5
_SCORING_CENTERS, _SCORING_ROWS, _EVEN_SHARE = 64, 2**13, 0.1
# Rounding in the sums, as a share of λ, that does not show in a solution or in a preconditioner.
_DIRECT_ROUNDING, _PRECONDITIONER_ROUNDING = 1e-4, 0.1


class StreamingMachines:
    """Each streams its chunks, or keeps them if the table is small, and answers with M numbers."""

    def __init__(
        self, table: Table, prepare: Callable[[Rows], Rows], width: int, count: int, meter: Meter
    ) -> None:
        """`width` is that of the prepared rows."""
        self.meter, self._merge = meter, partial(merge, grouped=table.grouped)
        self._table, self._prepare, self._width, self._count = table, prepare, width, count

    @cached_property
    def _rows(self) -> Dataset[Rows]:
        """Only once they are asked for, which after one pass they seldom are."""
        table, width, count = self._table, self._width, self._count
        raw, kept_width = split_among(table.rows, count), min(width, 2 * table.width)
        in_memory = not raw.in_files or fetched_once(table.url, raw.sizes, kept_width)
        keep = stays_in_memory(8 * width * table.size) or (in_memory and width == kept_width)
        if in_memory and not keep:
            raw = raw.persist("send chunks")
        rows = raw.flat_map(in_slices, self._prepare, chunk_rows(width))
        return rows.persist("read chunks") if keep else rows

    def ask(self, request: PassRequest) -> Sums:
        sums: Sums = self.meter.reduce(self._rows, pass_over, request)
        each = request.coefficients.nbytes + sums.gradient.nbytes + sums.columns.nbytes
        self.meter.bytes += len(self._rows.partitions) * each
        return sums

    def scatter(self, basis: Basis, transform: Floats | None) -> Scatter:
        sent, name = hold([shared("broadcast", (basis, transform))])[0], self.meter.named("moments")
        # Each answer has M² numbers, so only a few are asked for at a time.
        shares = self._rows.stream(name, Dataset.fold, _scatter, self._merge, sent)
        total = self._merge(share for share in shares if share is not None)
        self.meter.bytes += len(self._rows.partitions) * total.matrix.nbytes
        return total


def solve_nystrom(job: RankingProblem, history: RoundHistory) -> Solution:
    """`lsrank` is the case where the preconditioner sums all rows, which leaves no round to run."""
    table, settings, sample = job.table, job.settings, job.sample.rows
    centers = spread_centers(sample, int(settings.centers), job.moved_centers)
    whitening = Whitening(job.kernel, centers)
    count = len(table.rows.partitions) if settings.machines == AUTO else int(settings.machines)
    machines = StreamingMachines(
        table, job.transform, sample.features.shape[1], count, history.meter
    )

    wanted = preconditioner_rows(table, settings, len(whitening))
    small = job.sample.complete and wanted == table.size
    no_rounds = settings.method == "lsrank"
    direct = small or no_rounds
    rounding = job.penalty * (_DIRECT_ROUNDING if no_rounds else _PRECONDITIONER_ROUNDING)
    if direct and not small:
        moments, means = _moments(machines, whitening, rounding)
    else:
        rows = _leverage_sample(sample, wanted, job.kernel, centers)
        size = _SAMPLE_COPIES * (rows.features.nbytes + centers.nbytes + whitening.factor.nbytes)
        spread = len(whitening) <= _MOST_CENTERS_ON_WORKERS and fits_a_worker(size)
        with placed(parallel=spread):
            moments, means = _moments(_machines_for(rows), whitening, rounding)
    moved = 0 if job.moved_centers is None else len(job.moved_centers)
    systems = (
        None if direct else Preconditioners(moments, whitening, table.size, job.penalty, moved)
    )
    system = systems.whole if systems else moments.system(job.penalty)

    column_means = None if table.grouped else means
    problem = NystromProblem(machines.ask, whitening, system, job.penalty, column_means)
    point = system.solve(moments.cross)
    float64 = direct or not problem.float32_is_safe(sample.take(slice(_PROBE_ROWS)), point)
    last: Batch | Iterate | None = None
    finishing = settings
    if systems and suits_one_pass(table, settings, len(whitening)):
        last = one_pass(job, problem, systems, point, float64, count, history)
        point, finishing = last.point, replace(settings, tol=tolerance_after(last))
    if last is None or not last.converged:
        start = start_from(problem, point, finishing.tolerance, float64, history.meter.round)
        last = history.conjugate_gradients(problem, start, finishing, FEWER_MACHINES)
    if (method := settings.method) == AUTO:
        method = "lsrank" if direct and not last.round else "dlsrank-cg"
    settings = replace(
        settings, method=method, machines=count, rounds=last.round, centers=len(whitening)
    )
    coefficients = whitening.coefficients(last.point)
    return Solution(settings, whitening.basis.centers, coefficients, last.converged)


def _leverage_sample(sample: Rows, count: int, kernel: Kernel, centers: Floats) -> Rows:
    """Rows that a few centres explain badly are drawn more often, and weigh less for it.

    They decide the system's smallest directions, which are the last that the rounds get right.
    """
    has_choice = sample.groups is None and 2 * count <= sample.size
    if not (has_choice and isinstance(kernel, DistanceKernel)):
        return subsample(sample, count)
    few = Whitening(kernel, centers[-_SCORING_CENTERS:])
    blocks = np.array_split(sample.features, -(-sample.size // _SCORING_ROWS))
    explained = np.concatenate([(few.features(block) ** 2).sum(axis=1) for block in blocks])
    unexplained = (1 - explained / few.factor[0, 0] ** 2).clip(min=1e-12)
    # A centre explains its own copies, and yet the system needs them as much as other rows.
    salts = np.arange(centers.shape[1], dtype=np.uint64)
    keys, known = (row_keys(points, None, salts) for points in (sample.features, few.basis.centers))
    unexplained[np.isin(keys, known)] = unexplained.mean()
    even = max(_EVEN_SHARE, len(few) / len(centers))  # for the directions that the few span
    chances = count * ((1 - even) * unexplained / unexplained.sum() + even / sample.size)
    if sample.priorities is not None:
        chances[sample.priorities < np.inf] = 1
    chances = chances.clip(max=1)
    drawn = np.random.default_rng(0).random(sample.size) < chances
    return sample._replace(weights=sample.centering.weights / chances).take(drawn)


def _machines_for(sample: Rows) -> StreamingMachines:
    # Few, since each answers with M² numbers, and a power of two, to divide evenly among cores.
    count = 2 ** min(max(0, round(math.log2(sample.size / _ROWS_TO_SUM))), 2)
    table = Table.of_blocks(sample.cut(count))
    return StreamingMachines(table, identity, table.width, count, Meter())


def _moments(
    machines: StreamingMachines, whitening: Whitening, rounding: float
) -> tuple[NormalEquations, Floats]:
    """Also the means of Φ's columns."""
    transform = transform_for(whitening, rounding)
    sums = machines.scatter(whitening.basis, transform)
    means = sums.mean[:-1] if transform is None else whitening.factor @ sums.mean[:-1]
    return NormalEquations.of(sums, whitening, transformed=transform is not None), means


def _scatter(rows: Rows, sent: tuple[Basis, Floats | None]) -> Scatter:
    return scatter(sent[0], rows, sent[1])
