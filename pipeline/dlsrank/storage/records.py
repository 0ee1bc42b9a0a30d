"""Models and other records as JSON attributes and named arrays. Nothing is pickled.

A record is a named tuple or a dataclass, and its type hints say how each field is stored:

- an array goes among the arrays, under the field's name;
- a record, or a list of records, is stored likewise, with its name before those of its arrays;
- a `dict[str, Array]` puts its arrays under their own names;
- a class with `describe` and `from_description` is stored as its description;
- anything else, and `None`, must suit JSON.
"""

import dataclasses
from collections.abc import Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np

from dlsrank.arrays import Array

Record = TypeVar("Record")
_IN_ARRAYS = object()


class StoredAs(NamedTuple):
    """In `Annotated`, the name under which a field goes among the arrays, even if it is a number.

    For a field that is a record, it is what its arrays' names start with.
    """

    name: str


def to_stored(value: Any, kind: Any = None) -> tuple[Any, dict[str, Array]]:
    """The attributes and the arrays. `kind` is needed for a list or a dictionary of records."""
    arrays: dict[str, Array] = {}
    attributes = _stored(value, kind or type(value), "", arrays)
    return {} if attributes is _IN_ARRAYS else attributes, arrays


def from_stored(kind: type[Record], attributes: Any, arrays: Mapping[str, Array]) -> Record:
    restored: Record = _restored(kind, "", attributes, arrays)
    return restored


def _stored(value: Any, hint: Any, name: str, arrays: dict[str, Array]) -> Any:
    kind, as_array = _unwrapped(hint)
    if value is None:
        return None
    if hasattr(kind, "from_description"):
        return value.describe()
    if fields := _fields(kind, name):
        by_field = {
            field: _stored(getattr(value, field), *how, arrays) for field, how in fields.items()
        }
        attributes = {field: kept for field, kept in by_field.items() if kept is not _IN_ARRAYS}
        # A record that may be `None` must show that it is there, even if it has only arrays.
        return attributes if attributes or NoneType in get_args(hint) else _IN_ARRAYS
    if as_array:
        arrays[name] = np.atleast_1d(value)
        return _IN_ARRAYS
    if kind == dict[str, Array]:
        arrays |= value
        return list(value)
    if element := _element(kind):
        each = (_stored(entry, element, _within(name, i), arrays) for i, entry in enumerate(value))
        return [{} if kept is _IN_ARRAYS else kept for kept in each]
    return value.item() if isinstance(value, np.generic) else value


def _restored(hint: Any, name: str, attributes: Any, arrays: Mapping[str, Array]) -> Any:
    kind, as_array = _unwrapped(hint)
    if attributes is None:
        return None
    if hasattr(kind, "from_description"):
        return kind.from_description(attributes)
    if fields := _fields(kind, name):
        by_field = {f: _restored(*how, attributes.get(f, {}), arrays) for f, how in fields.items()}
        return kind(**by_field)
    if as_array:
        return arrays[name].item() if kind in (bool, int, float) else arrays[name]
    if kind == dict[str, Array]:
        return {key: arrays[key] for key in attributes}
    if element := _element(kind):
        each = enumerate(attributes)
        return [_restored(element, _within(name, i), entry, arrays) for i, entry in each]
    return attributes


def _unwrapped(hint: Any) -> tuple[Any, bool]:
    """The type without `Annotated` and `| None`, and whether it goes among the arrays."""
    if get_origin(hint) is Annotated:
        return _unwrapped(get_args(hint)[0])[0], True
    if get_origin(hint) in (Union, UnionType):
        kinds = [kind for kind in get_args(hint) if kind is not NoneType]
        return _unwrapped(kinds[0]) if len(kinds) == 1 else (hint, False)
    origin = get_origin(hint) or hint
    origin = getattr(origin, "__value__", origin)  # NumPy's `NDArray` may be a `type` statement
    return hint, (get_origin(origin) or origin) is np.ndarray


def _fields(kind: Any, name: str) -> dict[str, tuple[Any, str]]:
    """Each field's type hint, and its name among the arrays. Empty if this is not a record."""
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
    elif not (names := list(getattr(kind, "_fields", ()))):
        return {}
    hints = get_type_hints(kind, include_extras=True)
    marks = {field: getattr(hints[field], "__metadata__", [StoredAs(field)])[0] for field in names}
    return {field: (hints[field], _within(name, marks[field].name)) for field in names}


def _element(kind: Any) -> Any:
    """The type of a list's elements, if they are records."""
    is_list = get_origin(kind) is list
    return get_args(kind)[0] if is_list and _fields(get_args(kind)[0], "") else None


def _within(name: str, inner: object) -> str:
    return "-".join(filter(None, [name, str(inner)]))
