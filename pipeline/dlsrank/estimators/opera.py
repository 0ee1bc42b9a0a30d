"""`Opera`: online pairwise least squares."""

import math
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import chain
from numbers import Real
from typing import Any, Self

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.blocks import rebatch
from dlsrank.errors import InputError
from dlsrank.estimators.base import KernelEstimator, feature_blocks
from dlsrank.estimators.inputs import labelled, open_frame, read_together
from dlsrank.frame_kinds import is_frame, is_lazy
from dlsrank.kernels import Kernel
from dlsrank.metrics import misranking_risk
from dlsrank.rows import Rows
from dlsrank.storage.workspace import Workspace, scratch
from dlsrank.training.inputs.columns import choose_columns
from dlsrank.training.methods.opera import (
    OPENING_ROWS,
    Schedule,
    Stream,
    as_opening,
    check_first_batch,
)
from dlsrank.training.model import Model
from dlsrank.training.options import Roles

_FULL_STEPS = 200  # rows that "auto" learns at its largest step, before the decay begins
_BATCH_ROWS = 2048


@dataclass(repr=False, eq=False)
class Opera(KernelEstimator):
    """Learns to rank from a stream of labelled rows.

    It takes one gradient step for each row, on its squared error against all earlier rows. Rows are
    learned in the order given, however they are cut into batches. f(x) - f(x') estimates y - y'.

    Parameters
    ----------
    step_size : float, callable or "auto"
        A number γ, for the step `γ t^-decay` at row t; a function of t; or "auto", which scales
        each step to the kernel's values so that it cannot diverge. A function is not saved, so
        give it again with `set_params`.
    decay : float
        From 0, which follows a drifting stream, to 1.
    centers : int, "all" or "auto"
        The budget M; "auto" is 500. The steps are exact until M distinct rows have come. These
        stay as the centres, and each later row costs M² with no growth in memory. "all" stays
        exact, at t² operations for row t, up to 10,000 distinct rows.
    kernel, bandwidth, scale
        As for `Ranker`, but "auto" is settled by the first 500 rows.

    Attributes
    ----------
    n_samples_seen_ : int
        The number of rows so far.
    history_ : pandas.DataFrame
        For each doubling of the stream, the rows' mean squared error before each was learned.

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [1, 2, 4, 8]
    >>> Opera().partial_fit(X, y).predict([[3.0], [0.0]]).argsort().tolist()
    [1, 0]
    """

    random_state = 0  # nothing is random

    kernel: str | Kernel = "auto"
    bandwidth: float | str = "auto"
    step_size: float | str | Callable[[int], float] = "auto"
    decay: float = 0.5
    centers: int | str = "auto"
    scale: str | None = "auto"

    def fit(self, X: Any, y: Any) -> Self:
        """Start a new stream with these rows.

        Parameters
        ----------
        X : array, sparse matrix or dataframe, (n, p), in memory or in Dask
        y : (n,)
            The labels; higher is better.

        Returns
        -------
        self

        Examples
        --------
        >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [1, 2, 4, 8]
        >>> Opera().fit(X, y).fit(X, y).n_samples_seen_
        4
        """
        settings, schedule, source = self._settings(), self._schedule(), self._source(X, y)
        with scratch() as folder:
            table = source.table(Workspace(folder), keep_order=True)
            first = next(blocks := rebatch(table.rows.blocks(), _BATCH_ROWS))
            opening, rest = first.take(slice(OPENING_ROWS)), first.take(slice(OPENING_ROWS, None))
            stream = Stream.of(as_opening(opening), table, source.describe(), settings, schedule)
            return self._continue(stream, chain([rest], blocks))

    def partial_fit(self, X: Any, y: Any) -> Self:
        """Learn from the next rows. If they are refused, the stream is as it was.

        If a column may be an id, the first batch needs 500 rows to tell, or 20 if the column is
        named like one.

        Parameters
        ----------
        X, y
            As for `fit`.

        Returns
        -------
        self

        Examples
        --------
        >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [1, 2, 4, 8]
        >>> Opera().partial_fit(X, y).partial_fit(X, y).n_samples_seen_
        8
        """
        if not hasattr(self, "model_"):
            if is_frame(X) and not is_lazy(X):
                check_first_batch(choose_columns(open_frame(X), Roles()), len(X))
            return self.fit(X, y)
        features = partial(feature_blocks, self.model_, type(self).__name__)
        with scratch() if is_lazy(X) else nullcontext("") as folder:
            rows = read_together(
                {"X": X, "y": y}, partial(labelled, features), folder, keep_order=True
            )
            return self._continue(self._stream, rows.blocks())

    def score(self, X: Any, y: Any) -> float:
        """The share of pairs that are ordered correctly.

        Parameters
        ----------
        X, y
            As for `fit`.

        Returns
        -------
        float

        Examples
        --------
        >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [1, 2, 4, 8]
        >>> Opera().fit(X, y).score(X, y) > 0.5
        True
        """
        return 1 - misranking_risk(y, self.predict(X))

    def _continue(self, stream: Stream, blocks: Iterable[Rows]) -> Self:
        settings, schedule = self._settings(), self._schedule()
        for rows in blocks:
            stream = stream.after(rows, settings, schedule)
        return self._adopt(stream.model, stream)

    def _adopt(self, model: Model, stream: Stream | None = None) -> Self:
        self._stream, self.n_samples_seen_ = stream or Stream.resumed(model), model.details["rows"]
        super()._adopt(model)
        self.centers_ = len(model.centers)
        return self

    def _schedule(self) -> Schedule:
        size, decay = self.step_size, self.decay
        if not (isinstance(decay, Real) and 0 <= decay <= 1):
            raise InputError(f"decay must be from 0 to 1, not {decay!r}.")
        if callable(size):
            return Schedule(lambda rows: _called(size, rows), relative=False)
        if size == "auto":
            return Schedule(lambda rows: np.maximum(rows / _FULL_STEPS, 1) ** -decay, relative=True)
        if isinstance(size, Real) and 0 < size < math.inf:
            return Schedule(lambda rows: float(size) * rows**-decay, relative=False)
        raise InputError(
            f"step_size must be 'auto', a number above 0 or a function, not {size!r}. "
            "Give it with set_params."
        )


def _called(schedule: Callable[[int], float], rows: Floats) -> Floats:
    """The first row has no pair, and so takes no step."""
    steps = np.array([schedule(int(row)) if row > 1 else 0.0 for row in rows], np.float64)
    if not (np.isfinite(steps) & (steps >= 0)).all():
        raise InputError("step_size must return a finite number from 0 for every row.")
    return steps
