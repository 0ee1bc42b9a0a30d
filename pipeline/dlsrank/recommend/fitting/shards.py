"""Many users' histories in blocks, from which the signals are learned."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np

from dlsrank.arrays import Floats, Integers, offsets_of, runs
from dlsrank.compiled import compiled
from dlsrank.recommend.histories import Histories
from dlsrank.sparse.links import Links, Spans


class Shard(NamedTuple):
    """Counting the pairs in a history is quadratic, so a long one is cut into `pieces`.

    Piece p holds the entries `pieces[p]:pieces[p + 1]` of `users.rated`.
    """

    users: Histories
    pieces: Integers

    @classmethod
    def of(cls, users: Histories, longest: int) -> Self:
        rated = users.rated
        parts = -(-rated.counts // longest)
        places, lengths = runs(np.zeros_like(parts), parts), (rated.counts / parts.clip(1))
        starts = rated.offsets[:-1].repeat(parts) + (places * lengths.repeat(parts)).astype(int)
        return cls(users, np.append(starts, len(rated.items)))

    def columns(self, items: Integers, size: int) -> Links:
        """A row of all its users for each of these items. In products a user weighs 1/√length."""
        rated = self.users.rated
        scales = np.asarray(rated.counts.clip(1) ** -0.25, np.float32)
        return rated.weighted(rated.weights * rated.repeated(scales)).transposed(size).rows(items)

    @property
    def by_piece(self) -> Links:
        return self.users.rated._replace(offsets=self.pieces)


class Band(NamedTuple):
    """The `pieces` of several shards, indexed by item, in which co-occurrences are counted.

    A count is exact within a band, and only the strongest are added up over bands. So bands are
    few, even where shards are many.

    Item i occurs at `entries[offsets[i]:offsets[i + 1]]`, in the pieces `owners`. For an item with
    very many entries they are an even sample, of which each stands for `raised[i]`. `users` has
    each piece's user, as its shard numbers them. `nexts` gives each entry the first entry of the
    following instant, if the order matters.
    """

    pieces: Links
    users: Integers
    nexts: Integers | None
    offsets: Integers
    entries: Integers
    owners: Integers
    raised: Floats

    @classmethod
    def of(cls, shards: Sequence[Shard], size: int, most_occurrences: int) -> Self:
        parts = [shard.by_piece for shard in shards]
        pieces = Links.stacked(parts) if len(parts) > 1 else parts[0]
        users = [s.users.rated.offsets.searchsorted(s.pieces[:-1], "right") - 1 for s in shards]
        nexts = None
        if shards[0].users.times is not None:
            firsts = offsets_of(np.array([len(part.items) for part in parts])).tolist()
            nexts = np.concatenate(list(map(_nexts, shards, firsts)))
        found = np.sum([np.bincount(part.items, minlength=size) for part in parts], axis=0)
        steps = -(-found // most_occurrences).clip(max=-1)
        offsets = offsets_of(counts := -(-found // steps))
        entries, owners = np.empty((2, offsets[-1]), np.int32)
        places = np.column_stack([0 * steps, steps, offsets[:-1]]).astype(np.int32)
        _index(pieces.offsets, pieces.items, places, entries, owners)
        raised = np.asarray(found / counts.clip(1), np.float32)
        return cls(pieces, np.concatenate(users), nexts, offsets, entries, owners, raised)

    def occurrences(self, start: int, stop: int) -> tuple[Links, Integers]:
        """For a run of items: their entries, weighted by their gains, and the piece of each."""
        offsets = self.offsets[start : stop + 1]
        entries, owners = (each[offsets[0] : offsets[-1]] for each in (self.entries, self.owners))
        weights = self.pieces.weights[entries] * self.raised[start:stop].repeat(np.diff(offsets))
        return Links(offsets - offsets[0], entries, weights), owners

    def whole(self, pieces: Integers) -> Spans:
        return Spans(self.pieces.offsets[pieces], self.pieces.offsets[1:][pieces])

    def window(self, rows: Integers, pieces: Integers, reach: int) -> Spans:
        """For each of these entries, those within `reach` steps of it in its piece."""
        lows, highs, *_ = self.whole(pieces)
        return Spans(np.maximum(rows - reach, lows), np.minimum(rows + reach + 1, highs))


def piece_weights(pieces: Links) -> Floats:
    """1/√length, so that a long history does not outweigh all others by its pairs."""
    return np.asarray(pieces.counts**-0.5, np.float32)


def stacked(parts: Iterable[Histories], ordered: bool, repeats: bool) -> Histories:
    """Only what learning needs: times if they are `ordered`, and all events for `repeats`."""
    nothing = Links.empty(0)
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


def _nexts(shard: Shard, first: int) -> Integers:
    instants = np.flatnonzero(shard.users.instant_starts()).astype(np.int32)
    return (instants[1:] + first).repeat(np.diff(instants))


@compiled
def _index(
    offsets: Integers, items: Integers, places: Integers, entries: Integers, owners: Integers
) -> None:
    """An item's row of `places`: the entries to skip, its step, and its next free place."""
    for piece in range(len(offsets) - 1):
        for entry in range(offsets[piece], offsets[piece + 1]):
            item = np.uint32(items[entry])
            if places[item, 0] == 0:
                entries[places[item, 2]], owners[places[item, 2]] = entry, piece
                places[item, 0], places[item, 2] = places[item, 1], places[item, 2] + 1
            places[item, 0] -= 1
