"""Learn and judge rankings out of core."""

from importlib import import_module
from pkgutil import resolve_name
from typing import Any

__version__ = "0.2.0"

# Loaded on first use, so that `dlsrank --help` does not wait for scikit-learn and Dask.
# Editors and type checkers find the same names in `__init__.pyi`.
_HOMES = {
    "KernelRegressor": "estimators.regressor:KernelRegressor",
    "Opera": "estimators.opera:Opera",
    "PreferenceRanker": "estimators.preferences:PreferenceRanker",
    "Ranker": "estimators.ranker:Ranker",
    "Recommender": "estimators.recommender:Recommender",
    "append": "datasets.ingest:append",
    "evaluate": "evaluation.tables:evaluate",
    "evaluate_lists": "evaluation.lists:evaluate_lists",
    "fetch": "datasets.fetch:fetch",
    "fit": "training.jobs:fit",
    "forget": "recommend.forget:forget",
    "info": "datasets.describe:describe",
    "ingest": "datasets.ingest:ingest",
    "leaderboard": "leaderboards.board:leaderboard",
    "predict": "training.predicting:predict_table",
    "read_ratings": "datasets.frames:read_ratings",
    "recommend_from_export": "recommend.person:recommend_from_export",
    "recommend_to_user": "recommend.person:recommend_to_user",
    "reproduce_figure1": "experiments.figure1:reproduce_figure1",
    "reproduce_table2": "experiments.table2:reproduce_table2",
    "reproduce_table3": "experiments.table3:reproduce_table3",
    "rerank": "recommend.bulk:rerank",
    "run": "estimators.recommender:run",
    "similar": "recommend.similar:similar",
    "spectrum": "training.spectrum:table_spectrum",
    "split": "datasets.split:split",
    "study_reviewers": "reviewers.study:study_reviewers",
    "submatrix": "reviewers.tables:submatrix",
    "synth_ratings": "datasets.synth_ratings:synth_ratings",
    "synth_table": "datasets.synth_table:synth_table",
    "update": "recommend.update:update",
    "write_report": "report.comparison:write_report",
    "Recommendation": "recommend.person:Recommendation",
}
_MODULES = ("errors", "kernels", "metrics", "prepare")

__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"dlsrank.{name}")
    if name in _HOMES:
        return resolve_name(f"dlsrank.{_HOMES[name]}")
    raise AttributeError(f"module 'dlsrank' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
