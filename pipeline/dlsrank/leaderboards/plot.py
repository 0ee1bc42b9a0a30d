"""The top of a leaderboard, as points with their intervals."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

_LABEL_WIDTH = 40


def board_plot(board: pd.DataFrame, top: int, elo: bool) -> Figure:
    shown = board.head(top)
    places, several = np.arange(len(shown)), board["group"].max() > 1
    figure = Figure((8, 1.3 + 0.25 * len(shown)), layout="constrained")
    axes = figure.subplots()
    colors = [f"C{(group - 1) % 10}" for group in shown["group"]]
    axes.hlines(places, shown["low"], shown["high"], colors)
    axes.scatter(shown["score"], places, 20, colors)
    labels = [
        f"{_label(item)}  {f'(group {group})  ' * int(several)}{rank}"
        for item, group, rank in zip(shown["item"], shown["group"], shown["rank"], strict=True)
    ]
    axes.set_yticks(places, labels, parse_math=False)
    axes.set_ylim(len(shown) - 0.4, -0.6)
    axes.set_xlabel(f"{'Elo rating' if elo else 'score in log-odds'}, with its 95% interval")
    notes = [f"The first {top:,} of {len(board):,}."] * (top < len(board))
    axes.set_title(" ".join(notes + ["Scores compare only within a group."] * int(several)))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return figure


def _label(item: object) -> str:
    """Short, and without the control characters that would spoil an SVG file."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(item))
    return text if len(text) <= _LABEL_WIDTH else f"{text[: _LABEL_WIDTH - 3]}..."
