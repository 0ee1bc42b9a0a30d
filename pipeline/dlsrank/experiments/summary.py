"""From a row a fit to a row a cell, and from a cell to the text that a table shows."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import pandas as pd

Record: TypeAlias = dict[str, Any]
READING_PER_CELL = "A cell is a mean, with the standard deviation in brackets."


def fits_frame(records: Sequence[Record]) -> pd.DataFrame:
    """Counts stay whole numbers where some fits have none."""
    return pd.DataFrame(records).astype({"machines": "Int64", "rounds": "Int64"})


def summarise(results: pd.DataFrame, keys: Sequence[str], figures: Sequence[str]) -> pd.DataFrame:
    """Each figure's mean and deviation, for each series and count of machines within `keys`.

    A fit that `failed` has no figures, and `status` says what became of it.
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


def spread(cell: Record, figure: str, style: str = ".4f") -> str | None:
    """A mean with its deviation in brackets, as the paper writes them."""
    mean, deviation = cell[figure], cell[f"{figure}_deviation"]
    if pd.isna(mean):
        return None
    return f"{mean:{style}}" + ("" if pd.isna(deviation) else f" ({deviation:{style}})")


def misranking_text(cell: Record) -> str | None:
    """A mean over the fits that survived is no fair mean, so it never stands alone."""
    text = spread(cell, "misranking")
    if not cell["failed"]:
        return text
    failure = f"{cell['status']} in {cell['failed']} of {cell['trials']}"
    return failure if text is None else f"{failure}, else {text}"


def heading(cell: Record) -> Record:
    """The first columns of a cell's row."""
    rounds = f"{cell['rounds']:.1f}" if cell["series"] == "dlsrank-cg" else None
    machines = None if pd.isna(cell["machines"]) else int(cell["machines"])
    return {"Method": cell["series"] + (f" ({rounds} rounds)" if rounds else ""), "m": machines}
