"""The paper's study of real ratings: every method for each test reviewer, then unseen films."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias
from urllib.parse import quote

import numpy as np

from dlsrank.cluster.checks import check_shared
from dlsrank.datasets.ingest import AS_GIVEN, as_store_in, fingerprint
from dlsrank.datasets.options import IngestOptions
from dlsrank.datasets.table import Table
from dlsrank.errors import InputError
from dlsrank.progress import say, stage
from dlsrank.reviewers.panel import Panel, Thresholds, choose_panel
from dlsrank.reviewers.results import StudyResult, gather_results
from dlsrank.reviewers.submatrix import Submatrix, build_submatrix
from dlsrank.reviewers.tables import as_arrow, default_machines, film_columns
from dlsrank.reviewers.trial import Plan, Record, Trial, training_size
from dlsrank.rows import Rows
from dlsrank.storage.files import write_table
from dlsrank.storage.folders import output_folder
from dlsrank.storage.paths import Location
from dlsrank.storage.ratings import RatingsStore
from dlsrank.storage.workspace import Workspace
from dlsrank.training.fit import fit_model, settle
from dlsrank.training.settings import AUTO, Settings

Chooser: TypeAlias = Callable[[Rows, Settings], Settings]
TABLES = "tables"
_REFERENCES_PER_JUDGE = 50
_CENTERS_TO_CHOOSE_ON = 300


@dataclass(frozen=True)
class Study:
    """Each count of `machines` is run, and `dlsrank-c` with each count of `rounds`.

    With no `machines`, one count is chosen from the data. Of `settings`, the kernel, bandwidth,
    regularization, scale and tol are used. All methods share them, except that a regularization
    left as "auto" is raised for `dlsrank-c` until its rounds settle on the training rows.

    An unseen film is ranked if `min_references` of the reference reviewers rated it: by default one
    in fifty of them, and two at least.
    """

    thresholds: Thresholds = field(default_factory=Thresholds)
    repeats: int = 1
    machines: tuple[int, ...] = ()
    rounds: tuple[int, ...] = (8,)
    settings: Settings = field(default_factory=lambda: Settings(kernel="gaussian", scale=None))
    unseen: bool = True
    min_references: int | None = None
    save_tables: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        if min(self.repeats, *self.machines, *self.rounds, self.min_references or 1) < 1:
            raise InputError("--repeats, --machines, --rounds and --min-references count from 1.")


BY_DEFAULT = Study()


def study_reviewers(
    source: Any,
    out: Location,
    study: Study = BY_DEFAULT,
    options: IngestOptions = AS_GIVEN,
    *,
    overwrite: bool = False,
) -> StudyResult:
    """Run the study on any RATINGS, and write `results.csv`, `rounds.csv` and `unseen.csv`."""
    names = ["results.csv", "rounds.csv", "unseen.csv", *[TABLES] * study.save_tables]
    identity = [fingerprint(source, options), study]
    with output_folder(out, "reviewers", names, overwrite=overwrite, identity=identity) as folder:
        work = folder.workspace
        check_shared(work.root)
        store = as_store_in(work, source, options)
        tables = folder.staged(TABLES) if study.save_tables else None
        result = run_study(store, study, work, tables=tables)
        write_table(folder.staged("results.csv"), result.results)
        write_table(folder.staged("rounds.csv"), result.rounds)
        write_table(folder.staged("unseen.csv"), result.unseen)
    return result


def choose_by_validation(train: Rows, asked: Settings) -> Settings:
    """Resolve whatever is "auto" as `fit` would, on folds of the training rows."""
    return settle(Table.of(train), replace(asked, centers=_CENTERS_TO_CHOOSE_ON)).settings


def run_study(
    store: RatingsStore,
    study: Study,
    workspace: Workspace,
    *,
    choose: Chooser = choose_by_validation,
    tables: str | None = None,
) -> StudyResult:
    """Memory holds one submatrix at a time, and each finished repeat is a checkpoint.

    `choose` sees the training rows only. Tables and their splits are saved under `tables`.
    """
    panel = choose_panel(store, study.thresholds, study.seed)
    for line in panel.lines():
        say(line)
    machines = study.machines or (default_machines(training_size(min(panel.user_ratings))),)
    study = replace(study, machines=machines, settings=replace(study.settings, seed=study.seed))
    runner = _Runner(store, panel, study, workspace, choose, tables)
    records, unseen = [], []
    for user in panel.users:
        with stage(f"Reviewer {user}"):
            for repeat in range(1, study.repeats + 1):
                with stage(f"repeat {repeat}"):
                    outcome = runner.outcome(user, repeat)
                records += [{"user": user, "repeat": repeat} | row for row in outcome["records"]]
                unseen += outcome["unseen"]
    return gather_results(panel, records, unseen)


@dataclass(frozen=True)
class _Runner:
    store: RatingsStore
    panel: Panel
    study: Study
    workspace: Workspace
    choose: Chooser
    tables: str | None

    def outcome(self, user: str, repeat: int) -> dict[str, list[Record]]:
        """A repeat's records and, with the first repeat, the unseen films."""
        name = f"reviewer-{self.panel.users.index(user)}-repeat-{repeat}"
        saved = self.workspace.load(name, dict)
        if saved and not self.tables:
            return saved
        matrix = build_submatrix(self.store, self.panel, user, self.study.seed, repeat)
        trial = Trial(matrix)
        if self.tables:
            split = np.repeat(["train", "test"], [trial.train.size, trial.test.size])
            url = f"{self.tables}/user-{quote(user, safe='')}-repeat-{repeat}.parquet"
            write_table(url, as_arrow(self.store, matrix, split=split))
        if saved:
            return saved
        study = self.study
        settings = replace(self.choose(trial.train, study.settings), centers="all")
        plan = Plan(study.machines, study.rounds, study.settings.regularization == AUTO)
        records = trial.run(settings, plan, self.workspace.url("train.zarr"))
        unseen = self._unseen(matrix, settings) if study.unseen and repeat == 1 else []
        outcome = {"records": records, "unseen": unseen}
        self.workspace.save(name, dict, outcome)
        return outcome

    def _unseen(self, matrix: Submatrix, settings: Settings) -> list[Record]:
        """Train on all of the reviewer's films, and put the others in order."""
        least = self.study.min_references or max(2, self.panel.references // _REFERENCES_PER_JUDGE)
        films = matrix.unseen_films(least)
        if not len(films):
            say(f"The user {matrix.user} has seen every film with {least} reference ratings.")
            return []
        with stage("unseen films"):
            asked = replace(settings, method="dlsrank-cg", machines=AUTO, rounds=AUTO)
            scores = fit_model(Table.of(matrix.rows), asked).predict(
                matrix.opinions.features(films)
            )
        order = np.argsort(-scores, kind="stable")
        ranked = zip(film_columns(self.store, films[order]).to_pylist(), scores[order], strict=True)
        return [
            film | {"user": matrix.user, "rank": rank, "score": float(score)}
            for rank, (film, score) in enumerate(ranked, start=1)
        ]
