"""Lists, truth and training ratings as one stream of rows, with ids turned into codes."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from dlsrank.arrays import Floats, Integers
from dlsrank.blocks import rebatch
from dlsrank.cluster.collections import check_settled_order
from dlsrank.datasets.vocabulary import Vocabulary
from dlsrank.errors import InputError
from dlsrank.evaluation import partitions
from dlsrank.progress import update
from dlsrank.readers.names import USUAL, first_named, plain
from dlsrank.readers.options import RatingsOptions
from dlsrank.readers.raw import listed
from dlsrank.readers.tables import TableReader, open_table
from dlsrank.storage.ratings import RatingsStore

LISTED, TRUE, SEEN = range(3)

_USER = (*USUAL["user"], "qid", "query", "queryid")
_ITEM = (*USUAL["item"], "docid", "doc", "docno")
_RANK = ("rank", "position", "pos", "ranking", "order")
_SCORE = ("score", "prediction", "pred", "predictedrating", "est", "estimate", "rating")


class ListFile(NamedTuple):
    """Lists are ordered by `rank` if there is one, else by `score`, else as their rows come."""

    reader: TableReader
    user: str
    item: str
    rank: str | None
    score: str | None

    @classmethod
    def open(cls, source: Any, options: RatingsOptions, *given: str | None) -> Self:
        """`given` are the columns of users, items, ranks and scores, or None to find one."""
        user, item, rank, score = given
        reader = open_table(source, options)
        # Lists often name their columns as the ratings do.
        users, items = plain(options.user_column or "user"), plain(options.item_column or "item")
        user = _id_column(reader, user, "--group", (users, *_USER), 0)
        item = _id_column(reader, item, "--item", (items, *_ITEM), 1)
        if rank and score:
            raise InputError("Lists have one order. Give --rank or --score, not both.")
        rank = reader.column(rank, "--rank") if rank else None
        score = reader.column(score, "--score") if score else None
        if not (rank or score):
            rank = first_named(reader.columns, _RANK)
            score = None if rank else first_named(reader.columns, _SCORE)
        if not (rank or score) and (others := [c for c in reader.numeric if c not in (user, item)]):
            raise InputError(
                f"{reader.name}: it is unclear whether {listed(others)} orders the lists. Name the "
                "column with --rank (lowest first) or --score (highest first)."
            )
        if not (rank or score):
            check_settled_order(source, "the lists", "Give them a column of ranks or scores")
        return cls(reader, user, item, rank, score)

    @property
    def notes(self) -> list[str]:
        order = f"rank = {self.rank}" if self.rank else f"score = {self.score or 'row order'}"
        mapping = f"{self.reader.name}: user = {self.user}, item = {self.item}, {order}"
        return [mapping, *self.reader.notes]

    def blocks(self) -> Iterator[tuple[pa.ChunkedArray, pa.ChunkedArray, Floats]]:
        """Users, items, and scores of which the highest comes first."""
        order = [column for column in (self.rank, self.score) if column]
        ids, first = [self.user, self.item], 0
        batches = self.reader.batches(order, ids, required=order + ids)
        for table in rebatch(batches, partitions.CHUNK_ROWS):
            *_, users, items = table.columns
            values = np.array(table[0]) if order else first + np.arange(len(table), dtype=float)
            yield users, items, values if self.score else -values
            first += len(table)


class CodedRows:
    """Rows of the users in `truth`, under its user codes. The counts are whole after `stream`."""

    def __init__(self, truth: RatingsStore) -> None:
        self.truth = truth
        self.sizes = np.zeros(truth.n_users, np.int64)  # rows by user
        self.n_items = self.strangers = 0
        self._users, self._items = Vocabulary(), Vocabulary()
        self._users.encode(pa.chunked_array([truth.user_ids()]))

    def stream(
        self, lists: ListFile, train: RatingsStore | None, include_seen: bool
    ) -> Iterator[pa.Table]:
        for user_ids, item_ids, scores in lists.blocks():
            users = self._users.encode(user_ids)
            self.strangers = max(self.strangers, int(users.max()) + 1 - self.truth.n_users)
            known = users < self.truth.n_users
            if known.any():
                items = self.item_codes(item_ids.filter(known))
                yield self._rows(LISTED, users[known], items, scores[known])
        yield from self._ratings(TRUE, self.truth)
        if train is not None and include_seen:  # it only adds to the catalogue
            self.item_codes(pa.chunked_array([train.item_ids()]))
        elif train is not None:
            yield from self._ratings(SEEN, train)

    def _ratings(self, kind: int, store: RatingsStore) -> Iterator[pa.Table]:
        user_codes = self._users.encode(pa.chunked_array([store.user_ids()]))
        item_codes = self.item_codes(pa.chunked_array([store.item_ids()]))
        for events in map(store.events, range(store.n_chunks)):
            chunk = (events if kind == SEEN else events.rated()).merged(store.summed)
            chunk = chunk.take(user_codes[chunk.users] < self.truth.n_users)
            yield self._rows(kind, user_codes[chunk.users], item_codes[chunk.items], chunk.ratings)

    def item_codes(self, ids: pa.ChunkedArray) -> Integers:
        """Every item that gets a code is in the catalogue."""
        codes = self._items.encode(ids)
        self.n_items = max(self.n_items, int(codes.max()) + 1)
        return codes

    def _rows(self, kind: int, users: Integers, items: Integers, values: Floats) -> pa.Table:
        self.sizes += np.bincount(users, minlength=len(self.sizes))
        update(f"{self.sizes.sum():,} rows")
        kinds = np.full(len(users), kind, np.int8)
        return pa.table({"kind": kinds, "user": users, "item": items, "value": values})


def _id_column(
    reader: TableReader, given: str | None, option: str, usual: tuple[str, ...], position: int
) -> str:
    if given:
        return reader.column(given, option)
    if not reader.has_header and len(reader.columns) > 1:
        return reader.columns[position]
    if (column := first_named(reader.columns, usual)) is None:
        raise InputError(
            f"{reader.name}: no column is clearly the lists' {('user', 'item')[position]}. "
            f"Its columns are {listed(reader.columns)}; choose one with {option}."
        )
    return column
