"""What a list may hold: exclusions, allowed items, and caps on the items that share a value."""

import os
from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.arrays import Array, Booleans, Integers
from dlsrank.errors import InputError
from dlsrank.ids import Vocabulary
from dlsrank.keywords import several
from dlsrank.progress import say
from dlsrank.recommend.model.id_types import spelled
from dlsrank.recommend.serving.candidates import CANDIDATES
from dlsrank.recommend.serving.caps import Ask, Values, capped_lists
from dlsrank.sparse.links import Links
from dlsrank.storage.paths import Location

# Some ids, one number, or the path of a file that lists them.
Items: TypeAlias = Iterable[Any] | int | Location
# Like {"brand": 2}, "brand=2", or several such texts.
MaxPer: TypeAlias = Mapping[str, int] | str | Iterable[str] | None


class Rules(NamedTuple):
    """Ids are kept as text, so that the rules also hold for items that come later."""

    exclude: Array = np.empty(0, object)
    only: Array | None = None
    max_per: dict[str, int] = {}  # noqa: RUF012

    @classmethod
    def of(cls, exclude: Items = (), only: Items | None = None, max_per: MaxPer = None) -> Self:
        """Any files are read now."""
        kept = None if only is None else _item_texts(only, "--only-items")
        return cls(_item_texts(exclude, "--exclude-items"), kept, _limits(max_per))

    def admit(self, ids: pa.Array) -> Booleans:
        """Whether each of these items may be listed. Unlike `allowed`, it checks no spelling."""

        def among(texts: Array) -> Booleans:
            return Vocabulary(pa.array(texts, pa.string())).of(ids) >= 0

        return ~among(self.exclude) & (self.only is None or among(self.only))

    def described(self) -> dict[str, Any]:
        """The rules that were given, with the numbers of items in place of their ids."""
        only = {} if self.only is None else {"only_items": len(set(self.only))}
        others = {"exclude_items": len(set(self.exclude)), "max_per": self.max_per}
        return only | {name: rule for name, rule in others.items() if rule}

    def texts(self) -> list[str]:
        """A text for each rule that was given. Equal rules have equal texts."""
        ids = {"exclude": self.exclude if len(self.exclude) else None, "only": self.only}
        given = {name: sorted(set(some)) for name, some in ids.items() if some is not None}
        return [repr(rule) for rule in [*given.items(), *sorted(self.max_per.items())]]

    def allowed(self, items: Vocabulary, among: Booleans | None = None) -> Booleans:
        """A mask of the catalogue's rows. `among` is what earlier rules allow."""
        if among is not None and self.only is None and not len(self.exclude):
            return among
        allowed = np.full(len(items.known), self.only is None)
        if self.only is not None:
            allowed[found_items(self.only, items, "--only-items", "list")] = True
        allowed[found_items(self.exclude, items, "--exclude-items", "exclude")] = False
        if among is not None:
            allowed &= among
        if not allowed.any():
            raise InputError(
                "--exclude-items and --only-items leave no item to recommend. Spell the ids "
                f"as in the ratings, like {items.known[0].as_py()!r}."
            )
        return allowed


class Listing(NamedTuple):
    """Lists of `top` items that are `allowed`. `limits` has the cap on each column of `values`.

    A rating under `neutral` is a dislike.
    """

    top: int
    allowed: Booleans
    neutral: float
    values: Values | None = None
    limits: tuple[int, ...] = ()

    def lists(self, ask: Ask, count: int) -> Links:
        if self.values is None:
            return ask(np.arange(count), self.top, self.allowed)
        (by_item, columns), depth = self.values, max(self.top, CANDIDATES)
        caps = np.array([min(limit, self.top) for limit in self.limits])[columns]
        return capped_lists(ask, count, self.top, depth, self.allowed, by_item, caps)


def check_top(top: int) -> None:
    if not isinstance(top, Integral):
        raise InputError(f"--top must be a whole number, not {top!r}.")
    if top < 1:
        raise InputError(f"--top must be at least 1, not {top}.")


def strictest(limits: Iterable[tuple[str, int]]) -> dict[str, int]:
    """The lowest of each column's limits."""
    return dict(sorted(limits, reverse=True))


def _limits(given: MaxPer) -> dict[str, int]:
    if not given:
        return {}
    if isinstance(given, Mapping):
        pairs = list(given.items())
    else:
        pairs = [str(text).rpartition("=")[::2] for text in several(given)]
    limits = [(str(name).strip(), str(limit).strip()) for name, limit in pairs]
    if not all(name and limit.isdecimal() and int(limit) for name, limit in limits):
        raise InputError(
            f"--max-per takes a column and a whole number from 1, like brand=2, not {given!r}."
        )
    return strictest((name, int(limit)) for name, limit in limits)


def _item_texts(items: Items, option: str) -> Array:
    if isinstance(items, tuple) and not items:  # the default, in most requests
        return np.empty(0, object)
    if len(getattr(items, "shape", ())) == 2:
        raise InputError(f"{option} takes a list of item ids. Give one column of the table.")
    if not isinstance(items, str | os.PathLike):
        return np.array(spelled(several(items)), object)
    from dlsrank.readers.scores import read_ids

    try:
        return np.array(read_ids(items), object)
    except InputError as error:
        hint = f"{error.message} To give one id in place of a file, put it in a list."
        raise InputError(error.message, python=hint) from None


def found_items(
    texts: Array, items: Vocabulary, option: str, verb: str, is_whole: bool = True
) -> Integers:
    """The codes of the known ones, with a notice of the rest. `is_whole` if no more will come."""
    codes = items.of(texts.tolist())
    if len(unknown := texts[codes < 0]):
        if is_whole and len(unknown) == len(texts):
            _check_not_rows(texts, items, option)
        say(f"The model lacks {len(unknown):,} of the items to {verb}, such as {unknown[0]!r}.")
    return codes[codes >= 0]


def _check_not_rows(texts: Array, items: Vocabulary, option: str) -> None:
    """Refuse lines like `7,recalled`: read as one id, they would fail to exclude the item 7."""
    cells = pc.split_pattern_regex(pa.array(texts, pa.string()), r"\s*[,;|\t]\s*|::")
    rows = np.asarray(pc.list_parent_indices(cells))[items.of(cells.flatten()) >= 0]
    if len(rows):
        raise InputError(
            f'{option} matches no item, but has ids within lines like "{texts[rows[0]]}". '
            "Give one id per line, or a header that names their column item."
        )
