"""What an update did, as its caller is told."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from dlsrank.arrays import Integers
from dlsrank.blocks import concatenate
from dlsrank.cluster.tasks import thread_count
from dlsrank.datasets.log.append import Appended
from dlsrank.hashing import seeded
from dlsrank.recommend.histories import as_links
from dlsrank.recommend.list_files import Refreshed
from dlsrank.recommend.measuring.held_out import list_values
from dlsrank.recommend.model.model import TrainedModel
from dlsrank.recommend.serving.lists import fallback_list, group_lists, stacked
from dlsrank.sparse.links import Links
from dlsrank.storage.events import CodedRatings
from dlsrank.storage.ratings_arrays import read_rows

Figures: TypeAlias = dict[str, float] | None

_TOP = 10
_NDCG, _HIT_RATE = _NAMES = f"ndcg@{_TOP}", f"hit_rate@{_TOP}"
_SAMPLED_USERS = 500  # whose lists are made to be judged, if none are stored


class Stored(NamedTuple):
    """What a folder's `lists` and its `fallback` list held, and what the batch's users `liked`."""

    lists: Refreshed
    fallback: Links | None
    liked: Links


@dataclass(frozen=True)
class Update:
    """What a batch of events did to a model, and how far the model now is from its training.

    Attributes
    ----------
    is_new : bool
        False if the model held these events, catalogue and stock already. Then nothing changed.
    events, users, new_users, new_items : int
        The events that were added, their users, and the users and items that the model lacked.
    events_since, users_since, items_since : int
        The events, new users and new items of all updates since the training.
    events_trained : int
        The events that the model was trained on.
    skipped : int
        The batch's events that the model held already.
    removed_items, returned_items : int
        The items that the new stock rules out, and those that it allows again.
    refreshed, all_users : int
        The users whose stored lists were made again, and all the model's users.
    earlier_lists, visitors_list : dict or None
        How the lists from before the batch did on it, for the users whom the model knew and for
        new ones: "ndcg@10", "hit_rate@10", and the "users" judged. None if nobody liked anything.
    model_id, last_event : str
        As the lists now carry them.
    """

    is_new: bool
    events: int
    users: int
    new_users: int
    new_items: int
    events_since: int
    users_since: int
    items_since: int
    events_trained: int
    skipped: int
    removed_items: int
    returned_items: int
    refreshed: int
    all_users: int
    earlier_lists: Figures
    visitors_list: Figures
    model_id: str
    last_event: str | None

    @classmethod
    def between(
        cls,
        before: TrainedModel,
        after: TrainedModel,
        added: Appended,
        stored: Stored | None = None,
        refreshed: int = 0,
    ) -> "Update":
        """`stored` has the lists that the batch's users were given, if they were written."""
        trained, log, allowed = after.trained, after.log, after.allowed[: len(before.allowed)]
        known, visitors = _judged(before, after, added, stored) if added.parts else (None, None)
        return cls(
            is_new=after is not before,
            events=added.rows,
            users=sum(len(np.unique(part.array("users"))) for part in added.parts),
            new_users=log.n_users - before.log.n_users,
            new_items=len(after.catalogue) - len(before.catalogue),
            events_since=trained.events_since,
            users_since=log.n_users - trained.users,
            items_since=len(after.catalogue) - trained.items,
            events_trained=trained.events,
            skipped=added.skipped,
            removed_items=int(np.count_nonzero(before.allowed & ~allowed)),
            returned_items=int(np.count_nonzero(allowed & ~before.allowed)),
            refreshed=refreshed,
            all_users=log.n_users,
            earlier_lists=known,
            visitors_list=visitors,
            **after.stamp._asdict(),
        )

    def lines(self) -> list[str]:
        """The outcome as users read it."""
        added = (
            f"Events added: {self.events:,}. Their users: {self.users:,}. "
            f"New users: {self.new_users:,}. New items: {self.new_items:,}."
        )
        if self.skipped:
            added += f" Skipped, as the model has them: {self.skipped:,}."
        cause = "the model has all of this already" if self.skipped else "the batch has no events"
        lines = [added if self.is_new else f"Nothing was added: {cause}."]
        if self.removed_items or self.returned_items:
            lines.append(
                f"Items now ruled out: {self.removed_items:,}. "
                f"Allowed again: {self.returned_items:,}."
            )
        judged = {"earlier lists": self.earlier_lists, "visitors' list": self.visitors_list}
        for (name, figures), kind in zip(judged.items(), ("Known", "New"), strict=True):
            if figures:
                lines.append(
                    f"On this batch, the {name} had an NDCG@{_TOP} of {figures[_NDCG]:.3f} and a "
                    f"hit rate of {figures[_HIT_RATE]:.3f}. "
                    f"{kind} users judged: {figures['users']:,}."
                )
        if self.refreshed:
            lines.append(f"Lists refreshed: {self.refreshed:,} of {self.all_users:,}.")
        return [
            *lines,
            f"Since the training on {self.events_trained:,} events, {self.events_since:,} have "
            f"come ({self.events_since / self.events_trained:.1%}). "
            f"New users: {self.users_since:,}. New items: {self.items_since:,}.",
            f"Model: {self.model_id}." + f" Last event: {self.last_event}." * bool(self.last_event),
        ]


def liked_in(before: TrainedModel, added: Appended) -> Links:
    """For each of a batch's users, the items that they liked in it."""
    if not added.parts:
        return Links.empty(len(added.users))
    rows = concatenate([read_rows(part, CodedRatings._fields[:-1]) for part in added.parts])
    rows = rows._replace(users=added.users.searchsorted(rows.users).astype(np.int32))
    keys, summed = np.zeros(len(added.users), np.uint64), added.store.summed
    events = rows.ordered(summed).as_chunk(0, keys).merged(summed)
    return as_links(events).where(before.liked(events.ratings))


def _judged(
    before: TrainedModel, after: TrainedModel, added: Appended, stored: Stored | None
) -> tuple[Figures, Figures]:
    """How the lists from before the batch did on its new events: for known users, and new ones."""
    liked = stored.liked if stored else liked_in(before, added)
    is_known, has_liked = added.users < before.log.n_users, liked.counts > 0
    known, new = np.flatnonzero(is_known & has_liked), np.flatnonzero(~is_known & has_liked)
    listing = before.listing(min(before.trained.top, _TOP))
    if stored:
        lists, wanted = stored.lists.earlier.rows(known), stored.lists.listable.rows(known)
    else:
        draws = seeded(added.users[known].astype(np.uint64), before.objective.seed, 3)
        known = np.sort(known[draws.argsort()[:_SAMPLED_USERS]])
        groups = before.groups(added.users[known])
        lists = stacked(group_lists(group, before.scorer, listing) for group in groups)
        wanted = _listable(before, added.users[known], liked.rows(known), len(after.catalogue))
    fallback = (stored and stored.fallback) or fallback_list(before, listing)
    return _figures(lists, wanted), _figures(fallback.rows(np.zeros_like(new)), liked.rows(new))


def _listable(model: TrainedModel, users: Integers, items: Links, size: int) -> Links:
    """Without the items that lists leave out because their user has had them."""
    if model.objective.include_seen or not len(users):
        return items
    with ThreadPoolExecutor(thread_count()) as pool:
        seen = stacked(pool.map(lambda group: as_links(group.read()), model.groups(users)))
    return items.without(seen, size)


def _figures(lists: Links, liked: Links) -> Figures:
    if not len(judged := np.flatnonzero(liked.counts)):
        return None
    values = list_values(lists.rows(judged), liked.rows(judged), _NAMES)
    return {"users": len(judged)} | {name: float(values[name].mean()) for name in _NAMES}
