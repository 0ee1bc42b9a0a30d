"""Table 2: every method on the simulated task, beside the published figures."""

import time
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from dlsrank.estimators.ranker import Ranker
from dlsrank.experiments import published
from dlsrank.experiments.grid import AS_PUBLISHED, choose_on_grid, describe_choices
from dlsrank.experiments.outputs import (
    Reproduction,
    count_repeats,
    experiment_folder,
    resumed_draw,
)
from dlsrank.experiments.plots import cells_plot
from dlsrank.experiments.simulation import Draw, distributed_outcomes, lsrank
from dlsrank.experiments.summary import (
    READING_PER_CELL,
    Record,
    fits_frame,
    heading,
    misranking_text,
    spread,
    summarise,
)
from dlsrank.progress import muted, stage
from dlsrank.storage.paths import Location

AUTOMATIC, TRUE_ORDER = "automatic settings", "true order"
_FIGURES = ("misranking", "noisy_misranking", "seconds", "machine_seconds")
_WARM_UP_ROWS = 100


@dataclass(frozen=True)
class Design:
    rows: int = 10_000
    machines: tuple[int, ...] = published.MACHINES
    repeats: int = published.REPEATS
    seed: int = 0


FULL, QUICK = Design(), Design(rows=500, machines=(3, 6, 12), repeats=1)


def reproduce_table2(
    out: Location,
    *,
    quick: bool = False,
    repeats: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> Reproduction:
    """Write `table2.csv`, `results.csv`, `table2.png` and `report.html`. Finished draws resume."""
    design = QUICK if quick else FULL
    design = replace(design, repeats=count_repeats(repeats, design.repeats), seed=seed)
    with experiment_folder(out, "table2", design, overwrite) as folder:
        _warm_up()
        records = [
            record
            for repeat in range(1, design.repeats + 1)
            for p in published.FEATURES
            for record in resumed_draw(
                folder.workspace, p, repeat, partial(_run_draw, design, p, repeat)
            )
        ]
        found = present(fits_frame(records), design)
        found.write(folder)
    return found


def present(results: pd.DataFrame, design: Design) -> Reproduction:
    measured = summarise(results, ["p"], _FIGURES)
    panels = {
        f"p = {p}": own.merge(published.table2(p, design.machines), how="left")
        for p, own in measured.groupby("p")
    }
    summary = pd.concat(panels.values(), ignore_index=True)
    full = design.rows == FULL.rows
    title = "Table 2: the simulation" + ("" if full else ", in its quick form")
    notes = [
        f"{design.rows:,} training rows and 1,000 test rows. Repeats: {design.repeats}. "
        + READING_PER_CELL,
        describe_choices(results),
        _agreement(summary)
        if full
        else "The quick form is far smaller than the paper's, with machines of the same size. "
        "The published figures are those of m = 60, 120 and 240 on 10,000 rows.",
        "Training labels are noisy. The published figures can only be met against clean test "
        "labels: against noisy ones, even the true order does no better than its row shows.",
        "Seconds are a whole fit on this computer. The slowest machine's are one machine's share "
        "of the work, without traffic, which is what the published times appear to be.",
    ]
    tables = {name: list(map(_row, own.to_dict("records"))) for name, own in panels.items()}
    frames = {"table2": summary, "results": results}
    return Reproduction("table2", title, notes, frames, tables, cells_plot(title, panels))


def _warm_up() -> None:
    """Load the compiled loops, so that no timed fit does."""
    with muted():
        settings = replace(AS_PUBLISHED, bandwidth=1.0, regularization=1.0)
        distributed_outcomes(Draw.of(_WARM_UP_ROWS, 1), settings, [2])


def _run_draw(design: Design, features: int, repeat: int) -> list[Record]:
    draw = Draw.of(design.rows, features, design.seed, repeat)
    chosen = choose_on_grid(draw.train)
    lengths = np.linalg.norm(draw.test.features, axis=1)
    return [
        lsrank(draw, chosen).final_outcome(),
        *distributed_outcomes(draw, chosen, design.machines),
        _automatic(draw),
        {"series": TRUE_ORDER, "status": "ok"} | draw.judge(lengths / 5),
    ]


def _automatic(draw: Draw) -> Record:
    started = time.perf_counter()
    with stage(AUTOMATIC):
        ranker = Ranker().fit(draw.train.features, draw.train.labels)
    record = {"series": AUTOMATIC, "status": "ok", "seconds": time.perf_counter() - started}
    # It learns the labels' ranks, so its scores have no error on the labels' scale.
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


def _row(cell: Record) -> Record:
    return heading(cell) | {
        "Clean labels": misranking_text(cell),
        "Published": spread(cell, "published_misranking"),
        "Noisy labels": spread(cell, "noisy_misranking"),
        "Seconds": spread(cell, "seconds", ".2f"),
        "Slowest machine": spread(cell, "machine_seconds"),
        "Published seconds": spread(cell, "published_seconds"),
    }
