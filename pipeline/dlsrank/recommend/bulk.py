"""Lists for all users, as one task per chunk of users."""

from collections.abc import Callable, Iterator
from typing import Any

from dlsrank.arrays import Integers
from dlsrank.cluster.handover import IN_MEMORY, Handover
from dlsrank.cluster.tasks import compute, task
from dlsrank.progress import update
from dlsrank.recommend.model.model import TrainedModel
from dlsrank.recommend.model.user_events import Group
from dlsrank.recommend.serving.lists import group_lists
from dlsrank.recommend.serving.rules import Listing
from dlsrank.sparse.links import Links

_LIST_ROWS = 5_000_000  # the most rows of lists that memory holds before they are written


def ranked_lists(
    model: TrainedModel, listing: Listing, users: Integers, handover: Handover = IN_MEMORY
) -> Iterator[tuple[Integers, Links]]:
    """Some users and their lists at a time, for distinct user codes in ascending order."""
    load = handover.shared("scorer", (model.scorer, listing))
    step = max(1, _LIST_ROWS // min(listing.top, len(model.catalogue)))
    for start in range(0, len(users), step):
        groups = list(model.groups(wave := users[start : start + step]))
        lists = compute(task("lists", _lists, group, load) for group in groups)
        yield from zip((group.users for group in groups), lists, strict=True)
        update(f"{start + len(wave):,} of {len(users):,} users")


def _lists(group: Group, load: Callable[[], Any]) -> Links:
    return group_lists(group, *load())
