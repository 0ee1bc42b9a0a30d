"""A table for training another ranker: each period's candidates, their inputs, and their labels.

Tasks keep each period's rows in the workspace, since a later training may bring further inputs.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dlsrank.arrays import Floats, Integers
from dlsrank.cluster.outputs import write_pieces
from dlsrank.cluster.tasks import compute, task
from dlsrank.recommend.histories import BATCH_USERS
from dlsrank.recommend.measuring.answers import Asked, Asking, Entrant
from dlsrank.recommend.measuring.courier import received
from dlsrank.recommend.measuring.held_out import HeldOut
from dlsrank.recommend.measuring.replay import Replay
from dlsrank.recommend.serving.candidates import CANDIDATES
from dlsrank.recommend.serving.lists import ListBatch, fallback_list
from dlsrank.recommend.serving.order import held
from dlsrank.sparse.links import Links
from dlsrank.storage.files import parquet_bytes
from dlsrank.storage.parts import Part, PartTarget
from dlsrank.storage.store import Store, create_store

FEATURES = "features.parquet"
_LEADING = {
    **{"period": pa.timestamp("us"), "group": pa.int64(), "user": pa.string(), "item": pa.string()},
    **{"label": pa.int8(), "liked_items": pa.int32(), "fallback": pa.bool_()},
    **{"rank": pa.int64(), "score": pa.float64()},
}
_PIECE_ROWS = 300_000


class _Groups(NamedTuple):
    """Some `users` in the period from `start` on, who have `liked` these items in it.

    The first one's group has the number `first`. Their rows go to the `target`.
    """

    start: float
    first: int
    users: pa.Array
    liked: Links
    target: PartTarget


class _Kept(NamedTuple):
    part: Part
    rows: int
    inputs: list[str]


class FeatureTable:
    """Is given each period of a `replay` as soon as that has been judged."""

    def __init__(self, replay: Replay) -> None:
        self._replay, self._periods = replay, list[Store]()

    def add(self, judged: HeldOut) -> None:
        name = f"features-{len(self._periods)}"
        self._periods.append(self._replay.work.cached_store(name, partial(self._keep, judged)))

    def write(self, url: str) -> None:
        """With every input that any training had."""
        names = [name for period in self._periods for name in period.attributes["inputs"]]
        schema = pa.schema(_LEADING | dict.fromkeys(names, pa.float32()))
        pieces: list[list[Part]] = [[]]
        rows = 0
        for period in self._periods:
            for name, size in sorted(period.attributes["rows"].items()):
                if rows >= len(pieces) * _PIECE_ROWS:
                    pieces.append([])
                pieces[-1].append(period.parts[name])
                rows += size
        each = ((range(k, k + 1), (parts, schema)) for k, parts in enumerate(pieces))
        write_pieces(url, "write features", _joined, each, _nothing, rows=rows)

    def _keep(self, judged: HeldOut, url: str) -> None:
        replay, period = self._replay, len(self._periods)
        (model, courier), top = replay.standing(period), max(replay.asked.top, CANDIDATES)
        judged = judged.of_users(np.flatnonzero(judged.liked(model.least_liked).counts))
        asking = Asking(FEATURES, Entrant(model), judged.users, replay.ids, top, courier)
        start = replay.schedule.bounds[period]
        liked = asking.wanted(judged.liked(model.least_liked))
        done = self._periods[-1].attributes["groups"] if period else 0
        with create_store(url, "checkpoint", overwrite=True) as writer:

            def groups(places: Integers) -> _Groups:
                nonlocal done
                first, done = done, done + len(places)
                users, target = replay.ids.users.take(judged.users[places]), f"{first:012d}"
                return _Groups(start, first, users, liked.rows(places), writer.target(target))

            known = np.flatnonzero(asking.users >= 0)
            tasks, _ = asking.tasks("features", _of_known, known, groups)
            listing, visitors = asking.asked.listing, np.flatnonzero(asking.users < 0)
            first = fallback_list(model, listing)
            found = model.newcomer_scorer.score(model.nobody, first, listing.allowed, features=True)
            for at in range(0, len(visitors), BATCH_USERS):
                how = groups(visitors[at : at + BATCH_USERS]), first, found.features
                tasks.append(task("features", _of_visitors, *how, *asking.sent))
            kept: list[_Kept] = compute(tasks)
            rows = {each.part.name: each.rows for each in kept}
            inputs = [*dict.fromkeys(name for each in kept for name in each.inputs)]
            parts = (each.part for each in kept)
            writer.commit({"groups": done, "rows": rows, "inputs": inputs}, parts)


def _of_known(asked: Asked, batch: ListBatch, groups: _Groups) -> _Kept:
    lists = batch.lists(asked.scorer.recommend)
    found = asked.scorer.score(batch.queries, lists, asked.listing.allowed, features=True)
    return _kept(asked, groups, lists, found.features, fallback=False)


def _of_visitors(groups: _Groups, first: Links, inputs: dict[str, Floats], *sent: Any) -> _Kept:
    """All of them get the `first` list."""
    size = len(groups.users)
    inputs = {name: np.tile(row, size) for name, row in inputs.items()}
    return _kept(received(*sent), groups, first.rows(np.zeros(size, int)), inputs, fallback=True)


def _kept(
    asked: Asked, groups: _Groups, lists: Links, inputs: dict[str, Floats], fallback: bool
) -> _Kept:
    size, liked = len(lists.items), groups.liked
    columns = {
        "period": np.full(size, round(groups.start * 1e6)),
        "group": groups.first + lists.owners.astype(np.int64),
        "user": groups.users.take(lists.owners),
        "item": asked.item_ids.take(lists.items),
        "label": held(liked, lists, asked.scorer.stats.size),
        "liked_items": lists.repeated(liked.counts),
        "fallback": np.full(size, fallback),
        "rank": lists.places + 1,
        "score": lists.weights,
    }
    content = np.frombuffer(parquet_bytes(pa.table(columns | inputs)), np.uint8)
    return _Kept(groups.target.write({"table": content}), size, list(inputs))


def _joined(parts: Sequence[Part], schema: pa.Schema) -> tuple[pa.Table, None]:
    tables = [schema.empty_table()]
    for part in parts:
        table = pq.read_table(pa.py_buffer(part.array("table")))
        missing = {name: pa.nulls(len(table)) for name in schema.names}
        columns = missing | dict(zip(table.column_names, table.columns, strict=True))
        tables.append(pa.table(columns).cast(schema))
    return pa.concat_tables(tables), None


def _nothing(_: Sequence[None]) -> None:
    """No summary of the table is needed."""
