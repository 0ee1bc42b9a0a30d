"""What a list may hold: exclusions, allowed items, and caps on the items that share a value."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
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
from dlsrank.readers.formats.raw import listed
from dlsrank.recommend.model.id_types import spelled
from dlsrank.recommend.serving.candidates import CANDIDATES, SCORE_STEP
from dlsrank.sparse.links import Links
from dlsrank.storage.paths import Location

# Some ids, one number, or the path of a file that lists them.
Items: TypeAlias = Iterable[Any] | int | Location
# Like {"brand": 2}, "brand=2", or several such texts.
MaxPer: TypeAlias = Mapping[str, int] | str | Iterable[str] | None
# Takes some rows of a batch, a length and the allowed items, and gives those rows' lists.
Ask: TypeAlias = Callable[[Integers, int, Booleans], Links]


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
            allowed[_found(self.only, items, "--only-items", "list")] = True
        allowed[_found(self.exclude, items, "--exclude-items", "exclude")] = False
        if among is not None:
            allowed &= among
        if not allowed.any():
            raise InputError(
                "--exclude-items and --only-items leave no item to recommend. Spell the ids "
                f"as in the ratings, like {items.known[0].as_py()!r}."
            )
        return allowed


class Values(NamedTuple):
    """Each item's values in some columns of the catalogue, and the column of each value."""

    by_item: Links
    columns: Integers

    @classmethod
    def of(cls, catalogue: pa.Table, names: Iterable[str]) -> Self:
        """A cell like `Action|Comedy` has several values, and an empty one has none."""
        parts, columns = [], np.empty(0, np.int32)
        for place, name in enumerate(names):
            if name not in catalogue.column_names:
                raise InputError(
                    f"--max-per names the column {name!r}, but the model's catalogue has only "
                    f"{listed(catalogue.column_names)}. Train on a catalogue that has this column. "
                    "Give it with --items."
                )
            cells = pc.split_pattern(catalogue[name].cast(pa.string()).combine_chunks(), "|")
            texts = pc.utf8_trim_whitespace(cells.flatten())
            coded = texts.filter(is_filled := pc.not_equal(texts, "")).dictionary_encode()
            rows = np.asarray(pc.list_parent_indices(cells).filter(is_filled))
            codes = len(columns) + np.asarray(coded.indices)
            parts.append(Links.of(np.bincount(rows, minlength=len(cells)), codes))
            columns = np.append(columns, np.full(len(coded.dictionary), place, np.int32))
        return cls(Links.joined(parts), columns)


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
        """`count` lists. Each takes the best item that fits the caps, until it is full.

        Where the candidates run out first, more are asked for among the items that fit.
        """
        if self.values is None:
            return ask(np.arange(count), self.top, self.allowed)
        by_item, depth = self.values.by_item, max(self.top, CANDIDATES)
        lists = [_CappedList(self.top, self.values, self.limits) for _ in range(count)]
        waiting: dict[frozenset[int], list[int]] = defaultdict(list, {frozenset(): [*range(count)]})
        while waiting:
            (full, rows), allowed = waiting.popitem(), self.allowed
            if full:
                allowed = allowed & (by_item.sums(np.isin(by_item.items, [*full])) == 0)
            if not allowed.any():
                continue
            rows.sort()  # asked for all rows, `ask` may answer in the batch's order
            found = ask(np.array(rows), depth, allowed)
            for place, row in enumerate(rows):
                offered = found.between(place, place + 1)
                if not lists[row].filled_from(offered) and len(offered.items) == depth:
                    waiting[frozenset(lists[row].full)].append(row)
        items = np.array([item for capped in lists for item in capped.scores], np.int32)
        scores = np.array([score for capped in lists for score in capped.scores.values()])
        return Links.of(np.array([len(capped.scores) for capped in lists]), items, scores)


@dataclass
class _CappedList:
    """`scores` are by item, in the list's order. The `full` values have reached their caps."""

    top: int
    values: Values
    limits: tuple[int, ...]
    scores: dict[int, float] = field(default_factory=dict)
    counts: Counter[int] = field(default_factory=Counter)
    full: set[int] = field(default_factory=set)

    def filled_from(self, offered: Links) -> bool:
        (offsets, values, _), columns = self.values
        last = min(self.scores.values(), default=np.inf)
        for item, score in zip(offered.items.tolist(), offered.weights.tolist(), strict=True):
            item_values = set(values[offsets[item] : offsets[item + 1]].tolist())
            if item not in self.scores and self.full.isdisjoint(item_values):
                self.scores[item] = last = score if score <= last else last - SCORE_STEP
                if len(self.scores) == self.top:
                    return True
                self.counts.update(item_values)
                self.full.update(
                    v for v in item_values if self.counts[v] == self.limits[columns[v]]
                )
        return False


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


def _found(texts: Array, items: Vocabulary, option: str, verb: str) -> Integers:
    codes = items.of(texts.tolist())
    if len(unknown := texts[codes < 0]):
        if len(unknown) == len(texts):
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
