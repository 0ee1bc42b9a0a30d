"""The command leaderboard."""

import warnings
from typing import Annotated

import typer

from dlsrank.cli.common import Job, option, with_option_groups
from dlsrank.cli.model_options import ComparisonFlags
from dlsrank.cli.reading_options import TableFlags
from dlsrank.cli.terminal import print_json, print_table, print_text, print_warning

commands = typer.Typer()


@commands.command()
@with_option_groups
def leaderboard(
    pairs: Annotated[str, typer.Argument(help="Match results or votes, as text or Parquet.")],
    columns: ComparisonFlags,
    reading: TableFlags,
    job: Job,
    out: Annotated[str | None, option("All items, as .csv or .parquet.", metavar="FILE")] = None,
    plot: Annotated[
        str | None, option("Draw the intervals, as .png, .svg or .pdf.", metavar="FILE")
    ] = None,
    top: Annotated[int, option("How many items to print and draw.", metavar="N", min=1)] = 50,
    elo: Annotated[bool, option("Give Elo ratings, whose mean is 1000.", None, "--elo")] = False,
    prior: Annotated[
        float, option("The prior's standard deviation, in log-odds. Less shrinks scores more.")
    ] = 3.0,
    weight: Annotated[
        str | None, option("How many comparisons each row counts as.", metavar="COLUMN")
    ] = None,
) -> None:
    """Rank what was compared, from the outcomes alone, with 95% intervals."""
    from dlsrank.leaderboards.board import LeaderboardWarning, leaderboard
    from dlsrank.leaderboards.names import cautions

    given = vars(columns) | reading.keywords(out or "leaderboard")
    given.update(plot=plot, top=top, elo=elo, prior=prior, weight=weight)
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
