"""A trained ranker, f(x) = Σ β_j K(x, z_j) after preprocessing, and its store."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any

import numpy as np
import scipy.sparse

from dlsrank.arrays import Array, Floats
from dlsrank.kernels import Basis, DistanceKernel, Kernel, Linear
from dlsrank.rows import chunk_rows
from dlsrank.storage.paths import Location
from dlsrank.storage.records import StoredAs, from_stored, to_stored
from dlsrank.storage.store import create_store, open_store
from dlsrank.training.inputs.preprocessing import Preprocessing
from dlsrank.training.inputs.sparse_scaling import Gaps
from dlsrank.training.refinements.local_solves import LocalSolves
from dlsrank.training.refinements.neighbors import Neighbors
from dlsrank.training.settings import Settings

_BLOCK_ROWS = 2**13
_NAMED_FEATURES = 10
_PROBE_ROWS, _ROUNDING = 1000, 1e-3  # of the scores' spread, which reorders 0.03% of the pairs


@dataclass(frozen=True)
class Model:
    settings: Settings
    preprocessing: Annotated[Preprocessing, StoredAs("")]
    centers: Floats
    coefficients: Floats
    history: list[dict[str, Any]]
    converged: bool
    feature_names: list[str] = field(default_factory=list)
    categorical: list[int] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)  # further facts to store, as JSON
    offset: float = 0.0
    extras: dict[str, Array] = field(default_factory=dict)  # further arrays to store
    neighbors: Neighbors | None = None  # whose means follow the features
    local_solves: LocalSolves | None = None  # whose corrections are added to f
    gaps: Gaps | None = None  # whose scores are added too

    @property
    def kernel(self) -> Kernel:
        assert isinstance(self.settings.kernel, Kernel)
        return self.settings.kernel

    @cached_property
    def basis(self) -> Basis:
        return Basis(self.kernel, self.centers, self.details.get("precision", "float64"))

    @cached_property
    def slopes(self) -> Floats | None:
        """w, if the score is w·x plus any `gaps`. x is the table's own row, with 0 for NaN."""
        learned, width = self.preprocessing, self.details["width"]
        plain = len(learned.numeric) == learned.width == width and not (
            learned.spreads.size or learned.medians.any()
        )
        return (
            self.coefficients @ self.centers if plain and isinstance(self.kernel, Linear) else None
        )

    def predict(self, features: Floats) -> Floats:
        """A score for each row of `features` (n, p). Only differences of scores have meaning.

        A model that has `slopes` also takes a CSR array.
        """
        offset = self.offset + (self.gaps.of(features) if self.gaps else 0.0)
        if scipy.sparse.issparse(features):
            filled: Any = features.copy()
            np.nan_to_num(filled.data, copy=False)
            return np.asarray(filled @ self.slopes + offset)
        scores = np.empty(len(features))
        step = min(_BLOCK_ROWS, chunk_rows(self.preprocessing.width))
        for start in range(0, len(features), step):
            points = self.preprocessing.points(self.with_neighbors(features[start : start + step]))
            scores[start : start + step] = self.basis.apply(points, self.coefficients)
            if self.local_solves:
                scores[start : start + step] += self.local_solves.corrections(points)
        return scores + offset

    def with_neighbors(self, features: Floats) -> Floats:
        return np.hstack([features, self.neighbors.means(features)]) if self.neighbors else features

    def in_float32_if_safe(self, sample: Floats) -> "Model":
        """Scoring then takes under half the time. The `sample` is raw."""
        quick, rows = self.noting(precision="float32"), sample[:: 1 + len(sample) // _PROBE_ROWS]
        if not isinstance(self.kernel, DistanceKernel):  # other kernels' values have no bound
            return self
        exact = self.predict(rows)
        return quick if np.std(quick.predict(rows) - exact) < _ROUNDING * exact.std() else self

    def with_importances(self, moves: Floats) -> "Model":
        """Store them as shares. The largest also go in the details, which `info` shows."""
        shares = moves / moves.sum() if moves.any() else np.full(len(moves), 1 / len(moves))
        top = np.argsort(-shares, kind="stable")[:_NAMED_FEATURES].tolist()
        named = {self.name_of(column): round(float(shares[column]), 4) for column in top}
        details, extras = self.details | {"importances": named}, {"importances": shares}
        return replace(self, details=details, extras=self.extras | extras)

    def noting(self, **details: Any) -> "Model":
        return replace(self, details=self.details | details)

    def warning_of(self, notes: list[str]) -> "Model":
        return self.noting(notes=[*notes, *self.details.get("notes", ())]) if notes else self

    def name_of(self, column: int) -> str:
        return self.feature_names[column] if self.feature_names else f"column {column + 1}"

    def shortfall(self) -> str | None:
        """What to warn of, if a method that aims at the tolerance fell short of it."""
        method, rounds = self.settings.method, self.settings.rounds
        if self.converged or method not in ("lsrank", "dlsrank-cg"):
            return None
        remedy = "Raise the regularization" if method == "lsrank" else "Allow more rounds"
        return (
            f"Not converged: after {rounds} rounds the residual is "
            f"{self.history[-1]['residual']:.1e}, above tol={self.settings.tolerance:g}. {remedy}."
        )


def save_model(
    model: Model, location: Location, *, overwrite: bool = False, held: bool = False
) -> None:
    attributes, arrays = to_stored(model)
    with create_store(location, "model", overwrite=overwrite, held=held) as writer:
        writer.add("model", arrays)
        writer.commit(attributes)


def load_model(location: Location) -> Model:
    store = open_store(location, "model")
    optional = dict.fromkeys(["neighbors", "local_solves", "gaps"])  # which format 1 lacks
    attributes = optional | store.attributes
    return from_stored(Model, attributes, store.parts["model"].read())
