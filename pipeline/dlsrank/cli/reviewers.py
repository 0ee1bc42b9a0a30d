"""The commands reviewers and submatrix."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dlsrank.cli.common import Job, LogFlags, Ratings, RatingsFlags
from dlsrank.cli.flags import Flags, Given, command, flag
from dlsrank.cli.terminal import print_json, print_table, print_text
from dlsrank.reviewers.options import Study, Thresholds

if TYPE_CHECKING:
    from dlsrank.reviewers.results import StudyResult

commands = typer.Typer()
PanelFlags = Annotated[Given, Flags(Thresholds, without=["reviewers", "users"])]
_Chosen = Annotated[float | None, flag("Default: chosen on training rows.", panel="Fits")]
_FILMS_SHOWN = 5


@command(commands)
def reviewers(
    ratings: Ratings,
    out: Annotated[str, flag("The folder for results.csv, rounds.csv and unseen.csv.")],
    study: Annotated[Given, Flags(Study)],
    reading: RatingsFlags,
    job: Job,
    kernel: Annotated[str, flag("The kernel, named as for fit.", panel="Fits")] = "gaussian",
    bandwidth: _Chosen = None,
    regularization: _Chosen = None,
) -> None:
    """Rank films for the most active users as the paper does, with each of its methods.

    A threshold that you leave out takes the paper's value, adapted if the data cannot meet it. One
    that you give is never changed. An interrupted study resumes after its last finished repeat.
    """
    from dlsrank.reviewers.study import study_reviewers

    fits: Given = {"kernel": kernel, "bandwidth": bandwidth, "regularization": regularization}
    given = study | {name: value for name, value in fits.items() if value is not None}
    given |= {"options": reading.options(out), "seed": job.seed}
    with job.running(cluster=True):
        result = study_reviewers(ratings, out, overwrite=job.overwrite, **given)
    if job.json:
        print_json({"out": out, "panel": asdict(result.panel), "methods": _records(result.means())})
    else:
        _print_study(result, out)


@command(commands)
def submatrix(
    ratings: Ratings,
    user: Annotated[str, flag("The test reviewer's id.")],
    out: Annotated[str, flag("The table store to write, or a .parquet or .csv file.")],
    who: PanelFlags,
    reading: LogFlags,
    job: Job,
    machines: Annotated[
        int | None, flag("Chunks of the store. Default: one per 250 films, from 2 to 60.", min=1)
    ] = None,
) -> None:
    """Write one user's films, each described by the reference reviewers' ratings."""
    from dlsrank.reviewers.tables import LABEL, submatrix

    given = who | reading.keywords(out)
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
