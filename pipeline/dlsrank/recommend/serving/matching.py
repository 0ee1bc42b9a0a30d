"""Finds the entries of a person's export among a model's items.

A wrong match would change the list unnoticed, while a miss is reported. So an entry that fits two
items equally well matches neither, and of two entries that disagree about one item, only a better
fit counts.
"""

import math
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from enum import IntEnum
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.arrays import Floats, Integers
from dlsrank.errors import InputError
from dlsrank.frame_kinds import is_frame, is_pandas
from dlsrank.ids import Vocabulary
from dlsrank.keywords import several
from dlsrank.readers.exports import Entry, Export, read_export
from dlsrank.readers.options import TableOptions
from dlsrank.recommend.model.id_types import spelled

_YEAR = r"\s*\((?P<year>\d{4})(?:[-–]\d{0,4})?\)\s*$"
_ARTICLE = r"(?:the|an?|l[aeo]s?|l'|il|el|un[ae]?|der|die|das|de[nt]|het|os?)"
_RESPELLINGS = (("&", " and "), ("’", "'"), ("æ", "ae"), ("œ", "oe"), ("ø", "o"), ("ß", "ss"))  # noqa: RUF001
_NUMERALS = {"1": "i|one", "2": "ii|two", "3": "iii|three", "4": "iv|four", "5": "v|five"}


class Matches(NamedTuple):
    """Items are rows of the catalogue. `watched` are those named, but given no clear rating.

    `named` has all that were matched, in the order of the entries and with any repeats.
    """

    rated: dict[int, float]
    watched: list[int]
    unmatched: list[Entry]
    named: list[int]


_Distance = tuple[int, float]  # how far off a title and its year are
_BY_ID: _Distance = (-1, 0.0)


class _Fit(IntEnum):
    """How far a spelling is from the title it stands for, nearest first."""

    WHOLE = 0
    WITHOUT_ALIASES = 1
    ALIAS = 2  # Seven (a.k.a. Se7en)
    LOOSE = 3  # without its article, and with numerals as digits
    PART = 4  # one side of a colon or a dash


def matched(
    source: Any, options: TableOptions | None, catalogue: pa.Table, items: Vocabulary
) -> tuple[Export, Matches]:
    """Read a basket or an export, and find its items.

    A basket's ids are only looked up, since searching the titles takes far longer than its list.
    """
    if source is None or isinstance(source, Mapping):
        raise InputError("Give a list of item ids, a table of items and ratings, or a file.")
    if not (is_frame(source) or isinstance(source, str | os.PathLike)):
        return _by_id(several(source), None, items)
    names = list(map(str, source.columns.array)) if is_pandas(source) else []
    if sorted(names) in (["item"], ["item", "rating"]):
        cells = dict(zip(names, source.to_numpy(object).T.tolist(), strict=True))
        ids, ratings = cells["item"], cells.get("rating")
        is_plain = all(isinstance(value, str | int) for value in ids)
        if is_plain and (ratings is None or _are_ratings(ids, ratings)):
            export, matches = _by_id(ids, ratings, items)
            if 2 * len(matches.unmatched) <= len(export.entries) > 0:  # else they may be titles
                return export, matches
    export = read_export(source, options)
    return export, match_export(export, catalogue)


def _are_ratings(ids: list[Any], ratings: list[Any]) -> bool:
    """Whether each item has just one, and that is a finite number."""
    are_numbers = all(type(rating) in (int, float) and math.isfinite(rating) for rating in ratings)
    return are_numbers and len(set(map(str, ids))) == len(ids)


def _by_id(
    ids: list[Any], ratings: list[float] | None, items: Vocabulary
) -> tuple[Export, Matches]:
    texts = spelled(ids)
    entries = [
        Entry(text, rating=rating)
        for text, rating in zip(texts, ratings or repeat(None), strict=False)
    ]
    found = list(zip(items.of(texts).tolist(), entries, strict=True))
    rated = {row: entry.rating for row, entry in found if row >= 0 and entry.rating is not None}
    named = [row for row, _ in found if row >= 0]
    watched = sorted(set(named) - rated.keys())
    unmatched = [entry for row, entry in found if row < 0]
    return Export("plain", None, entries), Matches(rated, watched, unmatched, named)


def match_export(export: Export, catalogue: pa.Table) -> Matches:
    """Match by IMDb id, by the item's id, or by title and year.

    `catalogue` has the string column `item`, and `title` and `imdb` where they are known.
    """
    found = list(zip(export.entries, _nearest(export, catalogue), strict=True))
    claims = defaultdict(set)
    for entry, (row, distance) in found:
        claims[row].add((entry, distance))
    rated, unmatched = {}, []
    for entry, (row, distance) in found:
        if row is None or any(far <= distance and _differ(entry, e) for e, far in claims[row]):
            unmatched.append(entry)
        elif entry.rating is not None:
            rated[row] = entry.rating
    watched = sorted(row for row in claims if row is not None and row not in rated)
    return Matches(rated, watched, unmatched, [row for _, (row, _) in found if row is not None])


def _differ(one: Entry, other: Entry) -> bool:
    pairs = (one.imdb, other.imdb), (one.year, other.year), (one.rating, other.rating)
    return any(None not in pair and pair[0] != pair[1] for pair in pairs)


def _nearest(export: Export, catalogue: pa.Table) -> list[tuple[int | None, _Distance]]:
    """The row that each entry means, judged on its own."""
    entries, columns = export.entries, catalogue.column_names
    by_imdb = _positions([entry.imdb for entry in entries], catalogue, "imdb")
    by_item = _positions([entry.item for entry in entries], catalogue, "item")
    linked = np.asarray(catalogue["imdb"].is_valid()) if "imdb" in columns else None
    titled = "title" in columns and catalogue["title"].null_count < len(catalogue)
    # A site's id may mean another item in this catalogue, so the title must confirm it.
    doubtful = [
        index
        for index, entry in enumerate(entries if titled else [])
        if by_imdb[index] is None and (by_item[index] is None or (export.scale and entry.title))
    ]
    rows = [
        item if imdb is None or (item is not None and not export.scale) else imdb
        for imdb, item in zip(by_imdb, by_item, strict=True)
    ]
    nearest = [(row, _BY_ID) for row in rows]
    fits = _title_fits([entries[i] for i in doubtful], catalogue["title"]) if doubtful else []
    for index, fit in zip(doubtful, fits, strict=True):
        if by_item[index] not in fit:
            if entries[index].imdb and linked is not None:  # another IMDb id means another film
                fit = {row: distance for row, distance in fit.items() if not linked[row]}
            nearest[index] = _only_best(fit)
    return nearest


def _positions(keys: list[str | None], catalogue: pa.Table, column: str) -> list[int | None]:
    if column not in catalogue.column_names:
        return [None] * len(keys)
    known = catalogue[column].cast(pa.string())
    return list(pc.index_in(pa.array(keys, pa.string()), known, skip_nulls=True).to_pylist())


def _only_best(fits: dict[int, _Distance]) -> tuple[int | None, _Distance]:
    least = min(fits.values(), default=_BY_ID)
    best = [row for row, fit in fits.items() if fit == least]
    return best[0] if len(best) == 1 else None, least


def _title_fits(entries: list[Entry], titles: pa.ChunkedArray) -> list[dict[int, _Distance]]:
    """For each entry, the rows that it may mean."""
    names, years = _folded(pa.array([e.title or e.item for e in entries], pa.string()))
    years = np.array([entry.year or year for entry, year in zip(entries, years, strict=True)])
    askers = defaultdict(list)
    for fit, indices, keys in _spellings(names, with_parts=False):
        for index, key in zip(indices.tolist(), keys.to_pylist(), strict=True):
            askers[key].append((index, fit))
    askers.pop("", None)
    fits: list[dict[int, _Distance]] = [{} for _ in entries]
    known_names, known_years = _folded(titles.cast(pa.string()).combine_chunks())
    for known_fit, rows, keys in _spellings(known_names, with_parts=True):
        asked = np.flatnonzero(pc.is_in(keys, pa.array(list(askers), pa.string())))
        for row, key in zip(rows[asked].tolist(), keys.take(asked).to_pylist(), strict=True):
            for index, fit in askers[key]:
                gap = abs(years[index] - known_years[row])
                if _is_plausible(fit, known_fit, gap):
                    distance = (max(fit, known_fit), 2.0 if np.isnan(gap) else gap)
                    fits[index][row] = min(distance, fits[index].get(row, distance))
    return fits


def _is_plausible(fit: _Fit, known_fit: _Fit, years_apart: float) -> bool:
    """Sites differ by a year on when a film came out. `years_apart` is NaN if one does not say."""
    if fit == _Fit.ALIAS and known_fit in (_Fit.ALIAS, _Fit.PART):  # both may be "Part 1"
        return False
    if known_fit == _Fit.PART:
        return years_apart == 0
    return not years_apart > (0 if _Fit.LOOSE in (fit, known_fit) else 1)


def _folded(titles: pa.Array) -> tuple[pa.Array, Floats]:
    """Titles in lower case without accents or year, and the years."""
    titles = titles.fill_null("")
    years = pc.struct_field(pc.extract_regex(titles, _YEAR), 0).cast(pa.float64())
    names = pc.utf8_lower(pc.utf8_normalize(titles, "NFKD"))
    names = pc.replace_substring_regex(names, rf"\p{{Mn}}|{_YEAR}", "")
    for letter, spelling in _RESPELLINGS:
        names = pc.replace_substring(names, letter, spelling)
    return names, np.asarray(years)


def _spellings(names: pa.Array, with_parts: bool) -> Iterator[tuple[_Fit, Integers, pa.Array]]:
    """The keys under which titles are looked up, with the row that each belongs to."""
    rows = np.arange(len(names))
    pieces = pc.split_pattern(names, " (")
    main = _article_first(pc.list_element(pieces, 0))
    aliased = np.flatnonzero(pc.greater(pc.list_value_length(pieces), 1))
    yield _Fit.WHOLE, aliased, _letters(names.take(aliased))
    yield _Fit.WITHOUT_ALIASES, rows, _letters(main)
    aliases = pc.list_slice(pieces, 1)
    bare = pc.replace_substring_regex(aliases.flatten(), r"^a\.?k\.?a\.? |\)$", "")
    yield _Fit.ALIAS, pc.list_parent_indices(aliases).to_numpy(), _letters(_article_first(bare))
    loose = pc.replace_substring_regex(main, rf"^(?:{_ARTICLE} |l')", "")
    for digit, numeral in _NUMERALS.items():
        loose = pc.replace_substring_regex(loose, rf"\b(?:{numeral})\b", digit)
    yield _Fit.LOOSE, rows, _letters(loose)
    if with_parts:
        divided = np.flatnonzero(pc.match_substring_regex(main, ": | - "))
        parts = pc.split_pattern_regex(main.take(divided), ": | - ")
        owners = divided[pc.list_parent_indices(parts).to_numpy()]
        yield _Fit.PART, owners, _letters(parts.flatten())


def _article_first(names: pa.Array) -> pa.Array:
    """MovieLens writes "Matrix, The"."""
    return pc.replace_substring_regex(names, rf"^(.+), ({_ARTICLE})(:.*)?$", r"\2 \1\3")


def _letters(names: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(names, r"[^\p{L}\p{N}]+", "")
