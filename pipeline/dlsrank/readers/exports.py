"""One person's ratings, as MovieLens, IMDb, Letterboxd or Goodreads exports them, or plain."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dlsrank.errors import InputError
from dlsrank.ids import respelled
from dlsrank.readers.files.listing import find_files
from dlsrank.readers.formats.raw import listed, shown
from dlsrank.readers.options import TableOptions
from dlsrank.readers.schema.cells import numbers, texts
from dlsrank.readers.schema.names import (
    COUNTS,
    EVENT,
    TITLE,
    USUAL,
    VALUES,
    first_named,
    is_known,
    plain,
)
from dlsrank.readers.tables import Source, TableReader, open_table, paths_of


class Entry(NamedTuple):
    """Whatever the file says of one item. With no rating, it was only watched."""

    item: str | None = None
    imdb: str | None = None  # digits, without "tt" or leading zeros
    title: str | None = None
    year: int | None = None
    rating: float | None = None

    @property
    def label(self) -> str:
        name = self.title or self.item or f"tt{self.imdb:0>7}"
        return f"{name} ({self.year})" if self.year else name


@dataclass(frozen=True)
class Export:
    site: str
    scale: tuple[float, float] | None  # None if the ratings are on the model's scale
    entries: list[Entry]
    counts: bool = False  # whether the values are plays or the like, which have no top

    @property
    def ratings(self) -> set[float]:
        return {entry.rating for entry in self.entries if entry.rating is not None}

    @property
    def highest_dislike(self) -> float:
        """Half the top of the scale. A plain file's top is the first of 5, 10 and 100 to fit."""
        if self.scale:
            return self.scale[1] / 2
        if self.counts or self.ratings <= {-1, 0, 1}:
            return 0
        most = max(self.ratings)
        return next((top for top in (5, 10, 100) if top >= most), most) / 2


class _Site(NamedTuple):
    name: str
    scale: tuple[float, float] | None
    marks: set[str]  # the columns by which it is known
    columns: dict[str, tuple[str, ...]]  # the usual names for each field of an entry
    unrated: float | None = None  # the rating that stands for none


_YEAR, _RATING = {"year": ("year",)}, {"rating": USUAL["rating"]}
_AGAINST = re.compile(r"dislike[ds]?|hated?|bad|no|n|false|(thumbs?.?)?down|👎", re.IGNORECASE)
_SITES = (
    _Site(
        "MovieLens",
        (0.5, 5),
        {"movieid", "averagerating"},
        {"item": ("movieid",), "imdb": ("imdbid",), "title": ("title",), "rating": ("rating",)},
    ),
    _Site(
        "IMDb",
        (1, 10),
        {"const"},
        {"imdb": ("const",), "title": ("title",), "rating": ("yourrating", "yourated"), **_YEAR},
    ),
    _Site("Letterboxd", (0.5, 5), {"letterboxduri"}, {"title": ("name",), **_YEAR, **_RATING}),
    _Site(
        "Goodreads",
        (1, 5),
        {"bookid", "myrating"},
        {"item": ("bookid",), "title": ("title",), "rating": ("myrating",)},
        unrated=0,
    ),
    _Site(
        "plain",
        None,
        set(),
        {
            "item": (*(name for name in USUAL["item"] if name not in (*TITLE, "imdbid")), "id"),
            "imdb": ("imdbid", "imdb"),
            "title": (*TITLE, "name"),
            **_YEAR,
            "rating": VALUES,
        },
    ),
)


def read_export(source: Source, options: TableOptions | None = None) -> Export:
    """Read a file, or Letterboxd's zip or folder with its list of watched films."""
    options = options or TableOptions()
    tables = _tables(source, options)
    if options.header is None and not any(map(is_known, tables[0].columns)):
        tables = _tables(source, replace(options, header=False))  # the first row is an entry
    names = set(map(plain, tables[0].columns))
    site = next(site for site in _SITES if site.marks <= names)
    columns = [_columns(table, site) for table in tables]
    entries = [e for pair in zip(tables, columns, strict=True) for e in _entries(*pair, site)]
    if not entries:
        raise InputError(f"{tables[0].name} holds no ratings. Check that it was saved whole.")
    if counts := plain(columns[0].get("rating", "")) in COUNTS:  # a history has a row per play
        totals: dict[Entry, float] = defaultdict(float)
        for entry in entries:
            totals[entry._replace(rating=None)] += entry.rating or 0
        entries = [entry._replace(rating=total) for entry, total in totals.items()]
    rated = {entry._replace(rating=None) for entry in entries if entry.rating is not None}
    return Export(site.name, site.scale, [e for e in entries if e not in rated], counts)


def _tables(source: Source, options: TableOptions) -> list[TableReader]:
    files = find_files(paths_of(source) or [])
    # Letterboxd keeps files of the same names in subfolders, for what was deleted.
    nearest = sorted(files, key=lambda file: file.name.count("/"))
    by_name = {file.base_name: file for file in reversed(nearest)}
    chosen = [by_name[name] for name in ("ratings.csv", "watched.csv") if name in by_name]
    tables = [TableReader(file.name, [file], options) for file in chosen]
    return tables or [open_table(source, options)]


def _columns(table: TableReader, site: _Site) -> dict[str, str]:
    found = {field: first_named(table.columns, names) for field, names in site.columns.items()}
    columns = {field: column for field, column in found.items() if column}
    free = [column for column in table.columns if column not in columns.values()]
    if site.scale is None and len(table.columns) <= 2:
        if not columns.keys() & {"item", "imdb", "title"} and free:
            columns["item"] = free.pop(0)
        if free and (not table.has_header or (free[0] in table.numeric and not is_known(free[0]))):
            columns.setdefault("rating", free[0])
    if not columns.keys() & {"item", "imdb", "title"}:
        raise InputError(
            f"{table.name} is not an export from MovieLens, IMDb, Letterboxd or Goodreads; its "
            f"columns are {listed(table.columns)}. In a file of your own, name them item,rating."
        )
    user = first_named(table.columns, USUAL["user"])
    if user and len(table.read(text=[user])[0].unique()) > 1:
        raise InputError(f"{table.name} holds the ratings of several users. Keep one person's.")
    if site.scale is None and "rating" not in columns:
        kinds = first_named(free, EVENT) if "item" in columns else None  # the caller weighs them
        _check_no_verdicts(table, [column for column in free if column != kinds])
    return columns


def _check_no_verdicts(table: TableReader, unused: list[str]) -> None:
    """With no ratings every row counts as liked, so refuse a column that may hold dislikes."""
    for column in unused:
        if is_known(column) or table.is_index(column) or plain(column).endswith("id"):
            continue
        cells = table.read(text=[column])[column].unique().drop_null().to_pylist()
        if column in table.numeric or any(map(_AGAINST.fullmatch, cells)):
            raise InputError(
                f"{table.name} has no column named rating, but {shown(column)} may say what was "
                "disliked. Give it as numbers, named rating; or keep only the liked items, "
                "without that column."
            )


def _entries(table: TableReader, columns: dict[str, str], site: _Site) -> list[Entry]:
    entries = []
    low, high = site.scale or (-np.finfo(float).max, np.finfo(float).max)
    beyond = f"outside {site.name}'s scale of {low} to {high}" if site.scale else "infinite"
    for chunk in table.chunks(list(columns.values())):
        arrays = {
            field: numbers(chunk, cells, columns[field], table.options.decimal)
            if field == "rating"
            else texts(chunk, cells, columns[field])
            for field, cells in zip(columns, chunk.columns, strict=True)
        }
        arrays |= {field: respelled(arrays[field]) for field in arrays.keys() & {"item", "imdb"}}
        if "rating" in arrays:
            ratings = np.asarray(arrays["rating"])
            ratings = np.where(ratings == site.unrated, np.nan, ratings)
            arrays["rating"] = pa.array(ratings, from_pandas=True)
            chunk.flag((ratings < low) | (ratings > high), lambda _: f"the rating is {beyond}")
        entries += [_entry(**row) for row in table.sift(chunk, pa.record_batch(arrays)).to_pylist()]
    return [entry for entry in entries if entry.item or entry.imdb or entry.title]


def _entry(
    item: str | None = None,
    imdb: str | None = None,
    title: str | None = None,
    year: str | None = None,
    rating: float | None = None,
) -> Entry:
    if not imdb and item and re.fullmatch(r"tt\d{7,}", item):
        imdb = item
    number = int(year[:4]) if year and re.match(r"\d{4}", year) else None
    return Entry(item, (imdb or "").lstrip("t0") or None, title, number, rating)
