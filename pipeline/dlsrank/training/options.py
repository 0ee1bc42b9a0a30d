"""The options of `fit` and `spectrum`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from dlsrank.keywords import option, several, with_keywords
from dlsrank.readers.options import TableOptions
from dlsrank.training.settings import Settings

_column = partial(option, metavar="COLUMN", panel="Columns")


@dataclass(frozen=True)
class Roles:
    """Columns as the user gives them, by name or position. By default all others are features."""

    label: str | None = _column(None, "What to rank by; higher is better. SVMlight has its own.")
    group: str | None = _column(
        None, "Compare only rows that share this, like a query. Without it, all rows are compared."
    )
    weight: str | None = _column(None, "How many rows each row counts as.")
    position: str | None = _column(None, "The place at which a row was shown, for clicks.")
    ids: Sequence[str] = _column((), "An id, not a feature. May repeat.", names=["--id"])
    features: Sequence[str] = _column(
        (), "Use only these features. May repeat.", names=["--feature"]
    )


def model_options(
    keywords: Mapping[str, Any],
    out: object,
    roles: Roles | None,
    settings: Settings | None,
    options: TableOptions | None,
) -> tuple[Roles, Settings, TableOptions]:
    """The three groups of options, with the keywords set in them."""
    given = dict(keywords)
    for name in given.keys() & {"id", "feature", "ids", "features"}:
        given[name.removesuffix("s") + "s"] = tuple(several(given.pop(name) or ()))
    if given.get("scale") == "none":
        given["scale"] = None
    groups = roles or Roles(), settings or Settings(), options or TableOptions()
    roles, settings, options = with_keywords(given, *groups)
    return roles, settings, keeping_bad_rows(options, out)


def keeping_bad_rows(options: TableOptions, out: object) -> TableOptions:
    """Rows that are set aside go to a file beside the output, unless another is named."""
    if out is None or options.bad_rows_file:
        return options
    return replace(options, bad_rows_file=bad_rows_beside(out))


def bad_rows_beside(out: object) -> str:
    return f"{str(out).rstrip('/')}.bad-rows.csv"
