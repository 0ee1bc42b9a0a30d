"""What the estimators that hold one kernel `Model` share: input, prediction and storage."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import fields
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self, overload

import dask
import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, check_random_state

from dlsrank.arrays import Array, Floats
from dlsrank.cluster.collections import check_settled_order, with_columns
from dlsrank.cluster.tasks import as_task
from dlsrank.errors import InputError
from dlsrank.estimators.inputs import (
    ArraySource,
    as_matrix,
    as_sparse,
    check_groups,
    check_not_records,
    matrix_blocks,
    open_frame,
)
from dlsrank.frame_kinds import is_frame, is_lazy
from dlsrank.kernels import Kernel
from dlsrank.rows import chunk_rows
from dlsrank.storage.paths import Location
from dlsrank.storage.privacy import as_private_as_inputs
from dlsrank.training.inputs.columns import read_features
from dlsrank.training.model import Model, load_model, save_model
from dlsrank.training.predicting import model_columns, score_blocks
from dlsrank.training.settings import Settings

if TYPE_CHECKING:
    from dask.array.core import Array as DaskArray
    from dask.dataframe import DataFrame as DaskFrame
    from dask.dataframe import Series as DaskSeries

_SCORING_ROWS = 2**13
_SCORE = "__score__"


class KernelEstimator(BaseEstimator):  # type: ignore[misc]
    """A subclass's `fit` trains on `_source(...)` with `_settings()`, and calls `_fitted`.

    It is a dataclass of its parameters, which keeps scikit-learn's `repr` and equality.
    """

    model_: Model
    random_state: Any

    # Where Dask's types are not loaded they are `Any`, and mypy takes the last two for unreachable.
    @overload
    def predict(self, X: Array | Sequence[Any]) -> Floats: ...
    @overload
    def predict(self, X: "DaskFrame") -> "DaskSeries": ...
    @overload
    def predict(self, X: "DaskArray") -> "DaskArray": ...  # type: ignore[overload-cannot-match]
    @overload
    def predict(self, X: object) -> Floats: ...  # type: ignore[overload-cannot-match]

    def predict(self, X: Any) -> Any:
        """A score for each row; higher ranks first.

        Up to 8,192 rows of plain numbers, in NumPy or pandas, are scored in the calling thread,
        which suits a service. From 5,000 training rows, with `scale` and `tol` left open, a model
        scores in float32 if that moves a sample's scores by under 0.1% of their spread.

        Parameters
        ----------
        X : array, sparse matrix or dataframe, (n, p), in memory or in Dask
            A dataframe's features are found by name.

        Returns
        -------
        array (n,)
            A Dask array gives a lazy array. A Dask dataframe gives a lazy series with the same
            index, which can be assigned to that dataframe as a column.

        Examples
        --------
        >>> from dlsrank import Ranker
        >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [1, 2, 4, 8]
        >>> Ranker().fit(X, y).predict([[2.5], [0.5]]).argsort().tolist()
        [1, 0]
        """
        if hasattr(self, "model_") and (few := _few_numbers(self.model_, X)) is not None:
            return self.model_.predict(few)
        check_is_fitted(self)
        if scipy.sparse.issparse(X) and self.model_.slopes is not None:
            matrix = as_sparse(X)
            _check_positional(self.model_, type(self).__name__, matrix.shape[1])
            return self.model_.predict(matrix)
        if not is_lazy(X):
            blocks = feature_blocks(self.model_, type(self).__name__, X)
            return np.concatenate([np.empty(0), *score_blocks(self.model_, blocks)])
        arguments = (dask.delayed(self.model_, traverse=False), type(self).__name__)
        if is_frame(X) and self.model_.feature_names:  # refuse it now, and not once it is computed
            model_columns(self.model_, open_frame(pd.DataFrame(columns=X.columns)))
        else:
            _check_positional(self.model_, type(self).__name__, as_matrix(X).shape[1])
        if is_frame(X):
            meta = [*X.dtypes.items(), (_SCORE, float)]
            return with_columns(X, _with_scores, *arguments, meta=meta)[_SCORE].rename("score")
        check_settled_order(X, "X", "Pass the dataframe that it came from")
        whole_rows = X.rechunk({1: -1})
        return whole_rows.map_blocks(_score_block, *arguments, drop_axis=1, meta=np.empty(0))

    @property
    def feature_importances_(self) -> Floats:
        """A share for each feature, in the input's order. They sum to 1.

        It measures how far the scores of 256 training rows move, squared, when the feature takes
        another row's value from the same group. Beyond 128 features the moves are estimated from
        the gradient. Features that say the same thing share their importance.
        """
        check_is_fitted(self)
        if "importances" not in self.model_.extras:
            raise AttributeError("Models of Opera or of release 0.1.0 keep no importances.")
        return self.model_.extras["importances"]

    @as_private_as_inputs
    def save(self, location: Location, *, overwrite: bool = False) -> None:
        """Write a versioned zarr store, which `load` and `dlsrank predict` read.

        `Opera` also writes the state of its stream, so that `partial_fit` can carry on later.

        Parameters
        ----------
        location : path or URL
        overwrite : bool
            Replace a model that is already there.

        Returns
        -------
        None

        Examples
        --------
        >>> from dlsrank import Ranker
        >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [1, 2, 4, 8]
        >>> Ranker().fit(X, y).save("saved.zarr")
        """
        check_is_fitted(self)
        parameters = {name: _stored(value) for name, value in self.get_params().items()}
        save_model(self.model_.noting(parameters=parameters), location, overwrite=overwrite)

    @classmethod
    @as_private_as_inputs
    def load(cls, location: Location) -> Self:
        """Open a model saved here or by `dlsrank fit`. No code in it is run.

        Parameters
        ----------
        location : path or URL

        Returns
        -------
        estimator
            Fitted, as it was saved.

        Examples
        --------
        >>> from dlsrank import Ranker
        >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [1, 2, 4, 8]
        >>> Ranker().fit(X, y).save("loaded.zarr")
        >>> Ranker.load("loaded.zarr").n_features_in_
        1
        """
        model = load_model(location)
        loss = {"loss": model.details.get("loss", "squared")}
        saved = loss | (model.details.get("parameters") or model.settings.describe())
        parameters = {name: saved[name] for name in cls._get_param_names() if name in saved}
        if isinstance(parameters.get("kernel"), dict):
            parameters["kernel"] = Kernel.from_description(parameters["kernel"])
        return cls(**parameters)._adopt(model)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.required = True
        return tags

    def _settings(self) -> Settings:
        parameters, seed = self.get_params(), self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31)
        names = {field.name for field in fields(Settings)} & set(parameters)
        return Settings(**{name: parameters[name] for name in names}, seed=seed)

    def _source(
        self,
        X: Any,
        y: Any,
        groups: Any = None,
        weights: Any = None,
        ids: tuple[str, ...] = (),
        positions: Any = None,
    ) -> ArraySource:
        if y is None:
            name = type(self).__name__
            raise InputError(f"{name} requires y to be passed, but the target y is None.")
        check_groups(X, groups)
        beside = {"groups": groups, "sample_weight": weights, "positions": positions}
        return ArraySource({"X": X, "y": y} | beside, ids)

    def _fitted(self, model: Model) -> Self:
        for note in model.details.get("notes", ()):
            warnings.warn(note, stacklevel=3)
        return self._adopt(model)

    def _adopt(self, model: Model) -> Self:
        self.model_, self.history_ = model, pd.DataFrame(model.history)
        self.converged_, self.n_features_in_ = model.converged, model.details["width"]
        for name in ("method", "kernel", "regularization", "machines", "rounds", "centers"):
            setattr(self, f"{name}_", getattr(model.settings, name))
        self.label_use_ = model.details.get("labels")
        self.validation_, self.position_effects_ = model.details.get("validation"), None
        if effects := model.details.get("position_effects"):
            self.position_effects_ = pd.Series(effects, name="effect").rename(index=int)
        self.bandwidth_ = getattr(model.kernel, "bandwidth", None)
        self.__dict__.pop("feature_names_in_", None)
        if model.feature_names:
            self.feature_names_in_ = np.array(model.feature_names, dtype=object)
        if shortfall := model.shortfall():
            warnings.warn(shortfall, ConvergenceWarning, stacklevel=3)
        return self


def feature_blocks(model: Model, estimator: str, X: Any) -> Iterator[Floats]:
    """The model's features of an X in memory."""
    rows = min(_SCORING_ROWS, chunk_rows(model.details["width"]))
    if is_frame(X) and model.feature_names:
        reader = open_frame(X)
        for features, _ in read_features(reader, model_columns(model, reader)):
            yield from np.split(features, range(rows, len(features), rows))
        return
    check_not_records(X)
    matrix = as_matrix(X)
    _check_positional(model, estimator, matrix.shape[1])
    yield from matrix_blocks(matrix, rows)


def _few_numbers(model: Model, X: Any) -> Floats | None:
    """The features of a small X that needs no reader, which would take longer than the scores."""
    if model.categorical or model.details.get("dates") != {}:
        return None
    if type(X) is pd.DataFrame and len(X) <= _SCORING_ROWS and model.feature_names:
        if (names := X.columns.tolist()) != model.feature_names:
            if len(known := set(names)) < len(names) or not known.issuperset(model.feature_names):
                return None
            X = X[model.feature_names]
        X = X.to_numpy()
    is_plain = type(X) is np.ndarray and X.dtype.kind in "fiu"
    is_apt = is_plain and X.shape[1:] == (model.details["width"],) and 0 < len(X) <= _SCORING_ROWS
    return X if is_apt and not np.isinf(X).any() else None


def _check_positional(model: Model, estimator: str, width: int) -> None:
    """Refuse an X of this `width` whose columns cannot be the model's features by position."""
    if model.categorical or model.details.get("dates"):
        raise InputError("The model has text or dates, so X must be a dataframe that names them.")
    if width != (wanted := model.details["width"]):
        raise InputError(
            f"X has {width} features, but {estimator} is expecting {wanted} features as input."
        )


def _score_block(block: Any, model: Model, estimator: str) -> Floats:
    with as_task():
        blocks = feature_blocks(model, estimator, block) if block.shape[0] else ()
        return np.concatenate([np.empty(0), *map(model.predict, blocks)])


def _with_scores(frame: pd.DataFrame, model: Model, estimator: str) -> pd.DataFrame:
    return frame.assign(**{_SCORE: _score_block(frame, model, estimator)})


def _stored(parameter: object) -> object:
    if isinstance(parameter, Kernel):
        return parameter.describe()
    if callable(parameter):
        return "a function, which was not saved"
    if isinstance(parameter, np.generic):
        return parameter.item()
    return None if isinstance(parameter, np.random.RandomState) else parameter
