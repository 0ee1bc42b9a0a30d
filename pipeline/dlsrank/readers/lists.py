"""Any tool's lists: a row per user and item, a row per user, or a TREC run."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from dlsrank.errors import InputError
from dlsrank.ids import Vocabulary
from dlsrank.readers.formats import trec
from dlsrank.readers.formats.list_cells import as_lists, check_flat, holds_lists, lengths, split
from dlsrank.readers.formats.raw import RawRows, listed
from dlsrank.readers.options import RatingsOptions
from dlsrank.readers.schema.cells import matches, numbers, texts
from dlsrank.readers.schema.names import USUAL, first_named, plain
from dlsrank.readers.tables import Source, TableReader, open_table

_USER, _ITEM = (*USUAL["user"], *trec.QUERY), (*USUAL["item"], *trec.DOCUMENT)
_RANK = ("rank", "position", "pos", "ranking", "order", "ranks")
_SCORE = ("score", "prediction", "pred", "predictedrating", "est", "estimate", "rating", "scores")
_HEAD_ROWS = 20_000


class ListColumns(NamedTuple):
    """Lists are ordered by `rank` if there is one, else by `score`, else as their items come.

    If they are `nested`, each cell of `item` holds a whole list, perhaps as ids with a `separator`.
    """

    user: str
    item: str
    rank: str | None
    score: str | None
    nested: bool = False
    separator: str | None = None

    @property
    def order(self) -> list[str]:
        return [column for column in (self.rank, self.score) if column]

    def tables(self, reader: TableReader) -> Iterator[pa.Table]:
        """The `user`, the `item`, and a `value` of which the highest comes first."""
        first, ids = 0, [self.user, self.item]
        batches = self._flattened(reader) if self.nested else self._rows(reader, ids)
        for users, items, given in batches:
            values = -np.arange(first, first + len(users), dtype=float) if given is None else given
            yield pa.table({"user": users, "item": items, "value": values})
            first += len(users)

    def _rows(self, reader: TableReader, ids: list[str]) -> Iterator[tuple[pa.Array, ...]]:
        for batch in reader.batches(self.order, ids, required=self.order + ids):
            *order, users, items = batch.columns
            yield users, items, _falling(order[0], bool(self.rank)) if order else None

    def _flattened(self, reader: TableReader) -> Iterator[tuple[pa.Array, ...]]:
        for raw in reader.chunks([self.user, self.item, *self.order]):
            users = texts(raw, raw.columns[0], self.user)
            raw.require(users, "the user is empty")
            lists = [as_lists(raw, cells, self.separator) for cells in raw.columns[1:]]
            unequal = lengths(lists[0]) != lengths(lists[-1])
            raw.flag(unequal, lambda _: "the lists of the row differ in length")
            batch = pa.record_batch([users, *lists], [*map(str, range(len(raw.columns)))])
            users, *lists = reader.sift(raw, batch).columns
            if not (owners := np.arange(len(users)).repeat(lengths(lists[0]))).size:
                continue
            items, *order = (column.flatten() for column in lists)
            is_rank = bool(self.rank)
            if pa.types.is_struct(items.type):
                items, order, is_rank = _fields(reader.name, items)
            entries = RawRows(raw.name, [], np.zeros(len(owners), np.int64))
            items = texts(entries, items, self.item)
            order = [numbers(entries, cells, self.item, ".") for cells in order]
            if any(cells.null_count for cells in (items, *order)):
                raise InputError(f"{reader.name}: a list lacks an item or a score. Drop the entry.")
            yield users.take(owners), items, _falling(order[0], is_rank) if order else None


class ListFile(NamedTuple):
    """`users` and `items` have the first ids of each column whose name suits that role."""

    reader: TableReader
    columns: ListColumns
    is_run: bool
    users: dict[str, pa.Array]
    items: dict[str, pa.Array]

    @classmethod
    def open(cls, source: Source, options: RatingsOptions, *given: str | None) -> Self:
        """`given` are the columns of users, items, ranks and scores, or None to find one."""
        user, item, rank, score = given
        if rank and score:
            raise InputError("Lists have one order. Give --rank or --score, not both.")
        if run := trec.open_run(source, options):
            query, document, scores = trec.RUN_COLUMNS
            user, item, score = user or query, item or document, score or (None if rank else scores)
        reader = run or trec.open_nested(source) or open_table(source, options)
        head = RawRows(reader.name, [], np.arange(0)) if run else reader.head(reader.columns)
        cells = dict(zip(reader.columns, head.columns, strict=False))
        nested = [column for column in cells if holds_lists(cells[column])]
        # Lists often name their columns as the ratings do.
        usual = plain(options.user_column or "user"), plain(options.item_column or "item")
        users = _id_columns(reader, user, "--group", (usual[0], *_USER), 0)
        others = (plain(c) for c in nested if not first_named([c], _RANK + _SCORE) or nested == [c])
        items = _id_columns(reader, item, "--item", (usual[1], *_ITEM, *others), 1)
        user, item = users[0], items[0]
        rank = reader.column(rank, "--rank") if rank else None
        score = reader.column(score, "--score") if score else None
        if not (rank or score):
            free = [c for c in (nested if item in nested else reader.columns) if c != item]
            rank, score = _order_among(free)
        if item in nested:
            check_flat(reader, item)
        elif not (rank or score):
            _refuse_other_numbers(reader, [*users, *items])
        ids = (
            {
                c: texts(head, cells[c][:_HEAD_ROWS], c)
                for c in role
                if c in cells and c not in nested
            }
            for role in (users, items)
        )
        return cls(reader, ListColumns(user, item, rank, score, item in nested), bool(run), *ids)

    def confirmed(self, true_names: Sequence[str], true_ids: Sequence[pa.Array]) -> Self:
        """With the columns that hold the truth's ids, given its users' and its items' columns."""
        columns, (users, items) = self.columns, map(Vocabulary, true_ids)
        if self.users:
            columns = columns._replace(user=self._best(self.users, true_names[0], users, "--group"))
        if self.users and not columns.nested:
            item = self._best(self.items, true_names[1], items, "--item")
            separator = _separator(self.users[columns.user], self.items[item], items)
            columns = columns._replace(item=item, nested=bool(separator), separator=separator)
        return self._replace(columns=columns)

    def _best(self, ids: dict[str, pa.Array], name: str, known: Vocabulary, option: str) -> str:
        """Of the columns that hold about as many `known` ids, the one with the truth's `name`."""
        if len(ids) == 1:
            return next(iter(ids))
        shared = {column: (known.of(cells.unique()) >= 0).sum() for column, cells in ids.items()}
        best = [column for column in ids if 2 * shared[column] >= max(shared.values())]
        best = [column for column in best if column.casefold() == name.casefold()] or best
        if shared[best[0]] and any(ids[column] != ids[best[0]] for column in best):
            raise InputError(
                f"{self.reader.name}: each of {listed(best)} holds ids of the truth. Choose one "
                f"with {option}."
            )
        return best[0]

    @property
    def notes(self) -> list[str]:
        user, item, rank, score, nested, _ = self.columns
        order = f"rank = {rank}" if rank else f"score = {score or 'row order'}"
        mapping = f"user = {user}, " + (f"lists = {item}" if nested else f"item = {item}, {order}")
        if self.is_run and (user, item, score) == trec.RUN_COLUMNS:
            mapping = "a TREC run, in order of score"
        return [f"{self.reader.name}: {mapping}", *self.reader.notes]


def _separator(users: pa.Array, cells: pa.Array, known: Vocabulary) -> str | None:
    """What divides cells like `10 20 21`, if each user has one and only its parts are known ids."""
    if len(users.unique()) < len(users):
        return None
    hits = {}
    for separator in "|,; ":
        joined = cells.filter(matches(cells, f"[{separator}]"))
        if len(joined) and (known.of(joined) < 0).all():
            hits[separator] = (known.of(split(joined, separator).flatten()) >= 0).sum()
    return max(hits, key=hits.__getitem__) if any(hits.values()) else None


def _falling(order: pa.Array, is_rank: bool) -> pa.Array:
    return pa.array(-np.asarray(order)) if is_rank else order


def _order_among(columns: Sequence[str]) -> tuple[str | None, str | None]:
    rank = first_named(columns, _RANK)
    return rank, None if rank else first_named(columns, _SCORE)


def _fields(source: str, records: pa.Array) -> tuple[pa.Array, list[pa.Array], bool]:
    """Of entries like Spark's: the items, their order if they have one, and whether it is ranks."""
    fields = dict(zip((field.name for field in records.type), records.flatten(), strict=True))
    rank, score = _order_among(list(fields))
    others = [name for name in fields if name not in (rank, score)]
    item = others[0] if len(others) == 1 else first_named(others, (*_ITEM, "id"))
    if item is None:
        raise InputError(
            f"{source}: the lists' entries have the fields {listed(list(fields))}. Name one item."
        )
    return fields[item], [fields[name] for name in (rank, score) if name], bool(rank)


def _refuse_other_numbers(reader: TableReader, ids: Sequence[str]) -> None:
    if others := [column for column in reader.numeric if column not in ids]:
        raise InputError(
            f"{reader.name}: it is unclear whether {listed(others)} orders the lists. Name the "
            "column with --rank (lowest first) or --score (highest first)."
        )


def _id_columns(
    reader: TableReader, given: str | None, option: str, usual: tuple[str, ...], position: int
) -> list[str]:
    """The columns that may hold the users or the items, the best name first."""
    if given:
        return [reader.column(given, option)]
    if not reader.has_header and len(reader.columns) > 1:
        return [reader.columns[position]]
    if not (named := [column for column in reader.columns if plain(column) in usual]):
        raise InputError(
            f"{reader.name}: no column is clearly the lists' {('user', 'item')[position]}. "
            f"Its columns are {listed(reader.columns)}; choose one with {option}."
        )
    return sorted(named, key=lambda column: (usual.index(plain(column)), len(column)))
