"""Named tuples with a column in each field, where a field may be `None`.

The mathematics uses this directly. `dlsrank.blocks` adds Arrow's tables and texts to it.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from dlsrank.arrays import Array

Fields = TypeVar("Fields", bound=tuple[Any, ...])


def by_column(function: Callable[..., Any], *blocks: Fields) -> Fields:
    """Each field becomes `function` of that field of all the blocks."""
    make: Callable[..., Fields] = type(blocks[0])
    return make(
        *(
            None if columns[0] is None else function(*columns)
            for columns in zip(*blocks, strict=True)
        )
    )


def take_rows(block: Fields, index: Array | slice) -> Fields:
    return by_column(lambda column: column[index], block)


def join_rows(blocks: Iterable[Fields]) -> Fields:
    """Always a copy."""
    return by_column(lambda *columns: np.concatenate(columns), *blocks)


def add(terms: Sequence[Any]) -> Any:
    """The sum of numbers or arrays in the order given, or of tuples of them field by field."""
    if not isinstance(terms[0], tuple):
        return sum(terms[1:], terms[0])
    return getattr(terms[0], "_make", tuple)(map(add, zip(*terms, strict=True)))
