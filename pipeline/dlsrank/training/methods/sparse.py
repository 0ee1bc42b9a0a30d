"""A linear ranker on wide sparse rows, which are never made dense."""

from collections import deque
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from dlsrank.arrays import Floats
from dlsrank.cluster.dataset import Chunk, Dataset
from dlsrank.cluster.tasks import in_line, shared
from dlsrank.datasets.table import in_chunks
from dlsrank.hashing import seeded
from dlsrank.kernels import Linear
from dlsrank.progress import stage
from dlsrank.rows import Rows
from dlsrank.solvers.cholesky import RidgeSolver
from dlsrank.solvers.conjugate import conjugate_rounds, start_from
from dlsrank.solvers.sparse import ColumnMoments, SparseProblem, sparse_pass
from dlsrank.training.inputs.columns import MOST_FEATURES
from dlsrank.training.inputs.fingerprints import row_keys
from dlsrank.training.inputs.preprocessing import Preprocessing, learn_targets
from dlsrank.training.inputs.sparse_scaling import SparseScaling, scale_sparse
from dlsrank.training.methods.history import RoundHistory
from dlsrank.training.methods.meter import Meter
from dlsrank.training.model import Model
from dlsrank.training.plan import is_linear
from dlsrank.training.settings import AUTO, Settings
from dlsrank.training.tuning.line_search import DOWN, UP, line_search
from dlsrank.training.tuning.rarity import PARTS
from dlsrank.training.tuning.sampling import check_something_to_learn, labels_vary
from dlsrank.training.tuning.validation import rank_errors, saves

_LEAST_FEATURES, _MOST_DENSITY = 1000, 0.1
_CHUNK_CELLS, _SEARCH_CELLS = 2**21, 2**22
_PROBE_ROWS = 1500
_LEAST_ROWS = 10
_MOST_MOVES, _MOST_TRIED_ROUNDS, _TRIED_TOL = 8, 200, 2e-3
_LEAST_GAIN = 0.002


def may_stay_sparse(shape: tuple[int, int], cells: int, settings: Settings) -> bool:
    """Whether dense rows would cost far more, and the settings allow a linear model."""
    rows, width = shape
    cheaper = width > _LEAST_FEATURES and cells <= _MOST_DENSITY * rows * width
    given = {settings.kernel, settings.bandwidth, settings.centers} != {AUTO}
    allowed = (is_linear(settings) or not given) and settings.method in (AUTO, "dlsrank-cg")
    return allowed and (cheaper or width > MOST_FEATURES)


def fit_sparse(rows: Rows, asked: Settings, names: Sequence[str] = ()) -> Model | None:
    """The features are a CSR array. None if they are better made dense, for another kernel."""
    matrix: Any = rows.features
    width = matrix.shape[1]
    may_be_dense = width <= MOST_FEATURES
    if not rows.size or (may_be_dense and np.isnan(matrix.data).any()):  # which dense rows mark
        return None
    rows = _shuffled(rows, asked.seed)
    matrix, may_curve = rows.features, may_be_dense and not is_linear(asked)
    matrix.sum_duplicates()
    np.nan_to_num(matrix.data, copy=False)
    scaling = SparseScaling(np.ones(width))
    if asked.scale == AUTO:
        matrix, scaling = scale_sparse(matrix)
        rows = rows._replace(features=matrix)
    extremes = rows.labels.min(), rows.labels.max()
    check_something_to_learn(extremes, labels_vary(rows), rows.size)
    ways = [learn_targets(rows, extremes, asked.scale == AUTO)]
    ways += [learn_targets(rows, extremes, rank=False)] if ways[0].knots.size else []
    labelled = [rows._replace(labels=way.of(rows)) for way in ways]
    with stage("Choosing settings"):
        if may_curve and _is_curved(labelled[0]):
            return None
        best, penalty = _tuned(labelled, asked, matrix.nnz)
        rows = labelled[best]

    with stage("Training"):
        history, meter, moments = RoundHistory(), Meter(), ColumnMoments.of(rows)
        count = -(-matrix.nnz // _CHUNK_CELLS) if asked.machines == AUTO else int(asked.machines)
        chunks = [Chunk(own, own.size) for own in in_chunks(_centered(rows), max(count, 1))]
        with in_line() if len(chunks) == 1 else nullcontext():
            machines = Dataset.from_chunks(chunks).persist("send chunks")
            problem = SparseProblem(partial(_ask, machines, meter), moments, penalty)
            start = start_from(problem, np.zeros(matrix.shape[1]), asked.tol)
            rounds_after = partial(conjugate_rounds, problem, tol=asked.tol)
            words = "dlsrank-cg", "Raise tol or the regularization."
            last = history.converge(start, rounds_after, meter, asked, *words)
    used = replace(asked, method="dlsrank-cg", kernel=Linear(), bandwidth=AUTO, centers=width)
    used = replace(used, regularization=penalty, machines=len(chunks), rounds=last.round)
    slopes, gaps = scaling.undone(last.point)
    fitted = slopes[None], np.ones(1), history.rows, last.converged, list(names)
    details = {"rows": rows.size, "width": width, "labels": ways[best].describe()}
    model = Model(used, Preprocessing.unchanged(width), *fitted, details=details, gaps=gaps)
    return model.with_importances(scaling.by_column(moments.variances * last.point**2))


def _shuffled(rows: Rows, seed: int) -> Rows:
    """By their values, and with each group together."""
    matrix: Any = rows.features
    sums = np.append(np.uint64(0), np.cumsum(row_keys(matrix.data[:, None])))[matrix.indptr]
    keys = seeded(np.diff(sums) + row_keys(rows.labels[:, None]), seed)
    # Rows that this cannot tell apart must not all land on one side of a split.
    order = keys.argsort(kind="stable")[np.random.default_rng(seed).permutation(rows.size)]
    if rows.groups is not None:
        order = order[seeded(rows.groups[order], seed).argsort(kind="stable")]
    return rows.take(order)


def _centered(rows: Rows) -> Rows:
    return rows._replace(labels=rows.centering.deviations(rows.labels))


def _split(rows: Rows, count: int) -> tuple[Rows, Rows]:
    """Of the first `count` rows, those to train on and those to judge by."""
    rows = rows.take(slice(count))
    cut = rows.cut(PARTS)[0].size
    cut = cut if 2 * cut <= rows.size else rows.size // PARTS  # too few groups to keep them whole
    return _centered(rows.take(slice(cut, None))), rows.take(slice(cut))


def _errors(rows: Rows, scores: Floats) -> Floats:
    return rows.centering.root(rows.labels - scores) ** 2


def _is_curved(rows: Rows) -> bool:
    """Whether a Laplacian kernel beats the linear one, when both are solved on a few rows."""
    if rows.size < _LEAST_ROWS:
        return False
    train, held_out = _split(rows, _PROBE_ROWS * PARTS // (PARTS - 1))
    both = scipy.sparse.vstack([train.features, held_out.features], "csr")
    products, lengths = (both @ train.features.T).toarray(), (both**2).sum(axis=1)
    distances = np.sqrt((lengths[:, None] + lengths[: train.size] - 2 * products).clip(min=0))
    best = []
    for matrix in (np.exp(-distances / (2 * distances.mean() or 1)), products):
        own, new = matrix[: train.size], matrix[train.size :]
        ridges = (own.diagonal().mean() - own.mean() or 1) * np.array([0.01, 0.1, 1, 10])
        solved = (RidgeSolver(own.copy(), ridge).solve(train.labels) for ridge in ridges)
        best.append(min((_errors(held_out, new @ fit) for fit in solved), key=np.sum))
    return saves(best[0], best[1], margin=0.02, deviations=2.0)


class _Tried(NamedTuple):
    penalty: float
    slopes: Floats
    error: float


def _tuned(labelled: list[Rows], asked: Settings, cells: int) -> tuple[int, float]:
    """Which of these labellings does best, and λ."""
    if asked.regularization != AUTO:
        return 0, float(asked.regularization)
    size, found = labelled[0].size, []
    if size < _LEAST_ROWS:
        return 0, 1 / size
    for index, rows in enumerate(labelled):
        train, held_out = _split(rows, max(size * _SEARCH_CELLS // max(cells, 1), _PROBE_ROWS))
        best = _walk(train, held_out)
        error = rank_errors(held_out, held_out.features @ best.slopes).sum()
        found.append((error, index, best.penalty * train.centering.total / rows.centering.total))
    return min(found)[1:]


def _walk(train: Rows, held_out: Rows) -> _Tried:
    """By half decades, each from the last one's slopes."""
    moments = ColumnMoments.of(train)

    def neighbor(near: _Tried, direction: int) -> _Tried:
        penalty = near.penalty * 10 ** (direction / 2)
        problem = SparseProblem(partial(sparse_pass, train), moments, penalty)
        start = start_from(problem, near.slopes, _TRIED_TOL)
        rounds = islice(conjugate_rounds(problem, start, _TRIED_TOL), _MOST_TRIED_ROUNDS)
        (last,) = deque(rounds, 1) or [start]
        error = _errors(held_out, held_out.features @ last.point).sum()
        return _Tried(penalty, last.point, error if last.converged else np.inf)

    def improves(new: _Tried, old: _Tried, _: int) -> bool:
        return new.error < old.error * (1 - _LEAST_GAIN) or old.error == np.inf

    # The ridge starts at a row's squared length, where fitting one row halves its error.
    first = _Tried(2 * (moments.variances.sum() or 1) / train.size, 0 * moments.means, np.inf)
    return line_search(neighbor(first, 0), neighbor, improves, {UP: _MOST_MOVES, DOWN: _MOST_MOVES})


def _ask(machines: Dataset[Rows], meter: Meter, asked: tuple[Floats, float, bool]) -> Any:
    sent = shared(meter.named("send"), asked)
    answer = machines.timed_reduce(meter.named("gradient"), sparse_pass, sent)
    meter.bytes += 2 * len(machines.partitions) * asked[0].nbytes
    meter.machine_seconds += answer.seconds
    return answer.result
