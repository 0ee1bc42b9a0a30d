"""`Ranker`: least-squares kernel ranking as a scikit-learn estimator."""

import warnings
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from dlsrank.cluster.collections import computed
from dlsrank.errors import InputError
from dlsrank.estimators.base import KernelEstimator
from dlsrank.estimators.inputs import check_groups
from dlsrank.kernels import Kernel
from dlsrank.metrics import misranking_risk
from dlsrank.training.fit import fit_labels


@dataclass(repr=False, eq=False)
class Ranker(KernelEstimator):
    """Minimises the squared error on all pairs of rows (in a group), plus λ|f|².

    With no Dask client it uses threads; with an active one it uses that cluster. Settings left as
    "auto" are chosen on held-out training rows, and those that you give are never searched.
    With none given, held-out rows may also add neighbour features or local solves.

    Parameters
    ----------
    method : "auto", "lsrank", "dlsrank", "dlsrank-c" or "dlsrank-cg"
    kernel : "auto", a name from `dlsrank.kernels.KERNELS`, or a kernel object
    bandwidth, regularization : the paper's d and λ, or "auto"
    machines, rounds : the paper's m and l, or "auto". For `dlsrank-cg`, `rounds` is a limit
    centers : a count for a Nyström basis, "all" for the exact basis, or "auto"
    scale : "auto" to scale the features, learn a metric and rank the labels, unless they are
        grades or amounts among zeros; `None` for none
    tol : the relative residual at which the rounds stop. "auto" is 0.001, or on a large table one
        pass, which leaves an error that is small beside that of sampling
    random_state : the seed
    group_column : a dataframe column that holds the groups, which any cross-validation then keeps
    loss : "squared"; "softmax", on each group's whole list, for labels of 0 or more; or "logistic"
        or "hinge", as for `PreferenceRanker`. "auto" is squared, or softmax with `positions`

    Attributes
    ----------
    history_ : a dataframe with a row per round: objective, residual, seconds and bytes
    validation_ : a dict with the held-out figure of the "model", and that of the "best_column"
        as "column_alone". `None` if every setting was given, since no rows were then held out
    position_effects_ : with `positions`, a series of each one's effect, relative to the first
    label_use_ : how the labels were taken, like "as ranks" or "as they are"
    converged_ : whether the residual reached `tol`
    feature_importances_ : a share for each feature, in the input's order. They sum to 1
    method_, kernel_, bandwidth_, regularization_, machines_, rounds_, centers_ : what was used

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [1, 2, 4, 8]
    >>> Ranker().fit(X, y).predict(X).argsort().tolist()
    [0, 1, 2, 3]
    """

    # With scikit-learn's metadata routing on, searches hand these over without being asked.
    __metadata_request__fit: ClassVar = {"groups": True}
    __metadata_request__score: ClassVar = {"groups": True}

    method: str = "auto"
    kernel: str | Kernel = "auto"
    bandwidth: float | str = "auto"
    regularization: float | str = "auto"
    machines: int | str = "auto"
    rounds: int | str = "auto"
    centers: int | str = "auto"
    scale: str | None = "auto"
    tol: float | str = "auto"
    random_state: Any = 0
    group_column: str | None = None
    loss: str = "auto"

    def fit(
        self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None, positions: Any = None
    ) -> Self:
        """Learn to score rows with higher labels higher. Dask input stays on the workers.

        Parameters
        ----------
        X : array, sparse matrix or dataframe, (n, p), in memory or in Dask
        y : (n,)
            The labels; higher is better.
        groups : (n,), optional
            Only rows of one group are compared.
        sample_weight : (n,), optional
            A row of weight 2 counts as two rows.
        positions : (n,), optional
            The place at which each row was shown. Its effect is learned beside the score, and
            `predict` leaves it out.

        Returns
        -------
        self

        Examples
        --------
        >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [1, 2, 4, 8]
        >>> Ranker().fit(X, y, groups=["a", "a", "b", "b"]).converged_
        True
        """
        ids = () if self.group_column is None else (self.group_column,)
        settings, groups = self._settings(), self._groups(X, groups)
        source = self._source(X, y, groups, sample_weight, ids, positions)
        usual = "squared" if positions is None else "softmax"
        return self._fitted(
            fit_labels(
                source,
                usual if self.loss == "auto" else self.loss,
                settings,
                positioned=positions is not None,
            )
        )

    def score(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> float:
        """The share of pairs that are ordered correctly: 1 less the misranking risk.

        Parameters
        ----------
        X, y, groups
            As for `fit`.
        sample_weight
            Ignored, with a warning.

        Returns
        -------
        float

        Examples
        --------
        >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [1, 2, 4, 8]
        >>> Ranker().fit(X, y).score(X, y)
        1.0
        """
        if sample_weight is not None:  # a `Pipeline` needs the parameter to exist
            warnings.warn("score counts every pair once, whatever its weight.", stacklevel=2)
        check_groups(X, groups)
        return 1 - misranking_risk(y, self.predict(X), self._groups(X, groups))

    def _groups(self, X: Any, groups: Any) -> Any:
        if self.group_column is None:
            return groups
        if self.group_column not in getattr(X, "columns", ()):
            raise InputError(f"X must be a dataframe with the column {self.group_column!r}.")
        both = {"groups": groups, "group_column": X[self.group_column]}
        if groups is not None and not np.array_equal(*computed(**both)):
            raise InputError("groups and group_column differ. Give only one of them.")
        return X[self.group_column]
