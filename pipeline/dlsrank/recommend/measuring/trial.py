"""A run's trial: a model that never saw some events, and the figures of its lists on them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dlsrank.arrays import Array
from dlsrank.cluster.dataset import Chunk, Dataset
from dlsrank.cluster.handover import for_workers
from dlsrank.datasets.holdout import Holdout, shortfall
from dlsrank.datasets.log.dated import DatedLog
from dlsrank.datasets.log.sources import event_dataset
from dlsrank.datasets.options import IngestOptions
from dlsrank.errors import InputError
from dlsrank.progress import muted, say, stage
from dlsrank.recommend.fitting.defaults import checked_objective
from dlsrank.recommend.fitting.learning import ONE_SHARD_RATINGS
from dlsrank.recommend.fitting.source import Cut, Cuts, Source
from dlsrank.recommend.fitting.stages import NEGLIGIBLE
from dlsrank.recommend.fitting.survey import survey
from dlsrank.recommend.measuring import overview
from dlsrank.recommend.measuring.answers import PREVIOUS, Entrant, Ids, Question, answers
from dlsrank.recommend.measuring.baselines import Baselines
from dlsrank.recommend.measuring.breakdowns import OURS
from dlsrank.recommend.measuring.courier import Courier
from dlsrank.recommend.measuring.held_out import MOST_USERS, HeldOut, HitRule
from dlsrank.recommend.measuring.previous import Measured, Previous
from dlsrank.recommend.measuring.replay import Replay, under
from dlsrank.recommend.measuring.schedule import Extent, Timetable, iso
from dlsrank.recommend.measuring.scorecard import Scorecard
from dlsrank.recommend.model.model import TrainedModel
from dlsrank.recommend.objective import Objective
from dlsrank.recommend.serving.rules import Rules
from dlsrank.recommend.training import learned_model
from dlsrank.storage.events import RatingsChunk
from dlsrank.storage.ratings import RatingsStore
from dlsrank.storage.workspace import Workspace

_TRAINING, _MEASURING = "Training (holdout)", "Measuring"
LEAST_JUDGED = 4000  # users, who give an interval of about ±0.009 in NDCG


class HoldoutTrial(NamedTuple):
    """`store` holds the `ratings`, as the `options` read them. A `date` overrides the `share`."""

    ratings: Any
    options: IngestOptions
    store: RatingsStore
    objective: Objective
    rules: Rules
    metrics: list[str]
    share: float
    date: Any
    previous: Previous | None = None

    @property
    def small_cut(self) -> Cut | None:
        """In large data, a random holdout among so few users that the lists can do without it.

        The model that is measured then makes the lists too.
        """
        objective, users = self.objective, self.store.n_users
        share = min(NEGLIGIBLE / self.share, MOST_USERS / users, 1)
        is_large = self.store.recorded.events > ONE_SHARD_RATINGS and share * users >= LEAST_JUDGED
        if not (is_large and self._holds_random_pairs):
            return None
        return Cut(Holdout(test=self.share, seed=objective.seed), share)

    @property
    def _holds_random_pairs(self) -> bool:
        return self.objective.by == "random" and not self.objective.include_seen

    def figures(self, work: Workspace, final: Callable[[], TrainedModel]) -> dict[str, Any]:
        """Sections of metrics.json, unless an earlier attempt left them in the workspace.

        `final` gives the model that has learned from all but the `small_cut`.
        """
        work = work.within(f"trial-{self.previous and self.previous.fingerprint}")
        if (found := work.load(_MEASURING, dict)) is not None:
            say(f"{_MEASURING}: resumed")
            return found
        work.save(_MEASURING, dict, found := self._by_date(work) or self._by_users(work, final))
        return found

    def _by_date(self, work: Workspace) -> dict[str, Any] | None:
        """A replay, if either model is for what comes next and the log allows one."""
        objective, previous = self.objective, self.previous
        if objective.by != "date":
            if not (previous and previous.model.objective.by == "date" and self.store.has_times):
                return None
            say("The previous model predicts what comes next, so both are measured on that.")
            objective = checked_objective(
                Objective("date", every=previous.model.objective.every), self.store
            )
        assert objective.every
        with muted(), stage(_MEASURING):
            log = DatedLog.of(self.ratings, self.options, work, self.store)
            extent = Extent.of(log.whole, objective.every)
            schedule = self._schedule(extent)
        if schedule is None:
            return None
        later = event_dataset(log.whole).map(RatingsChunk.within, schedule.start, np.inf)
        measured = Measured(log.whole, later, True, schedule.start)
        objective = self.objective
        if self.date is not None:  # the period too is chosen as it would have been then
            objective = objective.as_given()
        lists = int(extent.returning(schedule).sum())
        asked = Question.of_run(self.metrics, lists, schedule.periods)
        earlier = partial(self._previous, measured, work)
        replay = Replay(log, schedule, objective, self.rules, asked, work, earlier, _TRAINING)
        card = Scorecard(self.metrics, details=True, by_date=True)
        for period in replay:
            with muted(), stage(_MEASURING):
                card.add(*period)
        share = None if self.date is not None else extent.share_from(schedule.start)
        how = {"by": "date", "share": share, "date": iso(schedule.start)}
        return self._sections(how, card, replay.model) | (
            {} if schedule.is_open else replay.sections(card)
        )

    def _schedule(self, extent: Extent) -> Timetable | None:
        """A log that is too short for periods is cut once, where the last `share` begins."""
        if self.date is not None:
            if len(extent.timeline.times) and (schedule := extent.from_date(self.date)):
                return schedule
            raise InputError(str(shortfall(Holdout(date=self.date), 0, 0, 0, timed=True)))
        if not len(extent.timeline.times):
            return None
        times = partial(survey, Source.of_store(extent.log, self.objective))
        return extent.for_run(self.share) or extent.from_date(times().date_before(self.share))

    def _by_users(self, work: Workspace, final: Callable[[], TrainedModel]) -> dict[str, Any]:
        """Some of each user's events are held out: the latest, or a random share."""
        store, objective, is_random = self.store, self.objective, self._holds_random_pairs
        holdout = Holdout("random" if is_random else "time", self.share, seed=objective.seed)
        source = Source.of_store(store, objective).without(cut := self.small_cut or Cut(holdout))
        rule = HitRule(store.summed, objective.include_seen, source.n_items, objective.seed)
        keys = for_workers(work.url("keys")).shared("item keys", source.item_keys)
        splitting = source.cuts, keys, rule
        with muted(), stage(_MEASURING):
            held = source.events.reduce("hold out", _held_out, *splitting, combine=HeldOut.merged)
        events = int(cut.users * (store.summary.ratings if is_random else store.summary.events))
        if problem := shortfall(holdout, held.rows, events, store.n_users, store.has_times):
            say(problem)
        learn = partial(learned_model, store, source, objective, work.url("signals"), held=True)
        with stage("Training" if self.small_cut else _TRAINING):
            model = under(final() if self.small_cut else learn(), self.rules)
        stats = model.scorer.stats
        if self.options.read.items is None and source.n_items <= store.summary.items:
            # Items that occur only in held-out events would leak: each is a hit for someone.
            model = replace(model, allowed=model.allowed & (stats.counts[: source.n_items] > 0))
        chunks = source.events.tasks("held events", _later, source.cuts, keys)
        later = Dataset.from_chunks(map(Chunk, chunks, source.events.sizes))
        previous = self._previous(Measured(store, later, not is_random and store.has_times), work)
        with stage(_MEASURING):
            baselines = Baselines.learn(source, stats, work.url("baselines"), held=True)
            entrants = {OURS: Entrant(model, baselines, source.cuts)}
            entrants |= {PREVIOUS: Entrant(previous)} if previous else {}
            asked = Question.of_run(self.metrics, len(held.users))
            card = Scorecard(self.metrics, details=True)
            courier = Courier(work.url("scorers"))
            card.add(held, answers(entrants, held, Ids.of(store), asked, courier))
            courier.clear()
            by = "time" if objective.by == "date" else objective.by
            how = {"by": by, "share": self.share, "date": None}
            sample = {"sampled_users": len(held.users)} if cut.users < 1 else {}
            return self._sections(how | sample, card, model)

    def _previous(self, measured: Measured, work: Workspace) -> TrainedModel | None:
        return self.previous.without(measured, work.within(PREVIOUS)) if self.previous else None

    def _sections(
        self, how: dict[str, Any], card: Scorecard, model: TrainedModel
    ) -> dict[str, Any]:
        is_counted = self.store.implicit or self.store.summed
        described = how | {
            "ratings": card.rows,
            "relevant": self.objective.relevant if is_counted else model.least_liked,
            "include_seen": self.objective.include_seen,
            "rules": self.rules.described(),
        }
        rounds = overview.convergence(model.scorer)
        return {"holdout": described, **card.sections(), "convergence": rounds}


def _held_out(
    events: RatingsChunk, cuts: Cuts, keys: Callable[[], Array], rule: HitRule
) -> HeldOut:
    kept, held = cuts.split(events, keys())
    users = events.first_user + np.arange(events.n_users)
    judged = np.flatnonzero((kept.rated().counts > 0) & cuts.cuts[-1].draws(events))
    kept, held = kept.of_users(judged), held.of_users(judged)
    return HeldOut.of(users[judged], kept, held, rule).sample()


def _later(chunk: Dataset[RatingsChunk], cuts: Cuts, keys: Callable[[], Array]) -> RatingsChunk:
    return cuts.split(next(chunk.blocks()), keys())[1]
