"""Table 2: every method on the simulated task, beside the published figures."""

import time
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from dlsrank.estimators.ranker import Ranker
from dlsrank.experiments import published
from dlsrank.experiments.grid import AS_PUBLISHED, choose_on_grid, describe_choices
from dlsrank.experiments.outputs import Reproduction, count_repeats, experiment_folder
from dlsrank.experiments.simulation import Draw, run_draws
from dlsrank.experiments.summary import CELL_LEGEND, fits_frame, summarise
from dlsrank.progress import muted, stage
from dlsrank.reviewers.comparison import ResultRow
from dlsrank.storage.paths import Location

AUTOMATIC, TRUE_ORDER = "automatic settings", "true order"
_FIGURES = ("misranking", "noisy_misranking", "seconds", "machine_seconds")
_COLUMNS = {
    "Clean labels": "misranking",
    "Published": "published_misranking",
    "Noisy labels": "noisy_misranking",
    "Seconds": "seconds",
    "Slowest machine": "machine_seconds",
    "Published seconds": "published_seconds",
}
_WARM_UP_ROWS = 100


@dataclass(frozen=True)
class Table2Design:
    rows: int = 10_000
    machines: tuple[int, ...] = published.MACHINES
    repeats: int = published.REPEATS
    seed: int = 0


FULL, QUICK = Table2Design(), Table2Design(rows=500, machines=(3, 6, 12), repeats=1)


def reproduce_table2(
    out: Location,
    *,
    quick: bool = False,
    repeats: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> Reproduction:
    """Run every method on the paper's simulated task, and compare with its Table 2.

    Parameters
    ----------
    out : path or URL
        The folder for `table2.csv`, `results.csv`, `table2.png` and `report.html`.
        An interrupted run resumes there after its last finished draw.
    quick : bool
        Run a small form, in seconds. Its figures are not comparable with the paper's.
    repeats : int, optional
        The draws to average. The default is 10, or 1 if `quick`.
    seed : int
        Seeds the draws.
    overwrite : bool
        Replace an earlier result.

    Returns
    -------
    Reproduction
        The cells as `summary`, the fits as `results`, and the plot as a Matplotlib `figure`.

    Notes
    -----
    It runs p = 3 and 5, m = 60, 120 and 240, and l = 2, 4 and 8. A *cell* is a method and its
    count of machines. It has means over the draws, their `_deviation`, any `published_` figures,
    and how many `trials` ran and `failed`. `misranking` is against test labels without their
    noise, and `noisy_misranking` against those as drawn.

    `seconds` is all machines' work on this computer, without the grid search, though automatic
    settings include their own search. `machine_seconds` is the slowest machine's work, without
    traffic. Small machines share a task, and each is charged an equal part of it. Each time
    includes two kernel products for the residual, which the paper's method does not need. They are
    most of the time of `dlsrank`.

    Examples
    --------
    >>> found = reproduce_table2("table2", quick=True)  # doctest: +SKIP
    >>> found.summary[["series", "machines", "misranking"]]  # doctest: +SKIP
    """
    design = QUICK if quick else FULL
    design = replace(design, repeats=count_repeats(repeats, design.repeats), seed=seed)
    with experiment_folder(out, "table2", design, overwrite) as folder:
        _warm_up()
        fits = run_draws(folder.workspace, design.repeats, partial(_run_draw, design))
        found = present(fits_frame(fits), design)
        found.write(folder)
    return found


def present(results: pd.DataFrame, design: Table2Design) -> Reproduction:
    measured = summarise(results, ["p"], _FIGURES)
    panels = {
        f"p = {p}": half.merge(published.table2(p, design.machines), how="left")
        for p, half in measured.groupby("p")
    }
    full = design.rows == FULL.rows
    title = "Table 2: the simulation" + ("" if full else ", in its quick form")
    notes = [
        f"{design.rows:,} training rows and 1,000 test rows. Repeats: {design.repeats}. "
        + CELL_LEGEND,
        describe_choices(results),
        _agreement(pd.concat(panels.values(), ignore_index=True))
        if full
        else "The quick form is far smaller than the paper's, with machines of the same size. "
        "The published figures are those of m = 60, 120 and 240 on 10,000 rows.",
        "Training labels are noisy. The published figures can only be met against clean test "
        "labels: against noisy ones, no method can do better than the row 'true order'.",
        "'Seconds' is a whole fit on this computer. 'Slowest machine' is one machine's share of "
        "the work, without traffic, which is what the published times appear to be.",
    ]
    return Reproduction.of_table("table2", title, notes, results, panels, _COLUMNS)


def _warm_up() -> None:
    """Load the compiled loops, so that no timed fit does."""
    with muted():
        settings = replace(AS_PUBLISHED, bandwidth=1.0, regularization=1.0)
        Draw.of(_WARM_UP_ROWS, 1).run_methods(settings, [2])


def _run_draw(design: Table2Design, features: int, repeat: int) -> list[ResultRow]:
    draw = Draw.of(design.rows, features, design.seed, repeat)
    _, fits = draw.run_methods(choose_on_grid(draw.train), design.machines)
    lengths = np.linalg.norm(draw.test.features, axis=1)
    true_order = {"series": TRUE_ORDER, "status": "ok"} | draw.judge(lengths / 5)
    return [*fits, _automatic(draw), true_order]


def _automatic(draw: Draw) -> ResultRow:
    started = time.perf_counter()
    with stage(AUTOMATIC):
        ranker = Ranker().fit(draw.train.features, draw.train.labels)
    record = {"series": AUTOMATIC, "status": "ok", "seconds": time.perf_counter() - started}
    # It learns the labels' ranks, so its scores cannot be compared with the labels' values.
    return record | draw.judge(ranker.predict(draw.test.features)) | {"error": None}


def _agreement(summary: pd.DataFrame) -> str:
    cells = summary.dropna(subset="published_misranking")
    gaps = (cells["misranking"] - cells["published_misranking"]).abs()
    near = (gaps <= 2 * cells["published_misranking_deviation"]) & (cells["failed"] == 0)
    others = [
        "{series} at p = {p}, m = {machines}".format(**cell)
        for cell in cells[~near].to_dict("records")
    ]
    verdict = f"{near.sum()} of the {len(cells)} published cells are met within two deviations"
    return verdict + (f"; not met: {'; '.join(others)}." if others else ".")
