"""What every step of the search shares: its rows, a contender, and the one rule of acceptance."""

from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.kernels import Kernel, Linear, make_kernel
from dlsrank.rows import Rows
from dlsrank.training.inputs.preprocessing import RowTransform
from dlsrank.training.refinements.neighbors import OutOfFold
from dlsrank.training.settings import AUTO, Settings
from dlsrank.training.tuning.metric_learning import median_distance
from dlsrank.training.tuning.rarity import is_rare, subsample
from dlsrank.training.tuning.sampling import Sample, in_random_order, merge_repeats
from dlsrank.training.tuning.validation import Candidate, saves

SEARCH_ROWS = 40_000
COSTLY = 0.01  # the least gain of a step that slows the model
_LARGE_TABLE = 2 * SEARCH_ROWS
_FIRST_KERNEL = "matern"


class Refinements(IntEnum):
    """What a search may add to the published methods. Each includes those before it."""

    NONE = 0
    TEXT_MEANS = 1
    NEIGHBORS = 2
    LOCAL_SOLVES = 3


class Contender(NamedTuple):
    """A candidate, how its rows were made, and what is added to it."""

    candidate: Candidate
    plain_labels: bool = False  # whether they are taken as they are, and not as ranks
    neighbors: OutOfFold | None = None
    without_neighbors: Candidate | None = None  # whose residuals they average
    local_ridge: float | None = None


class Contest:
    def __init__(
        self,
        sample: Sample,
        transform: RowTransform,
        settings: Settings,
        most_centers: int,
        refinements: Refinements,
    ) -> None:
        """The sample is raw."""
        self.sample, self.transform, self.settings = sample, transform, settings
        self.most_centers, self.refinements = most_centers, refinements
        self.large_table = sample.table_size > _LARGE_TABLE
        self.penalty = None if settings.regularization == AUTO else float(settings.regularization)
        self.rows = self._arranged(sample.rows)
        ranked = sample.rows._replace(labels=transform.targets.of(sample.rows))
        self.targets = self._arranged(ranked).labels
        self.points = transform.preprocessing.points(self.rows.features)
        priorities = self.rows.priorities
        self.has_rare_rows = priorities is not None and bool(is_rare(priorities).any())

    def accepts(self, new: Contender, old: Contender, least_gain: float) -> bool:
        """Whether the held-out error fell by this share, and by a standard error.

        Labels that count by their order are judged by errors in rank, and others by squared errors.
        Rare rows add to the gain and not to its noise, since they are too few to outweigh that.
        Neighbour features slow the model, so they must gain `COSTLY` over a contender without them.
        """
        sides, loss = (new.candidate, old.candidate), old.candidate.loss
        if not np.isfinite(new.candidate.loss + loss):
            return new.candidate.loss < loss
        if new.neighbors and not old.neighbors:
            least_gain = max(least_gain, COSTLY)
        by_rank = self.transform.targets.knots.size > 0
        after, before = (side.rank_errors() if by_rank else side.errors for side in sides)
        return saves(after, before, least_gain, deviations=1, exempt=old.candidate.rare_rows())

    def numbered(self, count: int) -> Rows:
        """About `count` of the `rows`, with their places for labels."""
        return subsample(self.rows._replace(labels=np.arange(self.rows.size, dtype=float)), count)

    def prepared(
        self, count: int, plain_labels: bool = False, neighbors: OutOfFold | None = None
    ) -> Rows:
        """About `count` rows of the sample, preprocessed but for the metric."""
        rows = self.numbered(count)
        places = rows.labels.astype(int)
        points, labels = self.points[places], self.rows.labels[places]
        if neighbors:
            points = np.hstack([neighbors.means(rows._replace(labels=labels)), points])
        labels = labels - self.transform.targets.offset if plain_labels else self.targets[places]
        return rows._replace(features=points, labels=labels)

    def _arranged(self, rows: Rows) -> Rows:
        """The rows to search on, in an order that does not depend on their labels."""
        if self.sample.weighted and rows.groups is None:
            # One case's row of clicks and its row of non-clicks must not fall in different folds.
            merged = merge_repeats(rows, whatever_the_label=True)
            rows = in_random_order(merged, self.settings.seed)
        return subsample(rows, SEARCH_ROWS)


def untuned_kernel(asked: Settings, points: Floats) -> Kernel:
    """What is left open becomes a Matérn kernel, as wide as the median distance."""
    if isinstance(asked.kernel, Kernel):
        return asked.kernel
    bandwidth = median_distance(points) if asked.bandwidth == AUTO else float(asked.bandwidth)
    return make_kernel(_FIRST_KERNEL if asked.kernel == AUTO else asked.kernel, bandwidth=bandwidth)


def needs_search(settings: Settings) -> bool:
    return settings.regularization == AUTO or settings.kernel == AUTO or open_width(settings)


def open_width(settings: Settings) -> bool:
    named = isinstance(settings.kernel, str) and settings.kernel != Linear.name
    return named and settings.bandwidth == AUTO


def widened(kernel: Kernel, factor: float) -> Kernel:
    return replace(kernel, bandwidth=factor * kernel.describe()["bandwidth"])  # type: ignore[call-arg]
