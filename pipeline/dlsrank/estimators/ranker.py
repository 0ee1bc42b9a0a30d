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
    """Learns a score for rows, such that rows with higher labels score higher.

    By default it minimises the squared error on all pairs of rows (in a group), plus `λ|f|²`.
    With no Dask client it uses threads; with an active one it uses that cluster. Settings left as
    "auto" are chosen on held-out training rows, and those that you give are never searched.

    Parameters
    ----------
    method : {"auto", "lsrank", "dlsrank", "dlsrank-c", "dlsrank-cg"}
        "auto" is `lsrank` up to 16 rows per centre, and then `dlsrank-cg`.
    kernel : str or Kernel
        A name from `dlsrank.kernels.KERNELS`, or a kernel object. "auto" is the best of "matern",
        "laplacian", "gaussian" and "linear".
    bandwidth : float or "auto"
        The paper's d, in the units of the scaled features.
    regularization : float or "auto"
        The paper's λ. For `dlsrank-c`, "auto" raises it until the rounds settle.
    machines : int or "auto"
        The paper's m. On the exact basis "auto" is one per 2,000 rows, or the chunks of a
        `submatrix` store. On a Nyström basis it is one per chunk, and does not change the result.
    rounds : int or "auto"
        The paper's l, for `dlsrank-c`, where "auto" is 8. For `dlsrank-cg` it is a limit, at which
        the fit ends with a warning. With "auto", that method fails after 1,000 rounds.
    centers : int, "all" or "auto"
        A count for a Nyström basis, or "all" for the exact basis. "auto" is exact up to 4,000 rows
        (20,000 with `dlsrank-cg`, and always with the paper's three methods). Beyond, it is as many
        as pay, up to 4,000, and at least two for each value of a text column that is kept whole.
    scale : "auto" or None
        "auto" scales the features, learns a metric and may rank the labels. `None` takes features
        and labels as they are.
    tol : float or "auto"
        The relative residual at which the rounds stop. "auto" is 0.001, or on a large table one
        pass, which leaves an error that is small beside that of sampling.
    random_state : int
        The seed.
    group_column : str, optional
        A dataframe column that holds the groups, which any cross-validation then keeps.
    loss : {"auto", "squared", "softmax", "logistic", "hinge"}
        "auto" is squared, or softmax with `positions`. The softmax is a loss on each group's whole
        list, for labels of 0 or more. The last two are as for `PreferenceRanker`.

    Attributes
    ----------
    validation_ : dict or None
        The held-out figure of the `model`, and that of the `best_column` as `column_alone`, on
        `held_out_rows` rows. The `metric` is NDCG@10 if there are groups and labels from 0 to 30,
        and otherwise the misranking, with a tie as half an error. With `positions`, a click gains
        1 over its position's effect. `gives_label_away` says whether that column orders over 99%
        of the pairs. It is `None` for sparse input, or if every setting was given.
    position_effects_ : pandas.Series or None
        Each position's effect, relative to the lowest: the exponential of its shift in score.
    label_use_ : str
        How the labels were taken, like "as ranks" or "as they are".
    history_ : pandas.DataFrame
        For each round, the `objective`, the relative `residual` and its `precision`, the `bytes`
        sent to and from the machines, the `seconds`, and the slowest machines' `machine_seconds`.
        Round 0 includes the setup. In one pass, the figures are estimates from each batch.
    converged_ : bool
        Whether the residual reached `tol`.
    method_ : str
        The method that was used. So too `kernel_`, `bandwidth_`, `regularization_`, `machines_`,
        `rounds_` and `centers_`.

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
            A row of weight 2 counts as two rows. The scale of the weights does not matter.
        positions : (n,), optional
            The place at which each row was shown, as up to 1,000 different whole numbers. Its
            effect is learned beside the score, and `predict` leaves it out.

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
        loss = usual if self.loss == "auto" else self.loss
        return self._fitted(fit_labels(source, loss, settings, positioned=positions is not None))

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
