"""Declaring options, and taking them as keywords.

An option is declared once, as a dataclass field made by `option`. Its flag (`cli.flags`) and its
keyword (`with_keywords`) are both made from that field. A type checker cannot follow this, so the
`TypedDict`s here repeat the names and types for it, and a test holds them to the fields.
"""

import dataclasses
import difflib
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict, TypeVarTuple, cast

if TYPE_CHECKING:
    from dlsrank.datasets.options import Date
    from dlsrank.kernels import Kernel
    from dlsrank.recommend.options import By, Duration

Groups = TypeVarTuple("Groups")


def option(default: Any, help: str, metavar: str | None = None, **flag: Any) -> Any:
    """A dataclass field that is also a flag.

    `flag` may give the `panel` of the help that shows it, its `names` or its `type` where they do
    not follow from the field's, and Typer's settings, such as `min`.
    """
    return dataclasses.field(default=default, metadata={"help": help, "metavar": metavar, **flag})


def with_keywords(keywords: Mapping[str, Any], *groups: *Groups) -> tuple[*Groups]:
    """Copies of the dataclasses `groups`, with each keyword set in the field of its name.

    Nested dataclasses are searched too. A name that several groups have belongs to the first.
    """
    known = {name for group in groups for name in _field_names(group)}
    for name in sorted(keywords.keys() - known):
        close = difflib.get_close_matches(name, known, n=1)
        hint = f"Did you mean {close[0]}?" if close else f"Choose from {', '.join(sorted(known))}."
        raise TypeError(f"There is no keyword argument {name!r}. {hint}")
    left, changed = dict(keywords), []
    for group in groups:
        changed.append(_replaced(group, left))
        taken = set(_field_names(group))
        left = {name: value for name, value in left.items() if name not in taken}
    return cast(tuple[*Groups], tuple(changed))


def several(given: Any) -> list[Any]:
    """The values of a parameter that takes one value or many."""
    is_one = isinstance(given, str | bytes) or not isinstance(given, Iterable)
    return [given] if is_one else list(given)


def _field_names(group: Any) -> Iterator[str]:
    for name, value in _values(group).items():
        yield name
        yield from _field_names(value)


def _replaced(group: Any, keywords: Mapping[str, Any]) -> Any:
    values = _values(group)
    changed = {name: _replaced(keywords.get(name, v), keywords) for name, v in values.items()}
    return dataclasses.replace(group, **changed) if values else group


def _values(group: Any) -> dict[str, Any]:
    # A kernel is a dataclass too, but it is one option's value.
    is_group = dataclasses.is_dataclass(group) and not callable(group)
    return {f.name: getattr(group, f.name) for f in dataclasses.fields(group)} if is_group else {}


class TableKeywords(TypedDict, total=False):
    """How to read delimited text: the fields of `TableOptions`."""

    encoding: str | None
    delimiter: str | None
    decimal: str | None
    header: bool | None
    day_first: bool | None
    max_bad_rows: int
    bad_rows_file: str | None


class _ColumnKeywords(TableKeywords, total=False):
    user_column: str | None
    item_column: str | None
    rating_column: str | None
    time_column: str | None
    time_format: str | None
    event_column: str | None
    event_weights: str | Mapping[str, float] | None
    where: str | Sequence[str] | None
    missing_id: Any
    items: Any
    items_id_column: str | None
    title_column: str | None


class RatingsKeywords(_ColumnKeywords, total=False):
    """Which columns hold what: the fields of `RatingsOptions`."""

    repeats: str | None


class StudyIngestKeywords(_ColumnKeywords, total=False):
    """`IngestKeywords` for the paper's studies, whose `repeats` counts their draws."""

    unrated_value: str | float | None
    min_user_ratings: int
    min_item_ratings: int
    min_rating: float | None
    since: Any
    until: Any


class IngestKeywords(RatingsKeywords, StudyIngestKeywords, total=False):
    """How to read ratings and which to keep: the fields of `IngestOptions` and its `Filters`."""


class FrameKeywords(TypedDict, total=False):
    """How every step of `prepare` reads a frame. These are the commands' options.

    Parameters
    ----------
    user_column, item_column, rating_column, event_column, time_column : str, optional
        Needed only if the names are unusual. "a+b" joins columns, and "none" ignores any but ids.
    time_format : str, optional
        How times that are text are written, like "%d/%m/%Y". `day_first` gives only the order.
    repeats : {"latest", "sum"}, optional
        Whether the rows are ratings or a summed log. By default the columns tell.
    event_weights : str or dict, optional
        What each kind of event is worth, like ``{"purchase": 5, "view": 1}``.
    where, missing_id : optional
        Leave out rows that fail a test like ``"status=paid"``, or whose id stands for nobody. Each
        takes one value or a list.
    """

    user_column: Hashable | None
    item_column: Hashable | None
    rating_column: Hashable | None
    event_column: Hashable | None
    time_column: Hashable | None
    time_format: str | None
    day_first: bool | None
    repeats: Literal["latest", "sum"] | None
    event_weights: str | Mapping[str, float] | None
    where: str | Sequence[str] | None
    missing_id: Any


class ConventionKeywords(TypedDict, total=False):
    """How labels become gains and hits: the fields of `Conventions`."""

    gain: Literal["exponential", "linear", "binary"]
    relevant: float | None
    empty_queries: Literal["skip", "zero", "one"]


class HoldoutKeywords(TypedDict, total=False):
    by: Literal["random", "time"]
    test: float
    validation: float
    last: int | None
    validation_last: int
    date: "Date | None"
    validation_date: "Date | None"
    seed: int


class SplitKeywords(HoldoutKeywords, IngestKeywords):
    """The fields of `Holdout` and `IngestOptions`."""


class _ListKeywords(IngestKeywords, total=False):
    top: int
    by: "By"
    relevant: float | None
    exclude_items: Any
    only_items: Any
    seed: int
    include_seen: bool
    max_per: Mapping[str, int] | str | Iterable[str] | None
    every: "Duration | None"


class RunKeywords(_ListKeywords, total=False):
    """The fields of `RunOptions` and `IngestOptions`."""

    holdout: float
    model_only: bool
    require: str | Sequence[str]
    show_user: Any
    date: "Date | None"


class BacktestKeywords(_ListKeywords, total=False):
    """The fields of `BacktestOptions` and `IngestOptions`."""

    start: "Date | None"
    periods: int | None
    train_every: "Duration | None"
    features: bool


class PairKeywords(TableKeywords, total=False):
    """How to read pairs of a user and an item."""

    user_column: str | None
    item_column: str | None


class RequestKeywords(TypedDict, total=False):
    """What `Recommender.recommend` takes beside the users and the length."""

    candidates: Any
    events: Any
    time_column: str | None
    time_format: str | None
    exclude: Any
    features: bool
    exclude_items: Any
    only_items: Any
    max_per: Any
    user_column: str | None
    item_column: str | None


class ModelKeywords(TableKeywords, total=False):
    """The fields of `Roles`, `Settings` and `TableOptions`."""

    label: str | None
    group: str | None
    weight: str | None
    position: str | None
    id: str | Sequence[str] | None
    feature: str | Sequence[str] | None
    method: str
    kernel: "str | Kernel"
    bandwidth: float | str
    regularization: float | str
    machines: int | str
    rounds: int | str
    centers: int | str
    scale: str | None
    tol: float | str
    seed: int


class ComparisonKeywords(TableKeywords, total=False):
    """The fields of `PairColumns` and `TableOptions`."""

    first: str | None
    second: str | None
    outcome: str | None
    outcomes: str | None
    weight: str | None
    wins: str | Sequence[str] | None
    scores: str | Sequence[str] | None


class FitKeywords(ModelKeywords, ComparisonKeywords):
    """The options of a fit, on labels or on comparisons."""


class PanelKeywords(StudyIngestKeywords, total=False):
    """How to read the ratings, and the fields of `Thresholds` that choose reference reviewers."""

    band: tuple[int, int] | str | None
    references: int | None
    test_ratings: int | None


class StudyKeywords(PanelKeywords, total=False):
    """The fields of `Study` and `IngestOptions`."""

    reviewers: int | None
    repeats: int
    kernel: "str | Kernel"
    bandwidth: float | str
    regularization: float | str
    min_references: int | None
    save_tables: bool
    seed: int
