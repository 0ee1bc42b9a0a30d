"""The rounds of `solvers.batches` on a table: every machine gives a share of each batch."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.cluster.dataset import Dataset
from dlsrank.cluster.memory import workers_can_keep
from dlsrank.datasets.table import in_slices
from dlsrank.fields import add
from dlsrank.hashing import seeded
from dlsrank.rows import Rows, chunk_rows
from dlsrank.solvers.batches import Batch, Half, batch_edges, batch_rounds, first_batch
from dlsrank.solvers.nystrom import NystromProblem, PassRequest, Preconditioners, Sums, pass_over
from dlsrank.training.methods.history import RoundHistory
from dlsrank.training.methods.problem import RankingProblem
from dlsrank.training.plan import preconditioner_rows
from dlsrank.training.settings import USUAL_TOL
from dlsrank.training.tuning.sampling import keys_to_draw_by

# A better preconditioner, from more rows per centre, lets the rows seen grow by a larger factor.
_GROWTH = (8, 16, 48), (2.0, 3.0, 6.0)
_FEW_MACHINES, _MACHINE_ROWS = 8, 2**16  # a task for fewer rows costs more than their batch does
_PROBE_ROWS = 1000
_SHARE_OF_SAMPLING_ERROR = 0.5
_SALT = 3  # so that the batches do not follow the sample's draws


class _Drawn(NamedTuple):
    """Raw rows, each with a number from 0 to 1 that its group shares."""

    rows: Rows
    draws: Floats


class _Asked(NamedTuple):
    request: PassRequest
    edges: tuple[float, float, float]  # of the draws in the two halves
    prepare: Callable[[Rows], Rows]


def tolerance_after(last: Batch) -> float:
    """For conjugate rounds that carry on from batches which left too much."""
    return max(USUAL_TOL, min(_SHARE_OF_SAMPLING_ERROR * last.sampling_error, 10 * USUAL_TOL))


def one_pass(
    job: RankingProblem,
    problem: NystromProblem,
    systems: Preconditioners,
    point: Floats,
    float64: bool,
    count: int,
    history: RoundHistory,
) -> Batch:
    """From the sample's solution, `point`, on at most `count` machines."""
    machines, meter = _machines(job, count), history.meter

    def halves(point: Floats, low: float, high: float) -> tuple[Half, Half] | None:
        request = problem.request(point, float64, labelled=True)
        asked = _Asked(request, (low, (low + high) / 2, high), job.transform)
        both: tuple[Sums, Sums] = meter.reduce(machines, _halves, asked)
        answer = sum(sums.gradient.nbytes + sums.columns.nbytes for sums in both)
        meter.bytes += len(machines.partitions) * (point.nbytes + answer)
        if not all(sums.total for sums in both):
            return None
        first, second = (problem.half(point, sums, job.sample.table_total) for sums in both)
        return first, second

    sampled = preconditioner_rows(job.table, job.settings, len(point))
    # Rows in groups or of uneven weight make a worse preconditioner than their number suggests.
    is_even = not (job.table.grouped or job.sample.weighted)
    growth = np.interp(is_even * sampled / len(point), *_GROWTH)
    edges = batch_edges(share := sampled / job.table.size, float(growth))
    probe = job.sample.rows.take(slice(_PROBE_ROWS))
    objective = problem.half(point, pass_over(probe, problem.request(point, True, True)), 1)[1]
    rounds = partial(batch_rounds, halves, systems.at, edges)
    return history.run(first_batch(point, share, objective), rounds, len(edges))


def _machines(job: RankingProblem, count: int) -> Dataset[_Drawn]:
    """Rows stay raw, since each is prepared in one round alone."""
    table, chunks = job.table, job.table.rows.repartition()
    if not job.machines_given:
        count = min(count, max(_FEW_MACHINES, table.size // _MACHINE_ROWS))
    draw = partial(_drawn, len(job.sample.stats.gaps), job.settings.seed)
    machines = Dataset.from_chunks(
        chunk._replace(steps=(*chunk.steps, partial(draw, start)))
        for chunk, start in zip(chunks.chunks, chunks.starts, strict=True)
    ).repartition(count)
    sizes = [8 * (table.width + 2) * rows for rows in machines.sizes]
    if not machines.in_files or workers_can_keep(sizes):
        return machines.persist("send chunks")
    return machines


def _drawn(width: int, seed: int, start: int, rows: Rows) -> list[_Drawn]:
    """Only the table's own `width` columns count, since neighbour features vary with rounding."""
    if rows.groups is None:
        keys = keys_to_draw_by(rows.features[:, :width], rows.labels, start)
    else:
        keys = rows.groups.astype(np.uint64)
    return [_Drawn(rows, (seeded(keys, seed, _SALT) >> 11) / 2.0**53)]


def _halves(drawn: _Drawn, asked: _Asked) -> tuple[Sums, Sums]:
    (rows, draws), (request, edges, prepare) = drawn, asked
    centers, width = request.basis.centers.shape
    columns = np.zeros(centers if rows.groups is None else 0)
    nothing = Sums(np.zeros(centers), 0.0, 0.0, 0.0, columns, 0.0, 0.0)

    def half(low: float, high: float) -> Sums:
        taken = rows.take(np.flatnonzero((low <= draws) & (draws < high)))
        blocks = in_slices(taken, prepare, chunk_rows(width)) if taken.size else ()
        total: Sums = add([nothing, *(pass_over(block, request) for block in blocks)])
        return total

    return half(*edges[:2]), half(*edges[1:])
