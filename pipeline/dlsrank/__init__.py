"""Learn and judge rankings out of core."""

from importlib import import_module
from typing import Any

__version__ = "0.2.0.dev0"

# Loaded on first use, so that `dlsrank --help` does not wait for scikit-learn and Dask.
_HOMES = {
    "KernelRegressor": "estimators.regressor",
    "Opera": "estimators.opera",
    "PreferenceRanker": "estimators.preferences",
    "Ranker": "estimators.ranker",
    "Recommender": "estimators.recommender",
}
_PACKAGES = ("kernels", "metrics")

__all__ = [*_HOMES, *_PACKAGES]


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return import_module(f"dlsrank.{name}")
    if name in _HOMES:
        return getattr(import_module(f"dlsrank.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'dlsrank' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
