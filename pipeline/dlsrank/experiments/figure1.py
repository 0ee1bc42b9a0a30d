"""Figure 1, carried to each method's limit, and the two quantities that the theorems bound."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from dlsrank.experiments import published
from dlsrank.experiments.grid import choose_on_grid, describe_choices
from dlsrank.experiments.outputs import (
    Reproduction,
    count_repeats,
    experiment_folder,
    resumed_draw,
)
from dlsrank.experiments.plots import limits_plot
from dlsrank.experiments.simulation import Draw, Path, distributed_outcomes, lsrank
from dlsrank.experiments.summary import Record, fits_frame, summarise
from dlsrank.storage.paths import Location
from dlsrank.training.settings import Settings

_BEST_RATE = -1 / 4  # of both λ and the error in Theorems 1 and 2, where r = 1
_ALLOWED_LOSS = 0.1
_TIGHT_TOL = 1e-9
_FIGURES = ("misranking", "noisy_misranking", "error")


@dataclass(frozen=True)
class Design:
    """`sizes` ends with the full size, and the smaller ones run on the first count of machines."""

    sizes: tuple[int, ...] = (312, 625, 1250, 2500, 5000, 10_000)
    machines: tuple[int, ...] = (60, 120, 240, 400, 600, 1000, 2000, 5000)
    followed_machines: tuple[int, ...] = (60, 240, 1000)
    followed_rounds: int = 10
    repeats: int = 3
    seed: int = 0


FULL = Design()
QUICK = Design((125, 500), (3, 12, 50, 125), (3, 12, 50), followed_rounds=4, repeats=1)


def reproduce_figure1(
    out: Location,
    *,
    quick: bool = False,
    repeats: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> Reproduction:
    """Write `figure1.csv`, `distances.csv`, `sizes.csv`, `results.csv`, the plot and the page."""
    design = QUICK if quick else FULL
    design = replace(design, repeats=count_repeats(repeats, design.repeats), seed=seed)
    with experiment_folder(out, "figure1", design, overwrite, ["distances", "sizes"]) as folder:
        records = [
            record
            for repeat, p in product(range(1, design.repeats + 1), published.FEATURES)
            for record in resumed_draw(
                folder.workspace, p, repeat, partial(_run_draw, design, p, repeat)
            )
        ]
        fits = fits_frame([record for record in records if "distance" not in record])
        distances = pd.DataFrame([record for record in records if "distance" in record])
        found = present(fits, distances, design)
        found.write(folder)
    return found


def present(results: pd.DataFrame, distances: pd.DataFrame, design: Design) -> Reproduction:
    rows, least = design.sizes[-1], design.machines[0]
    cells = summarise(results, ["p", "rows"], _FIGURES)
    by_machines = cells[cells["rows"] == rows]
    by_size = cells[cells["machines"] <= least].sort_values("rows", kind="stable")
    title = "Figure 1: how far each method goes"
    title += "" if design.sizes == FULL.sizes else ", in its quick form"
    notes = [
        f"{rows:,} training rows with noisy labels, and 1,000 test rows with clean ones. "
        f"Repeats: {design.repeats}. Figures are means, and distances are those of the first draw.",
        describe_choices(results[results["rows"] == rows]),
        f"A method's limit is the largest m up to which no draw diverged and its misranking stayed "
        f"within {_ALLOWED_LOSS:.0%} of LSRank's.",
        f"Sample sizes run on {least} machines, with λ in proportion to n^(-1/4). The error is "
        "against the clean labels, and the best slope that Theorems 1 and 2 promise is -0.25.",
    ]
    tables = {f"Misranking, p = {p}": _machine_rows(own) for p, own in by_machines.groupby("p")}
    tables["Distance to LSRank, relative, in the K-norm"] = list(_distance_rows(distances))
    tables["Error by sample size"] = list(_size_rows(by_size))
    frames = {"figure1": by_machines, "distances": distances, "sizes": by_size, "results": results}
    figure = limits_plot(title, by_machines, distances, by_size)
    return Reproduction("figure1", title, notes, frames, tables, figure)


def _run_draw(design: Design, features: int, repeat: int) -> list[Record]:
    *smaller, rows = design.sizes
    draw = Draw.of(rows, features, design.seed, repeat)
    chosen = choose_on_grid(draw.train)
    direct = lsrank(draw, chosen)
    fits = [direct.final_outcome(), *distributed_outcomes(draw, chosen, design.machines)]
    records = [{"rows": rows} | fit for fit in fits]
    for size in smaller:
        part = draw._replace(train=draw.train.take(slice(size)))
        penalty = float(chosen.regularization) * (size / rows) ** _BEST_RATE
        asked = replace(chosen, regularization=penalty)
        fits = [lsrank(part, asked).final_outcome()]
        fits += distributed_outcomes(part, asked, design.machines[:1])
        records += [{"rows": size} | fit for fit in fits]
    return records + (list(_follow(design, draw, chosen, direct)) if repeat == 1 else [])


def _follow(design: Design, draw: Draw, chosen: Settings, direct: Path) -> Iterator[Record]:
    """Lemma 3 speaks of the rounds on one sample."""
    shared = replace(chosen, rounds=design.followed_rounds, tol=_TIGHT_TOL)
    for method, machines in product(("dlsrank-c", "dlsrank-cg"), design.followed_machines):
        path = Path(draw, replace(shared, method=method, machines=machines))
        for record in path.distances(direct.functions[0]):
            yield {"method": method, "machines": machines} | record


def _machine_rows(cells: pd.DataFrame) -> list[Record]:
    direct = cells["series"] == "lsrank"
    level = cells.loc[direct, "misranking"].item()
    counts = [f"m = {count:,}" for count in cells.loc[~direct, "machines"].unique()]
    rows: list[Record] = [
        {"Method": "lsrank"} | dict.fromkeys(counts, f"{level:.4f}") | {"Limit": None}
    ]
    for series, own in cells[~direct].groupby("series", sort=False):
        texts = (_brief(cell, "misranking") for cell in own.to_dict("records"))
        sound = (own["failed"] == 0) & (own["misranking"] <= (1 + _ALLOWED_LOSS) * level)
        reached = own.loc[sound.cummin(), "machines"]
        limit = f"{reached.max():,}" if len(reached) else f"under {own['machines'].min():,}"
        rows.append({"Method": series} | dict(zip(counts, texts, strict=True)) | {"Limit": limit})
    return rows


def _distance_rows(distances: pd.DataFrame) -> Iterator[Record]:
    last = distances["round"].max()
    shown = sorted({0, last, *(n for n in published.ROUNDS if n < last)})
    for (p, method, machines), own in distances.groupby(["p", "method", "machines"]):
        texts = dict(zip(own["round"], map("{:.1e}".format, own["distance"]), strict=True))
        row = {"Method": method, "p": p, "m": machines}
        yield row | {f"l = {round}": texts.get(round) for round in shown}


def _size_rows(cells: pd.DataFrame) -> Iterator[Record]:
    for (p, series), own in cells.sort_values("p", kind="stable").groupby(
        ["p", "series"], sort=False
    ):
        texts = {f"n = {cell['rows']:,}": _brief(cell, "error") for cell in own.to_dict("records")}
        slope = None
        if not own["failed"].any():
            slope = f"{np.polyfit(np.log(own['rows']), np.log(own['error']), 1)[0]:.2f}"
        yield {"Method": series, "p": p} | texts | {"Slope": slope}


def _brief(cell: Record, figure: str) -> str:
    return str(cell["status"]) if cell["failed"] else f"{cell[figure]:.4f}"
