"""A linear ranker on wide sparse rows, which are never made dense."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import scipy.sparse

from dlsrank.arrays import Floats
from dlsrank.cluster.dataset import Chunk, Dataset
from dlsrank.cluster.placement import placed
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
from dlsrank.training.methods.history import Meter, RoundHistory
from dlsrank.training.model import Model
from dlsrank.training.plan import is_linear
from dlsrank.training.settings import AUTO, Settings
from dlsrank.training.tuning.folds import hold_out, parts_of
from dlsrank.training.tuning.penalty import PenaltyFit, walk_penalty
from dlsrank.training.tuning.rarity import PARTS
from dlsrank.training.tuning.sampling import check_something_to_learn, labels_vary
from dlsrank.training.tuning.validation import rank_errors, saves, squared_errors

_LEAST_FEATURES, _MOST_DENSITY = 1000, 0.1
_CHUNK_CELLS, _SEARCH_CELLS = 2**21, 2**22
_PROBE_ROWS = 1500
_LEAST_ROWS = 10
_MOST_STEPS_DOWN, _MOST_TRIED_ROUNDS, _TRIED_TOL = 8, 200, 2e-3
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
    if not rows.size or (may_be_dense and np.isnan(matrix.data).any()):  # dense rows flag NaN
        return None
    rows = _shuffled(rows, asked.seed)
    matrix, may_be_nonlinear = rows.features, may_be_dense and not is_linear(asked)
    matrix.sum_duplicates()
    np.nan_to_num(matrix.data, copy=False)
    scaling = SparseScaling(np.ones(width))
    if asked.scale == AUTO:
        matrix, scaling = scale_sparse(matrix)
        rows = rows._replace(features=matrix)
    extremes = rows.labels.min(), rows.labels.max()
    check_something_to_learn(extremes, labels_vary(rows), rows.size)
    encodings = [learn_targets(rows, extremes, asked.scale == AUTO)]
    encodings += [learn_targets(rows, extremes, rank=False)] if encodings[0].knots.size else []
    labelled = [rows._replace(labels=targets.of(rows)) for targets in encodings]
    with stage("Choosing settings"):
        if may_be_nonlinear and _is_nonlinear(labelled[0]):
            return None
        best, penalty = _tuned(labelled, asked, matrix.nnz)
        rows = labelled[best]

    with stage("Training"):
        history, moments = RoundHistory(), ColumnMoments.of(rows)
        count = -(-matrix.nnz // _CHUNK_CELLS) if asked.machines == AUTO else int(asked.machines)
        chunks = [Chunk(block, block.size) for block in in_chunks(_centered(rows), max(count, 1))]
        with placed(parallel=len(chunks) > 1):
            machines = Dataset.from_chunks(chunks).persist("send chunks")
            problem = SparseProblem(partial(_ask, machines, history.meter), moments, penalty)
            start = start_from(problem, np.zeros(matrix.shape[1]), asked.tolerance)
            remedy = "Raise tol or the regularization."
            last = history.conjugate_gradients(problem, start, asked, remedy)
    used = replace(asked, method="dlsrank-cg", kernel=Linear(), bandwidth=AUTO, centers=width)
    used = replace(used, regularization=penalty, machines=len(chunks), rounds=last.round)
    slopes, gaps = scaling.unscaled(last.point)
    fitted = slopes[None], np.ones(1), history.rows, last.converged, list(names)
    details = {"rows": rows.size, "width": width, "labels": encodings[best].describe()}
    model = Model(used, Preprocessing.unchanged(width), *fitted, details=details, gaps=gaps)
    return model.with_importances(scaling.by_column(moments.variances * last.point**2))


def _shuffled(rows: Rows, seed: int) -> Rows:
    """In a random order that follows from the rows' values, with each group together."""
    matrix: Any = rows.features
    sums = np.append(np.uint64(0), np.cumsum(row_keys(matrix.data[:, None])))[matrix.indptr]
    keys = seeded(np.diff(sums) + row_keys(rows.labels[:, None]), seed)
    # Rows with equal keys must not all land on one side of a split.
    order = keys.argsort(kind="stable")[np.random.default_rng(seed).permutation(rows.size)]
    if rows.groups is not None:
        order = order[seeded(rows.groups[order], seed).argsort(kind="stable")]
    return rows.take(order)


def _centered(rows: Rows) -> Rows:
    return rows._replace(labels=rows.centering.deviations(rows.labels))


def _split(rows: Rows, count: int) -> tuple[Rows, Rows]:
    """The first `count` rows as one fold, with its training labels centred."""
    parts = parts_of(rows := rows.take(slice(count)))
    if (parts == 0).mean() > 0.5:  # too few groups to keep them whole
        parts = parts_of(rows._replace(groups=None))
    train, held_out = hold_out(rows, parts, 0)
    return _centered(train), held_out


def _is_nonlinear(rows: Rows) -> bool:
    """Whether a Laplacian kernel beats the linear one, when both are solved on a few rows."""
    if rows.size < _LEAST_ROWS:
        return False
    train, held_out = _split(rows, _PROBE_ROWS * PARTS // (PARTS - 1))
    both = scipy.sparse.vstack([train.features, held_out.features], "csr")
    products, lengths = (both @ train.features.T).toarray(), (both**2).sum(axis=1)
    distances = np.sqrt((lengths[:, None] + lengths[: train.size] - 2 * products).clip(min=0))
    best = []
    for matrix in (np.exp(-distances / (2 * distances.mean() or 1)), products):
        seen, new = matrix[: train.size], matrix[train.size :]
        ridges = (seen.diagonal().mean() - seen.mean() or 1) * np.array([0.01, 0.1, 1, 10])
        solved = (RidgeSolver(seen.copy(), ridge).solve(train.labels) for ridge in ridges)
        best.append(min((squared_errors(held_out, new @ fit) for fit in solved), key=np.sum))
    return saves(best[0], best[1], margin=0.02, deviations=2.0)


def _tuned(labelled: list[Rows], asked: Settings, cells: int) -> tuple[int, float]:
    """The place of the labels that do best, and λ."""
    if asked.regularization != AUTO:
        return 0, float(asked.regularization)
    size, found = labelled[0].size, []
    if size < _LEAST_ROWS:
        return 0, 1 / size
    for index, rows in enumerate(labelled):
        train, held_out = _split(rows, max(size * _SEARCH_CELLS // max(cells, 1), _PROBE_ROWS))
        best = _walk(train, held_out)
        error = rank_errors(held_out, held_out.features @ best.points[0]).sum()
        found.append((error, index, best.penalty * train.centering.total / rows.centering.total))
    return min(found)[1:]


def _walk(train: Rows, held_out: Rows) -> PenaltyFit:
    moments = ColumnMoments.of(train)

    def solve(penalty: float, guesses: list[Floats]) -> PenaltyFit:
        problem = SparseProblem(partial(sparse_pass, train), moments, penalty)
        start = start_from(problem, guesses[0], _TRIED_TOL)
        rounds = islice(conjugate_rounds(problem, start, _TRIED_TOL), _MOST_TRIED_ROUNDS)
        (last,) = deque(rounds, 1) or [start]
        error = squared_errors(held_out, held_out.features @ last.point).sum()
        return PenaltyFit(penalty, error if last.converged else np.inf, [last.point])

    # The ridge starts at a row's squared length, where fitting one row halves its error.
    start = solve(2 * (moments.variances.sum() or 1) / train.size, [0 * moments.means])
    return walk_penalty(solve, start, lambda error: _LEAST_GAIN * error, _MOST_STEPS_DOWN)


def _ask(machines: Dataset[Rows], meter: Meter, asked: tuple[Floats, float, bool]) -> Any:
    meter.bytes += 2 * len(machines.partitions) * asked[0].nbytes
    return meter.reduce(machines, sparse_pass, asked)
