from dlsrank import errors, kernels, metrics, prepare
from dlsrank.datasets.describe import describe as info
from dlsrank.datasets.fetch import fetch
from dlsrank.datasets.frames import read_ratings
from dlsrank.datasets.ingest import append, ingest
from dlsrank.datasets.split import split
from dlsrank.datasets.synth_ratings import synth_ratings
from dlsrank.datasets.synth_table import synth_table
from dlsrank.estimators.opera import Opera
from dlsrank.estimators.preferences import PreferenceRanker
from dlsrank.estimators.ranker import Ranker
from dlsrank.estimators.recommender import Recommender, run
from dlsrank.estimators.regressor import KernelRegressor
from dlsrank.evaluation.lists import evaluate_lists
from dlsrank.evaluation.tables import evaluate
from dlsrank.experiments.figure1 import reproduce_figure1
from dlsrank.experiments.table2 import reproduce_table2
from dlsrank.experiments.table3 import reproduce_table3
from dlsrank.leaderboards.board import leaderboard
from dlsrank.recommend.bulk import rerank
from dlsrank.recommend.forget import forget
from dlsrank.recommend.person import Recommendation, recommend_from_export, recommend_to_user
from dlsrank.recommend.similar import similar
from dlsrank.recommend.update import update
from dlsrank.report.comparison import write_report
from dlsrank.reviewers.study import study_reviewers
from dlsrank.reviewers.tables import submatrix
from dlsrank.training.jobs import fit
from dlsrank.training.predicting import predict_table as predict
from dlsrank.training.spectrum import table_spectrum as spectrum

__version__: str
__all__ = [
    "KernelRegressor",
    "Opera",
    "PreferenceRanker",
    "Ranker",
    "Recommendation",
    "Recommender",
    "append",
    "errors",
    "evaluate",
    "evaluate_lists",
    "fetch",
    "fit",
    "forget",
    "info",
    "ingest",
    "kernels",
    "leaderboard",
    "metrics",
    "predict",
    "prepare",
    "read_ratings",
    "recommend_from_export",
    "recommend_to_user",
    "reproduce_figure1",
    "reproduce_table2",
    "reproduce_table3",
    "rerank",
    "run",
    "similar",
    "spectrum",
    "split",
    "study_reviewers",
    "submatrix",
    "synth_ratings",
    "synth_table",
    "update",
    "write_report",
]
