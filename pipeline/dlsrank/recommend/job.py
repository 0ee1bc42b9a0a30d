"""The main job: ingest, measure on held-out ratings, train on all, and write everyone's list."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, Literal

from dlsrank.arrays import Booleans
from dlsrank.cluster.checks import check_shared
from dlsrank.datasets.holdout import Holdout
from dlsrank.datasets.ingest import as_store_in, fingerprint
from dlsrank.datasets.options import IngestOptions
from dlsrank.errors import InputError
from dlsrank.evaluation.requirements import Requirement, unmet
from dlsrank.keywords import IngestKeywords
from dlsrank.measures.conventions import list_names
from dlsrank.progress import say, stage, timed_stages
from dlsrank.recommend import overview
from dlsrank.recommend.aim import Aim
from dlsrank.recommend.bulk import all_lists, fallback_list
from dlsrank.recommend.fitting import fit_scorer
from dlsrank.recommend.ids import id_texts, id_types, several
from dlsrank.recommend.measuring import BASELINES, OURS, measure
from dlsrank.recommend.model import (
    METRICS,
    MODEL_NAME,
    Items,
    TrainedModel,
    allowed_items,
    catalogue_of,
    check_top,
    item_texts,
)
from dlsrank.recommend.source import TrainingRatings
from dlsrank.report.page import render_report
from dlsrank.storage import paths
from dlsrank.storage.files import table_writer, write_table
from dlsrank.storage.folders import OutputFolder, output_folder
from dlsrank.storage.paths import Location
from dlsrank.storage.ratings import RatingsStore
from dlsrank.storage.store import open_store
from dlsrank.storage.workspace import Workspace

LISTS, FALLBACK = "recommendations.parquet", "fallback.parquet"
REPORT = "report.html"
PREVIOUS = "previous"


class RunKeywords(IngestKeywords, total=False):
    """The fields of `RunSettings`, with the options that read and filter ratings."""

    top: int
    holdout: float
    by: Literal["random", "time"]
    relevant: float | None
    exclude_items: Items
    only_items: Items | None
    model_only: bool
    require: str | Sequence[str]
    seed: int
    show_user: Any


@dataclass(frozen=True)
class RunSettings:
    """The options of `dlsrank run`, under the same names."""

    top: int = 10
    holdout: float = 0.2
    by: Literal["random", "time"] = "random"
    relevant: float | None = None
    exclude_items: Items = ()
    only_items: Items | None = None
    model_only: bool = False
    require: str | Sequence[str] = ()
    seed: int = 0
    show_user: Any = ()  # one id, or several

    def __post_init__(self) -> None:
        check_top(self.top)
        if not 0 <= self.holdout < 1:
            raise InputError(f"--holdout is a share from 0 to under 1, not {self.holdout:g}.")
        if self.requirements and not self.holdout:
            raise InputError("--require needs figures, and --holdout 0 measures none. Drop one.")

    @property
    def aim(self) -> Aim:
        return Aim(self.by, self.relevant, self.seed)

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
    aim, metrics = settings.aim, settings.metric_names
    # Files of items are read first, so that a mistyped path is refused before the long work.
    exclude, only = item_texts(settings.exclude_items, "--exclude-items"), settings.only_items
    only = None if only is None else item_texts(only, "--only-items")
    identity = [fingerprint(ratings, options), aim, settings.holdout, metrics]
    names = LISTS, FALLBACK, MODEL_NAME, METRICS, REPORT
    with (
        output_folder(out, "run", names, overwrite=overwrite, identity=identity) as folder,
        timed_stages() as seconds,
    ):
        check_shared(folder.workspace.root)
        store = as_store_in(folder.workspace, ratings, options)
        allowed = allowed_items(catalogue_of(store), exclude, only)
        check_aim(store, aim)
        shown = [store.user_code(own.as_py()) for own in id_texts(several(settings.show_user))]
        measured = _measured(store, settings, folder.workspace) if settings.holdout else {}
        means = {name: _means(own) for name, own in measured.get("methods", {}).items()}
        figures, failures = means.get(OURS, {}), _failures(settings, means, folder)
        result = {**figures, "data": overview.data_shape(store), "holdout": None, **measured}
        if not failures:
            model = train_model(store, aim, allowed, folder.workspace)
            with stage("Saving"):
                saved = replace(model, figures=figures, id_types=id_types(ratings, store))
                saved.save(folder.staged(MODEL_NAME))
            if not settings.model_only:
                _write_lists(model, settings.top, folder)
            result["convergence"] = overview.convergence(model.scorer)
            result["examples"] = overview.examples(model, dict.fromkeys(shown))
        result = dict(_without_nan(result | {"unmet": failures, "seconds": seconds}))
        paths.write_bytes(folder.staged(METRICS), json.dumps(result, indent=2).encode())
        paths.write_bytes(folder.staged(REPORT), render_report(result).encode())
        folder.publish(only=[METRICS, REPORT] if failures else None)
    return result


def check_aim(store: RatingsStore, aim: Aim) -> None:
    if aim.by == "time":
        store.require_times()
    if aim.relevant is not None and aim.relevant > store.summary.maximum:
        raise InputError(
            f"No rating in {store.summary.source} reaches --relevant {aim.relevant:g}; the highest "
            f"is {store.summary.maximum:g}. Lower it."
        )


def train_model(
    store: RatingsStore, aim: Aim, allowed: Booleans, workspace: Workspace
) -> TrainedModel:
    """Learn from all ratings. The histories are still read from `store`."""
    source = TrainingRatings(store)
    scorer = fit_scorer(source, aim, workspace.within("final"))
    chunks = [partial(source.histories, index) for index in range(store.n_chunks)]
    users = store.user_ids(), store.first_users, chunks
    return TrainedModel(scorer, catalogue_of(store), allowed, *users, aim, _least_liked(store, aim))


def _least_liked(store: RatingsStore, aim: Aim) -> float:
    return aim.least_liked(store.summary.minimum, store.summary.maximum, store.summary.mean)


def _measured(store: RatingsStore, settings: RunSettings, workspace: Workspace) -> dict[str, Any]:
    source = TrainingRatings(store, (Holdout(settings.by, settings.holdout, seed=settings.seed),))
    relevant = _least_liked(store, settings.aim)
    scorer = fit_scorer(source, settings.aim, workspace.within("trial"), " (holdout)")

    def work() -> dict[str, Any]:
        figures = measure(source, scorer, settings.metric_names, relevant)
        holdout = {
            "by": settings.by,
            "share": settings.holdout,
            "ratings": figures.pop("ratings"),
            "relevant": None if store.implicit else relevant,
        }
        return {"holdout": holdout, **figures, "convergence": overview.convergence(scorer)}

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
        tables = all_lists(model, top)
        first = next(tables)
        with table_writer(folder.staged(LISTS), first.schema) as write:
            for table in chain([first], tables):
                write(table)
        write_table(folder.staged(FALLBACK), fallback_list(model, top))


def _means(figures: dict[str, Any]) -> dict[str, float | None]:
    return {name: _without_nan(figure["mean"]) for name, figure in figures.items()}


def _without_nan(value: Any) -> Any:
    """As strict JSON holds it, with null for an undefined figure."""
    return json.loads(json.dumps(value), parse_constant=lambda _: None)
