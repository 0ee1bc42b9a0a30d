"""The trial: a model that never saw the held-out events, and the figures of its lists on them."""

from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from dlsrank.datasets.holdout import Holdout, shortfall
from dlsrank.datasets.log.dated_filters import store_before, store_to_split
from dlsrank.datasets.options import Filters, IngestOptions
from dlsrank.errors import InputError
from dlsrank.ids import Vocabulary
from dlsrank.progress import muted, say, stage
from dlsrank.recommend.fitting.learning import survey
from dlsrank.recommend.fitting.source import Cut, Source
from dlsrank.recommend.fitting.stages import fit_scorer
from dlsrank.recommend.measuring import overview
from dlsrank.recommend.measuring.held_out import HeldOut, list_depth, measure
from dlsrank.recommend.model.model import TrainedModel
from dlsrank.recommend.objective import Objective
from dlsrank.recommend.serving.rules import Listing, Rules
from dlsrank.storage.ratings import RatingsStore
from dlsrank.storage.workspace import Workspace

_STAGE = "Measuring"


def learned_model(
    store: RatingsStore, source: Source, objective: Objective, folder: str
) -> TrainedModel:
    """A model of the `store`, with no rules yet, that has learned from a `source` of its events."""
    return TrainedModel.of(fit_scorer(source, objective, folder), store, source.least_liked)


class HoldoutTrial(NamedTuple):
    """`store` holds the `ratings`, as the `options` read them. A `date` overrides the `share`."""

    ratings: Any
    options: IngestOptions
    store: RatingsStore
    objective: Objective
    rules: Rules
    share: float
    date: Any

    def figures(self, names: list[str], work: Workspace) -> dict[str, Any]:
        """Sections of metrics.json, unless an earlier attempt left them in the workspace."""
        if work.finished(_STAGE) is None:
            holdout = self._holdout()
            store, source, held = self._divided(holdout, work)
            with stage("Training (holdout)"):
                folder = work.url("trial-signals")
                model = learned_model(store, source, self.objective, folder)

        def judge() -> dict[str, Any]:
            listing = self._listing(model, store, holdout, list_depth(names))
            figures = measure(source, model.scorer, listing, held, names, work.url("trial-scorer"))
            is_counted = store.implicit or store.summed
            described = {
                "by": self.objective.by,
                "share": self.share if self.date is None else None,
                "date": None if holdout.date is None else _iso(holdout.dates[1]),
                "ratings": figures.pop("ratings"),
                "relevant": self.objective.relevant if is_counted else source.least_liked,
                "include_seen": self.objective.include_seen,
                "rules": self.rules.described(),
            }
            rounds = overview.convergence(model.scorer)
            return {"holdout": described, **figures, "convergence": rounds}

        return work.cached(_STAGE, dict, judge)

    def _holdout(self) -> Holdout:
        objective = self.objective
        if objective.by != "date":
            return Holdout(
                "time" if objective.include_seen else objective.by, self.share, seed=objective.seed
            )
        if self.date is not None:
            return Holdout(date=self.date)
        return Holdout(date=survey(Source.of_store(self.store, objective)).date_before(self.share))

    def _divided(self, holdout: Holdout, work: Workspace) -> tuple[RatingsStore, Source, HeldOut]:
        """The store and the events to learn from, and the held-out events.

        At a date the past is ingested by itself, so that nothing later can reach the model.
        """
        whole, filters = self.store, self.options.filters
        is_filtered = filters != Filters(since=filters.since, until=filters.until)
        if holdout.date is not None and is_filtered:
            with muted():
                given = work.within("trial"), self.ratings, self.options, holdout
                whole = store_to_split(*given, all_items=True)  # a list that lacks them misses
        source = Source.of_store(whole, self.objective).without(Cut(holdout))
        tested, summary = source.held_count(), whole.summary
        events = summary.events if holdout.needs_times else summary.ratings
        if problem := shortfall(holdout, tested, events, whole.n_users, whole.has_times):
            if not tested and holdout.date is not None:
                raise InputError(problem)
            say(problem)
        if holdout.date is None:
            return whole, source, HeldOut(source)
        with muted():
            date = float(holdout.dates[1])
            past = store_before(work.within("past"), self.ratings, self.options, whole, date)
        codes = Vocabulary(past.catalogue()["item"].combine_chunks()).of(whole.item_ids())
        return past, Source.of_store(past, self.objective), HeldOut(source, codes)

    def _listing(
        self, model: TrainedModel, store: RatingsStore, holdout: Holdout, top: int
    ) -> Listing:
        allowed, names = self.rules.admit(model.items.known), model.catalogue.column_names
        is_catalogued = self.options.read.items is not None or len(allowed) > store.summary.items
        if holdout.date is None and not is_catalogued:
            # Items that occur only in held-out events would leak: each is a hit for someone.
            allowed &= model.scorer.stats.counts[: len(allowed)] > 0
        caps = {name: most for name, most in self.rules.max_per.items() if name in names}
        return replace(model, allowed=allowed, rules=Rules(max_per=caps)).listing(top)


def _iso(seconds: float) -> str:
    moment = datetime(1970, 1, 1) + timedelta(seconds=seconds)
    return moment.isoformat(" ", "seconds").removesuffix(" 00:00:00")
