"""The steps of a training as one Dask graph, so that all signals are learned side by side.

Sums are cut by the number of events alone, so no result depends on the workers.
"""

import math
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np

from dlsrank.arrays import Array, Floats, Integers
from dlsrank.cluster.handover import IN_MEMORY, Handover, Kept
from dlsrank.cluster.tasks import active_client, task, thread_count
from dlsrank.fields import add
from dlsrank.recommend.fitting.shards import Band, Shard
from dlsrank.recommend.fitting.survey import spread
from dlsrank.recommend.signals.protocol import ItemStats, Later, SpansOf
from dlsrank.sparse.links import Links, strongest_sums
from dlsrank.storage.ratings import even_bounds

SAMPLED_SHARDS = 16
_OCCURRENCES = 2048  # with several shards, an item's links are learned from this many users
_FEW_BANDS, _BAND_SHARDS = 8, 32
_MOST_SUMS, _FAN_IN, _MOST_RUNS = 128, 4, 64
_SMALL_BYTES = 2**16  # a larger argument is sent once, and not with each task


class Graph:
    """Implements `Training`. What is as large as the events is handed over through `rows`."""

    stats: ItemStats
    users: int
    tags: Links | None
    earlier: Mapping[str, bool]

    def __init__(self, shards: list[Later], handover: Handover, rows: Handover) -> None:
        self._shards, self._handover, self._rows = shards, handover, rows
        self._sample = [shards[at] for at in spread(len(shards), SAMPLED_SHARDS)]
        self.sampled_share = len(self._sample) / len(shards)
        self._is_alone = len(shards) == thread_count() == 1 and active_client() is None
        self._sent: dict[int, tuple[object, Later]] = {}

    def total(
        self,
        name: str,
        function: Callable[..., Any],
        *arguments: object,
        combine: Callable[[Sequence[Any]], Any] = add,
    ) -> Later:
        groups = _runs(self._shards, _MOST_SUMS)
        terms = self.each(name, _summed, groups, function, combine, *arguments)
        while len(terms) > 1:
            terms = self.each(f"{name} sum", combine, _runs(terms, -(-len(terms) // _FAN_IN)))
        return terms[0]

    def by_sample(self, name: str, function: Callable[..., Any], *arguments: object) -> list[Later]:
        return self._each(name, function, zip(self._sample), arguments, self._rows)

    def each(
        self, name: str, function: Callable[..., Any], jobs: Iterable[Any], *arguments: object
    ) -> list[Later]:
        return self._each(name, function, zip(jobs), arguments, IN_MEMORY)

    def by_items(
        self, name: str, function: Callable[..., Any], costs: Array, *arguments: object
    ) -> list[Later]:
        return self._each(name, function, self._item_runs(costs), arguments, IN_MEMORY)

    def cooccurrences(
        self, name: str, spans: SpansOf, kept: Integers, discounts: Floats | Later
    ) -> list[Later]:
        bands, costs = self._bands, np.minimum(self.stats.counts, _OCCURRENCES) + 20.0 * (kept > 0)
        runs, count = self._item_runs(costs), len(bands)
        jobs = ((*run, band) for run in runs for band in bands)
        how = spans, kept if count == 1 else 3 * kept // 2, discounts
        sums = self._each(name, _cooccurrences, jobs, how, IN_MEMORY)
        if count == 1:
            return sums
        merges = ((*run, own) for run, own in zip(runs, _runs(sums, len(runs)), strict=True))
        return self._each(f"{name} sum", _merged, merges, (kept, discounts), IN_MEMORY)

    def run(self, name: str, function: Callable[..., Any], *arguments: object) -> Later:
        return self._each(name, function, [()], arguments, self._handover)[0]

    @cached_property
    def _bands(self) -> list[Later]:
        size = len(self._shards)
        count = max(min(math.ceil(size / 2), _FEW_BANDS), math.ceil(size / _BAND_SHARDS))
        how = self.stats.size, 2**31 if size == 1 else max(64, _OCCURRENCES // count)
        return self._each("band", Band.of, zip(_runs(self._shards, count)), how, self._rows)

    def _item_runs(self, costs: Array) -> list[tuple[int, int]]:
        """Large data has four runs at least, so that a run's links take little memory."""
        count = int(np.clip(len(self._shards), 4, _MOST_RUNS))
        return list(pairwise(even_bounds(costs + 1e-3, 1 if self._is_alone else count)))

    def _each(
        self,
        name: str,
        function: Callable[..., Any],
        jobs: Iterable[tuple[Any, ...]],
        arguments: Iterable[object],
        handover: Handover,
    ) -> list[Later]:
        """`function(*job, *arguments)` for each job: at once, if tasks would only cost time."""
        start = _call if self._is_alone else partial(task, name, _call)
        arguments, results = [self._shared(argument) for argument in arguments], []
        for job in jobs:
            given = *job, *arguments
            lazy = tuple(map(_is_later, given))
            results.append(Later(start(function, handover, lazy, *map(_source, given))))
        return results

    def _shared(self, value: object) -> object:
        if id(value) not in self._sent:
            if active_client() is None or _is_later(value):
                return value
            if sys.getsizeof(Kept(value)) <= _SMALL_BYTES:
                return value
            self._sent[id(value)] = value, Later(self._rows.shared("share", value))
        return self._sent[id(value)][1]


def _runs(values: list[Later], most: int) -> list[list[Later]]:
    count = min(most, len(values))
    bounds = (len(values) * number // count for number in range(count + 1))
    return [values[start:stop] for start, stop in pairwise(bounds)]


def _is_later(value: object) -> bool:
    return isinstance(value[0] if isinstance(value, list) and value else value, Later)


def _source(value: Any) -> Any:
    if not _is_later(value):
        return value
    return [each.source for each in value] if isinstance(value, list) else value.source


def _call(
    function: Callable[..., Any], handover: Handover, lazy: Sequence[bool], *given: Any
) -> Callable[[], Any]:
    values = (
        value if not is_lazy else [load() for load in value] if isinstance(value, list) else value()
        for value, is_lazy in zip(given, lazy, strict=True)
    )
    return handover(function(*values))


def _summed(
    shards: list[Shard], function: Callable[..., Any], combine: Callable[..., Any], *arguments: Any
) -> Any:
    total = function(shards[0], *arguments)
    for shard in shards[1:]:
        total = combine([total, function(shard, *arguments)])
    return total


def _cooccurrences(
    start: int, stop: int, band: Band, spans_of: SpansOf, kept: Integers, discounts: Floats
) -> Links:
    found, pieces = band.occurrences(start, stop)
    weights, spans = spans_of(band, found.items, pieces)
    found, diagonal = found.weighted(found.weights * weights), Links.identity(stop)
    _, items, gains = band.pieces
    own = diagonal.between(start, stop)
    return strongest_sums(found, spans, items, gains, kept[start:stop], discounts, own)


def _merged(start: int, stop: int, sums: list[Links], kept: Integers, discounts: Floats) -> Links:
    return Links.summed(sums, None, kept[start:stop], discounts)
