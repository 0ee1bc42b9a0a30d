"""Many users' histories in one block, indexed by item, from which the signals are learned."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from dlsrank.arrays import Floats, Integers, offsets_of, runs
from dlsrank.recommend.histories import Histories
from dlsrank.sparse.links import Links, Spans


class Shard(NamedTuple):
    """Counting the pairs in a history is quadratic, so a long one is cut into `pieces`.

    Piece p holds the entries `pieces[p]:pieces[p + 1]` of `users.rated`. `occurrences` links each
    item to its entries, weighted by their gains, and `owners` gives the piece of each. For an item
    with very many, they are an even sample with raised weights. `nexts` gives each entry the first
    entry of the following instant, if the order matters.
    """

    users: Histories
    pieces: Integers
    occurrences: Links
    owners: Integers
    nexts: Integers | None

    @classmethod
    def of(cls, users: Histories, size: int, longest: int, most_occurrences: int) -> "Shard":
        rated = users.rated
        parts = -(-rated.counts // longest)
        places, lengths = runs(np.zeros_like(parts), parts), (rated.counts / parts.clip(1))
        starts = rated.offsets[:-1].repeat(parts) + (places * lengths.repeat(parts)).astype(int)
        pieces = np.append(starts, len(rated.items))
        entries = np.arange(len(rated.items), dtype=np.int32)
        found = Links(pieces, rated.items, entries.view(np.float32)).transposed(size)
        steps = -(-found.counts // most_occurrences).clip(max=-1)
        counts = -(-found.counts // steps)
        kept = found.offsets[:-1].repeat(counts) + runs(0 * counts, counts) * steps.repeat(counts)
        entries, raised = found.weights.view(np.int32)[kept], found.counts / counts.clip(1)
        occurrences = Links.of(counts, entries, rated.weights[entries] * raised.repeat(counts))
        nexts = None
        if users.times is not None:
            instants = np.flatnonzero(users.instant_starts()).astype(np.int32)
            nexts = instants[1:].repeat(np.diff(instants))
        return cls(users, pieces, occurrences, found.items[kept], nexts)

    def window(self, rows: Integers, pieces: Integers, reach: int) -> Spans:
        """For each of these entries, those within `reach` steps of it in its piece."""
        lows = np.maximum(rows - reach, self.pieces[pieces])
        return Spans(lows, np.minimum(rows + reach + 1, self.pieces[1:][pieces]))

    def columns(self, items: Integers, size: int) -> Links:
        """A row of all its users for each of these items. In products a user weighs 1/√length."""
        rated = self.users.rated
        scales = np.asarray(rated.counts.clip(1) ** -0.25, np.float32)
        return rated.weighted(rated.weights * rated.repeated(scales)).transposed(size).rows(items)

    @property
    def by_piece(self) -> Links:
        return self.users.rated._replace(offsets=self.pieces)

    @property
    def piece_weights(self) -> Floats:
        """1/√length, so that a long history does not outweigh all others by its pairs."""
        return np.asarray(np.diff(self.pieces) ** -0.5, np.float32)


def stacked(parts: Iterable[Histories], ordered: bool, repeats: bool) -> Histories:
    """Only what learning needs: times if they are `ordered`, and all events for `repeats`."""
    nothing = Links(offsets_of(np.empty(0)), np.empty(0, np.int32), np.empty(0, np.float32))
    rated, scores, times, events, event_times = [], [], [], [nothing], []
    for part in parts:
        rated.append(part.rated)
        scores.append(part.scores)
        if ordered and part.times is not None:
            times.append(part.times)
        if repeats:
            events.append(part.events)
        if repeats and part.event_times is not None:
            event_times.append(part.event_times)
    all_times, all_event_times = (np.concatenate(t) if t else None for t in (times, event_times))
    rows = Links.stacked(rated), nothing.weights, np.concatenate(scores), all_times
    return Histories(*rows, nothing, Links.stacked(events), all_event_times)


def longest_piece(lengths: Integers, pairs: float) -> int:
    """The longest piece for which histories of these `lengths` have at most that many pairs."""
    longest = 4096
    while longest > 64 and lengths @ np.minimum(lengths, longest).astype(float) > pairs:
        longest = longest * 3 // 4
    return longest
