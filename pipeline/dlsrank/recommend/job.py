"""The main job: ingest, measure on held-out ratings, train on all, and write everyone's list."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from itertools import chain
from typing import Any

from dlsrank.arrays import Booleans
from dlsrank.cluster.checks import check_shared
from dlsrank.cluster.handover import for_workers
from dlsrank.datasets.dated_filters import store_to_split
from dlsrank.datasets.holdout import Holdout, shortfall
from dlsrank.datasets.ingest import as_store_in, fingerprint
from dlsrank.datasets.options import Date, Filters, IngestOptions, epoch_seconds
from dlsrank.errors import InputError
from dlsrank.evaluation.requirements import Requirement, unmet
from dlsrank.keywords import IngestKeywords
from dlsrank.measures.conventions import list_names
from dlsrank.progress import muted, say, stage, timed_stages
from dlsrank.recommend import overview
from dlsrank.recommend.aim import Aim, By
from dlsrank.recommend.bulk import all_lists, fallback_list
from dlsrank.recommend.fitting import fit_scorer
from dlsrank.recommend.ids import IdTypes, id_texts, id_types, several
from dlsrank.recommend.learning import survey
from dlsrank.recommend.measuring import BASELINES, OURS, measure
from dlsrank.recommend.model import (
    METRICS,
    MODEL_NAME,
    Items,
    TrainedModel,
    allowed_items,
    check_top,
    item_texts,
)
from dlsrank.recommend.source import Cut, Source
from dlsrank.report.page import render_report
from dlsrank.storage import paths
from dlsrank.storage.files import table_writer, write_table
from dlsrank.storage.folders import OutputFolder, output_folder
from dlsrank.storage.paths import Location
from dlsrank.storage.ratings import RatingsStore
from dlsrank.storage.store import move_store, open_store
from dlsrank.storage.workspace import Workspace

LISTS, FALLBACK = "recommendations.parquet", "fallback.parquet"
REPORT = "report.html"
PREVIOUS = "previous"


class RunKeywords(IngestKeywords, total=False):
    """The fields of `RunSettings`, with the options that read and filter ratings."""

    top: int
    holdout: float
    by: By
    relevant: float | None
    exclude_items: Items
    only_items: Items | None
    model_only: bool
    require: str | Sequence[str]
    seed: int
    show_user: Any
    date: Date | None
    include_seen: bool


@dataclass(frozen=True)
class RunSettings:
    """The options of `dlsrank run`, under the same names."""

    top: int = 10
    holdout: float = 0.2
    by: By = "random"
    relevant: float | None = None
    exclude_items: Items = ()
    only_items: Items | None = None
    model_only: bool = False
    require: str | Sequence[str] = ()
    seed: int = 0
    show_user: Any = ()  # one id, or several
    date: Date | None = None
    include_seen: bool = False

    def __post_init__(self) -> None:
        check_top(self.top)
        object.__setattr__(self, "date", epoch_seconds(self.date, "--date"))
        if not 0 <= self.holdout < 1:
            raise InputError(f"--holdout is a share from 0 to under 1, not {self.holdout:g}.")
        if self.requirements and not self.holdout:
            raise InputError("--require needs figures, and --holdout 0 measures none. Drop one.")
        if self.date is not None and self.holdout != RunSettings.holdout:
            raise InputError("--date decides what is measured on, so leave out --holdout.")

    @property
    def aim(self) -> Aim:
        by = self.by if self.date is None else "date"
        return Aim(by, self.relevant, self.seed, self.include_seen)

    @property
    def requirements(self) -> list[Requirement]:
        return [Requirement.parse(text, (*BASELINES, PREVIOUS)) for text in several(self.require)]

    @property
    def metric_names(self) -> list[str]:
        required = [requirement.metric for requirement in self.requirements]
        return list(dict.fromkeys(["misranking", *list_names(10), "coverage@10", *required]))


def run_job(
    ratings: Any,
    out: Location,
    settings: RunSettings,
    options: IngestOptions,
    overwrite: bool,
) -> dict[str, Any]:
    """Returns what it saves as metrics.json.

    If that lists any `unmet` requirement, only the figures and the report were replaced.
    """
    # Files of items are read first, so that a mistyped path is refused before the long work.
    exclude, only = item_texts(settings.exclude_items, "--exclude-items"), settings.only_items
    only = None if only is None else item_texts(only, "--only-items")
    measuring = settings.holdout, settings.date, settings.metric_names
    identity = [fingerprint(ratings, options), settings.aim, *measuring, exclude, only]
    names = LISTS, FALLBACK, MODEL_NAME, METRICS, REPORT
    with (
        output_folder(out, "run", names, overwrite=overwrite, identity=identity) as folder,
        timed_stages() as seconds,
    ):
        check_shared((work := folder.workspace).root)
        store = as_store_in(work, ratings, options)
        allowed, aim = allowed_items(store.catalogue(), exclude, only), settled(settings.aim, store)
        shown = [store.user_code(own.as_py()) for own in id_texts(several(settings.show_user))]
        measured: dict[str, Any] = {}
        if settings.holdout:
            holdout = _holdout(store, settings, aim)
            trial = _trial_store(ratings, options, holdout, work) or store
            measured = _measured(trial, holdout, settings, aim, work)
        means = {name: _means(own) for name, own in measured.get("methods", {}).items()}
        figures, failures, model = means.get(OURS, {}), _failures(settings, means, folder), None
        result = {**figures, "data": overview.data_shape(store), "holdout": None, **measured}
        if not failures:
            labels = {"figures": figures, "id_types": id_types(ratings, store)}
            model, saved = _trained(store, aim, allowed, labels, work)
            if not settings.model_only:
                _write_lists(model, settings.top, folder)
            result["examples"] = overview.examples(model, dict.fromkeys(shown))
        lists = None if failures or settings.model_only else folder.staged(LISTS)
        result |= {"unmet": failures, "seconds": seconds}
        result = _write_report(result, model, lists, folder)
        if not failures:
            move_store(saved, folder.staged(MODEL_NAME))
        folder.publish(only=[METRICS, REPORT] if failures else None)
    return result


def settled(aim: Aim, store: RatingsStore) -> Aim:
    """The aim, once it is known to suit the data. Coming back to an item is a matter of dates."""
    if aim.by != "random":
        store.require_times()
    if aim.relevant is not None and aim.relevant > store.summary.maximum:
        raise InputError(
            f"No rating in {store.summary.source} reaches --relevant {aim.relevant:g}; the highest "
            f"is {store.summary.maximum:g}. Lower it."
        )
    is_dated = aim.include_seen and aim.by == "random" and store.has_times
    return replace(aim, by="date") if is_dated else aim


def train_model(store: RatingsStore, aim: Aim, allowed: Booleans, folder: str) -> TrainedModel:
    """Learn from all ratings. The users' events are still read from `store`."""
    source = Source.of_store(store, aim)
    chunks = [partial(store.events, index) for index in range(store.n_chunks)]
    users = store.user_ids(), store.first_users, chunks
    scorer = fit_scorer(source, aim, folder)
    return TrainedModel(scorer, store.catalogue(), allowed, *users, source.least_liked)


def _trained(
    store: RatingsStore, aim: Aim, allowed: Booleans, labels: dict[str, Any], work: Workspace
) -> tuple[TrainedModel, str]:
    """The model, with ids as text, and where it is saved. `labels` are further fields to save."""
    fresh: list[TrainedModel] = []

    def train(url: str) -> None:
        fresh.append(train_model(store, aim, allowed, work.url("final")))
        with stage("Saving"):
            replace(fresh[0], **labels).save(url, overwrite=True)

    url = work.cached_store("Training", train).url
    return fresh[0] if fresh else replace(TrainedModel.open(url), id_types=IdTypes()), url


def _trial_store(
    ratings: Any, options: IngestOptions, holdout: Holdout, work: Workspace
) -> RatingsStore | None:
    """The ratings filtered by what came before the date alone, if that makes a difference."""
    filters = options.filters
    if holdout.date is None or filters == Filters(since=filters.since, until=filters.until):
        return None
    with muted():
        return store_to_split(work.within("trial"), ratings, options, holdout)


def _holdout(store: RatingsStore, settings: RunSettings, aim: Aim) -> Holdout:
    if aim.by != "date":
        return Holdout("time" if aim.include_seen else aim.by, settings.holdout, seed=aim.seed)
    if settings.date is not None:
        return Holdout(date=settings.date)
    return Holdout(date=survey(Source.of_store(store, aim)).date_before(settings.holdout))


def _measured(
    store: RatingsStore, holdout: Holdout, settings: RunSettings, aim: Aim, workspace: Workspace
) -> dict[str, Any]:
    source = Source.of_store(store, aim).without(Cut(holdout))
    if workspace.finished("Measuring") is None:
        tested = source.held_count()
        if problem := shortfall(
            holdout, tested, store.summary.events, store.n_users, store.has_times
        ):
            if not tested and holdout.date is not None:
                raise InputError(problem)
            say(problem)
        with stage("Training (holdout)"):
            scorer = fit_scorer(source, aim, workspace.url("trial-signals"))

    def work() -> dict[str, Any]:
        figures = measure(source, scorer, settings.metric_names, workspace.url("trial-scorer"))
        described = {
            "by": aim.by,
            "share": settings.holdout if settings.date is None else None,
            "date": None if holdout.date is None else _iso(holdout.dates[1]),
            "ratings": figures.pop("ratings"),
            "relevant": aim.relevant if store.implicit or store.summed else source.least_liked,
            "include_seen": aim.include_seen,
        }
        return {"holdout": described, **figures, "convergence": overview.convergence(scorer)}

    return workspace.cached("Measuring", dict, work)


def _failures(settings: RunSettings, means: dict[str, Any], folder: OutputFolder) -> list[str]:
    """The previous run is the one whose lists are in the folder, never one that failed."""
    requirements = settings.requirements
    if any(requirement.reference == PREVIOUS for requirement in requirements):
        if earlier := folder.previous(MODEL_NAME):
            means = means | {PREVIOUS: open_store(earlier).attributes["figures"]}
        else:
            say("There is no previous run to compare with, so that requirement is skipped.")
            requirements = [wanted for wanted in requirements if wanted.reference != PREVIOUS]
    return unmet(requirements, means.get(OURS, {}), means)


def _write_lists(model: TrainedModel, top: int, folder: OutputFolder) -> None:
    with stage("Lists"):
        tables = all_lists(model, top, for_workers(folder.workspace.url("scorer")))
        first = next(tables)
        with table_writer(folder.staged(LISTS), first.schema) as write:
            for table in chain([first], tables):
                write(table)
        write_table(folder.staged(FALLBACK), fallback_list(model, top))


def _write_report(
    result: dict[str, Any], model: TrainedModel | None, lists: str | None, folder: OutputFolder
) -> dict[str, Any]:
    previous = None
    if earlier := folder.previous(METRICS):
        with suppress(ValueError, TypeError):  # a damaged file only costs the comparison
            previous = dict(json.loads(paths.read_bytes(earlier)))
    result = dict(_without_nan(overview.finished(result, model, previous, lists)))
    paths.write_bytes(folder.staged(METRICS), json.dumps(result, indent=2).encode())
    paths.write_bytes(folder.staged(REPORT), render_report(result).encode())
    return result


def _iso(seconds: float) -> str:
    moment = datetime(1970, 1, 1) + timedelta(seconds=seconds)
    return moment.isoformat(" ", "seconds").removesuffix(" 00:00:00")


def _means(figures: dict[str, Any]) -> dict[str, float | None]:
    return {name: _without_nan(figure["mean"]) for name, figure in figures.items()}


def _without_nan(value: Any) -> Any:
    """As strict JSON holds it, with null for an undefined figure."""
    return json.loads(json.dumps(value), parse_constant=lambda _: None)
