"""Figure 1, extended until each method fails, and the two quantities that the theorems bound."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from dlsrank.arrays import Floats
from dlsrank.experiments import published
from dlsrank.experiments.grid import choose_on_grid, describe_choices
from dlsrank.experiments.outputs import Reproduction, count_repeats, experiment_folder
from dlsrank.experiments.plots import limits_plot
from dlsrank.experiments.simulation import Draw, run_draws
from dlsrank.experiments.summary import fits_frame, summarise
from dlsrank.reviewers.comparison import ResultRow, TracedFit
from dlsrank.storage.paths import Location
from dlsrank.training.settings import Settings

_BEST_RATE = -1 / 4  # of both λ and the error in Theorems 1 and 2, where r = 1
_ALLOWED_LOSS = 0.1
_TIGHT_TOL = 1e-9
_FIGURES = ("misranking", "noisy_misranking", "error")


@dataclass(frozen=True)
class Figure1Design:
    """`sizes` ends with the full size, and the smaller ones run on the first count of machines."""

    sizes: tuple[int, ...] = (312, 625, 1250, 2500, 5000, 10_000)
    machines: tuple[int, ...] = (60, 120, 240, 400, 600, 1000, 2000, 5000)
    followed_machines: tuple[int, ...] = (60, 240, 1000)
    followed_rounds: int = 10
    repeats: int = 3
    seed: int = 0


FULL = Figure1Design()
QUICK = Figure1Design((125, 500), (3, 12, 50, 125), (3, 12, 50), followed_rounds=4, repeats=1)


def reproduce_figure1(
    out: Location,
    *,
    quick: bool = False,
    repeats: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> Reproduction:
    """Measure misranking by machines, the distance to LSRank by round, and error by sample size.

    Parameters
    ----------
    out : path or URL
        The folder for `figure1.csv`, `distances.csv`, `sizes.csv`, `results.csv`, `figure1.png` and
        `report.html`. An interrupted run resumes there after its last finished draw.
    quick : bool
        Run a small form, in seconds. Its figures are not comparable with the paper's.
    repeats : int, optional
        The draws to average. The default is 3, or 1 if `quick`.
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
    The distance after round l is `‖f_l - f_D‖ / ‖f_D‖` in the kernel's norm, on the first draw,
    where `f_D` is LSRank. The error is the root mean square of `f - f_ρ` on the test rows, less its
    mean, at m = 60 and with λ in proportion to `n^(-1/4)`. That is also the theorems' best rate.

    Examples
    --------
    >>> found = reproduce_figure1("figure1", quick=True)  # doctest: +SKIP
    >>> found.summary[["series", "machines", "misranking"]]  # doctest: +SKIP
    """
    design = QUICK if quick else FULL
    design = replace(design, repeats=count_repeats(repeats, design.repeats), seed=seed)
    with experiment_folder(out, "figure1", design, overwrite, ["distances", "sizes"]) as folder:
        records = run_draws(folder.workspace, design.repeats, partial(_run_draw, design))
        fits = fits_frame([record for record in records if "distance" not in record])
        distances = pd.DataFrame([record for record in records if "distance" in record])
        found = present(fits, distances, design)
        found.write(folder)
    return found


def present(results: pd.DataFrame, distances: pd.DataFrame, design: Figure1Design) -> Reproduction:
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
    tables = {f"Misranking, p = {p}": _machine_rows(half) for p, half in by_machines.groupby("p")}
    tables["Distance to LSRank, relative, in the K-norm"] = list(_distance_rows(distances))
    tables["Error by sample size"] = list(_size_rows(by_size))
    frames = {"figure1": by_machines, "distances": distances, "sizes": by_size, "results": results}
    figure = limits_plot(title, by_machines, distances, by_size)
    return Reproduction("figure1", title, notes, frames, tables, figure)


def _run_draw(design: Figure1Design, features: int, repeat: int) -> list[ResultRow]:
    *smaller, rows = design.sizes
    draw = Draw.of(rows, features, design.seed, repeat)
    chosen = choose_on_grid(draw.train)
    direct, fits = draw.run_methods(chosen, design.machines)
    records = [{"rows": rows} | fit for fit in fits]
    for size in smaller:
        part = draw._replace(train=draw.train.take(slice(size)))
        penalty = float(chosen.regularization) * (size / rows) ** _BEST_RATE
        _, fits = part.run_methods(replace(chosen, regularization=penalty), design.machines[:1])
        records += [{"rows": size} | fit for fit in fits]
    return records + (list(_distances(design, draw, chosen, direct)) if repeat == 1 else [])


def _distances(
    design: Figure1Design, draw: Draw, chosen: Settings, direct: TracedFit
) -> Iterator[ResultRow]:
    """|f - f_D|_K / |f_D|_K after each round, where f_D is LSRank. Lemma 3 bounds this."""
    shared = replace(chosen, rounds=design.followed_rounds, tol=_TIGHT_TOL)
    target = direct.functions[0]
    for method, machines in product(("dlsrank-c", "dlsrank-cg"), design.followed_machines):
        fit = draw.comparison.fit(shared, method=method, machines=machines)
        for round, function in enumerate(fit.functions):
            distance = _norm(function - target) / _norm(target)
            yield {"method": method, "machines": machines, "round": round, "distance": distance}


def _norm(function: Floats) -> float:
    """The norm in the kernel's space, of a function held as (α, Kα)."""
    return float(np.sqrt(abs(function[0] @ function[1])))


def _machine_rows(cells: pd.DataFrame) -> list[ResultRow]:
    direct = cells["series"] == "lsrank"
    level = cells.loc[direct, "misranking"].item()
    counts = [f"m = {count:,}" for count in cells.loc[~direct, "machines"].unique()]
    rows: list[ResultRow] = [
        {"Method": "lsrank"} | dict.fromkeys(counts, f"{level:.4f}") | {"Limit": None}
    ]
    for series, line in cells[~direct].groupby("series", sort=False):
        texts = (_brief(cell, "misranking") for cell in line.to_dict("records"))
        sound = (line["failed"] == 0) & (line["misranking"] <= (1 + _ALLOWED_LOSS) * level)
        reached = line.loc[sound.cummin(), "machines"]
        limit = f"{reached.max():,}" if len(reached) else f"under {line['machines'].min():,}"
        rows.append({"Method": series} | dict(zip(counts, texts, strict=True)) | {"Limit": limit})
    return rows


def _distance_rows(distances: pd.DataFrame) -> Iterator[ResultRow]:
    last = distances["round"].max()
    shown = sorted({0, last, *(n for n in published.ROUNDS if n < last)})
    for (p, method, machines), path in distances.groupby(["p", "method", "machines"]):
        texts = dict(zip(path["round"], map("{:.1e}".format, path["distance"]), strict=True))
        row = {"Method": method, "p": p, "m": machines}
        yield row | {f"l = {round}": texts.get(round) for round in shown}


def _size_rows(cells: pd.DataFrame) -> Iterator[ResultRow]:
    ordered = cells.sort_values("p", kind="stable")
    for (p, series), line in ordered.groupby(["p", "series"], sort=False):
        texts = {f"n = {cell['rows']:,}": _brief(cell, "error") for cell in line.to_dict("records")}
        slope = None
        if not line["failed"].any():
            slope = f"{np.polyfit(np.log(line['rows']), np.log(line['error']), 1)[0]:.2f}"
        yield {"Method": series, "p": p} | texts | {"Slope": slope}


def _brief(cell: ResultRow, figure: str) -> str:
    return str(cell["status"]) if cell["failed"] else f"{cell[figure]:.4f}"
