"""The users most likely to want an item: its share of each one's choices, times their activity."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np
import pyarrow as pa

from dlsrank.arrays import Floats, Integers
from dlsrank.cluster.checks import check_shared
from dlsrank.cluster.tasks import combined, compute, task
from dlsrank.errors import InputError
from dlsrank.progress import stage, update
from dlsrank.readers.scores import read_ids
from dlsrank.readers.tables import files_of
from dlsrank.recommend.audience_activity import Activity
from dlsrank.recommend.bulk import Users, for_tasks, user_pieces
from dlsrank.recommend.histories import Histories
from dlsrank.recommend.model.id_types import distinct_ids
from dlsrank.recommend.model.model import TrainedModel
from dlsrank.recommend.model.stored import AnyModel, open_model
from dlsrank.recommend.serving.candidates import tilts_of
from dlsrank.recommend.serving.lists import ListBatch
from dlsrank.recommend.serving.order import held
from dlsrank.recommend.serving.rules import Items, Listing, check_top
from dlsrank.recommend.serving.scorer import Scorer, Signals
from dlsrank.sparse.links import Links
from dlsrank.storage.files import attrs_metadata, check_output_file, table_writer
from dlsrank.storage.paths import Location
from dlsrank.storage.privacy import as_private_as_inputs
from dlsrank.storage.workspace import scratch

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = pa.schema({"item": "string", "user": "string", "rank": "int64", "score": "float64"})
_SAMPLED_ITEMS, _SAMPLED_USERS = 64, 50_000
_MOST_ITEMS, _MOST_ROWS = 1000, 500_000  # of the audiences that one pass over the users finds
_FAN_IN = 4


@overload
def audience(
    model: AnyModel, item: Any = None, top: int = 100, *, items: Items | None = None
) -> "pd.DataFrame": ...


@overload
def audience(
    model: AnyModel,
    item: Any = None,
    top: int = 100,
    *,
    items: Items | None = None,
    out: Location,
    overwrite: bool = False,
) -> dict[str, int]: ...


@as_private_as_inputs
def audience(
    model: AnyModel,
    item: Any = None,
    top: int = 100,
    *,
    items: Items | None = None,
    out: Location | None = None,
    overwrite: bool = False,
) -> Any:
    """The users most likely to want each item, as `dlsrank audience` gives them.

    Users who have had an item are left out, unless the model was trained with `include_seen`.

    Parameters
    ----------
    model : path or Recommender
        The folder that `run` wrote, a saved model, or a fitted `Recommender`.
    item : id, list or series
        Items that the model knows, and that its rules allow.
    top : int
        The size of each audience.
    items : path, optional
        A file of ids, in place of `item`.
    out : path, optional
        A .parquet or .csv file to write the audiences to, with ids as text.
    overwrite : bool
        Whether to replace `out`.

    Returns
    -------
    pandas dataframe, or with `out` a dict
        `item`, `user`, `rank` from 1, and `score`: the chance that the user has and likes the item
        in the model's next period. The dict has the numbers of `items` and `rows` written.

    Examples
    --------
    >>> import dlsrank, pandas as pd
    >>> likes = pd.DataFrame({"user": [1, 1, 2, 2], "item": [7, 8, 8, 9]})
    >>> audience(dlsrank.Recommender().fit(likes), 7)["user"].tolist()
    [2]
    """
    if (item is None) == (items is None):
        raise InputError("Give either --item or --items.")
    is_file = isinstance(items, str | os.PathLike)
    if out is not None:
        check_output_file(out, overwrite, files_of(items) if is_file else (), COLUMNS.names)
    if isinstance(model, str | os.PathLike):
        check_shared(model)
    trained, given = open_model(model), item if items is None else items
    if is_file:  # its ids are text, so they come back in the model's own type
        given = trained.typed_items.take(_checked(trained, read_ids(given), top)[1])
    if out is None:
        return audience_frame(trained, given, top)
    codes, rows = _checked(trained, given, top)[1], 0
    schema = COLUMNS.with_metadata(attrs_metadata(trained.stamp._asdict()))
    with scratch(out) as work, table_writer(out, schema, overwrite=overwrite) as write:
        for some, found in _audiences(trained, codes, top, work):
            ids = trained.catalogue["item"].take(codes[some]), trained.user_ids.take(found.items)
            write(pa.table([*ids, found.places + 1, _chances(found)], schema=schema))
            rows += len(some)
    return {"items": len(codes), "rows": rows}


def audience_frame(model: TrainedModel, items: Any, top: int) -> "pd.DataFrame":
    """Items keep the order and the type that they came in. Users have the model's own type."""
    import pandas as pd

    asked, codes = _checked(model, items, top)
    with scratch() as work:
        places, waves = zip(*_audiences(model, codes, top, work), strict=True)
    found = Links.stacked(waves)
    columns = (
        pd.Series(ids := asked.take(np.concatenate(places)), dtype=ids.dtype),
        model.id_types.user.series(model.user_ids.take(found.items)),
        found.places + 1,
        _chances(found),
    )
    frame = pd.DataFrame(dict(zip(COLUMNS.names, columns, strict=True)))
    frame.attrs = model.stamp._asdict()
    return frame


def _checked(model: TrainedModel, items: Any, top: int) -> tuple[Any, Integers]:
    """The distinct items as a pandas array, and their codes."""
    check_top(top)
    if len(getattr(items, "shape", ())) == 2:
        raise InputError("An audience is for one id or several. Give one column of the table.")
    asked, codes = distinct_ids(items, model.items, model.typed_items)
    if not len(codes):
        raise InputError("No item was given to find an audience for.")
    if len(unknown := asked[codes < 0]):
        raise InputError(
            f"The model lacks {len(unknown):,} of the items, such as {str(unknown[0])!r}. Spell "
            f"ids as in the log, like {model.items.known[0].as_py()!r}. For a new item, first "
            "update the model with its events, or with a catalogue that has it."
        )
    if len(barred := asked[~model.allowed[codes]]):
        raise InputError(
            f"The model's rules bar {len(barred):,} of the items, such as {str(barred[0])!r}. "
            "Leave those out, or first update the model with rules that allow them."
        )
    firsts = np.sort(np.unique(codes, return_index=True)[1])  # 7 and "7" are one item
    return asked.take(firsts), codes[firsts]


class _Search(NamedTuple):
    """The best `top` users for each of some `items`. The `sample` stands for the catalogue."""

    items: Integers
    top: int
    activity: Activity
    sample: Links


def _audiences(
    model: TrainedModel, items: Integers, top: int, work: str
) -> Iterator[tuple[Integers, Links]]:
    """Some audiences at a time: a row of user codes per item, weighted by the logs of their rates.

    With them comes each entry's place among the `items`.
    """
    top, n_users = min(int(top), model.log.n_users), model.log.n_users
    # With every item allowed, the rules change no score.
    listing = Listing(1, np.ones(len(model.catalogue), bool), model.neutral)
    with stage("Audiences"):
        load, activity = for_tasks(work, model.scorer, listing), Activity.of(model)
        if activity.window:
            some = user_pieces(model, 1, np.arange(0, n_users, n_users // _SAMPLED_USERS + 1))
            tasks = (task("activity", _examples, users, activity, load) for _, users in some)
            activity = activity.fitted(compute(tasks))
        sample, step = _sample(model.scorer.signals), min(max(1, _MOST_ROWS // top), _MOST_ITEMS)
        pieces = [users for _, users in user_pieces(model, 1)]
        for start in range(0, len(items), step):
            search = _Search(items[start : start + step], top, activity, sample)
            tasks = (task("audiences", _best_users, users, search, load) for users in pieces)
            found = combined("audiences", list(tasks), partial(_best, top), _FAN_IN)
            yield start + found.owners, found
            update(f"{start + found.n_rows:,} of {len(items):,} items")


def _sample(signals: Signals) -> Links:
    """Items from all levels of popularity, each weighted by how many items it stands for."""
    stats, n_items = signals.stats, signals.n_items
    tilts = tilts_of(signals.list_columns(stats.encoder.nobody()))
    sizes = np.prod([np.sqrt(stats.counts + 1.0), *tilts], axis=0)[:n_items]
    chances, order = _SAMPLED_ITEMS * sizes / sizes.sum(), np.argsort(-sizes, kind="stable")
    drawn = np.unique(order[chances[order].cumsum().searchsorted(np.arange(_SAMPLED_ITEMS) + 0.5)])
    return Links.row(drawn, 1 / chances[drawn].clip(max=1))


def _examples(users: Users, activity: Activity, load: Callable[[], Any]) -> Floats:
    return activity.examples(users.opened()[1].read(), load()[0].signals)


def _best_users(users: Users, search: _Search, load: Callable[[], Any]) -> Links:
    (scorer, listing), group, parts = load(), users.opened()[1], list[Links]()
    codes = group.users
    for batch in ListBatch.each(group.read(), scorer.stats.encoder, listing, group.learned):
        some, codes = np.split(codes, [batch.events.n_users])
        rates = _shares(scorer, batch.queries, search, listing).T
        rates += search.activity.expected(batch.events, scorer.stats)
        part = Links.tiled(some, len(rates), rates.ravel())
        parts.append(part.where(part.weights > -np.inf))
        if sum(len(part.items) for part in parts) > 2 * _MOST_ROWS:
            parts = [_best(search.top, parts)]
    return _best(search.top, parts)


def _shares(scorer: Scorer, users: Histories, search: _Search, listing: Listing) -> Floats:
    """The log of each item's (columns) share of each user's (rows) choices, or -inf if they had it.

    That is the list ranker's softmax over the whole catalogue. Its sum is exact over a user's
    candidates, and is estimated from the sample over the other items.
    """
    order, size = scorer.order(users, listing.allowed), scorer.stats.size
    width, rows = len(search.items), np.zeros(users.n_users, int)
    given = Links.joined([Links.row(search.items), search.sample]).rows(rows)
    own, is_given, _ = order.ranker_scores(given)
    is_banned = held(order.banned, given, size)
    scores = np.where(is_banned, -np.inf, own[is_given]).reshape(len(rows), -1)
    weights = np.where(held(order.usual, given, size), 0, given.weights).reshape(len(rows), -1)
    sums = (weights * np.exp(scores))[:, width:].sum(axis=1)
    sums += np.bincount(order.usual.owners, np.exp(own[~is_given]), len(rows))
    return np.asarray(np.minimum(scores[:, :width] - np.log(sums + 1e-300)[:, None], 0))


def _best(top: int, parts: Sequence[Links]) -> Links:
    """The parts come in the order of their users, which so breaks ties."""
    both = Links.joined(parts)
    return both.highest(top, np.broadcast_to(True, both.items.max(initial=0) + 1))


def _chances(found: Links) -> Floats:
    """Of at least one event, at these rates."""
    return np.asarray(-np.expm1(-np.exp(found.weights, dtype=np.float64)))
