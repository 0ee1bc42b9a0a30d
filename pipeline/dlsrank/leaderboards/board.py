"""`dlsrank leaderboard`: from a table of comparisons to a ranked table of items."""

import math
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Unpack

import numpy as np
import pandas as pd
import pyarrow as pa

from dlsrank.arrays import Floats
from dlsrank.errors import InputError
from dlsrank.keywords import ComparisonKeywords, with_keywords
from dlsrank.leaderboards.games import Games, tally
from dlsrank.leaderboards.intervals import standard_errors
from dlsrank.leaderboards.names import Entrants, cautions
from dlsrank.leaderboards.scores import fit_scores
from dlsrank.progress import say, stage
from dlsrank.readers.comparisons import Comparisons, Pairs
from dlsrank.readers.options import PairColumns
from dlsrank.readers.tables import Source, TableOptions, files_of
from dlsrank.storage.files import check_output_file, write_table
from dlsrank.storage.paths import Location
from dlsrank.storage.plots import check_plot, save_plot
from dlsrank.storage.privacy import as_private_as_inputs
from dlsrank.storage.workspace import scratch
from dlsrank.training.options import keeping_bad_rows

_COUNTS = ["comparisons", "wins", "draws", "losses"]
_COLUMNS = ["item", "rank", "score", "low", "high", *_COUNTS, "group"]
_Z = 1.959964  # standard errors to each side of a 95% interval
_ELO_MEAN, _ELO_UNIT = 1000, 400 / math.log(10)
_DECIMALS = 6  # so that items with the same results tie
_MOST_PLOTTED = 500


class LeaderboardWarning(UserWarning):
    """The ranks may mislead, as where groups of items never met."""


@as_private_as_inputs
def leaderboard(
    pairs: Source,
    out: Location | None = None,
    *,
    elo: bool = False,
    prior: float = 3.0,
    plot: Location | None = None,
    top: int = 50,
    seed: int = 0,
    overwrite: bool = False,
    **keywords: Unpack[ComparisonKeywords],
) -> pd.DataFrame:
    """Rank what was compared, from the outcomes alone, by Bradley-Terry scores.

    Parameters
    ----------
    pairs : path, glob or dataframe
        Match results or votes, in any of the layouts that `fit` takes as `pairs`.
    out : path, optional
        Also write the table to this .csv or .parquet file.
    elo : bool
        Give Elo ratings in place of log-odds: the mean is 1000, and 400 points are odds of 10 to 1.
    prior : float
        The standard deviation, in log-odds, of a normal prior that keeps every score finite.
    plot : path, optional
        Draw the `top` items and their intervals in this .png, .svg or .pdf file.
    top : int
        How many items the plot shows, up to 500.
    seed : int
        Seeds the intervals of more than 500 items, which are sampled.
    overwrite : bool
        Replace earlier results at `out` and `plot`.
    **keywords
        Any other option of the command, like `first`, `outcome`, `wins`, `scores` or `weight`.

    Returns
    -------
    pandas.DataFrame
        Best first: `item`, `rank`, `score`, the 95% interval from `low` to `high`, `comparisons`,
        `wins`, `draws`, `losses` and `group`. Groups never met, so each is ranked on its own, with
        a mean of 0 in log-odds, and group 1 is the largest. Equal scores share a rank. Ids are
        text from a file, and keep their type from a dataframe. The board is in memory, even if
        `pairs` is a Dask frame.

    Examples
    --------
    >>> import pandas as pd
    >>> games = pd.DataFrame({"winner": ["ash", "ash", "elm"], "loser": ["elm", "oak", "oak"]})
    >>> leaderboard(games)[["item", "rank", "comparisons"]].values.tolist()
    [['ash', 1, 2], ['elm', 2, 2], ['oak', 3, 2]]
    """
    if not 0.01 <= prior <= 1000:
        raise InputError(f"--prior is a standard deviation from 0.01 to 1000, not {prior}.")
    if top < 1:
        raise InputError(f"--top must be a count from 1, not {top}.")
    columns, options = with_keywords(keywords, PairColumns(), keeping_bad_rows(TableOptions(), out))
    if out is not None:
        check_output_file(out, overwrite, files_of(pairs), _COLUMNS)
    if plot is not None:
        check_plot(plot, overwrite)
    entrants = Entrants()
    comparisons = Comparisons(pairs, entrants, None, columns, options)
    say(comparisons.describe())
    with scratch(out) as folder:
        with stage("Reading"):
            games = tally(_results(comparisons), f"{folder}/games")
        for note in comparisons.reader.notes:
            say(note)
        with stage("Scores"):
            scores = fit_scores(games, prior**-2)
        with stage("Intervals"):
            errors = standard_errors(games, scores, prior**-2, seed)
    if elo:
        scores, errors = _ELO_MEAN + _ELO_UNIT * scores, _ELO_UNIT * errors
    ids = entrants.ids[: len(scores)]  # any later ones came only in rows that held no game
    board = _ranked(_as_given(ids, comparisons), games, scores, errors)
    if out is not None:
        write_table(out, board, overwrite=overwrite)
    if plot is not None:
        from dlsrank.leaderboards.plot import board_plot  # slow to import

        save_plot(plot, board_plot(board, min(top, _MOST_PLOTTED), elo))
    for note in cautions(board):
        warnings.warn(note, LeaderboardWarning, stacklevel=2)
    return board


def _results(comparisons: Comparisons) -> Iterator[Pairs]:
    """A share of a win counts as that share, and a win by any margin as one win."""
    for pairs in comparisons.blocks(most_copies=1):
        yield pairs if comparisons.has_shares else pairs._replace(outcomes=np.sign(pairs.outcomes))


def _as_given(ids: pa.Array, comparisons: Comparisons) -> pa.Array:
    """A frame's ids go back to their type, if it holds them all. Files keep ids as text."""
    if not comparisons.reader.files:
        kind = comparisons.reader.table_files.first.type_of(comparisons.sides[0])
        with suppress(pa.ArrowException):
            typed = ids.cast(kind.value_type if pa.types.is_dictionary(kind) else kind)
            return typed if len(typed.unique()) == len(ids) else ids
    return ids


def _ranked(ids: pa.Array, games: Games, scores: Floats, errors: Floats) -> pd.DataFrame:
    bounds = {"score": scores, "low": scores - _Z * errors, "high": scores + _Z * errors}
    counts = np.array([games.records.sum(axis=0), *games.records])
    is_whole = not (counts % 1).any() and counts.max() < 2**53
    board = pd.DataFrame(
        {"item": ids.to_pandas(), "group": games.groups}
        | {name: values.round(_DECIMALS) + 0.0 for name, values in bounds.items()}
        | dict(zip(_COUNTS, counts.astype(np.int64) if is_whole else counts, strict=True))
    )
    board = board[board["comparisons"] > 0].sort_values("item")
    sizes = board.groupby("group", sort=False).size().sort_values(ascending=False, kind="stable")
    board["group"] = sizes.index.get_indexer(board["group"]) + 1
    board["rank"] = board.groupby("group")["score"].rank("min", ascending=False).astype(np.int64)
    return board.sort_values(["group", "rank"], ignore_index=True)[_COLUMNS]
