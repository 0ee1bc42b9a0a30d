"""The command leaderboard."""

import warnings
from typing import Annotated

import typer

from dlsrank.cli.common import (
    Job,
    TableFlags,
)
from dlsrank.cli.flags import Flags, Given, command, flag
from dlsrank.cli.terminal import print_json, print_table, print_text, print_warning
from dlsrank.readers.options import PairColumns

commands = typer.Typer()


@command(commands)
def leaderboard(
    pairs: Annotated[str, typer.Argument(help="Match results or votes, as text or Parquet.")],
    columns: Annotated[Given, Flags(PairColumns)],
    reading: TableFlags,
    job: Job,
    out: Annotated[str | None, flag("All items, as .csv or .parquet.", "FILE")] = None,
    plot: Annotated[str | None, flag("Draw the intervals, as .png, .svg or .pdf.", "FILE")] = None,
    top: Annotated[
        int, flag("How many items to print, and to draw (at most 500).", "N", min=1)
    ] = 50,
    elo: Annotated[
        bool,
        flag(
            "Give Elo ratings: the mean is 1000, and a lead of 400 is odds of 10 to 1.",
            names=["--elo"],
        ),
    ] = False,
    prior: Annotated[
        float, flag("The prior's standard deviation, in log-odds. Less shrinks scores more.")
    ] = 3.0,
) -> None:
    """Rank what was compared, from the outcomes alone, with 95% intervals."""
    from dlsrank.leaderboards.board import LeaderboardWarning, leaderboard
    from dlsrank.leaderboards.names import cautions

    given = columns | reading.keywords(out or "leaderboard")
    given.update(plot=plot, top=top, elo=elo, prior=prior)
    with job.running(), warnings.catch_warnings(action="ignore", category=LeaderboardWarning):
        board = leaderboard(pairs, out, seed=job.seed, overwrite=job.overwrite, **given)
    for note in cautions(board):
        print_warning(note)
    if job.json:
        print_json({"items": board.to_dict("records"), "out": out, "plot": plot})
        return
    shown = board.head(top).drop(columns=["group"] if board["group"].max() == 1 else [])
    if elo:
        shown = shown.assign(**shown[["score", "low", "high"]].round().astype(int))
    print_table(list(shown), shown.itertuples(index=False))
    if out:
        print_text(f"Wrote {len(board):,} items to {out}")
    elif top < len(board):
        print_text(f"These are {top:,} of {len(board):,} items. --out FILE writes them all.")
    if plot:
        print_text(f"Drew the plot in {plot}")
