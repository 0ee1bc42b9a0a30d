"""`KernelRegressor`: regularized regression, with or without an offset."""

from dataclasses import dataclass
from typing import Any, Self

from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from dlsrank.cluster.collections import computed
from dlsrank.estimators.base import KernelEstimator
from dlsrank.kernels import Kernel
from dlsrank.storage.workspace import Workspace, scratch
from dlsrank.training.model import Model
from dlsrank.training.regression import fit_regression


@dataclass(repr=False, eq=False)
class KernelRegressor(RegressorMixin, KernelEstimator):  # type: ignore[misc]
    """Predicts labels as f(x) + b, by minimising the mean loss plus `λ|f|²`.

    Parameters
    ----------
    variant : {"offset", "plain", "centered-labels", "centered-kernel"}
        b is free and unpenalised with "offset", 0 with "plain", and the mean label with
        "centered-labels". "centered-kernel" predicts as "offset" does, but f lies in the centred
        kernel's space, so that under least squares b is the mean label.
    loss : {"squared", "pinball", "hinge"}
        The hinge is for labels of two values, and a prediction above 0 stands for the higher.
    quantile : float
        The quantile of y that the pinball loss predicts.
    kernel, bandwidth, regularization, random_state
        As for `Ranker`.
    scale : "auto" or None
        "auto" scales the features and learns a metric. Labels stay as they are.
    centers, machines, rounds, tol
        As for `PreferenceRanker`.

    Attributes
    ----------
    intercept_ : float
        b. The other attributes are those of `PreferenceRanker`.

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [1, 2, 4, 8]
    >>> model = KernelRegressor(regularization=1e-6).fit(X, y)
    >>> model.predict(X).round().tolist()
    [1.0, 2.0, 4.0, 8.0]
    """

    variant: str = "offset"
    loss: str = "squared"
    quantile: float = 0.5
    kernel: str | Kernel = "auto"
    bandwidth: float | str = "auto"
    regularization: float | str = "auto"
    machines: int | str = "auto"
    rounds: int | str = "auto"
    centers: int | str = "auto"
    scale: str | None = "auto"
    tol: float = 1e-3
    random_state: Any = 0

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn to predict the labels.

        Parameters
        ----------
        X : array, sparse matrix or dataframe, (n, p), in memory or in Dask
        y : (n,)
        sample_weight : (n,), optional
            A row of weight 2 counts as two rows.

        Returns
        -------
        self

        Examples
        --------
        >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [1, 2, 4, 8]
        >>> KernelRegressor(variant="plain").fit(X, y).intercept_
        0.0
        """
        settings, source = self._settings(), self._source(X, y, weights=sample_weight)
        with scratch() as folder:
            table = source.table(Workspace(folder), settings)
            model = fit_regression(table, settings, self.variant, self.loss, self.quantile)
        return self._fitted(model.noting(**source.describe()))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination, R².

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        float

        Examples
        --------
        >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [1, 2, 4, 8]
        >>> KernelRegressor().fit(X, y).score(X, y) > 0.9
        True
        """
        labels, predicted, weights = computed(y=y, X=self.predict(X), sample_weight=sample_weight)
        return float(r2_score(labels, predicted, sample_weight=weights))

    def _adopt(self, model: Model) -> Self:
        self.intercept_ = model.details.get("intercept", model.offset)
        return super()._adopt(model)
