"""The four methods, each as solvers joined to machines."""

import math
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.cluster.dataset import Chunk, Dataset
from dlsrank.cluster.memory import fits_a_worker
from dlsrank.cluster.tasks import identity, in_line
from dlsrank.datasets.table import Table
from dlsrank.errors import ConvergenceError, InputError
from dlsrank.kernels import DistanceKernel, Kernel
from dlsrank.rows import Rows
from dlsrank.solvers import exact
from dlsrank.solvers.conjugate import Iterate, Quadratic, conjugate_rounds, start_from
from dlsrank.solvers.moments import NormalEquations, transform_for
from dlsrank.solvers.nystrom import NystromProblem, preconditioner
from dlsrank.solvers.whitening import Whitening
from dlsrank.training.inputs.fingerprints import row_keys
from dlsrank.training.inputs.preprocessing import RowTransform
from dlsrank.training.methods.exact_machines import ExactMachines
from dlsrank.training.methods.history import RoundHistory
from dlsrank.training.methods.meter import Meter
from dlsrank.training.methods.nystrom_machines import StreamingMachines
from dlsrank.training.plan import preconditioner_rows
from dlsrank.training.settings import AUTO, Settings
from dlsrank.training.tuning.rarity import subsample
from dlsrank.training.tuning.sampling import Sample, in_own_order, in_random_order
from dlsrank.training.tuning.validation import spread_centers

_MOST_RAISES = 20
_PROBE_ROWS = _ROWS_TO_SUM = 8192
_MOST_CENTERS_ON_WORKERS = 3000  # beyond, the sums are too large to be worth sending
_SAMPLE_COPIES = 5
_SCORING_CENTERS, _SCORING_ROWS, _EVEN_SHARE = 64, 2**13, 0.1
# Rounding in the sums, as a share of λ, that does not show in a solution or in a preconditioner.
_DIRECT_ROUNDING, _PRECONDITIONER_ROUNDING = 1e-4, 0.1


class RankingProblem(NamedTuple):
    """A table, with its kernel and regularization settled. The sample is already prepared."""

    table: Table
    settings: Settings
    transform: RowTransform
    sample: Sample
    machines_given: bool
    moved_centers: Floats | None = None

    @property
    def kernel(self) -> Kernel:
        assert isinstance(self.settings.kernel, Kernel)
        return self.settings.kernel

    @property
    def penalty(self) -> float:
        return float(self.settings.regularization)


class Solution(NamedTuple):
    settings: Settings
    centers: Floats
    coefficients: Floats
    converged: bool
    offset: float = 0.0


def solve_exact(job: RankingProblem, history: RoundHistory) -> Solution:
    settings, dealt = job.settings, _dealt(job)
    method, tol = settings.method, settings.tol
    # One machine has no use for the cluster, and every use for BLAS's threads.
    with in_line() if len(dealt.chunks) == 1 else nullcontext():
        machines = ExactMachines(dealt.map(job.transform), job.table.width, job.kernel, job.penalty)
        problem = exact.ExactProblem(machines, machines.layout, job.penalty)
        if method == "dlsrank-cg":
            start = start_from(problem, problem.average(), tol, float64=False)
            last = _conjugate(problem, start._replace(float64=True), machines.meter, job, history)
        else:
            rounds = int(settings.rounds) if method == "dlsrank-c" else 0
            rounds_after = partial(exact.published_rounds, problem, tol=tol)
            start = exact.published_start(problem, tol)
            last = history.run(start, rounds_after, machines.meter, rounds)
            if rounds:
                exact.check_not_diverged(problem, last)
    settings = replace(settings, machines=len(dealt.chunks), rounds=last.round)
    # A direct solve cannot go on to a finer tolerance, so it is held to the usual one.
    converged = last.converged or (method == "lsrank" and last.relative_residual <= Settings.tol)
    return Solution(settings, machines.rows.features, last.point[0], converged)


def steadied(job: RankingProblem) -> RankingProblem:
    """The paper's step diverges when λ is small, so raise λ until the step's residual falls."""
    for _ in range(_MOST_RAISES if job.settings.rounds else 0):
        with suppress(ConvergenceError):
            history = RoundHistory()
            converged = solve_exact(job, history).converged
            if converged or history.rows[-1]["residual"] < history.rows[-2]["residual"]:
                break
        job = job._replace(settings=replace(job.settings, regularization=job.penalty * 10**0.5))
    return job


def solve_nystrom(job: RankingProblem, history: RoundHistory) -> Solution:
    """`lsrank` is the case where the preconditioner sums all rows, which leaves no round to run."""
    table, settings, sample = job.table, job.settings, job.sample.rows
    centers = spread_centers(sample, int(settings.centers), job.moved_centers)
    whitening = Whitening(job.kernel, centers)
    count = len(table.rows.partitions) if settings.machines == AUTO else int(settings.machines)
    machines = StreamingMachines(table, job.transform, sample.features.shape[1], count)

    wanted = preconditioner_rows(table, len(whitening))
    small = job.sample.complete and wanted == table.size
    direct = small or settings.method == "lsrank"
    no_rounds = settings.method == "lsrank"
    rounding = job.penalty * (_DIRECT_ROUNDING if no_rounds else _PRECONDITIONER_ROUNDING)
    if direct and not small:
        moments, means = _moments(machines, whitening, rounding)
    else:
        rows, square = _telling_rows(sample, wanted, job.kernel, centers), whitening.factor.nbytes
        size = _SAMPLE_COPIES * (rows.features.nbytes + centers.nbytes + square)
        spread = len(whitening) <= _MOST_CENTERS_ON_WORKERS and fits_a_worker(size)
        with nullcontext() if spread else in_line():
            moments, means = _moments(_machines_for(rows), whitening, rounding)
    if direct:
        system = moments.system(job.penalty)
    else:
        moved = 0 if job.moved_centers is None else len(job.moved_centers)
        system = preconditioner(moments, whitening, table.size, job.penalty, moved)

    column_means = None if table.grouped else means
    problem = NystromProblem(machines.ask, whitening, system, job.penalty, column_means)
    point = system.solve(moments.cross)
    float64 = direct or not problem.float32_is_safe(sample.take(slice(_PROBE_ROWS)), point)
    start = start_from(problem, point, settings.tol, float64)
    last = _conjugate(problem, start, machines.meter, job, history)
    if (method := settings.method) == AUTO:
        method = "lsrank" if direct and not last.round else "dlsrank-cg"
    settings = replace(
        settings, method=method, machines=count, rounds=last.round, centers=len(whitening)
    )
    coefficients = whitening.coefficients(last.point)
    return Solution(settings, whitening.basis.centers, coefficients, last.converged)


def _telling_rows(sample: Rows, count: int, kernel: Kernel, centers: Floats) -> Rows:
    """Rows that a few centres explain badly are drawn more often, and weigh less for it.

    They decide the system's smallest directions, which are the last that the rounds get right.
    """
    if (
        sample.groups is not None
        or 2 * count > sample.size
        or not isinstance(kernel, DistanceKernel)
    ):
        return subsample(sample, count)
    few = Whitening(kernel, centers[-_SCORING_CENTERS:])
    blocks = np.array_split(sample.features, -(-sample.size // _SCORING_ROWS))
    explained = np.concatenate([(few.features(block) ** 2).sum(axis=1) for block in blocks])
    left = (1 - explained / few.factor[0, 0] ** 2).clip(min=1e-12)
    # A centre explains its own copies, and yet the system needs them as much as other rows.
    salts = np.arange(centers.shape[1], dtype=np.uint64)
    keys, known = (row_keys(own, None, salts) for own in (sample.features, few.basis.centers))
    left[np.isin(keys, known)] = left.mean()
    even = max(_EVEN_SHARE, len(few) / len(centers))  # for the directions that the few span
    chances = count * ((1 - even) * left / left.sum() + even / sample.size)
    if sample.priorities is not None:
        chances[sample.priorities < np.inf] = 1
    chances = chances.clip(max=1)
    drawn = np.random.default_rng(0).random(sample.size) < chances
    return sample._replace(weights=sample.centering.weights / chances).take(drawn)


def _machines_for(sample: Rows) -> StreamingMachines:
    # Few, since each answers with M² numbers, and a power of two, to divide evenly among cores.
    count = 2 ** min(max(0, round(math.log2(sample.size / _ROWS_TO_SUM))), 2)
    table = Table.of_blocks(sample.cut(count))
    return StreamingMachines(table, identity, table.width, count)


def _moments(
    machines: StreamingMachines, whitening: Whitening, rounding: float
) -> tuple[NormalEquations, Floats]:
    """Also the means of Φ's columns."""
    transform = transform_for(whitening, rounding)
    sums = machines.scatter(whitening.basis, transform)
    means = sums.mean[:-1] if transform is None else whitening.factor @ sums.mean[:-1]
    return NormalEquations.of(sums, whitening, transformed=transform is not None), means


def _conjugate(
    problem: Quadratic, start: Iterate, meter: Meter, job: RankingProblem, history: RoundHistory
) -> Iterate:
    rounds_after = partial(conjugate_rounds, problem, tol=job.settings.tol)
    remedy = "Raise tol or the regularization, or use fewer machines."
    return history.converge(start, rounds_after, meter, job.settings, "dlsrank-cg", remedy)


def _dealt(job: RankingProblem) -> Dataset[Rows]:
    """A chunk per machine. Local solves stand in for the whole only if each is a random sample."""
    table, count, seed = job.table, int(job.settings.machines), job.settings.seed
    if table.dealt and count == len(table.chunks):
        return table.rows
    if count == 1:  # which works in this process, where the model needs all the rows anyway
        return Dataset.from_chunks(_deal(table.rows, count, seed))
    dealt = table.rows.repartition(1).rechunk("deal rows", _deal, count, seed)
    if len(dealt.chunks) < count and job.machines_given:
        raise InputError(
            f"{count} machines need a group each, and there are too few. Ask for fewer machines."
        )
    # One group makes one machine, whatever was planned.
    return dealt if len(dealt.chunks) > 1 else Dataset.in_memory([dealt.read()])


def _deal(everything: Dataset[Rows], count: int, seed: int) -> list[Chunk]:
    rows = in_random_order(in_own_order(everything.read()), seed)
    return Dataset.in_memory(rows.cut(count)).chunks
