"""Averaging the fits into the cells of the paper's tables, and writing a cell as text."""

from collections.abc import Mapping, Sequence

import pandas as pd

from dlsrank.reviewers.comparison import ResultRow

CELL_LEGEND = "A cell is a mean, with the standard deviation in brackets."


def fits_frame(records: Sequence[ResultRow]) -> pd.DataFrame:
    """A row per fit. Machines and rounds stay whole numbers, though some rows have none."""
    return pd.DataFrame(records).astype({"machines": "Int64", "rounds": "Int64"})


def summarise(results: pd.DataFrame, keys: Sequence[str], figures: Sequence[str]) -> pd.DataFrame:
    """Each figure's mean and deviation, for each series and count of machines within `keys`.

    Fits that `failed` are left out of the figures, and `status` says how they failed.
    """
    failed = results["status"] != "ok"
    fits = results.assign(failed=failed, status=results["status"].where(failed))
    fits.loc[failed, list(figures)] = None
    order = {name: place for place, name in enumerate(results["series"].unique())}
    fits = fits.sort_values("series", key=lambda names: names.map(order), kind="stable")
    moments = {
        figure + suffix: (figure, moment)
        for figure in figures
        for suffix, moment in (("", "mean"), ("_deviation", "std"))
    }
    cells = fits.groupby([*keys, "series", "machines"], dropna=False, sort=False).agg(
        status=("status", "first"),
        trials=("failed", "size"),
        failed=("failed", "sum"),
        rounds=("rounds", "mean"),
        **moments,
    )
    return cells.fillna({"status": "ok"}).reset_index()


def spread(cell: ResultRow, figure: str) -> str | None:
    """A mean with its deviation in brackets, as the paper writes them."""
    mean, deviation = cell[figure], cell[f"{figure}_deviation"]
    style = ".2f" if figure == "seconds" else ".4f"
    if pd.isna(mean):
        return None
    return f"{mean:{style}}" + ("" if pd.isna(deviation) else f" ({deviation:{style}})")


def misranking_text(cell: ResultRow) -> str | None:
    """A mean that leaves out failed fits flatters the method, so the text counts the failures."""
    text = spread(cell, "misranking")
    if not cell["failed"]:
        return text
    failure = f"{cell['status']} in {cell['failed']} of {cell['trials']}"
    return failure if text is None else f"{failure}, else {text}"


def cell_row(cell: ResultRow, columns: Mapping[str, str]) -> ResultRow:
    """The method, the machines and then `columns`, which gives the figure under each heading."""
    rounds = f" ({cell['rounds']:.1f} rounds)" if cell["series"] == "dlsrank-cg" else ""
    machines = None if pd.isna(cell["machines"]) else int(cell["machines"])
    return {"Method": cell["series"] + rounds, "m": machines} | {
        heading: misranking_text(cell) if figure == "misranking" else spread(cell, figure)
        for heading, figure in columns.items()
    }
