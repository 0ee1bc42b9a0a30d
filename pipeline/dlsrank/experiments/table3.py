"""Table 3: the reviewer study, at the paper's thresholds or as near as the ratings allow."""

from dataclasses import replace
from typing import Any, NamedTuple, Unpack

import pandas as pd

from dlsrank.arrays import Integers
from dlsrank.cluster.checks import check_shared
from dlsrank.datasets.ingest import AS_GIVEN, as_store_in, fingerprint
from dlsrank.datasets.options import IngestOptions
from dlsrank.datasets.taste_model import FULL_RATINGS, FULL_USERS
from dlsrank.errors import InputError
from dlsrank.experiments import published
from dlsrank.experiments.grid import AS_PUBLISHED, choose_on_grid, describe_choices
from dlsrank.experiments.outputs import Reproduction, count_repeats, experiment_folder
from dlsrank.experiments.summary import CELL_LEGEND, summarise
from dlsrank.keywords import StudyIngestKeywords, with_keywords
from dlsrank.progress import say
from dlsrank.reviewers.panel import PAPER_REFERENCES, PAPER_TEST_RATINGS, Thresholds, in_band
from dlsrank.reviewers.study import Study, run_study
from dlsrank.storage.paths import Location
from dlsrank.storage.privacy import as_private_as_inputs
from dlsrank.storage.ratings import RatingsSummary

_COLUMNS = {
    "Misranking": "misranking",
    "Published (ml-25m)": "published_misranking",
    "Seconds": "seconds",
}
_DIVISORS = (1, 2, 4, 8, 16, 32, 64)
_QUICK_DIVISOR = 8
_LEAST_REFERENCES = 5


class Table3Design(NamedTuple):
    """The paper's thresholds divided by `divisor`, for each band of reference reviewers."""

    divisor: int
    bands: tuple[Thresholds, ...]

    @property
    def machines(self) -> tuple[int, ...]:
        """Divided like the test reviewer's ratings, so that machines keep their size."""
        least = max(2, round(published.MACHINES[0] / self.divisor))
        return tuple(least * count // published.MACHINES[0] for count in published.MACHINES)

    @property
    def scaled(self) -> bool:
        return self.divisor > 1 or any(band.references != PAPER_REFERENCES for band in self.bands)

    def describe(self) -> str:
        bands = " and ".join(f"{band.references} from {_band_name(band)}" for band in self.bands)
        return (
            f"{'Scaled down from the' if self.scaled else 'At the'} paper's thresholds: "
            f"test reviewers have over {self.bands[0].test_ratings:,} ratings, reference reviewers "
            f"number {bands} ratings, and m = {', '.join(map(str, self.machines))}."
        )


@as_private_as_inputs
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
    **keywords: Unpack[StudyIngestKeywords],
) -> Reproduction:
    """Run the reviewer study at the paper's thresholds, and compare with its Table 3.

    Parameters
    ----------
    source : path, dataframe or "sample"
        The ratings. The paper used ml-25m. On fewer ratings, its thresholds are scaled down.
    out : path or URL
        The folder for `table3.csv`, `results.csv`, `table3.png` and `report.html`.
        An interrupted run resumes there after its last finished draw.
    options : IngestOptions, optional
        The keywords below, as an object.
    quick : bool
        Run a small form, in seconds. Its figures are not comparable with the paper's.
    repeats : int, optional
        The draws to average. The default is 10, or 1 if `quick`.
    reviewers : int
        How many test reviewers to draw.
    seed : int
        Seeds the draws.
    overwrite : bool
        Replace an earlier result.
    **keywords
        How to read and filter the ratings, as for `ingest`.

    Returns
    -------
    Reproduction
        The cells as `summary`, the fits as `results`, and the plot as a Matplotlib `figure`.

    Notes
    -----
    A test reviewer has over 5,000 ratings. The 500 reference reviewers have 500 to 1,000, and then
    1,000 to 1,500. If the data is too small, the thresholds and the counts of machines are halved
    until there is a test reviewer and each band holds five users. A band of under 500 is used
    whole. Unlike `study_reviewers`, this never raises λ to stop `dlsrank-c` from diverging.

    Examples
    --------
    >>> found = reproduce_table3("sample", "table3", quick=True)  # doctest: +SKIP
    >>> found.summary[["series", "machines", "misranking"]]  # doctest: +SKIP
    """
    (options,) = with_keywords(keywords, options)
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
        # The grid replaces this λ. Left as "auto", the study would raise it for dlsrank-c.
        asked = replace(AS_PUBLISHED, regularization=published.PENALTIES[0])
        parts = []
        counts = repeats, design.machines, published.ROUNDS
        for band in design.bands:
            study, name = Study(band, *counts, asked, unseen=False, seed=seed), _band_name(band)
            fits = run_study(store, study, work.within(name), choose=choose_on_grid)
            parts.append(fits.results.assign(band=name))
        found = present(pd.concat(parts, ignore_index=True), design, store.summary)
        found.write(folder)
    return found


def design_for(counts: Integers, reviewers: int, least_divisor: int) -> Table3Design | None:
    """Halve the thresholds until there are test reviewers, and a few users in each band."""
    for divisor in _DIVISORS[_DIVISORS.index(least_divisor) :]:
        test_ratings = PAPER_TEST_RATINGS // divisor
        bands = [(low // divisor, high // divisor) for low, high in published.BANDS]
        held = [int(in_band(counts, band).sum()) for band in bands]
        if (counts > test_ratings).sum() >= reviewers and min(held) >= _LEAST_REFERENCES:
            most = PAPER_REFERENCES // least_divisor
            thresholds = (
                Thresholds(band, min(most, users), test_ratings, reviewers)
                for band, users in zip(bands, held, strict=True)
            )
            return Table3Design(divisor, tuple(thresholds))
    return None


def present(results: pd.DataFrame, design: Table3Design, ratings: RatingsSummary) -> Reproduction:
    series = list(map(published.series_name, results["method"], results["rounds"]))
    measured = summarise(results.assign(series=series), ["band"], ("misranking", "seconds"))
    panels = {}
    halves = measured.groupby("band", sort=False)
    for band, (name, half) in zip(published.BANDS, halves, strict=True):
        cells = half.merge(published.table3(band, design.machines), how="left")
        panels[f"Reference reviewers with {name} ratings"] = cells
    title = f"Table 3's protocol{', scaled down,' if design.scaled else ''} on {ratings.source}"
    sizes = results["train_rows"]
    notes = [
        _provenance(ratings),
        design.describe(),
        f"Test reviewers: {results['user'].nunique()}. Repeats: {results['repeat'].max()}. "
        f"Training rows: {sizes.min():,} to {sizes.max():,}. {CELL_LEGEND}",
        describe_choices(results),
        "0.5 is chance. The baseline film-average orders films by their mean reference rating.",
    ]
    return Reproduction.of_table("table3", title, notes, results, panels, _COLUMNS)


def _provenance(ratings: RatingsSummary) -> str:
    """Counts can show that ratings are not ml-25m, but never that they are."""
    same = (ratings.ratings, ratings.users) == (FULL_RATINGS, FULL_USERS)
    return (
        f"Measured on {ratings.ratings:,} ratings by {ratings.users:,} users. The published "
        "figures are those of MovieLens ml-25m at m = 60, 120 and 240, "
        + ("which has the same size." if same else "and these ratings are not ml-25m.")
    )


def _band_name(thresholds: Thresholds) -> str:
    assert thresholds.band is not None
    return "{}-{}".format(*thresholds.band)
