"""The paper's study of real ratings: every method for each test reviewer, then unseen films."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, TypeAlias, Unpack
from urllib.parse import quote

import numpy as np

from dlsrank.cluster.checks import check_shared
from dlsrank.datasets.ingest import AS_GIVEN, as_store_in, fingerprint
from dlsrank.datasets.options import IngestOptions
from dlsrank.datasets.table import Table
from dlsrank.keywords import StudyKeywords, with_keywords
from dlsrank.progress import say, stage
from dlsrank.reviewers.comparison import ResultRow
from dlsrank.reviewers.films import Submatrix, build_submatrix
from dlsrank.reviewers.options import Study as Study
from dlsrank.reviewers.options import distinct
from dlsrank.reviewers.panel import choose_panel
from dlsrank.reviewers.results import StudyResult, gather_results
from dlsrank.reviewers.tables import as_arrow, default_machines, film_columns
from dlsrank.reviewers.trial import run_trial, split_films, training_size
from dlsrank.rows import Rows
from dlsrank.storage.files import write_table
from dlsrank.storage.folders import output_folder
from dlsrank.storage.paths import Location
from dlsrank.storage.privacy import as_private_as_inputs
from dlsrank.storage.ratings import RatingsStore
from dlsrank.storage.workspace import Workspace
from dlsrank.training.fit import fit_model, ranking_problem
from dlsrank.training.settings import AUTO, Settings

Chooser: TypeAlias = Callable[[Rows, Settings], Settings]
TABLES = "tables"
_UNSEEN_ONE_IN = 50  # by default, one in this many reference reviewers must have rated a film
_CENTERS_TO_CHOOSE_ON = 300


BY_DEFAULT = Study()


@as_private_as_inputs
def study_reviewers(
    source: Any,
    out: Location,
    study: Study = BY_DEFAULT,
    options: IngestOptions = AS_GIVEN,
    *,
    user: str | int | Sequence[str | int] | None = None,
    machines: int | Sequence[int] | None = None,
    rounds: int | Sequence[int] | None = None,
    overwrite: bool = False,
    **keywords: Unpack[StudyKeywords],
) -> StudyResult:
    """Rank films for the most active users as the paper does, with each of its methods.

    Parameters
    ----------
    source : path, dataframe or "sample"
        The ratings.
    out : path or URL
        The folder for `results.csv`, `rounds.csv` and `unseen.csv`. An interrupted study resumes
        there after its last finished repeat.
    study, options : Study and IngestOptions, optional
        The keywords below, as objects.
    user : id or list of ids, optional
        The test reviewers. By default they are drawn from the most active users.
    machines, rounds : int or list of int, optional
        The counts of local machines, and of rounds for `dlsrank-c`.
    overwrite : bool
        Replace an earlier result.
    **keywords
        The command's other options, which `Study`, `Thresholds` and `ingest` describe.

    Returns
    -------
    StudyResult
        The three files as pandas frames, `results`, `rounds` and `unseen`, and their `means()`.

    Notes
    -----
    In `results`, the `status` is "ok", "diverged", "unconverged" or "too large", and only the first
    has a `misranking`. `machine_seconds` is the slowest machine's time, summed over the rounds. One
    fit of `dlsrank-c` serves every count of rounds, and each row has the time up to its own round.
    `rounds` has each round's `objective`, `residual`, `seconds` and `bytes`. `unseen` has `user`,
    `item`, `rank`, `score` and `title`.

    Examples
    --------
    >>> result = study_reviewers("sample", "study", user=15, rounds=[2, 4])  # doctest: +SKIP
    >>> result.means()[["method", "rounds", "misranking"]]  # doctest: +SKIP
    """
    named = keywords if user is None else {**keywords, "users": user}
    study, options = with_keywords(named, study, options)
    # `Settings` has fields of these names too, which `with_keywords` would also set.
    machines, rounds = distinct(machines) or study.machines, distinct(rounds) or study.rounds
    study = replace(study, machines=machines, rounds=rounds)
    names = ["results.csv", "rounds.csv", "unseen.csv", *[TABLES] * study.save_tables]
    identity = [fingerprint(source, options), study]
    with output_folder(out, "reviewers", names, overwrite=overwrite, identity=identity) as folder:
        work = folder.workspace
        folder.check_holds_only(TABLES, "user-*-repeat-*.parquet")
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
    return ranking_problem(Table.of(train), replace(asked, centers=_CENTERS_TO_CHOOSE_ON)).settings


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
    machines = study.machines or (default_machines(training_size(min(panel.user_ratings))),)
    least = study.min_references or max(2, panel.references // _UNSEEN_ONE_IN)
    asked = replace(study.settings, seed=study.seed)

    @lru_cache(maxsize=1)
    def matrix_of(user: str, repeat: int) -> Submatrix:
        return build_submatrix(store, panel, user, study.seed, repeat)

    def run_repeat(user: str, repeat: int) -> dict[str, list[ResultRow]]:
        matrix = matrix_of(user, repeat)
        split = split_films(matrix, workspace.url("train.zarr"))
        settings = replace(choose(split.train, asked), centers="all")
        may_raise = asked.regularization == AUTO
        fits = run_trial(matrix, split, settings, machines, study.rounds, may_raise)
        wanted = study.unseen and repeat == 1
        return {
            "fits": [{"user": user, "repeat": repeat} | fit for fit in fits],
            "unseen": _rank_unseen(store, matrix, settings, least) if wanted else [],
        }

    fits, unseen = [], []
    for index, user in enumerate(panel.users):
        checkpoints = workspace.within(f"reviewer-{index}")
        with stage(f"Reviewer {user}"):
            for repeat in range(1, study.repeats + 1):
                found = checkpoints.cached(
                    f"repeat {repeat}", dict, partial(run_repeat, user, repeat)
                )
                fits += found["fits"]
                unseen += found["unseen"]
                if tables:  # Checkpoints hold no tables, so a resumed study builds them again.
                    _save_table(store, matrix_of(user, repeat), tables, repeat)
    return gather_results(panel, fits, unseen)


def _save_table(store: RatingsStore, matrix: Submatrix, folder: str, repeat: int) -> None:
    trains = np.arange(matrix.rows.size) < training_size(matrix.rows.size)
    url = f"{folder}/user-{quote(matrix.user, safe='')}-repeat-{repeat}.parquet"
    write_table(url, as_arrow(store, matrix, split=np.where(trains, "train", "test")))


def _rank_unseen(
    store: RatingsStore, matrix: Submatrix, settings: Settings, min_references: int
) -> list[ResultRow]:
    """Train on all of the reviewer's films, and put the others in order."""
    with stage("unseen films"):
        asked = replace(settings, method="dlsrank-cg", machines=AUTO, rounds=AUTO)
        model = fit_model(Table.of(matrix.rows), asked)
        scores = matrix.score_unseen(model.predict, min_references)
    if scores.empty:
        say(f"The user {matrix.user} has seen every film with {min_references} reference ratings.")
    films = film_columns(store, scores.index.to_numpy()).to_pylist()
    return [
        film | {"user": matrix.user, "rank": rank, "score": score}
        for rank, (film, score) in enumerate(zip(films, scores, strict=True), start=1)
    ]
