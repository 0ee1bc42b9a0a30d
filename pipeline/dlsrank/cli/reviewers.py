"""The commands reviewers and submatrix."""

import re
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dlsrank.cli.common import Job, option, with_option_groups
from dlsrank.cli.ratings_options import Ratings, RatingsFlags
from dlsrank.cli.terminal import print_json, print_table, print_text
from dlsrank.errors import InputError

if TYPE_CHECKING:
    from dlsrank.reviewers.panel import Thresholds
    from dlsrank.reviewers.results import StudyResult

commands = typer.Typer()
_WHO = "Who takes part (left out: the paper's value, adapted if the data cannot meet it)"
_FITS = "Fits"
_FILMS_SHOWN = 5


@dataclass(frozen=True)
class Who:
    band: Annotated[
        str | None,
        option("Ratings of a reference reviewer. Paper: 500-1000.", _WHO, metavar="LOW-HIGH"),
    ] = None
    references: Annotated[
        int | None, option("Reference reviewers to draw. Paper: 500.", _WHO, min=1)
    ] = None
    test_ratings: Annotated[
        int | None, option("A test reviewer has more ratings. Paper: 5000.", _WHO, min=0)
    ] = None

    def thresholds(self, users: list[str], reviewers: int | None = None) -> "Thresholds":
        from dlsrank.reviewers.panel import Thresholds

        band = None
        if self.band is not None:
            if not (match := re.fullmatch(r"\s*(\d+)\s*[-,:–]\s*(\d+)\s*", self.band)):
                raise InputError(f"--band takes two counts, like 500-1000, not {self.band!r}.")
            band = int(match[1]), int(match[2])
        return Thresholds(band, self.references, self.test_ratings, reviewers, tuple(users))


@commands.command()
@with_option_groups
def reviewers(
    ratings: Ratings,
    out: Annotated[str, option("The folder for results.csv, rounds.csv and unseen.csv.")],
    who: Who,
    reading: RatingsFlags,
    job: Job,
    user: Annotated[list[str] | None, option("A test reviewer's id. May repeat.")] = None,
    reviewers: Annotated[int | None, option("Test reviewers to draw. Default: 5.", min=1)] = None,
    repeats: Annotated[int, option("Draws and splits for each test reviewer.", min=1)] = 1,
    machines: Annotated[list[int] | None, option("Local machines. May repeat.", _FITS)] = None,
    rounds: Annotated[
        list[int] | None, option("Rounds of dlsrank-c. May repeat. Default: 8.", _FITS)
    ] = None,
    kernel: Annotated[str, option("The kernel, named as for fit.", _FITS)] = "gaussian",
    bandwidth: Annotated[float | None, option("Default: chosen on training rows.", _FITS)] = None,
    regularization: Annotated[float | None, option("Default: chosen likewise.", _FITS)] = None,
    min_references: Annotated[
        int | None, option("Reference reviewers who must have rated an unseen film.", min=1)
    ] = None,
    save_tables: Annotated[
        bool, option("Keep each table with its split, in tables/.", None, "--save-tables")
    ] = False,
) -> None:
    """Rank films for the most active users as the paper does, with each of its methods."""
    from dlsrank.reviewers.study import Study, study_reviewers
    from dlsrank.training.settings import AUTO, Settings

    settings = Settings(
        kernel=kernel,
        bandwidth=AUTO if bandwidth is None else bandwidth,
        regularization=AUTO if regularization is None else regularization,
        scale=None,
    )
    study = Study(
        who.thresholds(user or [], reviewers),
        repeats,
        tuple(dict.fromkeys(machines or ())),
        tuple(dict.fromkeys(rounds or Study.rounds)),
        settings,
        min_references=min_references,
        save_tables=save_tables,
        seed=job.seed,
    )
    options = reading.options(out)
    with job.running(cluster=True):
        result = study_reviewers(ratings, out, study, options, overwrite=job.overwrite)
    if job.json:
        print_json({"out": out, "panel": asdict(result.panel), "methods": _records(result.means())})
    else:
        _print_study(result, out)


@commands.command()
@with_option_groups
def submatrix(
    ratings: Ratings,
    user: Annotated[str, option("The test reviewer's id.")],
    out: Annotated[str, option("The table store to write, or a .parquet or .csv file.")],
    who: Who,
    reading: RatingsFlags,
    job: Job,
    machines: Annotated[int | None, option("Chunks of the store, one a machine.", min=1)] = None,
) -> None:
    """Write one user's films, each described by the reference reviewers' ratings."""
    from dlsrank.reviewers.tables import LABEL, submatrix

    given = who.thresholds([user]), reading.options(out)
    with job.running():
        result = submatrix(
            ratings, out, *given, machines=machines, seed=job.seed, overwrite=job.overwrite
        )
    if job.json:
        print_json({"out": out, "label": LABEL, **asdict(result)})
        return
    chunks = f" in {result.machines} chunks" if result.machines else ""
    print_text(
        f"Wrote {out}: {result.rows:,} films{chunks}, by {result.features:,} reference reviewers. "
        f"The label is '{LABEL}'."
    )


def _print_study(result: "StudyResult", out: str) -> None:
    if len(result.unseen):
        first = result.unseen.head(_FILMS_SHOWN)
        first = first[first["user"] == first["user"].iloc[0]]
        print_text(f"Best unseen films for the user {first['user'].iloc[0]}:")
        for rank, name in zip(first["rank"], first["title"].fillna(first["item"]), strict=True):
            print_text(f"{rank:>3}  {name}")
        print_text("")
    means = result.means().dropna(axis=1, how="all")
    if not means["failed"].any():
        means = means.drop(columns="failed")
    print_table(list(means), [list(row.values()) for row in _records(means)])
    print_text("\nMisranking is the share of held-out pairs put in the wrong order; 0.5 is chance.")
    if (result.results["status"] == "diverged").any():
        print_text("dlsrank-c diverged where it failed: raise --regularization, or use dlsrank-cg.")
    print_text(f"Wrote results.csv, rounds.csv and unseen.csv in {out}")


def _records(frame: Any) -> list[dict[str, Any]]:
    return list(frame.astype(object).where(frame.notna(), None).to_dict("records"))
