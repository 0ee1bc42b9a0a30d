"""Other recommenders in a replay. Each is a function that sees the past as a pandas dataframe."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from dlsrank.arrays import Booleans, Integers
from dlsrank.blocks import concatenate, take
from dlsrank.datasets.log.dated import DatedLog
from dlsrank.datasets.log.sources import event_dataset
from dlsrank.errors import InputError
from dlsrank.frame_kinds import is_frame
from dlsrank.ids import Vocabulary
from dlsrank.recommend.measuring.answers import PREVIOUS
from dlsrank.recommend.measuring.baselines import BASELINES
from dlsrank.recommend.measuring.breakdowns import OURS
from dlsrank.recommend.model.id_types import id_texts, id_types
from dlsrank.sparse.links import Links
from dlsrank.storage.events import CodedRatings, undated_first
from dlsrank.storage.log_schema import RELATIVE

if TYPE_CHECKING:
    import pandas as pd

Rival: TypeAlias = Callable[["pd.DataFrame", list[Any], int], Any]
_FORMS = "a dataframe with the columns user and item, a dict of users' lists, or a list per user"


def check_rivals(rivals: Any) -> None:
    if not (isinstance(rivals, Mapping) and all(map(callable, rivals.values()))):
        raise InputError("rivals is a dict of functions: {'name': lambda past, users, top: lists}.")
    for name in rivals:
        if not isinstance(name, str) or name in (OURS, PREVIOUS, *BASELINES):
            raise InputError(f"A rival cannot be called {name!r}. Give it another name, as text.")


class Rivals:
    """Holds all the log's events in this process, the oldest first."""

    def __init__(self, functions: Mapping[str, Rival], log: DatedLog, top: int) -> None:
        import pandas as pd

        self._functions, self._top, whole = functions, top, log.whole
        types, self._user_ids = id_types(log.source, whole), whole.user_ids()
        self._items = Vocabulary(whole.catalogue()["item"].combine_chunks())
        self._users, items = types.user.series(self._user_ids), types.item.series(self._items.known)
        chunks = (chunk.rated() for chunk in event_dataset(whole).blocks())
        rows = concatenate([CodedRatings(c.users, c.items, c.ratings, c.times) for c in chunks])
        times = undated_first(rows.times)
        rows, self._times = take(rows, times.argsort(kind="stable")), np.sort(times)
        is_relative = whole.recorded.schema.times.unit == RELATIVE
        self._events = pd.DataFrame(
            {
                "user": self._users.array.take(rows.users),
                "item": items.array.take(rows.items),
                "time": rows.times if is_relative else pd.to_datetime(rows.times, unit="s"),
                **({} if whole.implicit else {"rating": rows.ratings}),
            }
        )

    def lists(self, start: float, users: Integers, listable: Booleans) -> dict[str, Links]:
        """An item that is repeated, unknown or not `listable` keeps its place, and is no hit."""
        if not len(users):
            return dict.fromkeys(self._functions, Links.empty(0))
        past, found = self._events.iloc[: self._times.searchsorted(start)], {}
        for name, rival in self._functions.items():
            asked = self._users.take(users).tolist()
            rows = _as_rows(name, rival(past.copy(), asked.copy(), self._top), asked)
            owners = Vocabulary(self._user_ids.take(users)).of(id_texts(rows["user"]))
            items = self._items.of(id_texts(rows["item"]))
            if len(rows) and items.max() < 0:
                raise InputError(
                    f"The rival {name!r} lists no item of the log. It gave "
                    f"{rows['item'].iloc[0]!r}, and must spell ids as `past` does."
                )
            if len(rows) and Vocabulary(self._user_ids).of(id_texts(rows["user"])).max() < 0:
                raise InputError(
                    f"The rival {name!r} has lists for no user of the log. It gave "
                    f"{rows['user'].iloc[0]!r}, and was asked about users like {asked[0]!r}."
                )
            is_valid = np.append(listable, False)[items] & ~_repeated(owners, items)
            order = np.argsort(owners, kind="stable")[np.count_nonzero(owners < 0) :]
            counts = np.bincount(owners[order], minlength=len(users))
            lists = Links.of(counts, np.where(is_valid, items, -1)[order])
            found[name] = lists.where(lists.places < self._top)
        return found


def _as_rows(name: str, given: Any, users: list[Any]) -> "pd.DataFrame":
    """`user` and `item`, with each user's best item first."""
    import pandas as pd

    if is_frame(given) and hasattr(given, "compute"):
        given = given.compute()
    if not isinstance(given, pd.DataFrame):
        if isinstance(given, list | tuple | np.ndarray) and len(given) == len(users):
            given = dict(zip(users, given, strict=True))
        is_by_user = isinstance(given, Mapping | pd.Series)
        if not is_by_user or not all(map(pd.api.types.is_list_like, dict(given).values())):
            raise InputError(f"The rival {name!r} must return {_FORMS}.")
        pairs = [(user, item) for user, items in given.items() for item in items]
        given = pd.DataFrame(pairs, columns=["user", "item"], dtype=object)
    if "user" not in given.columns and "user" in given.index.names:
        given = given.reset_index()
    if len(given) and not {"user", "item"} <= set(given.columns):
        raise InputError(
            f"The rival {name!r} has the columns {list(given.columns)}. It must return {_FORMS}."
        )
    for column in (column for column in ("score", "rank") if column in given.columns):
        if len(given) and not pd.api.types.is_numeric_dtype(given[column]):
            raise InputError(f"The rival {name!r} returned a {column} that is not a number.")
        given = given.sort_values(column, ascending=column == "rank", kind="stable")
    return given.reindex(columns=["user", "item"]).dropna()


def _repeated(users: Integers, items: Integers) -> Booleans:
    import pandas as pd

    return np.asarray(pd.DataFrame({"user": users, "item": items}).duplicated())
