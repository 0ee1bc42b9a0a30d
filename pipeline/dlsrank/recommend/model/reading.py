"""Tasks that read some users' events from a model's log."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from dask.delayed import Delayed

from dlsrank.cluster.handover import Kept
from dlsrank.cluster.tasks import active_client, hold, task
from dlsrank.recommend.model.user_events import Group
from dlsrank.storage import paths
from dlsrank.storage.events import CodedRatings, RatingsChunk
from dlsrank.storage.parts import LoadedPart, Part

Fetched: TypeAlias = dict[str, Any]  # the parts that workers hold, by URL


def read_groups(groups: Sequence[Group], fetched: Fetched | None = None) -> list[Delayed]:
    """A task for each group's events.

    A job that reads a log many times gives `fetched`. Each part then leaves an object store once.
    """
    if fetched is None or active_client() is None:
        return [task("histories", Group.read, group) for group in groups]
    remote = [[p for p in group.all_parts if not paths.is_local(p.url)] for group in groups]
    new = {part.url: part for parts in remote for part in parts if part.url not in fetched}
    if tasks := [task("fetch part", _loaded, part) for part in new.values()]:
        fetched |= zip(new, hold(tasks), strict=True)
    return [
        task("histories", _read, group, [fetched[part.url] for part in parts])
        for group, parts in zip(groups, remote, strict=True)
    ]


def _loaded(part: Part) -> Kept:
    names = {"offsets", *CodedRatings._fields} & set(part.names)
    return Kept(LoadedPart(part.url, {}, name=part.name, arrays=part.read(*names)))


def _read(group: Group, loads: list[Callable[[], Part]]) -> RatingsChunk:
    held = {part.url: part for part in (load() for load in loads)}
    return group.through(lambda part: held.get(part.url, part)).read()
