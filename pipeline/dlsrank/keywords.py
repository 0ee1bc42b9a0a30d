"""Options as plain keywords, which Python callers spell as the command line does."""

import dataclasses
import difflib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, TypedDict, TypeVarTuple, cast

Groups = TypeVarTuple("Groups")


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


class ConventionKeywords(TypedDict, total=False):
    """How labels become gains and hits: the fields of `Conventions`."""

    gain: Literal["exponential", "linear", "binary"]
    relevant: float | None
    empty_queries: Literal["skip", "zero", "one"]


def with_keywords(keywords: Mapping[str, Any], *groups: *Groups) -> tuple[*Groups]:
    """Dataclasses of options, with each keyword set in the field of its name, however deep.

    A name that several of the groups have belongs to the first.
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
