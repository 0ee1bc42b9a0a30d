"""One block of a request, from its tables to its dataframe. All of a user's rows are in it."""

from collections.abc import Callable, Container
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.arrays import Booleans, Integers
from dlsrank.ids import Vocabulary
from dlsrank.progress import say
from dlsrank.readers.options import RatingsOptions
from dlsrank.readers.tables import TableReader
from dlsrank.recommend.histories import Histories
from dlsrank.recommend.model.model import TrainedModel
from dlsrank.recommend.serving.asking import (
    Columns,
    Inquiry,
    answered,
    known_people,
    visiting_people,
)
from dlsrank.recommend.serving.given import GIVEN_ITEM, GIVEN_USER, ITEM, TIME, USER, VALUE, Reading
from dlsrank.recommend.serving.order import Tier, held
from dlsrank.recommend.serving.rules import Items, Listing, MaxPer, Rules, found_items
from dlsrank.recommend.serving.visitors import one_visit, visits
from dlsrank.sparse.links import Links
from dlsrank.storage.events import CodedRatings

TOP = 10


class Wishes(NamedTuple):
    """The request's own `rules` are part of the `listing`. `top` is None if it was not given."""

    listing: Listing
    rules: Rules
    top: int | None
    features: bool

    @classmethod
    def of(
        cls,
        model: TrainedModel,
        top: int | None,
        exclude: list[Items],
        only: Items | None,
        max_per: MaxPer,
        features: bool,
    ) -> "Wishes":
        texts = np.concatenate([Rules.of(items).exclude for items in exclude])
        rules = Rules.of(texts, only, max_per)
        return cls(model.listing(TOP if top is None else top, *rules), rules, top, features)


def leader_of(tables: Container[str]) -> str:
    """The name of the table that says whom the lists are for."""
    return next(name for name in ("users", "candidates", "events", "exclude") if name in tables)


def request_frame(
    model: TrainedModel, wishes: Wishes, tables: dict[str, pd.DataFrame]
) -> pd.DataFrame:
    """People come in order of first appearance, each with their rows from the best down."""
    leader = tables[leader_of(tables)]
    ids = pc.unique(texts := _texts(leader, USER))
    numbers = {name: _places(_texts(table, USER), ids) for name, table in tables.items()}
    if (events := tables.get("events")) is None:
        people = known_people(model, model.users.of(ids))
    else:
        rows = _event_rows(model, events, numbers["events"])
        people = visiting_people(*visits(model, rows.where(rows.users >= 0), ids))
    inquiry, own = Inquiry(wishes.listing, features=wishes.features), pd.DataFrame()
    if (given := tables.get("candidates")) is None:
        if "exclude" in tables:
            items = model.items.of(_texts(tables["exclude"], ITEM))
            inquiry = inquiry._replace(excluded=_links(numbers["exclude"], items, len(ids))[0])
        found = answered(model, people, inquiry)
        ranks = _starts(found["person"])[1] + 1
        items = model.typed_items.take(found["item"])
        marks: Columns = {}
    else:
        pairs = _Pairs.of(model, wishes, tables, numbers, len(ids))
        found = answered(model, people, inquiry._replace(candidates=pairs.links))
        order, ranks, marks = pairs.ranked(model, wishes, found)
        found = {name: column[order] for name, column in found.items()}
        own = given.take(pairs.rows[order]).reset_index(drop=True)
        items = own.get(GIVEN_ITEM, own[ITEM])
        own = own.drop(columns=[USER, ITEM, GIVEN_USER, GIVEN_ITEM], errors="ignore")
    firsts = np.unique(_places(texts, ids), return_index=True)[1]
    users = leader.get(GIVEN_USER, leader[USER]).take(firsts[found.pop("person")])
    columns = {"user": users.reset_index(drop=True), "item": pd.Series(items, dtype=items.dtype)}
    columns |= {"rank": ranks, "score": found.pop("score").astype(np.float64)}
    codes = found.pop("item")
    if model.titles is not None and "title" not in own:
        rows_of_items = np.where(codes < len(model.catalogue), codes, -1)
        columns["title"] = model.titles.take(rows_of_items, allow_fill=True)
    columns |= {"fallback": found.pop("fallback"), **marks}
    inputs = {name: found[name] for name in found if wishes.features and name != "tie"}
    for name, column in own.items():
        while name in columns or name in inputs:
            name = f"given_{name}"
        columns[name] = column
    frame = pd.DataFrame(columns | inputs, copy=False)
    frame.attrs = model.stamp._asdict()
    return frame


def check_exclusions(
    model: TrainedModel, rows: pa.Table, asked: Callable[[], Any], is_whole: bool = True
) -> None:
    """Tell of ids in `exclude` that match nothing. `asked` gives the request's own users."""
    users, items = (pc.unique(rows[name]).drop_null().cast(pa.string()) for name in (USER, ITEM))
    found_items(items.to_numpy(zero_copy_only=False), model.items, "--exclude", "exclude", is_whole)
    if len(users := users.filter(model.users.of(users) < 0)):
        users = users.filter(pc.invert(pc.is_in(users, asked().cast(pa.string()))))
    if len(users):
        say(
            f"The model and the request lack {len(users):,} of the users with exclusions, "
            f"such as {users[0].as_py()!r}."
        )


def one_history(
    model: TrainedModel, table: TableReader, rated: dict[int, float] | None
) -> Histories:
    """Of one visitor, whose table names no user. Any `rated` items replace its own values."""
    cells = table.read(text=table.data_columns).to_pandas().assign(**{USER: "visitor"})
    is_unread = rated is not None or model.log.implicit
    options = RatingsOptions(user_column=USER, rating_column="none" if is_unread else None)
    events = Reading.of(model, "events", cells, options).of_frame(cells)
    rows = _event_rows(model, events, np.zeros(len(events), np.int32))
    if rated is not None:
        rows = rows._replace(ratings=np.array([rated.get(i, np.nan) for i in rows.items.tolist()]))
    return one_visit(model, rows)


def _event_rows(model: TrainedModel, events: pd.DataFrame, users: Integers) -> CodedRatings:
    values, times = (
        events[name].to_numpy(float, na_value=np.nan) if name in events else None
        for name in (VALUE, TIME)
    )
    return CodedRatings(users, model.items.of(_texts(events, ITEM)), values, times)


class _Pairs(NamedTuple):
    """The candidates that the request does not rule out, by person, and their `rows` in the table.

    `firsts` has the first entry of each entry's person and item. The model's rules bar some.
    """

    links: Links
    rows: Integers
    firsts: Integers
    is_barred: Booleans

    @classmethod
    def of(
        cls,
        model: TrainedModel,
        wishes: Wishes,
        tables: dict[str, pd.DataFrame],
        numbers: dict[str, Integers],
        count: int,
    ) -> "_Pairs":
        # Items are numbered among the candidates', so that rules hold for unknown ones too.
        items = pc.unique(texts := _texts(tables["candidates"], ITEM))
        links, rows = _links(numbers["candidates"], _places(texts, items), count)
        kept = wishes.rules.admit(items)[links.items]
        if "exclude" in tables:
            excluded = Vocabulary(items).of(_texts(tables["exclude"], ITEM))
            kept &= ~held(_links(numbers["exclude"], excluded, count)[0], links, len(items))
        links, rows = links.where(kept), rows[kept]
        keys = links.owners.astype(np.int64) * len(items) + links.items
        _, firsts, pairs = np.unique(keys, return_index=True, return_inverse=True)
        is_barred = ~model.rules.admit(items)[links.items]
        coded = Links.of(links.counts, model.item_codes(items)[links.items])
        return cls(coded, rows, firsts[pairs], is_barred)

    def ranked(
        self, model: TrainedModel, wishes: Wishes, found: Columns
    ) -> tuple[Integers, Integers, Columns]:
        """The entries that come back, in order, with their ranks and marks.

        With a `top` the result is a list, so it follows the model's rules and repeats no item.
        """
        order = np.lexsort((self.firsts, found["tie"], -found["score"], found["person"]))
        is_first, is_unknown = self.firsts[order] == order, found["tier"][order] == Tier.UNKNOWN
        kept = (
            np.ones(len(order), bool) if wishes.top is None else is_first & ~self.is_barred[order]
        )
        if wishes.listing.values is not None and (wishes.top or wishes.rules.max_per):
            kept &= is_unknown | self._within_caps(model, wishes, order, is_first & ~is_unknown)
        order, counts = order[kept], np.cumsum(is_first[kept])
        ranks = counts - counts[_starts(found["person"][order])[0]] + 1
        if wishes.top is not None:
            order, ranks = order[ranks <= wishes.top], ranks[ranks <= wishes.top]
        tiers = found["tier"][order]
        marks = {"seen": tiers == Tier.SEEN, "barred": self.is_barred[order]}
        return order, ranks, marks | {"unknown_item": tiers == Tier.UNKNOWN}

    def _within_caps(
        self, model: TrainedModel, wishes: Wishes, order: Integers, offered: Booleans
    ) -> Booleans:
        links = Links.of(self.links.counts, self.links.items[order], -self.links.places)
        some, top = links.where(offered), wishes.top or int(links.counts.max(initial=1))
        capped = wishes.listing._replace(top=top).lists(
            lambda rows, depth, allowed: some.rows(rows).highest(depth, allowed), links.n_rows
        )
        return held(capped, links, model.scorer.stats.size)


def _texts(table: pd.DataFrame, name: str) -> pa.Array:
    return pa.chunked_array(pa.array(table[name]), pa.string()).combine_chunks()


def _places(texts: pa.Array, distinct: pa.Array) -> Integers:
    return np.asarray(pc.index_in(texts, distinct).fill_null(-1))


def _links(people: Integers, items: Integers, count: int) -> tuple[Links, Integers]:
    """Each person's items, and the row that each came from. Rows with a -1 are left out."""
    rows = np.flatnonzero((people >= 0) & (items >= 0))
    rows = rows[np.argsort(people[rows], kind="stable")]
    return Links.of(np.bincount(people[rows], minlength=count), items[rows]), rows


def _starts(people: Integers) -> tuple[Integers, Integers]:
    """For rows in order of person: where each one's person starts, and its place from there."""
    starts = people.searchsorted(people)
    return starts, np.arange(len(people)) - starts
