"""Choosing d and λ from the paper's grids, by misranking on held-out training rows."""

from dataclasses import replace

import numpy as np
import pandas as pd

from dlsrank.cluster.tasks import compute, task
from dlsrank.experiments.published import BANDWIDTHS, PENALTIES
from dlsrank.kernels import Gaussian
from dlsrank.metrics import misranking_risk
from dlsrank.rows import Rows
from dlsrank.training.settings import Settings
from dlsrank.training.tuning.folds import Fold, count_row_folds, row_fold
from dlsrank.training.tuning.sampling import spread_centers
from dlsrank.training.tuning.validation import RidgePath

AS_PUBLISHED = Settings(kernel=Gaussian.name, centers="all", scale=None)
_CENTERS = 500
_ROUNDING_ALLOWED = 1e-4 * min(PENALTIES)


def choose_on_grid(train: Rows, asked: Settings = AS_PUBLISHED) -> Settings:
    """`train` is in random order, and is cut into the folds that automatic settings use.

    LSRank is solved on a Nyström basis, where one sum for each d serves every λ. That is exact for
    small tables, and nearly so for wide kernels. The held-out labels are noisy, like the others.
    """
    folds = [row_fold(train, k) for k in range(count_row_folds(train))]
    trials = (task("try bandwidth", _risks, fold, d) for fold in folds for d in BANDWIDTHS)
    # A fold whose held-out labels are all equal has no pairs, so it is left out.
    risks = np.nansum(np.reshape(compute(trials), (-1, len(BANDWIDTHS), len(PENALTIES))), axis=0)
    row, column = np.unravel_index(risks.argmin(), risks.shape)
    return replace(asked, bandwidth=BANDWIDTHS[row], regularization=PENALTIES[column])


def describe_choices(results: pd.DataFrame) -> str:
    """What the grid gave, over the draws of an experiment."""
    chosen = results[results["method"] == "lsrank"].value_counts(["bandwidth", "regularization"])
    counts = (
        f"d = {d:g} with λ = {penalty:g} ({count} of {chosen.sum()} draws)"
        for (d, penalty), count in chosen.items()
    )
    return f"On the paper's grids, held-out training rows chose {', '.join(counts)}."


def _risks(fold: Fold[Rows], bandwidth: float) -> list[float]:
    centers = spread_centers(fold.train, _CENTERS)
    path = RidgePath(Gaussian(bandwidth), fold.train, centers, _ROUNDING_ALLOWED)
    coefficients = np.array([path.coefficients(penalty) for penalty in PENALTIES])
    scores = path.basis.apply(fold.held_out.features, coefficients)
    return [misranking_risk(fold.held_out.labels, row) for row in scores]
