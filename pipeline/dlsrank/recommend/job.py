"""The main job: ingest, measure on held-out ratings, train on all, and write everyone's list."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from dlsrank.arrays import Booleans
from dlsrank.cluster.checks import check_shared
from dlsrank.cluster.held import beside
from dlsrank.datasets.ingest import as_store_in, fingerprint
from dlsrank.datasets.options import IngestOptions, epoch_seconds
from dlsrank.errors import InputError
from dlsrank.evaluation.requirements import Requirement, unmet
from dlsrank.ids import Vocabulary
from dlsrank.keywords import several
from dlsrank.measures.conventions import list_names
from dlsrank.progress import say, stage, timed_stages
from dlsrank.recommend.bulk import Listed
from dlsrank.recommend.fitting.defaults import checked_objective
from dlsrank.recommend.list_files import stage_lists
from dlsrank.recommend.measuring import overview
from dlsrank.recommend.measuring.answers import PREVIOUS
from dlsrank.recommend.measuring.baselines import BASELINES
from dlsrank.recommend.measuring.breakdowns import OURS
from dlsrank.recommend.measuring.previous import Previous
from dlsrank.recommend.measuring.trial import HoldoutTrial
from dlsrank.recommend.model.id_types import IdTypes, spelled
from dlsrank.recommend.model.model import FALLBACK, LISTS, METRICS, MODEL_NAME, REPORT, TrainedModel
from dlsrank.recommend.model.stored import open_model, save_model
from dlsrank.recommend.objective import Objective
from dlsrank.recommend.options import RunOptions
from dlsrank.recommend.periods import duration_seconds
from dlsrank.recommend.serving.caps import Values
from dlsrank.recommend.serving.rules import Rules, check_top
from dlsrank.recommend.training import train_model
from dlsrank.report.page import render_report
from dlsrank.storage import paths
from dlsrank.storage.folders import OutputFolder, output_folder
from dlsrank.storage.paths import Location
from dlsrank.storage.ratings import RatingsStore
from dlsrank.storage.workspace import Workspace

_MANY_REPEATS = 0.1  # as a share of the events
_SHRUNK = 0.9  # of the events that the previous model was trained on


@dataclass(frozen=True)
class RunSettings(RunOptions):
    """The options of `dlsrank run`, checked."""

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
    def objective(self) -> Objective:
        by = self.by if self.date is None else "date"
        every = duration_seconds(self.every, "--every")
        return Objective(by, self.relevant, self.seed, self.include_seen, every)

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
    rules = Rules.of(settings.exclude_items, settings.only_items, settings.max_per)
    measuring = settings.holdout, settings.date, settings.metric_names
    listing = settings.top, rules.texts()
    identity = [fingerprint(ratings, options), settings.objective, *measuring, *listing]
    names = LISTS, FALLBACK, MODEL_NAME, METRICS, REPORT
    with (
        output_folder(out, "run", names, overwrite=overwrite, identity=identity) as folder,
        timed_stages() as seconds,
    ):
        check_shared((work := folder.workspace).root)
        store = as_store_in(work, ratings, options)
        allowed = allowed_items(store, rules)
        objective = checked_objective(settings.objective, store)
        shown = [store.user_code(user) for user in spelled(several(settings.show_user))]
        _advise(store, objective)
        measured: dict[str, Any] = {}
        previous = _previous(settings, folder)
        how = settings.metric_names, settings.holdout, settings.date, previous
        trial = HoldoutTrial(ratings, options, store, objective, rules, *how)
        final = work.url("final"), settings.top, trial.small_cut if settings.holdout else None
        train = cache(partial(train_model, ratings, store, objective, *final, held=True))
        if settings.holdout:
            measured = trial.figures(work, train)
        figures, model = means_of(measured.get("methods", {}).get(OURS, {})), None
        failures = _failures(settings, measured, previous, store)
        del previous, how, trial
        result = {**figures, "data": overview.data_shape(store), "holdout": None, **measured}
        lists = None
        if not failures:
            extras = {"rules": rules, "allowed": allowed, "figures": figures}
            model, saved = _trained(train, extras, work)
            folder.staged(MODEL_NAME, saved)
            if not settings.model_only:
                with stage("Lists"):
                    lists = stage_lists(model, folder, work.root)
            asked = overview.examples, model, list(dict.fromkeys(shown))
            result["examples"] = beside(model.scorer.signals, "examples", *asked)
        result |= {"unmet": failures, "seconds": seconds}
        result = _write_report(result, model, lists, folder)
        folder.publish(only=[METRICS, REPORT] if failures else None)
    return result


def allowed_items(store: RatingsStore, rules: Rules) -> Booleans:
    """Rules that do not suit the catalogue are refused here, before the long work."""
    catalogue = store.catalogue()
    if rules.max_per:
        Values.of(catalogue, rules.max_per)
    return rules.allowed(Vocabulary(catalogue["item"].combine_chunks()))


def _advise(store: RatingsStore, objective: Objective) -> None:
    share = store.summary.repeats / store.summary.events
    if store.summed and share >= _MANY_REPEATS and not objective.include_seen:
        say(
            f"In {share:.0%} of the events a user comes back to an item, but lists hold only items "
            "that are new to their user. To list both kinds, pass --include-seen."
        )


def _trained(
    train: Callable[[], TrainedModel], extras: dict[str, Any], work: Workspace
) -> tuple[TrainedModel, str]:
    """The model with these `extras` and with ids as text, and where it is saved."""
    fresh: list[TrainedModel] = []

    def train_and_save(url: str) -> None:
        model = replace(train(), **extras)
        fresh.append(replace(model, stamp=model.stamp.after(*model.rules.texts())))
        with stage("Saving"):
            save_model(fresh[0], url, overwrite=True)

    url = work.cached_store("Training", train_and_save).url
    return replace(fresh[0] if fresh else open_model(url), id_types=IdTypes()), url


def _previous(settings: RunSettings, folder: OutputFolder) -> Previous | None:
    """The model whose lists are in the folder, if a requirement names it."""
    if not any(requirement.reference == PREVIOUS for requirement in settings.requirements):
        return None
    if url := folder.previous(MODEL_NAME):
        return Previous.at(url)
    say("There is no previous run to compare with, so that requirement is skipped.")
    return None


def _failures(
    settings: RunSettings, measured: dict[str, Any], previous: Previous | None, store: RatingsStore
) -> list[str]:
    """A difference from the previous model that may be chance counts as none.

    A log that has shrunk gets no such benefit of the doubt, as few users make any interval wide.
    """
    means = {name: means_of(figures) for name, figures in measured.get("methods", {}).items()}
    ours, tests = means.get(OURS, {}), measured.get("differences", {}).get(PREVIOUS, {})
    wanted = [each for each in settings.requirements if previous or each.reference != PREVIOUS]
    relative = [each for each in wanted if each.reference == PREVIOUS]
    if previous and (objection := previous.objection(store)):
        refused = [f"{each.text}: {objection}" for each in relative]
        return refused + unmet([each for each in wanted if each not in relative], ours, means)
    if previous and store.recorded.events >= _SHRUNK * previous.model.trained.events:
        level = {n: ours[n] for n, test in tests.items() if test["low"] <= 0 <= test["high"]}
        for each in relative:
            if each.failure(ours, means) and not each.failure(ours, {PREVIOUS: level}):
                say(f"{each.failure(ours, means)}. That may be chance, so it passes.")
                wanted.remove(each)
    return unmet(wanted, ours, means)


def _write_report(
    result: dict[str, Any], model: TrainedModel | None, lists: Listed | None, folder: OutputFolder
) -> dict[str, Any]:
    previous = None
    if earlier := folder.previous(METRICS):
        with suppress(ValueError, TypeError):  # a damaged file only costs the comparison
            previous = dict(json.loads(paths.read_bytes(earlier)))
    result = dict(without_nan(overview.finished(result, model, previous, lists)))
    paths.write_bytes(folder.staged(METRICS), json.dumps(result, indent=2).encode())
    paths.write_bytes(folder.staged(REPORT), render_report(result).encode())
    return result


def means_of(figures: dict[str, Any]) -> dict[str, float | None]:
    return {name: without_nan(figure["mean"]) for name, figure in figures.items()}


def without_nan(value: Any) -> Any:
    """As strict JSON holds it, with null for an undefined figure."""
    return json.loads(json.dumps(value), parse_constant=lambda _: None)
