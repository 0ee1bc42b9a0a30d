"""The paper's methods, DLSRank and DLSRank-C, and the local machines that they run on.

Machine j has n_j rows and the share w_j = n_j² / Σ n_k². It factors its block of the kernel matrix
once, which gives it the local solver M_j. LSRank is DLSRank on one machine, and `dlsrank-cg` runs
conjugate gradients with DLSRank-C's step as the preconditioner. The algebra is in `solvers.exact`.
"""

import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.cluster.dataset import Chunk, Dataset, Timed, timed
from dlsrank.cluster.placement import placed, worth_caching
from dlsrank.cluster.tasks import compute, hold, shared, task
from dlsrank.errors import ConvergenceError, InputError
from dlsrank.kernels import Basis, Kernel
from dlsrank.rows import Rows
from dlsrank.solvers.conjugate import Iterate, relative_size, start_from
from dlsrank.solvers.exact import ExactProblem, Host, Partitioning
from dlsrank.training.methods.history import Meter, RoundHistory
from dlsrank.training.methods.problem import FEWER_MACHINES, RankingProblem, Solution
from dlsrank.training.settings import USUAL_TOL
from dlsrank.training.tuning.sampling import in_canonical_order, in_random_order

_DIVERGED = 1e12  # times the objective at zero: stop before the numbers overflow
_MOST_RAISES = 20
# A task costs the scheduler over a millisecond, so small machines share one.
_ROWS_PER_HOST = 1000
_MOST_HOSTS = 32
_FEATURES_WORTH_KEEPING = 32  # with fewer, a tile is made about as fast as it is read back


def dlsrank(problem: ExactProblem, tol: float) -> Iterate:
    """DLSRank: α_j = w_j M_j y_j, the weighted average of the local solutions."""
    return _with_newton_step(problem, problem.average(), 0, tol)


def dlsrank_c(problem: ExactProblem, iterate: Iterate, tol: float) -> Iterator[Iterate]:
    """DLSRank-C: the rounds of communication α ← α - Pg after `iterate`, without end.

    Round 0 is DLSRank. g is the sum of the local gradients, and P averages the local Hessians'
    inverses.
    """
    for round in itertools.count(iterate.round + 1):
        iterate = _with_newton_step(problem, iterate.point + iterate.direction, round, tol)
        if not iterate.objective < _DIVERGED * problem.objective_at_zero:
            _check_not_diverged(problem, iterate)
        yield iterate


def _with_newton_step(problem: ExactProblem, point: Floats, round: int, tol: float) -> Iterate:
    """The iterate at `point`, whose `direction` is the paper's Newton-Raphson step -Pg."""
    residual = -problem.summed_local_gradients(point)
    direction = problem.precondition(residual)
    norm, objective = problem.inner(direction, residual), problem.objective(point)
    size = relative_size(norm, objective, problem.objective_at_zero)
    return Iterate(round, point, objective, size, size <= tol, residual, direction, norm, True)


def solve_exact(job: RankingProblem, history: RoundHistory) -> Solution:
    """Deal the rows to the machines, and run the method that the settings name."""
    settings, dealt = job.settings, _dealt(job)
    method, tol = settings.method, settings.tolerance
    with placed(parallel=len(dealt.chunks) > 1):
        machines = ExactMachines(dealt.map(job.transform), job, history.meter)
        problem = ExactProblem(machines, machines.layout, job.penalty)
        if method == "dlsrank-cg":
            start = start_from(problem, problem.average(), tol, float64=False)
            last = history.conjugate_gradients(
                problem, start._replace(float64=True), settings, FEWER_MACHINES
            )
        else:
            rounds = int(settings.rounds) if method == "dlsrank-c" else 0
            last = history.run(dlsrank(problem, tol), partial(dlsrank_c, problem, tol=tol), rounds)
            if rounds:
                _check_not_diverged(problem, last)
    settings = replace(settings, machines=len(dealt.chunks), rounds=last.round)
    # A direct solve cannot go on to a finer tolerance, so it is held to the usual one.
    converged = last.converged or (method == "lsrank" and last.relative_residual <= USUAL_TOL)
    return Solution(settings, machines.rows.features, last.point[0], converged)


def with_stable_penalty(job: RankingProblem) -> RankingProblem:
    """The paper's step diverges when λ is small, so raise λ until the step's residual falls."""
    for _ in range(_MOST_RAISES if job.settings.rounds else 0):
        with suppress(ConvergenceError):
            history = RoundHistory()
            converged = solve_exact(job, history).converged
            if converged or history.rows[-1]["residual"] < history.rows[-2]["residual"]:
                break
        job = job._replace(settings=replace(job.settings, regularization=job.penalty * 10**0.5))
    return job


def _check_not_diverged(problem: ExactProblem, last: Iterate) -> None:
    """A round or two may worsen and then recover, so only the last is judged."""
    if not last.objective <= problem.objective_at_zero:
        raise ConvergenceError(
            f"dlsrank-c diverged: after round {last.round} its objective is {last.objective:.3g}, "
            f"above the {problem.objective_at_zero:.3g} of predicting nothing. Use dlsrank-cg, "
            "which converges with the same local solves, or fewer machines or more regularization."
        )


def _dealt(job: RankingProblem) -> Dataset[Rows]:
    """A chunk per machine. Each must be a random sample, to stand in for the whole table."""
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
    rows = in_random_order(in_canonical_order(everything.read()), seed)
    return Dataset.in_memory(rows.cut(count)).chunks


class ExactMachines:
    """`solvers.exact.Machines`, with one chunk per machine. Each call is one Dask graph."""

    def __init__(self, data: Dataset[Rows], job: RankingProblem, meter: Meter) -> None:
        """`data` is preprocessed. Workers read its chunks, and keep their factors."""
        self.meter, size = meter, data.size
        hosts = data.repartition(int(np.clip(size // _ROWS_PER_HOST, 2, _MOST_HOSTS)))
        self._machines_per_host = np.array(list(map(len, hosts.partitions)))
        loaded = hosts.persist("read chunks")
        (rows,) = loaded.repartition(1).tasks("gather rows", Dataset.read)
        self._basis = hold([task("share rows", _basis_at, job.kernel, rows)])[0]
        keep = job.table.width > _FEATURES_WORTH_KEEPING and worth_caching(8 * size**2)
        shape = (self._basis, job.penalty, keep)
        self._hosts = hold(loaded.tasks("round 0 factor", _host, *shape, each=loaded.starts))
        self.rows: Rows
        self.rows, seconds = compute([rows, task("collect times", _seconds, self._hosts)])
        self.layout = Partitioning.of(self.rows, [chunk.size for chunk in data.chunks])
        self.meter.bytes += len(self._hosts) * self.rows.features.nbytes
        self._record(seconds)

    def function(self, coefficients: Floats) -> Floats:
        return self._evaluate(shared(self.meter.named("send"), coefficients), [])

    def average(self, shares: Floats, labels: Floats) -> Floats:
        solves = self._on_hosts("solve", Host.solve, labels)
        return self._evaluate(self._aggregate(0.0, shares, solves), solves)

    def step(self, shares: Floats, gradient: Floats) -> Floats:
        sent = shared(self.meter.named("send"), gradient)
        solves = self._on_hosts("solve", Host.solve_kernel_product, self._basis, sent)
        return self._evaluate(self._aggregate(sent, -shares, solves), solves)

    def _on_hosts(self, name: str, method: Callable[..., Floats], *arguments: object) -> list[Any]:
        # Each host is sent a whole vector, and answers with its own rows of one.
        self.meter.bytes += (len(self._hosts) + 1) * self.rows.labels.nbytes
        return [
            task(self.meter.named(name), _ask_host, host, method, *arguments)
            for host in self._hosts
        ]

    def _aggregate(self, base: object, shares: Floats, solves: list[Any]) -> Any:
        return task(self.meter.named("combine"), _combine, base, shares, solves)

    def _evaluate(self, coefficients: Any, solves: list[Any]) -> Floats:
        products = self._on_hosts("gradient", Host.kernel_product, self._basis, coefficients)
        name = self.meter.named("collect")
        function, *seconds = compute([task(name, _collect, coefficients, products, solves)])[0]
        for phase in seconds:
            self._record(phase)
        return np.asarray(function)

    def _record(self, seconds: Floats) -> None:
        if len(seconds):
            self.meter.machine_seconds += float((seconds / self._machines_per_host).max())


def _seconds(answers: list[Timed]) -> Floats:
    return np.array([answer.seconds for answer in answers])


def _host(machines: Dataset[Rows], *arguments: object) -> Timed:
    return timed(Host, list(machines.blocks()), *arguments)


def _basis_at(kernel: Kernel, rows: Rows) -> Basis:
    return Basis(kernel, rows.features)


def _ask_host(host: Timed, method: Callable[..., Floats], *arguments: object) -> Timed:
    return timed(method, host.result, *arguments)


def _combine(base: Floats, shares: Floats, solves: list[Timed]) -> Floats:
    return np.asarray(base + shares * np.concatenate([solve.result for solve in solves]))


def _collect(
    coefficients: Floats, products: list[Timed], solves: list[Timed]
) -> tuple[Floats, Floats, Floats]:
    values = np.concatenate([product.result for product in products])
    return np.stack([coefficients, values]), _seconds(products), _seconds(solves)
