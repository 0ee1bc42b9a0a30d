"""`PreferenceRanker`: scores learned from comparisons."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any, ClassVar, Self

import dask
import numpy as np
import pyarrow as pa
from scipy.special import expit
from sklearn.utils.validation import check_is_fitted

from dlsrank.arrays import Floats, Integers
from dlsrank.errors import InputError
from dlsrank.estimators.base import KernelEstimator
from dlsrank.estimators.inputs import Column, is_frame, open_frame
from dlsrank.kernels import Kernel
from dlsrank.metrics import misranking_risk
from dlsrank.readers.comparisons import Comparisons, PairColumns
from dlsrank.readers.tables import open_table, paths_of
from dlsrank.solvers.losses import Terms
from dlsrank.storage.paths import Location
from dlsrank.training.columns import ID_NAME, Roles, choose_columns
from dlsrank.training.pairs.job import lookup_for
from dlsrank.training.pairs.preferences import fit_given_pairs, fit_implied_pairs


class PreferenceRanker(KernelEstimator):
    """Minimises the mean loss of F(x, x') = f(x) - f(x') over pairs, plus λ|f|².

    This is learning with the pair kernel, in one coefficient a centre. `predict` gives f.

    Parameters
    ----------
    loss : "logistic" or "hinge", which see an outcome's sign, or "squared", which fits its size
    kernel, bandwidth, regularization, centers, scale, machines, random_state : as for `Ranker`
    rounds : a limit on the Newton steps, or "auto"
    tol : the relative residual at which they stop; for hinge, the relative duality gap
    max_pairs : how many of the pairs that labels imply to use, or "auto"
    id_column : the column of a dataframe X that a table of pairs refers to; by default its index

    Attributes
    ----------
    history_ : a dataframe with a row for each Newton step
    converged_ : whether the residual reached `tol`
    kernel_, bandwidth_, regularization_, machines_, rounds_, centers_ : what was used
    """

    __metadata_request__fit: ClassVar = {"groups": True}
    __metadata_request__score: ClassVar = {"groups": True}

    def __init__(
        self,
        loss: str = "logistic",
        kernel: str | Kernel = "auto",
        bandwidth: float | str = "auto",
        regularization: float | str = "auto",
        machines: int | str = "auto",
        rounds: int | str = "auto",
        centers: int | str = "auto",
        scale: str | None = "auto",
        tol: float = 1e-3,
        max_pairs: int | str = "auto",
        id_column: str | None = None,
        random_state: Any = 0,
    ) -> None:
        self.loss = loss
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.regularization = regularization
        self.machines = machines
        self.rounds = rounds
        self.centers = centers
        self.scale = scale
        self.tol = tol
        self.max_pairs = max_pairs
        self.id_column = id_column
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any = None,
        groups: Any = None,
        sample_weight: Any = None,
        *,
        pairs: Any = None,
    ) -> Self:
        """Learn from the pairs of rows (in a group) that the labels `y` imply, or from `pairs`.

        `pairs` is an array (P, 2) of positions in X. Then `y` and `sample_weight` have a value
        for each pair: `y` is above 0 if the first won, below if the second did, and 0 for a draw.
        But a `y` of nothing but 1, 0.5 and 0 is a win, a draw and a loss. With no `y`, the first
        won. `pairs` may also be a dataframe or a file of ids, read as `dlsrank fit --pairs` does.
        """
        settings, budget = self._settings(), self._budget()
        ids = () if self.id_column is None else (self.id_column,)
        if pairs is None:
            with self._table(X, y, groups, sample_weight, ids) as table:
                return self._adopt(fit_implied_pairs(table, self.loss, settings, budget))
        if groups is not None:
            raise InputError(
                "groups limit the pairs that labels imply. With pairs, leave them out."
            )
        with self._table(X, np.zeros(_length(X)), ids=ids) as items:
            terms = self._terms(X, pairs, y, sample_weight)
            return self._adopt(fit_given_pairs(items, terms, self.loss, settings))

    def predict_pairs(self, X: Any, pairs: Any) -> Floats:
        """F for each of `pairs`, given as to `fit`. Above 0, the first is preferred."""
        scores = np.asarray(self.predict(X))
        blocks = self._terms(X, pairs, columns=PairColumns(outcome="none"))
        return np.concatenate([np.empty(0), *(scores[t.first] - scores[t.second] for t in blocks)])

    def predict_pair_proba(self, X: Any, pairs: Any) -> Floats:
        """For each pair, the chance that the first wins, with a draw counting half."""
        check_is_fitted(self)
        if self.model_.details.get("loss") != "logistic":
            raise InputError("Only a model that was fitted with loss='logistic' has probabilities.")
        return np.asarray(expit(self.predict_pairs(X, pairs)))

    def score(self, X: Any, y: Any = None, groups: Any = None, *, pairs: Any = None) -> float:
        """The share of pairs, given as to `fit`, that are ordered correctly. Draws are left out."""
        labels, scores, groups = dask.compute(y, self.predict(X), groups)
        if pairs is None:
            return 1 - misranking_risk(labels, scores, groups)
        right = decided = 0.0
        for terms in self._terms(X, pairs, labels):
            margins = scores[terms.first] - scores[terms.second]
            right += terms.weights @ (margins * terms.targets > 0)
            decided += terms.weights @ (terms.targets != 0)
        return float(right / decided) if decided else np.nan

    @classmethod
    def load(cls, location: Location) -> Self:
        """Open a model saved here or by `dlsrank fit`."""
        ranker = super().load(location)
        ranker.loss = ranker.model_.details.get("loss", "squared")
        return ranker

    def _budget(self) -> int | None:
        if self.max_pairs == "auto":
            return None
        if not isinstance(self.max_pairs, Integral) or int(self.max_pairs) < 1:
            raise InputError(f"max_pairs must be 'auto' or a count from 1, not {self.max_pairs!r}.")
        return int(self.max_pairs)

    def _terms(
        self,
        X: Any,
        pairs: Any,
        y: Any = None,
        weights: Any = None,
        columns: PairColumns | None = None,
    ) -> Iterator[Terms]:
        if not is_frame(pairs) and paths_of(pairs) is None:
            yield _listed_terms(_positions(pairs, _length(X)), y, weights)
        elif y is not None or weights is not None:
            raise InputError("A table of pairs holds its own outcome and weight, as columns.")
        else:
            yield from Comparisons(pairs, lookup_for(self._ids(X), "X"), "X", columns).blocks()

    def _ids(self, X: Any) -> pa.Array:
        if not is_frame(X):
            return pa.array(np.arange(_length(X))).cast(pa.string())
        if self.id_column is None:
            _check_index_holds_ids(X)
        ids = X.index.to_frame() if self.id_column is None else X[[self.id_column]]
        reader = open_table(ids.reset_index(drop=True))
        return reader.read(text=reader.columns[:1])[0].combine_chunks()


def _check_index_holds_ids(X: Any) -> None:
    """Beside a column of ids, pairs would be matched to mere row numbers unnoticed."""
    if X.index.name is None and X.index.dtype.kind in "iu":
        for name in filter(ID_NAME.fullmatch, choose_columns(open_frame(X), Roles()).id_like):
            raise InputError(
                f"pairs may refer to the column {name!r} of X, or to its index. Pass "
                f"id_column={name!r}, or name the index with X.rename_axis."
            )


def _length(X: Any) -> int:
    if not hasattr(X, "shape"):
        return len(X)
    (rows,) = dask.compute(X.shape[0])
    return int((X.compute_chunk_sizes().shape[0]) if np.isnan(rows) else rows)


def _positions(pairs: Any, count: int) -> Integers:
    """As (2, P)."""
    places = np.asarray(pairs)
    if places.ndim != 2 or places.shape[1] != 2 or places.dtype.kind not in "iuf":
        raise InputError(
            f"pairs must be positions in X, shaped (P, 2), not {places.dtype} {places.shape}. "
            "Outcomes go in y."
        )
    if (outside := ~((places >= 0) & (places < count) & (places % 1 == 0))).any():
        raise InputError(
            f"pairs names the row {places[outside][0]}, but X has the rows 0 to {count - 1}."
        )
    return np.ascontiguousarray(places.T, np.int32)


def _listed_terms(positions: Integers, y: Any, weights: Any) -> Terms:
    count = positions.shape[1]
    outcomes, amounts = _per_pair(y, "y", count), _per_pair(weights, "sample_weight", count)
    if (amounts < 0).any():
        raise InputError("sample_weight must not be negative.")
    # Zeros alone are draws, unless they are booleans.
    are_shares = np.isin(outcomes, (0, 0.5, 1)).all() and np.isin((0, 1), outcomes).all()
    if are_shares or (not outcomes.any() and np.asarray(y).dtype == bool):
        outcomes = 2 * outcomes - 1
    return Terms(positions[0], positions[1], outcomes, amounts)


def _per_pair(values: Any, name: str, count: int) -> Floats:
    if values is None:
        return np.ones(count)
    if len(values) != count:
        raise InputError(f"{name} has {len(values):,} values for {count:,} pairs. Give one each.")
    if not np.isfinite(numbers := Column(values, name).numbers(count)).all():
        raise InputError(f"{name} has a value that is missing (NaN) or infinite.")
    return numbers
