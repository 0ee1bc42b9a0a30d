"""The commands reviewers and submatrix."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dlsrank.cli.common import Job, option, with_option_groups
from dlsrank.cli.reading_options import LogFlags, Ratings, RatingsFlags
from dlsrank.cli.terminal import print_json, print_table, print_text

if TYPE_CHECKING:
    from dlsrank.reviewers.results import StudyResult

commands = typer.Typer()
_WHO = "Who takes part (left out: the paper's value, adapted if the data cannot meet it)"
_FITS = "Fits"
_FILMS_SHOWN = 5


@dataclass(frozen=True)
class PanelFlags:
    band: Annotated[
        str | None,
        option("Ratings of a reference reviewer. Paper: 500-1000.", _WHO, metavar="LOW-HIGH"),
    ] = None
    references: Annotated[
        int | None, option("Reference reviewers to draw. Paper: 500.", _WHO, min=1)
    ] = None
    test_ratings: Annotated[
        int | None, option("A test reviewer has over this many ratings. Paper: 5000.", _WHO, min=0)
    ] = None


@dataclass(frozen=True)
class StudyFlags:
    user: Annotated[list[str] | None, option("A test reviewer's id. May repeat.")] = None
    reviewers: Annotated[int | None, option("Test reviewers to draw. Default: 5.", min=1)] = None
    repeats: Annotated[int, option("Draws and splits for each test reviewer.", min=1)] = 1
    machines: Annotated[list[int] | None, option("Local machines. May repeat.", _FITS)] = None
    rounds: Annotated[
        list[int] | None, option("Rounds of dlsrank-c. May repeat. Default: 8.", _FITS)
    ] = None
    kernel: Annotated[str, option("The kernel, named as for fit.", _FITS)] = "gaussian"
    bandwidth: Annotated[float | None, option("Default: chosen on training rows.", _FITS)] = None
    regularization: Annotated[float | None, option("Default: chosen on training rows.", _FITS)] = (
        None
    )
    min_references: Annotated[
        int | None, option("Reference reviewers who must have rated an unseen film.", min=1)
    ] = None
    save_tables: Annotated[
        bool, option("Keep each table with its split, in tables/.", None, "--save-tables")
    ] = False


@commands.command()
@with_option_groups
def reviewers(
    ratings: Ratings,
    out: Annotated[str, option("The folder for results.csv, rounds.csv and unseen.csv.")],
    study: StudyFlags,
    who: PanelFlags,
    reading: RatingsFlags,
    job: Job,
) -> None:
    """Rank films for the most active users as the paper does, with each of its methods."""
    from dlsrank.reviewers.study import study_reviewers

    given = {name: value for name, value in vars(study).items() if value is not None}
    given |= vars(who) | {"options": reading.options(out), "seed": job.seed}
    with job.running(cluster=True):
        result = study_reviewers(ratings, out, overwrite=job.overwrite, **given)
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
    who: PanelFlags,
    reading: LogFlags,
    job: Job,
    machines: Annotated[int | None, option("Chunks of the store, one per machine.", min=1)] = None,
) -> None:
    """Write one user's films, each described by the reference reviewers' ratings."""
    from dlsrank.reviewers.tables import LABEL, submatrix

    given = vars(who) | reading.keywords(out)
    given.update(user=user, machines=machines)
    with job.running():
        result = submatrix(ratings, out, seed=job.seed, overwrite=job.overwrite, **given)
    chunks = f" in {result.machines} chunks" if result.machines else ""
    job.report(
        {"out": out, "label": LABEL, **asdict(result)},
        f"Wrote {out}: {result.rows:,} films{chunks}, by {result.features:,} reference reviewers. "
        f"The label is '{LABEL}'.",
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
        print_text("Some fits of dlsrank-c diverged: raise --regularization, or use dlsrank-cg.")
    print_text(f"Wrote results.csv, rounds.csv and unseen.csv in {out}")


def _records(frame: Any) -> list[dict[str, Any]]:
    return list(frame.astype(object).where(frame.notna(), None).to_dict("records"))
