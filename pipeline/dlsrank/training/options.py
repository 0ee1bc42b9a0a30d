"""The options of `fit` and `spectrum`, as plain keywords."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypedDict

from dlsrank.kernels import Kernel
from dlsrank.keywords import TableKeywords, with_keywords
from dlsrank.readers.options import TableOptions
from dlsrank.storage.paths import Location
from dlsrank.training.inputs.columns import Roles
from dlsrank.training.settings import Settings


class ModelKeywords(TableKeywords, total=False):
    """What each column is for, and the fields of `Settings`."""

    label: str | None
    group: str | None
    weight: str | None
    id: str | Sequence[str] | None
    feature: str | Sequence[str] | None
    method: str
    kernel: str | Kernel
    bandwidth: float | str
    regularization: float | str
    machines: int | str
    rounds: int | str
    centers: int | str
    scale: str | None
    tol: float
    seed: int


class ComparisonKeywords(TypedDict, total=False):
    """How to read a table of comparisons: the fields of `PairColumns`."""

    first: str | None
    second: str | None
    outcome: str | None
    outcomes: str | None
    wins: str | Sequence[str] | None
    scores: str | Sequence[str] | None


class FitKeywords(ModelKeywords, ComparisonKeywords, total=False):
    pass


def model_options(
    keywords: Mapping[str, Any],
    out: Location | None,
    roles: Roles | None,
    settings: Settings | None,
    options: TableOptions | None,
) -> tuple[Roles, Settings, TableOptions]:
    """The three groups of options, with the keywords set in them."""
    given = dict(keywords)
    for name in given.keys() & {"id", "feature"}:
        columns = given.pop(name) or ()
        given[f"{name}s"] = (columns,) if isinstance(columns, str) else tuple(columns)
    if given.get("scale") == "none":
        given["scale"] = None
    groups = roles or Roles(), settings or Settings(), options or TableOptions()
    roles, settings, options = with_keywords(given, *groups)
    return roles, settings, keeping_bad_rows(options, out)


def keeping_bad_rows(options: TableOptions, out: Location | None) -> TableOptions:
    """Rows that are set aside go to a file beside the output, unless another is named."""
    if out is None or options.bad_rows_file:
        return options
    return replace(options, bad_rows_file=f"{str(out).rstrip('/')}.bad-rows.csv")
