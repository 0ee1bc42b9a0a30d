"""What the estimators that hold one kernel `Model` share: input, prediction and storage."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from numbers import Integral
from typing import Any, Self

import dask
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, check_random_state

from dlsrank.arrays import Floats
from dlsrank.cluster.tasks import in_line
from dlsrank.errors import InputError
from dlsrank.estimators.inputs import Column, as_matrix, is_frame, matrix_blocks, open_frame
from dlsrank.kernels import Kernel, make_kernel
from dlsrank.solvers.rows import Rows
from dlsrank.storage.paths import Location
from dlsrank.storage.tables import Table
from dlsrank.storage.workspace import scratch
from dlsrank.training.columns import Columns, Roles, checked_rows, choose_columns, read_features
from dlsrank.training.model import Model, load_model, save_model
from dlsrank.training.predicting import model_columns, score_blocks
from dlsrank.training.settings import Settings
from dlsrank.training.staging import stage_table

_SCORING_ROWS = 2**13


class KernelEstimator(BaseEstimator):  # type: ignore[misc]
    """A subclass's `fit` trains on `_table(...)` with `_settings()`, and calls `_adopt`."""

    model_: Model
    random_state: Any

    def predict(self, X: Any) -> Any:
        """A score for each row; higher ranks first. Dask input gives a lazy Dask array."""
        check_is_fitted(self)
        if not dask.is_dask_collection(X):
            blocks = feature_blocks(self.model_, X, type(self).__name__)
            return np.concatenate([np.empty(0), *score_blocks(self.model_, blocks)])
        arguments = (dask.delayed(self.model_, traverse=False), type(self).__name__)
        if is_frame(X):
            pieces, sizes = X.to_delayed(), [np.nan] * X.npartitions
        else:
            pieces, sizes = X.rechunk({1: -1}).to_delayed().ravel(), X.chunks[0]
        from dask import array

        scores = (dask.delayed(_score_piece)(piece, *arguments) for piece in pieces)
        return array.concatenate(
            [array.from_delayed(s, (size,), float) for s, size in zip(scores, sizes, strict=True)]
        )

    def save(self, location: Location, *, overwrite: bool = False) -> None:
        """Write a versioned zarr store, which `load` and `dlsrank predict` read."""
        check_is_fitted(self)
        parameters = {name: _stored(value) for name, value in self.get_params().items()}
        details = self.model_.details | {"parameters": parameters}
        save_model(replace(self.model_, details=details), location, overwrite=overwrite)

    @classmethod
    def load(cls, location: Location) -> Self:
        """Open a model saved here or by `dlsrank fit`. No code in it is run."""
        model = load_model(location)
        saved = model.details.get("parameters") or model.settings.describe()
        parameters = {
            name: make_kernel(**saved[name]) if isinstance(saved[name], dict) else saved[name]
            for name in cls._get_param_names()
            if name in saved
        }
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

    @contextmanager
    def _table(
        self, X: Any, y: Any, groups: Any = None, weights: Any = None, ids: tuple[str, ...] = ()
    ) -> Iterator[Table]:
        """The training rows. Those too many to keep lie in scratch space until the block ends."""
        if y is None:
            name = type(self).__name__
            raise InputError(f"{name} requires y to be passed, but the target y is None.")
        blocks: Iterator[Floats]
        if is_frame(X):
            reader = open_frame(X)
            columns = choose_columns(reader, Roles(ids=ids))
            if columns.id_like:
                names = ", ".join(columns.id_like)
                warnings.warn(f"Left out, since they look like ids: {names}", stacklevel=4)
            blocks = (features for features, _ in read_features(reader, columns))
        else:
            columns, blocks = Columns([], []), matrix_blocks(as_matrix(X))
        rows = labelled(blocks, y, groups, weights)
        in_memory = isinstance(X, np.ndarray | pd.DataFrame) and not isinstance(X, np.memmap)
        with scratch() as folder:
            yield stage_table(
                rows, f"{folder}/table", columns.features, columns.categorical, in_memory
            )

    def _adopt(self, model: Model) -> Self:
        self.model_, self.history_ = model, pd.DataFrame(model.history)
        self.converged_, self.n_features_in_ = model.converged, model.details["width"]
        for name in ("method", "kernel", "regularization", "machines", "rounds", "centers"):
            setattr(self, f"{name}_", getattr(model.settings, name))
        self.bandwidth_ = getattr(model.kernel, "bandwidth", None)
        self.__dict__.pop("feature_names_in_", None)
        if model.feature_names:
            self.feature_names_in_ = np.array(model.feature_names, dtype=object)
        if shortfall := model.shortfall():
            warnings.warn(shortfall, ConvergenceWarning, stacklevel=3)
        return self


def labelled(blocks: Iterator[Floats], y: Any, groups: Any, weights: Any) -> Iterator[Rows]:
    labels = Column(y, "y")
    ids = None if groups is None else Column(groups, "groups")
    amounts = None if weights is None else Column(weights, "sample_weight")
    done = 0
    for features in blocks:
        count = len(features)
        others = ids.ids(count) if ids else None, amounts.numbers(count) if amounts else None
        yield checked_rows(features, labels.numbers(count), *others, "The input", done)
        done += count
    for column in filter(None, (labels, ids, amounts)):
        column.check_spent()


def feature_blocks(model: Model, X: Any, estimator: str) -> Iterator[Floats]:
    if is_frame(X) and model.feature_names:
        reader = open_frame(X)
        for features, _ in read_features(reader, model_columns(model, reader)):
            yield from matrix_blocks(features, _SCORING_ROWS)
        return
    matrix, width = as_matrix(X), model.details["width"]
    if model.categorical:
        raise InputError("The model has text columns, so X must be a dataframe that names them.")
    if matrix.shape[1] != width:
        raise InputError(
            f"X has {matrix.shape[1]} features, but {estimator} is expecting {width} features "
            "as input."
        )
    yield from matrix_blocks(matrix, _SCORING_ROWS)


def _score_piece(piece: Any, model: Model, estimator: str) -> Floats:
    with in_line():
        blocks = feature_blocks(model, piece, estimator) if piece.shape[0] else ()
        return np.concatenate([np.empty(0), *map(model.predict, blocks)])


def _stored(parameter: object) -> object:
    if isinstance(parameter, Kernel):
        return parameter.describe()
    if isinstance(parameter, np.generic):
        return parameter.item()
    return None if isinstance(parameter, np.random.RandomState) else parameter
