"""The experiments' plots. They are `Figure` objects, so no window opens and no state is shared."""

import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from dlsrank.experiments.published import ROUNDS, series_name

_OURS, _PUBLISHED, _BAD = "#2f7fd1", "#566170", "#b3261e"
_BY_ROUNDS = zip(ROUNDS, ("#e3a21a", "#c8650a", "#7d2b12"), "v^D", strict=True)
_STYLES: dict[str, dict[str, Any]] = {
    "lsrank": {"color": "black", "linestyle": "--", "zorder": 3},
    "dlsrank": {"color": "#8792a0", "marker": "s"},
    **{series_name("dlsrank-c", n): {"color": c, "marker": m} for n, c, m in _BY_ROUNDS},
    "dlsrank-cg": {"color": _OURS, "marker": "o"},
}
_MACHINE_COLOURS = ("#17703b", "#7b4fb0", "#c2408a")
_FARTHEST_SHOWN = 1e3
_TITLE_WIDTH = 100


def cells_plot(title: str, panels: Mapping[str, pd.DataFrame]) -> Figure:
    """A line for each cell of a table: its misranking, beside the published one."""
    figure = Figure((11, 6.5), layout="constrained")
    all_axes = figure.subplots(1, len(panels), sharex=True, sharey=True)
    for axes, (name, cells) in zip(all_axes, panels.items(), strict=True):
        places = np.arange(len(cells))
        for column, shift, style in (
            ("misranking", -0.15, {"color": _OURS, "label": "measured"}),
            ("published_misranking", 0.15, {"color": _PUBLISHED, "mfc": "w", "label": "published"}),
        ):
            deviations = cells[f"{column}_deviation"].fillna(0)
            axes.errorbar(cells[column], places + shift, xerr=deviations, fmt="o", ms=5, **style)
        for place in np.flatnonzero(cells["failed"]):
            failure = "{status} in {failed} of {trials}".format(**cells.iloc[place])
            axes.text(0.01, place, failure, color=_BAD, transform=axes.get_yaxis_transform())
        axes.set_yticks(places, map(_cell_label, cells["series"], cells["machines"]))
        axes.set_ylim(len(cells) - 0.4, -0.6)
        _finish(axes, name, "misranking: mean and one deviation")
    all_axes[0].set_xlim(left=0)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    figure.suptitle(textwrap.fill(title, _TITLE_WIDTH), parse_math=False)  # it may name a file
    return figure


def limits_plot(
    title: str, machines: pd.DataFrame, rounds: pd.DataFrame, sizes: pd.DataFrame
) -> Figure:
    """A row of plots for each of the three frames, and a column for each p."""
    figure = Figure((11, 11.5), layout="constrained")
    plots = (machines, _by_machines), (rounds, _by_round), (sizes, _by_size)
    for row, (frame, draw) in zip(figure.subplots(3, 2, sharey="row"), plots, strict=True):
        for axes, (features, half) in zip(row, frame.groupby("p"), strict=True):
            draw(axes, half, f"p = {features}")
        row[1].legend(loc="upper left", bbox_to_anchor=(1, 1))
    figure.suptitle(title)
    return figure


def _by_machines(axes: Any, cells: pd.DataFrame, name: str) -> None:
    for place, (series, line) in enumerate(cells.groupby("series", sort=False)):
        style, failed = _STYLES[series], line["failed"] > 0
        if series == "lsrank":
            axes.axhline(line["misranking"].item(), label=series, **style)
            continue
        axes.plot(line["machines"], line["misranking"].mask(failed), label=series, ms=4, **style)
        counts = line.loc[failed, "machines"]
        heights = np.full(len(counts), 1.04 - 0.04 * place)
        axes.plot(counts, heights, "x", color=style["color"], transform=axes.get_xaxis_transform())
    axes.plot([], [], "x", color="black", label="diverged in a repeat")
    axes.margins(y=0.2)
    _logarithmic(axes, cells.loc[cells["series"] != "lsrank", "machines"])
    _finish(axes, f"Misranking by machines, {name}", "machines m", "misranking")


def _by_round(axes: Any, distances: pd.DataFrame, name: str) -> None:
    by_machines = distances.groupby("machines")
    for colour, (machines, paths) in zip(_MACHINE_COLOURS, by_machines, strict=True):
        for line, (method, path) in zip(("x--", "o-"), paths.groupby("method"), strict=True):
            shown = path[path["distance"] < _FARTHEST_SHOWN]
            label = f"{method}, m = {machines}"
            axes.semilogy(shown["round"], shown["distance"], line, color=colour, ms=4, label=label)
    axes.locator_params("x", integer=True)
    _finish(axes, f"Distance to LSRank, {name}", "round l", "distance in the K-norm, relative")


def _by_size(axes: Any, cells: pd.DataFrame, name: str) -> None:
    for series, line in cells.groupby("series", sort=False):
        errors = line["error"].mask(line["failed"] > 0)
        axes.plot(line["rows"], errors, label=series, ms=4, **_STYLES[series])
    direct = cells[cells["series"] == "lsrank"]
    rate = direct["error"].iloc[-1] * (direct["rows"] / direct["rows"].iloc[-1]) ** -0.25
    axes.plot(direct["rows"], rate, ":", color=_BAD, label="the theorems' best rate", zorder=4)
    _logarithmic(axes, cells["rows"])
    _finish(axes, f"Error by sample size, {name}", "training rows n", "root mean square error")


def _logarithmic(axes: Any, counts: pd.Series) -> None:
    axes.set(xscale="log", yscale="log")
    axes.set_xticks(counts.unique().tolist(), [f"{count:,}" for count in counts.unique()])
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 1.5, 2, 3, 4, 5, 7)))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()


def _finish(axes: Any, title: str, x_label: str, y_label: str = "") -> None:
    first = axes.get_subplotspec().is_first_col()
    axes.set(title=title, xlabel=x_label, ylabel=y_label if first else "")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)


def _cell_label(series: str, machines: Any) -> str:
    return series if pd.isna(machines) or machines == 1 else f"{series}, m = {machines}"
