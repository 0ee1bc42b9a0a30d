"""`PreferenceRanker`: scores learned from comparisons."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from operator import attrgetter
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa
from scipy.special import expit
from sklearn.utils.validation import check_is_fitted

from dlsrank.arrays import Floats, Integers
from dlsrank.cluster.collections import check_settled_order, computed
from dlsrank.errors import InputError
from dlsrank.estimators.base import KernelEstimator
from dlsrank.estimators.inputs import (
    ArraySource,
    FeatureReader,
    as_numbers,
    check_groups,
    open_frame,
    read_together,
)
from dlsrank.frame_kinds import is_frame, is_lazy
from dlsrank.kernels import Kernel
from dlsrank.metrics import misranking_risk
from dlsrank.readers.comparisons import Comparisons, Pairs
from dlsrank.readers.options import PairColumns
from dlsrank.readers.schema.outcomes import signed_outcomes
from dlsrank.readers.tables import paths_of
from dlsrank.rows import Rows
from dlsrank.solvers.losses import Terms
from dlsrank.storage.workspace import Workspace, scratch
from dlsrank.training.fit import fit_comparisons, fit_labels
from dlsrank.training.inputs.columns import ID_NAME, choose_columns
from dlsrank.training.options import Roles
from dlsrank.training.pairs.items import lookup_for, terms_of
from dlsrank.training.pairs.problems import as_terms


@dataclass(repr=False, eq=False)
class PreferenceRanker(KernelEstimator):
    """Learns a score for items from comparisons of them, or from the pairs that labels imply.

    It minimises the mean loss of F(x, x') = f(x) - f(x') over pairs, plus `λ|f|²`. This is learning
    with the pair kernel, in one coefficient per centre. `predict` gives f.

    Parameters
    ----------
    loss : {"logistic", "hinge", "squared", "softmax"}
        The first two see who won, and "squared" fits the margin's size. With labels, "squared"
        (over all pairs) and "softmax" are as for `Ranker`.
    kernel, bandwidth, regularization, scale, random_state
        As for `Ranker`. Under 20 given pairs are too few to hold any out, so "auto" is then a
        Matérn kernel as wide as the median distance, and λ is 0.001.
    centers : int, "all" or "auto"
        "auto" is all of up to 1,500 items, and otherwise at most 2,000, unless a text column
        needs more.
    machines : int or "auto"
        A small problem stays in one process unless this is 2 or more.
    rounds : int or "auto"
        A limit on the Newton steps.
    tol : float
        The relative residual at which they stop. For hinge it is the relative duality gap, so
        0.001 puts the objective within 0.1% of its minimum.
    max_pairs : int or "auto"
        Sample the pairs that labels imply down to this many. "auto" is 32 per row, at least
        262,144, and at most the larger of 8.4 million and 2 per row.
    id_column : str, optional
        The column of a dataframe X that a table of pairs refers to; by default its index.

    Attributes
    ----------
    history_ : pandas.DataFrame
        A row for each Newton step, with its `inner_rounds` of conjugate gradients.
    converged_ : bool
        Whether the residual reached `tol`.
    kernel_ : Kernel
        The kernel that was used. So too `bandwidth_`, `regularization_`, `machines_`, `rounds_`
        and `centers_`.

    Examples
    --------
    >>> X, pairs = [[3.0], [2.0], [1.0]], [[0, 1], [1, 2]]  # the first of each pair won
    >>> ranker = PreferenceRanker().fit(X, pairs=pairs)
    >>> ranker.predict(X).argsort().tolist()
    [2, 1, 0]
    """

    __metadata_request__fit: ClassVar = {"groups": True}
    __metadata_request__score: ClassVar = {"groups": True}

    loss: str = "logistic"
    kernel: str | Kernel = "auto"
    bandwidth: float | str = "auto"
    regularization: float | str = "auto"
    machines: int | str = "auto"
    rounds: int | str = "auto"
    centers: int | str = "auto"
    scale: str | None = "auto"
    tol: float = 1e-3
    max_pairs: int | str = "auto"
    id_column: str | None = None
    random_state: Any = 0

    def fit(
        self,
        X: Any,
        y: Any = None,
        groups: Any = None,
        sample_weight: Any = None,
        *,
        pairs: Any = None,
    ) -> Self:
        """Learn from the pairs of rows that the labels `y` imply, or from `pairs`.

        Parameters
        ----------
        X : array, sparse matrix or dataframe, (n, p), in memory or in Dask
        y : (n,) or (P,), optional
            The labels, or with `pairs` the outcomes: above 0 if the first won, below if the second
            did, and 0 for a draw. Booleans, or outcomes that all lie from 0 to 1, are the first's
            share of the win, so that 0 is a loss. With no outcomes, the first won.
        groups : (n,), optional
            Only rows of one group are compared.
        sample_weight : (n,) or (P,), optional
            A weight per row, or with `pairs` per pair.
        pairs : array (P, 2), dataframe or path, optional
            Positions in X, or a table of ids that is read as `dlsrank fit --pairs` reads it.

        Returns
        -------
        self

        Examples
        --------
        >>> X, pairs = [[3.0], [2.0], [1.0]], [[0, 1], [1, 2]]  # the first of each pair won
        >>> ranker = PreferenceRanker().fit(X, pairs=pairs)
        >>> ranker.converged_
        True
        """
        settings, budget = self._settings(), self._budget()
        ids = () if self.id_column is None else (self.id_column,)
        if pairs is None:
            source = self._source(X, y, groups, sample_weight, ids)
            return self._fitted(fit_labels(source, self.loss, settings, budget))
        if groups is not None:
            raise InputError(
                "groups limit the pairs that labels imply. With pairs, leave them out."
            )
        given = {"X": X, "ids": self._ids(X, pairs)}
        source = ArraySource(given, ids)
        with scratch() as folder:
            identified = partial(_identified, source.features)
            blocks = read_together(given, identified, folder, _by_position(X, pairs))
            items = source.staged(blocks.map(_unlabelled), Workspace(folder), settings)
            if (names := given["ids"]) is not None:
                kept = blocks.map(attrgetter("ids"))  # Dask's may come in a new order if read again
                names = pa.concat_arrays(list(kept.blocks())) if is_lazy(X) else _id_texts(names)
            terms = _terms(items.size, names, pairs, y, sample_weight, self.loss)
            model = fit_comparisons(items, terms, self.loss, settings)
        return self._fitted(model.noting(**source.describe()))

    def predict_pairs(self, X: Any, pairs: Any) -> Floats:
        """F for each of `pairs`, given as to `fit`. Above 0, the first is preferred.

        Parameters
        ----------
        X, pairs
            As for `fit`.

        Returns
        -------
        array (P,)

        Examples
        --------
        >>> X, pairs = [[3.0], [2.0], [1.0]], [[0, 1], [1, 2]]  # the first of each pair won
        >>> ranker = PreferenceRanker().fit(X, pairs=pairs)
        >>> (ranker.predict_pairs(X, [[0, 2], [2, 0]]) > 0).tolist()
        [True, False]
        """
        check_settled_order(pairs, "pairs", "Compute them first")
        margins = self._margins(X, pairs, columns=PairColumns(outcome="none"))
        return np.concatenate([np.empty(0), *(block for block, _ in margins)])

    def predict_pair_proba(self, X: Any, pairs: Any) -> Floats:
        """For each pair, the chance that the first wins, with a draw counting half.

        Parameters
        ----------
        X, pairs
            As for `fit`.

        Returns
        -------
        array (P,)

        Examples
        --------
        >>> X, pairs = [[3.0], [2.0], [1.0]], [[0, 1], [1, 2]]  # the first of each pair won
        >>> ranker = PreferenceRanker().fit(X, pairs=pairs)
        >>> ranker.predict_pair_proba(X, [[1, 1]]).tolist()
        [0.5]
        """
        check_is_fitted(self)
        if self.model_.details.get("loss") != "logistic":
            raise InputError("Only a model that was fitted with loss='logistic' has probabilities.")
        return np.asarray(expit(self.predict_pairs(X, pairs)))

    def score(self, X: Any, y: Any = None, groups: Any = None, *, pairs: Any = None) -> float:
        """The share of pairs that are ordered correctly. Draws are left out.

        Parameters
        ----------
        X, y, groups, pairs
            As for `fit`.

        Returns
        -------
        float

        Examples
        --------
        >>> X, pairs = [[3.0], [2.0], [1.0]], [[0, 1], [1, 2]]  # the first of each pair won
        >>> ranker = PreferenceRanker().fit(X, pairs=pairs)
        >>> ranker.score(X, pairs=pairs)
        1.0
        """
        if pairs is None:
            check_groups(X, groups)
            return 1 - misranking_risk(y, self.predict(X), groups)
        right = decided = 0.0
        for margins, terms in self._margins(X, pairs, y):
            right += float(terms.weights @ (margins * terms.targets > 0))
            decided += float(terms.weights @ (terms.targets != 0))
        return float(right / decided) if decided else np.nan

    def _budget(self) -> int | None:
        if self.max_pairs == "auto":
            return None
        if not isinstance(self.max_pairs, Integral) or int(self.max_pairs) < 1:
            raise InputError(f"max_pairs must be 'auto' or a count from 1, not {self.max_pairs!r}.")
        return int(self.max_pairs)

    def _margins(
        self, X: Any, pairs: Any, y: Any = None, columns: PairColumns | None = None
    ) -> Iterator[tuple[Floats, Terms]]:
        scores, ids = computed(X=self.predict(X), ids=self._ids(X, pairs))
        scores, ids = np.asarray(scores), None if ids is None else _id_texts(ids)
        for terms in _terms(len(scores), ids, pairs, y, None, self.loss, columns):
            yield scores[terms.first] - scores[terms.second], terms

    def _ids(self, X: Any, pairs: Any) -> Any:
        """The column of X that `pairs` refer to, as a dataframe. None if they give positions."""
        if _by_position(X, pairs):
            check_settled_order(X, "X", "Give pairs as a dataframe of ids, with id_column")
            return None
        if self.id_column is None:
            _check_index_holds_ids(X)
            return X.index.to_frame()
        if self.id_column not in X.columns:
            raise InputError(f"id_column is {self.id_column!r}, but X has no such column.")
        return X[[self.id_column]]


class _Items(NamedTuple):
    features: Floats
    ids: pa.Array | None


def _identified(features: FeatureReader, columns: dict[str, Any], _: str) -> Iterator[_Items]:
    ids, done = None if columns.get("ids") is None else _id_texts(columns["ids"]), 0
    for block in features(columns["X"]):
        yield _Items(block, None if ids is None else ids[done : done + len(block)])
        done += len(block)


def _unlabelled(items: _Items) -> Rows:
    return Rows(items.features, np.zeros(len(items.features)))


def _id_texts(ids: Any) -> pa.Array:
    reader = open_frame(ids)
    return reader.read(text=reader.columns[:1])[0].combine_chunks()


def _is_table(pairs: Any) -> bool:
    return is_frame(pairs) or paths_of(pairs) is not None


def _by_position(X: Any, pairs: Any) -> bool:
    return not (is_frame(X) and _is_table(pairs))


def _terms(
    count: int,
    ids: pa.Array | None,
    pairs: Any,
    y: Any,
    weights: Any,
    loss: str,
    columns: PairColumns | None = None,
) -> Iterator[Terms]:
    """The pairs among `count` items. Items with no `ids` go by their positions."""
    if not _is_table(pairs):
        pairs, y, weights = computed(pairs=pairs, y=y, sample_weight=weights)
        yield _listed_terms(_positions(pairs, count), y, weights, loss)
    elif y is not None or weights is not None:
        raise InputError("A table of pairs holds its own outcome and weight, as columns.")
    else:
        ids = pa.array(np.arange(count)).cast(pa.string()) if ids is None else ids
        yield from terms_of(Comparisons(pairs, lookup_for(ids, "X"), "X", columns), loss)


def _check_index_holds_ids(X: Any) -> None:
    """Beside a column of ids, pairs would be matched to mere row numbers unnoticed."""
    if X.index.name is None and X.index.dtype.kind in "iu":
        for name in filter(ID_NAME.fullmatch, choose_columns(open_frame(X), Roles()).id_like):
            raise InputError(
                f"pairs may refer to the column {name!r} of X, or to its index. Pass "
                f"id_column={name!r}, or name the index with X.rename_axis."
            )


def _positions(pairs: Any, count: int) -> Integers:
    """As (2, P)."""
    try:
        places = np.asarray(pairs)
    except ValueError:
        raise InputError("pairs must be positions in X, two in every row.") from None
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


def _listed_terms(positions: Integers, y: Any, weights: Any, loss: str) -> Terms:
    count = positions.shape[1]
    outcomes, amounts = _per_pair(y, "y", count), _per_pair(weights, "sample_weight", count)
    if (amounts < 0).any():
        raise InputError("sample_weight must not be negative.")
    signed = signed_outcomes(outcomes)
    are_shares = not np.array_equal(signed, outcomes)
    return as_terms(Pairs(positions[0], positions[1], signed, amounts), are_shares, loss)


def _per_pair(values: Any, name: str, count: int) -> Floats:
    if values is None:
        return np.ones(count)
    if len(numbers := as_numbers(values, name)) != count:
        raise InputError(f"{name} has {len(numbers):,} values for {count:,} pairs. Give one each.")
    if not np.isfinite(numbers).all():
        raise InputError(f"{name} has a value that is missing (NaN) or infinite.")
    return numbers
