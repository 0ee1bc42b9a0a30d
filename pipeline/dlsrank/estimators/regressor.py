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
    """Minimises the mean loss of f(x) + b against y, plus λ|f|². `predict` gives f(x) + b.

    Parameters
    ----------
    variant : "offset" (b is free), "plain" (b is 0), "centered-labels" (b is the mean label), or
        "centered-kernel" (b is free, and f lies in the centred kernel's space)
    loss : "squared"; "pinball", for the `quantile` of y; or "hinge", for labels of two values,
        where a prediction above 0 stands for the higher
    kernel, bandwidth, regularization, centers, machines, random_state : as for `Ranker`
    scale : "auto" to scale the features and learn a metric, or `None`. Labels stay as they are
    rounds, tol : as for `PreferenceRanker`

    Attributes
    ----------
    intercept_ : b
    history_, converged_, kernel_, regularization_ and so on : as for `PreferenceRanker`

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
