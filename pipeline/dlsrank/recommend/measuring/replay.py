"""A log lived again as a nightly job would live it: train, list, judge, update, and so on."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from dlsrank.arrays import Floats, Integers
from dlsrank.cluster.tasks import combined
from dlsrank.datasets.log.dated import Active, DatedLog
from dlsrank.datasets.log.merging import merged, needs_merging
from dlsrank.datasets.options import IngestOptions
from dlsrank.ids import Vocabulary
from dlsrank.progress import muted, stage
from dlsrank.recommend.fitting.defaults import checked_objective
from dlsrank.recommend.fitting.source import Source
from dlsrank.recommend.measuring.answers import PREVIOUS, Answers, Entrant, Ids, Question, answers
from dlsrank.recommend.measuring.baselines import Baselines
from dlsrank.recommend.measuring.breakdowns import LEAST_USERS, NDCG, OURS, ListFigures
from dlsrank.recommend.measuring.courier import Courier
from dlsrank.recommend.measuring.held_out import MOST_USERS, HeldOut, HitRule
from dlsrank.recommend.measuring.recent import HALF_LIVES, Recent, decayed, summed, trial_gains
from dlsrank.recommend.measuring.schedule import WEEK, Timetable, iso
from dlsrank.recommend.measuring.scorecard import Scorecard
from dlsrank.recommend.model.changes import with_batch
from dlsrank.recommend.model.model import TrainedModel
from dlsrank.recommend.model.stored import open_model, save_model
from dlsrank.recommend.objective import Objective
from dlsrank.recommend.periods import duration_text
from dlsrank.recommend.serving.rules import Rules
from dlsrank.recommend.training import train_model
from dlsrank.storage import paths
from dlsrank.storage.parts import PartTarget
from dlsrank.storage.workspace import Workspace

_MOST_LISTS = 280_000  # in all periods together
_TRIAL_USERS = 500  # of a chunk, on whom the half-lives are tried
_FAN_IN = 8  # results with a column per item
_AS_THEY_ARE = IngestOptions(unrated_value="none")


class _Seen(NamedTuple):
    """What a period held: its judged events, its `rows` by chunk, and what `Recent` takes."""

    held: HeldOut
    rows: list[int]
    items: Integers
    sums: Floats
    gains: Floats


class _Folder(NamedTuple):
    """A `Writer` of parts that only this job reads."""

    url: str

    def target(self, name: str) -> PartTarget:
        return PartTarget(name, f"{self.url}/{name}")


@dataclass
class Replay:
    """A `previous` model stands as at the start, and gets the same updates but no training.

    `training` names that stage. Trainings and each period's answers are kept in the workspace.
    """

    log: DatedLog
    schedule: Timetable
    objective: Objective
    rules: Rules
    asked: Question
    work: Workspace
    previous: Callable[[], TrainedModel | None] = lambda: None
    training: str = "Training"
    _models: dict[str, TrainedModel] = field(default_factory=dict)
    _reached: int = -1  # the period whose lists the models would make
    _sizes: dict[int, list[int]] = field(default_factory=dict)

    def __iter__(self) -> Iterator[tuple[HeldOut, Answers]]:
        whole, schedule, objective = self.log.whole, self.schedule, self.objective
        most, size = min(MOST_USERS, _MOST_LISTS // schedule.periods + 1), len(self.ids.items)
        least = self.log.options.filters.min_rating
        rule = HitRule(whole.summed, objective.include_seen, size, objective.seed, most, least)
        with muted(), stage("Measuring"):
            paths.remove(folder := self.work.url("active"))
            first = schedule.ends(-WEEK)[0]
            earlier = partial(
                decayed, ends=np.array([-np.inf, first]), every=schedule.every, rule=rule
            )
            self._active, tasks = self.log.active_since(first, folder, earlier)
            items, sums = combined("decay", tasks, summed, _FAN_IN, large=True)
            recent = Recent.of(size).after(items, sums, 0)
            del tasks  # or the workers would keep their results
            liked = self.work.cached("Scale", float, self._least_liked)
        for period in range(-WEEK, schedule.periods):
            with muted(), stage("Measuring"):
                how = schedule.ends(period), schedule.every, rule, recent.fronts, liked
                seen = self._active.reduce("period", _seen, *how, combine=_merged, fan_in=_FAN_IN)
            self._sizes[period] = seen.rows
            if period >= 0:
                self._half_life = schedule.every * HALF_LIVES[recent.best]
                yield seen.held, self._answers(period, seen.held, recent)
            recent = recent.after(seen.items, seen.sums, seen.gains)
        self._courier.clear()

    def sections(self, card: Scorecard) -> dict[str, Any]:
        """Those of metrics.json that only a replay has."""
        schedule, whole = self.schedule, ListFigures.joined(card.periods)
        turn, starts = schedule.train_every, schedule.bounds.tolist()
        n_ages = min(turn, schedule.periods)
        ages = (ListFigures.joined(card.periods[age::turn]) for age in range(n_ages))
        return {
            "replay": {
                "start": iso(schedule.start),
                "periods": schedule.periods,
                "every": duration_text(schedule.every),
                "train_every": duration_text(turn * schedule.every),
                "users": whole.n_users(),
                "lists": int(whole.judged().sum()),
                "include_seen": self.objective.include_seen,
                "half_life": duration_text(self._half_life),
            },
            "visitors": card.visitors(),
            "by_period": [
                {"start": iso(starts[k]), "users": lists.n_users(), "trained": not k % turn}
                | {"methods": period_means(lists)}
                for k, lists in enumerate(card.periods)
            ],
            "by_age": [
                {"periods": age, "users": users, **lists.where(lists.judged(), [NDCG]).compared()}
                for age, lists in enumerate(ages)
                if (users := lists.n_users()) >= LEAST_USERS
            ],
        }

    @property
    def model(self) -> TrainedModel:
        """Ours, as it was for the last period."""
        return self.standing(self.schedule.periods - 1)[0]

    def standing(self, period: int) -> tuple[TrainedModel, Courier]:
        """Ours when this period began, which is the latest one that was judged."""
        self._advance(period)
        return self._models[OURS], self._courier

    def _least_liked(self) -> float:
        past = self.log.before(self.schedule.bounds, 0, training_folder(self.work, 0)).summary
        return self.objective.least_liked(past.minimum, past.maximum, past.mean, past.summed)

    def _answers(self, period: int, held: HeldOut, recent: Recent) -> Answers:
        if (found := self.work.load(name := f"period-{period}", Answers)) is not None:
            return found
        self._advance(period)
        with muted(), stage("Measuring"):
            ours = self._models[OURS]
            codes = Vocabulary(self.ids.items).of(ours.items.known)
            values = np.append(recent.sums[recent.best], 0)[codes]
            entrants = {name: Entrant(model) for name, model in self._models.items()}
            entrants[OURS] = Entrant(ours, self._baselines.refreshed(ours.scorer.stats, values))
            found = answers(entrants, held, self.ids, self.asked, self._courier)
            self.work.save(name, Answers, found)
        return found

    def _advance(self, period: int) -> None:
        if self._reached < (first := period - period % self.schedule.train_every):
            self._models, self._reached = {OURS: self._trained(first)}, first
            if previous := self.previous():
                self._models[PREVIOUS] = previous
        for done in range(self._reached, period):
            if not any(self._sizes[done]):
                continue
            with muted(), stage("Updates"):
                for name, model in self._models.items():
                    self._models[name] = self._updated(model, done, name)
        self._reached = period

    def _trained(self, period: int) -> TrainedModel:
        work = training_folder(self.work, period)
        self._courier.clear()
        if period:
            paths.remove(training_folder(self.work, period - self.schedule.train_every).root)
        with muted(), stage("Ingest"):
            past = self.log.before(self.schedule.bounds, period, work)
        if saved := work.finished("model"):
            model = open_model(saved.url)
        else:
            with stage(self.training):
                objective = checked_objective(self.objective, past)
                model = train_model(None, past, objective, work.url("signals"))
                if self.schedule.periods > 1:
                    save_model(model, work.url("model"), overwrite=True)
        with muted(), stage("Measuring"):
            source = Source.of_store(past, model.objective)
            self._baselines = Baselines.learn(source, model.scorer.stats, work.url("baselines"))
        return under(model, self.rules)

    def _updated(self, model: TrainedModel, period: int, name: str) -> TrainedModel:
        first = period - period % self.schedule.train_every
        folder = training_folder(self.work, first).url(f"{name}-{period}")
        paths.remove(folder)  # an attempt that was killed may have left a part of it
        if needs_merging(model.log):
            model = replace(model, log=merged(model.log, _Folder(f"{folder}/merged")))
            self._courier.fetched.clear()
        sizes, bounds = self._sizes[period], self.schedule.bounds
        batch = self.log.batch(self._active, sizes, bounds, period, model.log)
        writer, fetched = _Folder(f"{folder}/added"), self._courier.fetched
        return with_batch(model, writer, batch, _AS_THEY_ARE, folder, fetched)[0]

    @cached_property
    def ids(self) -> Ids:
        return Ids.of(self.log.whole)

    @cached_property
    def _courier(self) -> Courier:
        return Courier(self.work.url("scorers"))


def training_folder(work: Workspace, period: int) -> Workspace:
    """For the training before this period: its log, its model, and then its updates."""
    return work.within(f"training-{period}")


def under(model: TrainedModel, rules: Rules) -> TrainedModel:
    """With these rules, less any cap on a column that its catalogue has not got yet."""
    caps = {n: most for n, most in rules.max_per.items() if n in model.catalogue.column_names}
    rules = rules._replace(max_per=caps)
    return replace(model, rules=rules, allowed=rules.admit(model.items.known))


def period_means(lists: ListFigures) -> dict[str, dict[str, float | None]]:
    is_shown = lists.n_users() >= LEAST_USERS
    return {
        method: {NDCG: float(np.nanmean(values[NDCG])) if is_shown else None}
        for method, values in lists.values.items()
    }


def _seen(
    active: Active, ends: Floats, every: float, rule: HitRule, fronts: list[Integers], liked: float
) -> _Seen:
    users, _, events = active.between(*ends)
    kept, later = events.within(-np.inf, ends[0]), events.within(*ends)
    held = HeldOut.of(users, kept, later, rule)
    tried = np.flatnonzero((held.had > 0) & (held.events.counts > 0))[:_TRIAL_USERS]
    seen = None if rule.include_seen else kept.of_users(tried)
    gains = trial_gains(fronts, seen, held.liked(liked).rows(tried), rule.n_items)
    held = held.of_users(np.flatnonzero(held.events.counts)).sample()
    return _Seen(held, [len(later.items)], *decayed(events, ends, every, rule), gains)


def _merged(parts: Sequence[_Seen]) -> _Seen:
    held, rows, items, sums, gains = zip(*parts, strict=True)
    found = *summed([*zip(items, sums, strict=True)]), np.sum(gains, axis=0)
    return _Seen(HeldOut.merged(held), [*chain(*rows)], *found)
