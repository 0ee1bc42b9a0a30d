"""Table 3: the reviewer study, at the paper's thresholds or as near as the ratings allow."""

from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd

from dlsrank.arrays import Integers
from dlsrank.cluster.checks import check_shared
from dlsrank.datasets.ingest import AS_GIVEN, as_store_in, fingerprint
from dlsrank.datasets.options import IngestOptions
from dlsrank.errors import InputError
from dlsrank.experiments import published
from dlsrank.experiments.grid import AS_PUBLISHED, choose_on_grid, describe_choices
from dlsrank.experiments.outputs import Reproduction, count_repeats, experiment_folder
from dlsrank.experiments.plots import cells_plot
from dlsrank.experiments.summary import (
    READING_PER_CELL,
    Record,
    heading,
    misranking_text,
    spread,
    summarise,
)
from dlsrank.progress import say
from dlsrank.reviewers.panel import PAPER_REFERENCES, PAPER_TEST_RATINGS, Thresholds
from dlsrank.reviewers.study import Study, run_study
from dlsrank.storage.paths import Location
from dlsrank.storage.ratings import RatingsSummary

_DIVISORS = (1, 2, 4, 8, 16, 32, 64)
_QUICK_DIVISOR = 8
_LEAST_REFERENCES = 5
# The grid replaces this λ. Left as "auto", the study would raise it for dlsrank-c.
_ON_THE_GRID = replace(AS_PUBLISHED, regularization=published.PENALTIES[0])


class Design(NamedTuple):
    """The paper's thresholds and machines, all divided by `divisor`, and what each band holds."""

    divisor: int
    bands: tuple[Thresholds, ...]

    @property
    def machines(self) -> tuple[int, ...]:
        """Divided like the test reviewer's ratings, so that machines keep their size."""
        least = max(2, round(published.MACHINES[0] / self.divisor))
        return tuple(least * count // published.MACHINES[0] for count in published.MACHINES)

    @property
    def scaled(self) -> bool:
        return self.divisor > 1 or any(own.references != PAPER_REFERENCES for own in self.bands)

    def describe(self) -> str:
        bands = " and ".join(f"{own.references} from {_band_name(own)}" for own in self.bands)
        return (
            f"{'Scaled down from the' if self.scaled else 'At the'} paper's thresholds: "
            f"test reviewers have over {self.bands[0].test_ratings:,} ratings, reference reviewers "
            f"number {bands} ratings, and m = {', '.join(map(str, self.machines))}."
        )


def reproduce_table3(
    source: Any,
    out: Location,
    options: IngestOptions = AS_GIVEN,
    *,
    quick: bool = False,
    repeats: int | None = None,
    reviewers: int = 1,
    seed: int = 0,
    overwrite: bool = False,
) -> Reproduction:
    """Write `table3.csv`, `results.csv`, `table3.png` and `report.html`, from any RATINGS."""
    repeats = count_repeats(repeats, 1 if quick else published.REPEATS)
    identity = [fingerprint(source, options), quick, repeats, reviewers, seed]
    with experiment_folder(out, "table3", identity, overwrite) as folder:
        work = folder.workspace
        check_shared(work.root)
        store = as_store_in(work, source, options)
        design = design_for(store.user_counts(), reviewers, _QUICK_DIVISOR if quick else 1)
        if design is None:
            raise InputError(
                f"{store.summary.source} has too few active users for Table 3, even scaled down: "
                f"it needs {reviewers} to test, and two bands of less active ones. Give "
                "a MovieLens release, or use `dlsrank reviewers`, which adapts to any ratings."
            )
        say(design.describe())
        parts = []
        for own in design.bands:
            counts = (repeats, design.machines, published.ROUNDS)
            study = Study(own, *counts, _ON_THE_GRID, unseen=False, seed=seed)
            fits = run_study(store, study, work.within(_band_name(own)), choose=choose_on_grid)
            parts.append(fits.results.assign(band=_band_name(own)))
        found = present(pd.concat(parts, ignore_index=True), design, store.summary)
        found.write(folder)
    return found


def design_for(counts: Integers, reviewers: int, least_divisor: int) -> Design | None:
    """Halve the thresholds until there are test reviewers, and a few users in each band."""
    for divisor in _DIVISORS[_DIVISORS.index(least_divisor) :]:
        test_ratings = PAPER_TEST_RATINGS // divisor
        bands = [(low // divisor, high // divisor) for low, high in published.BANDS]
        held = [int(((low <= counts) & (counts < high)).sum()) for low, high in bands]
        if (counts > test_ratings).sum() >= reviewers and min(held) >= _LEAST_REFERENCES:
            most = PAPER_REFERENCES // least_divisor
            thresholds = (
                Thresholds(band, min(most, users), test_ratings, reviewers)
                for band, users in zip(bands, held, strict=True)
            )
            return Design(divisor, tuple(thresholds))
    return None


def present(results: pd.DataFrame, design: Design, ratings: RatingsSummary) -> Reproduction:
    series = list(map(published.series_name, results["method"], results["rounds"]))
    measured = summarise(results.assign(series=series), ["band"], ("misranking", "seconds"))
    panels = {
        f"Reference reviewers with {name} ratings": own.merge(
            published.table3(band, design.machines), how="left"
        )
        for band, (name, own) in zip(
            published.BANDS, measured.groupby("band", sort=False), strict=True
        )
    }
    title = f"Table 3's protocol{', scaled down,' if design.scaled else ''} on {ratings.source}"
    sizes = results["train_rows"]
    notes = [
        _provenance(ratings),
        design.describe(),
        f"Test reviewers: {results['user'].nunique()}. Repeats: {results['repeat'].max()}. "
        f"Training rows: {sizes.min():,} to {sizes.max():,}. {READING_PER_CELL}",
        describe_choices(results),
        "0.5 is chance. The baseline film-average orders films by their mean reference rating.",
    ]
    tables = {name: list(map(_row, own.to_dict("records"))) for name, own in panels.items()}
    frames = {"table3": pd.concat(panels.values(), ignore_index=True), "results": results}
    return Reproduction("table3", title, notes, frames, tables, cells_plot(title, panels))


def _provenance(ratings: RatingsSummary) -> str:
    """Counts can show that ratings are not ml-25m, but never that they are."""
    same = (ratings.ratings, ratings.users) == (published.ML_25M_RATINGS, published.ML_25M_USERS)
    return (
        f"Measured on {ratings.ratings:,} ratings by {ratings.users:,} users. The published "
        "figures are those of MovieLens ml-25m at m = 60, 120 and 240, "
        + ("which has the same size." if same else "and these ratings are not ml-25m.")
    )


def _band_name(thresholds: Thresholds) -> str:
    assert thresholds.band is not None
    return "{}-{}".format(*thresholds.band)


def _row(cell: Record) -> Record:
    return heading(cell) | {
        "Misranking": misranking_text(cell),
        "Published (ml-25m)": spread(cell, "published_misranking"),
        "Seconds": spread(cell, "seconds", ".2f"),
    }
