"""`dlsrank spectrum`: how many directions a kernel has on a table, and what that asks of a fit."""

import math
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

import numpy as np

from dlsrank.arrays import Array, Floats, Integers
from dlsrank.datasets.table import Table
from dlsrank.errors import InputError
from dlsrank.hashing import seeded
from dlsrank.kernels import Kernel, Spectra, effective_dimension, spectra
from dlsrank.keywords import ModelKeywords
from dlsrank.progress import say, stage
from dlsrank.readers.schema.names import first_named
from dlsrank.readers.tables import Source, TableOptions
from dlsrank.storage.paths import Location
from dlsrank.storage.plots import check_plot, save_plot
from dlsrank.storage.privacy import as_private_as_inputs
from dlsrank.storage.workspace import Workspace, scratch
from dlsrank.training.fit import ranking_problem
from dlsrank.training.inputs.column_stats import ColumnStats
from dlsrank.training.inputs.columns import read_features
from dlsrank.training.inputs.preprocessing import learn_preprocessing
from dlsrank.training.inputs.sources import FileSource, StoreSource, open_source
from dlsrank.training.methods.newton import features_at
from dlsrank.training.options import Roles, model_options
from dlsrank.training.settings import AUTO, Settings
from dlsrank.training.tuning.contest import untuned_kernel

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SAMPLE_ROWS = 2000
_MOST_SAMPLE_ROWS = 10_000
_PENALTIES = [10.0**-power for power in range(1, 8)]
_CENTERS_PER_DIMENSION, _ROWS_PER_DIMENSION = 3, 10
_SATURATED = 0.25  # of the sample: past this, more rows would show more dimensions


class Dimensions(NamedTuple):
    """Each kernel's effective dimension at one λ, and rules of thumb for ranking at that λ."""

    regularization: float
    plain: float
    centered: float
    pair: float
    centers: int
    rows_a_machine: int
    lower_bound: bool  # whether the sample is too small to show all the dimensions


class Spectrum(NamedTuple):
    rows: int
    sampled: int
    kernel: Kernel
    regularization: float | None  # as given, or as `fit` would choose it from the labels
    eigenvalues: Spectra
    dimensions: list[Dimensions]

    def describe(self) -> dict[str, Any]:
        return self._asdict() | {
            "kernel": self.kernel.describe(),
            "eigenvalues": self.eigenvalues._asdict(),
            "dimensions": [row._asdict() for row in self.dimensions],
        }


@as_private_as_inputs
def table_spectrum(
    source: Source,
    roles: Roles | None = None,
    settings: Settings | None = None,
    options: TableOptions | None = None,
    *,
    sample: int = SAMPLE_ROWS,
    plot: Location | None = None,
    out: Location | None = None,
    overwrite: bool = False,
    **keywords: Unpack[ModelKeywords],
) -> Spectrum:
    """The eigenvalues and the effective dimension of a kernel on a table.

    Parameters
    ----------
    source : path, glob, store or dataframe
        The table. If it has labels, settings that are left open are those that `fit` chooses.
        Otherwise the kernel is a Matérn as wide as the median distance.
    roles, settings, options : optional
        The keywords, gathered in objects.
    sample : int
        Use at most this many random rows. The cost is its cube.
    plot, out : path, optional
        Two names for where to draw the plot, as .png, .svg or .pdf.
    overwrite : bool
        Replace a plot that is already there.
    **keywords
        The column, model and reading options of `fit`, like `label` or `kernel`.

    Returns
    -------
    Spectrum
        The `eigenvalues` of the plain, centred and pair kernels, and the `dimensions` at each λ.
        A dimension of over a quarter of the sample is marked as a `lower_bound`.

    Examples
    --------
    >>> import pandas as pd
    >>> cars = pd.DataFrame({"power": [60, 90, 150, 200], "seats": [4, 5, 5, 2]})
    >>> table_spectrum(cars, kernel="gaussian").eigenvalues.plain.shape
    (4,)
    """
    if not 2 <= sample <= _MOST_SAMPLE_ROWS:
        raise InputError(f"--sample must be from 2 to {_MOST_SAMPLE_ROWS:,}: the cost is its cube.")
    if (plot := plot or out) is not None:
        check_plot(plot, overwrite)
    roles, settings, options = model_options(keywords, plot, roles, settings, options)
    opened = open_source(source, roles, options)
    points, rows, settings = _sampled_points(opened, settings, sample)
    kernel = untuned_kernel(settings, points)
    with stage("Finding eigenvalues"):
        values = spectra(kernel, points)
    penalty = None if settings.regularization == AUTO else float(settings.regularization)
    penalties = sorted({*_PENALTIES, *filter(None, [penalty])}, reverse=True)
    dimensions = [_dimensions(values, strength, rows) for strength in penalties]
    result = Spectrum(rows, len(points), kernel, penalty, values, dimensions)
    if plot is not None:
        save_plot(plot, _drawn(result))
    return result


spectrum = table_spectrum  # as `dlsrank.spectrum`


def _sampled_points(
    opened: FileSource | StoreSource, settings: Settings, size: int
) -> tuple[Floats, int, Settings]:
    if isinstance(opened, StoreSource) or opened.columns.label is not None:
        with scratch() as folder:
            table = opened.table(Workspace(folder))
            job = ranking_problem(table, settings)
            places = _lowest_keys(table, size, settings.seed)
            features = features_at(table, np.sort(places))[places.argsort().argsort()]
        return job.transform.preprocessing.points(features), table.size, job.settings
    reader, columns = opened.reader, opened.columns
    if label := first_named(columns.features, ("label", "target")):
        say(f"{label} counts as a feature. If it is the label, say so with --label.")
    counted: list[ColumnStats] = []

    def blocks() -> Iterator[Floats]:
        for features, _ in read_features(reader, columns):
            stats = ColumnStats.of(features, columns.categorical, columns.features)
            counted.append(counted.pop().plus(stats) if counted else stats)
            yield features

    with stage("Reading"):
        features, rows = _sample(blocks(), size, settings.seed)
    if rows < 2:
        raise InputError(f"{reader.name} has fewer than two rows.")
    for note in reader.notes:
        say(note)
    preprocessing = learn_preprocessing(features, counted[0], settings.scale == AUTO)
    return preprocessing.points(features), rows, settings


def _sample(blocks: Iterable[Array], size: int, seed: int) -> tuple[Floats, int]:
    """The rows with the lowest random keys, in the keys' order, and the number of all rows."""
    kept: Floats = np.empty((0, 0))
    keys, rows = np.empty(0, np.uint64), 0
    for block in blocks:
        keys = np.append(keys, seeded(np.arange(rows, rows + len(block), dtype=np.uint64), seed))
        lowest = np.argsort(keys)[:size]
        kept, keys = np.concatenate([kept, block] if rows else [block])[lowest], keys[lowest]
        rows += len(block)
    return kept.astype(np.float64), rows


def _lowest_keys(table: Table, size: int, seed: int) -> Integers:
    """The positions of the rows that `_sample` would keep."""
    spans = pairwise([*table.rows.starts, table.size])
    return _sample((np.arange(*span) for span in spans), size, seed)[0].astype(np.int64)


def _dimensions(values: Spectra, penalty: float, rows: int) -> Dimensions:
    """Ranking at λ is least squares with the pair kernel at λ, so that dimension is what counts."""
    plain, centered, pair = (effective_dimension(kind, penalty) for kind in values)
    centers, machine = (
        min(max(math.ceil(factor * pair), 2), rows)
        for factor in (_CENTERS_PER_DIMENSION, _ROWS_PER_DIMENSION)
    )
    sampled = len(values.plain)
    saturated = sampled < rows and pair > _SATURATED * sampled
    return Dimensions(penalty, plain, centered, pair, centers, machine, saturated)


def _drawn(result: Spectrum) -> "Figure":
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    penalties = np.geomspace(result.dimensions[-1][0], result.dimensions[0][0], 60)
    styles = zip(result.eigenvalues._asdict().items(), ("-", "--", ":"), strict=True)
    for (name, values), style in styles:
        positive = values[values > 0]
        left.loglog(np.arange(1, len(positive) + 1), positive, style, label=name)
        right.loglog(penalties, [effective_dimension(values, p) for p in penalties], style)
    if result.regularization:
        right.axvline(result.regularization, color="grey", linewidth=0.8)
    left.set(xlabel="place", ylabel="eigenvalue")
    left.legend(title="kernel")
    right.set(xlabel="regularization λ", ylabel="effective dimension N(λ)")
    figure.suptitle(f"{result.kernel.name} kernel, on {result.sampled:,} of {result.rows:,} rows")
    return figure
