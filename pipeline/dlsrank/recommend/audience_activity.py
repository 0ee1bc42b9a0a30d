"""How many items each user will choose in the next period, which makes users comparable.

The rule is fitted on the model's own log when it is needed. So it follows `update` and `forget`,
and a model stores nothing for it.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from dlsrank.arrays import Booleans, Floats
from dlsrank.recommend.histories import as_links
from dlsrank.recommend.model.model import TrainedModel
from dlsrank.recommend.serving.order import held
from dlsrank.recommend.serving.scorer import Signals
from dlsrank.recommend.signals.protocol import ItemStats
from dlsrank.recommend.signals.recency import Recency
from dlsrank.storage.events import RatingsChunk, undated_first
from dlsrank.storage.log_schema import RELATIVE

SHARE = 0.1  # of the log: a window, and the period of a model that is not live
STEPS = 28  # in a window, which is from one period to this many long
WINDOWS = 3  # the last ones are held out, each in turn
_OLDEST = 16 * STEPS
_HALF_LIVES = np.array([1, 8]) * STEPS
_DISPERSION, _RIDGE = 10.0, 3.0
# The coefficients where there is little to learn from: users go on as they have lately.
_PRIOR = np.array([-0.7, 1, 0, 0, 0, 0, 0])


class Activity(NamedTuple):
    """A `window` is in seconds, and is None for a log with no dates."""

    least_liked: float
    window: float | None
    coefficients: Floats = _PRIOR

    @classmethod
    def of(cls, model: TrainedModel) -> Self:
        """Not yet fitted."""
        stats = model.scorer.stats
        is_dated = stats.timed and model.log.recorded.schema.times.unit != RELATIVE
        if not (stats.is_live or (is_dated and stats.last_time > stats.first_time)):
            return cls(model.least_liked, None)
        period = stats.objective.every or SHARE * stats.duration
        return cls(model.least_liked, min(max(SHARE * stats.duration, period), STEPS * period))

    def expected(self, events: RatingsChunk, stats: ItemStats) -> Floats:
        """The logarithm of each user's number of liked items in the next period."""
        if self.window is not None:
            periods = self.window / (stats.objective.every or self.window)
            inputs = _inputs(self._by_step(events, stats))
            return np.asarray(inputs @ self.coefficients - np.log(periods))
        if stats.sequential:
            return np.zeros(events.n_users)
        pairs = events.merged(stats.encoder.summed)
        return np.log(SHARE * (pairs.take(pairs.ratings >= self.least_liked).counts + 0.5))

    def examples(self, events: RatingsChunk, signals: Signals) -> Floats:
        """A row per user and held-out window: inputs from before it, then the liked items in it."""
        stats, could_be_listed = signals.stats, ~_in_first_period(events, signals)
        steps, table, rows = self._steps(events, stats), self._by_step(events, stats), []
        for cut in STEPS * np.arange(1, WINDOWS + 1):
            before, within = events.take(steps >= cut), (steps < cut) & (steps >= cut - STEPS)
            later = events.take(within & could_be_listed).merged(stats.encoder.summed)
            is_label = later.ratings >= self.least_liked
            if not stats.objective.include_seen:
                is_label &= ~held(as_links(before), as_links(later), stats.size)
            both = np.column_stack([_inputs(table[:, cut:]), later.take(is_label).counts])
            rows.append(both[before.counts > 0])
        return np.concatenate(rows)

    def fitted(self, examples: Sequence[Floats]) -> Self:
        """By negative binomial regression, in which one huge customer or robot counts little."""
        from scipy.optimize import minimize

        rows = np.concatenate(examples)
        inputs, counts = rows[:, :-1], rows[:, -1]

        def loss(change: Floats) -> tuple[float, Floats]:
            logs = inputs @ (_PRIOR + change) - np.log(_DISPERSION)
            soft, trials = np.logaddexp(0, logs), counts + _DISPERSION
            value = trials @ soft - counts @ logs + _RIDGE / 2 * change @ change
            return value, (trials * np.exp(logs - soft) - counts) @ inputs + _RIDGE * change

        found = minimize(loss, np.zeros(len(_PRIOR)), jac=True, method="L-BFGS-B", tol=1e-12)
        return self._replace(coefficients=_PRIOR + found.x)

    def _steps(self, events: RatingsChunk, stats: ItemStats) -> Floats:
        """Each event's age. One with no time, or over a window ahead of the clock, is oldest."""
        assert self.window
        ages = STEPS * (stats.last_time - undated_first(events.times)) / self.window
        return np.where(ages > -STEPS, ages.clip(0, _OLDEST), _OLDEST).astype(np.int64)

    def _by_step(self, events: RatingsChunk, stats: ItemStats) -> Floats:
        """How many distinct items each user (rows) liked at each age (columns)."""
        is_liked = (
            events.ratings > 0 if stats.encoder.summed else events.ratings >= self.least_liked
        )
        steps = self._steps(liked := events.take(is_liked), stats)
        is_first = liked.pair_starts() | (np.diff(steps, prepend=-1) != 0)
        cells = (as_links(liked).owners.astype(np.int64) * (_OLDEST + 1) + steps)[is_first]
        table = np.bincount(cells, minlength=events.n_users * (_OLDEST + 1))
        return table.reshape(events.n_users, -1).astype(np.float32)


def _in_first_period(events: RatingsChunk, signals: Signals) -> Booleans:
    """Whether each event is on an item that was not there when its period began.

    The ranker gives such items no share, and in a news feed they take half of the events.
    """
    if not isinstance(recency := signals.by_name.get("recency"), Recency):
        return np.zeros(len(events.items), bool)
    times = np.array([recency.firsts[events.items], events.times])
    ages = np.floor((signals.stats.last_time - times).clip(0) / signals.stats.period)
    return np.asarray(ages[0] == ages[1])


def _inputs(table: Floats) -> Floats:
    """1, and the logs of decayed items and visits, and of the ages of the last and first visit."""
    ages, visits = np.arange(table.shape[1]), table > 0
    decays = np.exp2(-ages[:, None] / _HALF_LIVES, dtype=np.float32)
    away = np.where(visits.any(axis=1), visits.argmax(axis=1), ages[-1])
    tenure = ages[-1] - visits[:, ::-1].argmax(axis=1)
    amounts = table @ decays + 1, visits @ decays + 0.3, away / STEPS + 0.1, tenure / STEPS + 0.5
    return np.column_stack([np.ones(len(table)), *map(np.log, amounts)])
