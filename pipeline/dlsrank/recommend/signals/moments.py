"""Similar moments: where other histories ran like the end of this one, what came next gets votes.

Links between two items cannot tell which of an item's many contexts a user is in. A moment can, as
it is weighed by all the items that led up to it. Moments are found by pairs of adjacent items, so
a few hundred good ones are enough, however popular those items are.

This signal holds histories, without their ids. So `forget` learns it again.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from dlsrank.arrays import Floats, Integers, offsets_of
from dlsrank.compiled import compiled
from dlsrank.recommend.fitting.shards import Shard
from dlsrank.recommend.histories import Histories
from dlsrank.recommend.signals.protocol import Change, Features, ItemStats, Later, Request, Training
from dlsrank.sparse.links import Links
from dlsrank.sparse.prefetch import prefetch

MOST_EVENTS = 16_000_000
_END = -1  # stands before and after each history on the tape
_FIRSTS, _SECONDS = 12, 3  # a pair's two items are among this many of a user's latest
_PER_PAIR, _PER_ITEM = 96, 192  # moments drawn, times their weight: by a pair, and by the last item
_CONTEXT, _VOTES = 16, 4  # items that are compared before a moment, and voted for after it
_HALF_WEIGHT = 4.0  # steps back at which an item counts half
_SEEN = 0.05  # what any item of the user's counts besides
_FIRST_DECAY, _SECOND_DECAY, _VOTE_DECAY = 0.9, 0.6, 0.65
_PROFILE = (1 / (1 + np.arange(_CONTEXT) / _HALF_WEIGHT)).astype(np.float32)
_MOST_MOMENTS = _FIRSTS * _SECONDS * _PER_PAIR + _PER_ITEM
_PRIOR_USERS = 20
_RARE = 3e-4  # smaller chances of coming next are much the same
_SHARE = 12.0


class SimilarMoments(NamedTuple):
    """`tape` holds histories end to end, and `pairs` links each item to those right after it.

    A link weighs the chance of that step. Link k occurs at `places[starts[k]:starts[k + 1]]`,
    which are those of its second item.
    """

    tape: Integers
    pairs: Links
    starts: Integers
    places: Integers

    @classmethod
    def learn(cls, training: Training) -> Later | None:
        stats = training.stats
        if not stats.long_sequences:
            return None
        tapes = training.total("tapes", _of_shard, stats)
        return training.run("moments", cls.of, tapes, stats.size)

    @classmethod
    def of(cls, tapes: list[Integers], size: int) -> Self:
        """From the `tapes_of` all users, whose items are among `size` codes."""
        tape = np.concatenate([[_END], *tapes], dtype=np.int32)
        is_item = tape != _END
        places: Integers = np.flatnonzero(is_item[:-1] & is_item[1:]).astype(np.int32) + 1
        for back in 0, 1:
            keys = tape[places - back]
            rows = offsets_of(np.bincount(keys, minlength=size))
            places = _grouped(places, keys, rows.copy())
        seconds, is_start = tape[places], np.zeros(len(places) + 1, bool)
        is_start[1:-1], is_start[rows] = seconds[1:] != seconds[:-1], True
        starts = np.flatnonzero(is_start).astype(np.int32)
        pairs = Links.of(np.diff(starts.searchsorted(rows)), seconds[starts[:-1]], np.diff(starts))
        shrunk = (np.diff(rows) + _PRIOR_USERS).astype(np.float32)
        return cls(tape, pairs.weighted(pairs.weights / pairs.repeated(shrunk)), starts, places)

    def updated(self, change: Change) -> Self:
        return self._replace(pairs=change.stats.padded(self.pairs))

    def for_lists(self, users: Histories, stats: ItemStats) -> Iterator[Features]:
        votes, squares = self.votes(users, stats)

        def at(items: Links) -> list[Floats]:
            return [found.at(items, stats.size) for found in (votes, squares)]

        def best(request: Request) -> Links:
            return votes.strongest(*request)

        names = "similar moments", "closest moments"
        yield Features(names, at, "relative", best, _SHARE, tells_likeness=False)

        def chances(items: Links) -> Floats:
            found = users.recent(0.25)[0].times_at(self.pairs, items, stats.size)
            return np.asarray(np.log(found + _RARE))

        yield Features(("right after the last",), chances)

    def votes(self, users: Histories, stats: ItemStats) -> tuple[Links, Links]:
        """The sums of each item's votes, and of their squares. A user's own items get none."""
        rated = users.rated
        if users.times is None:  # the order in which items were given must not matter
            order = np.lexsort((stats.encoder.item_keys[rated.items], rated.owners))
            rated = rated._replace(items=rated.items[order])
        room = rated.n_rows * min(stats.size, _MOST_MOMENTS * _VOTES) + 1
        offsets, items = np.zeros_like(rated.offsets), np.empty(room, np.int32)
        sums = np.empty((2, room), np.float32)
        _vote(
            *(self.tape, self.pairs.offsets, self.pairs.items, self.starts, self.places),
            *(rated.offsets, rated.items, users.ages, users.seen.offsets, users.seen.items),
            *(stats.size, offsets, items, sums),
        )
        items, (votes, squares) = items[: offsets[-1]], sums[:, : offsets[-1]]
        return Links(offsets, items, votes), Links(offsets, items, squares)


SIGNAL = SimilarMoments


def tapes_of(users: Histories, stats: ItemStats) -> list[Integers]:
    """Their histories, each with an end. Past `MOST_EVENTS` in all, an evenly spread share."""
    rated, share = users.rated, min(1, MOST_EVENTS / stats.counts.sum())
    is_drawn = (np.diff(np.floor(share * np.arange(rated.n_rows + 1))) > 0) & (rated.counts > 1)
    items = rated.items[rated.repeated(is_drawn)]
    return [np.insert(items, np.cumsum(rated.counts[is_drawn]), _END)]


def _of_shard(shard: Shard, stats: ItemStats) -> list[Integers]:
    return tapes_of(shard.users, stats)


@compiled
def _grouped(values: Integers, keys: Integers, free: Integers) -> Integers:
    """A stable counting sort. `free` starts as the first place of each key."""
    ordered = np.empty_like(values)
    for entry in range(len(values)):
        ordered[free[keys[entry]]] = values[entry]
        free[keys[entry]] += 1
    return ordered


@compiled
def _vote(
    tape: Integers,
    pair_offsets: Integers,
    seconds: Integers,
    starts: Integers,
    places: Integers,
    offsets: Integers,
    items: Integers,
    ages: Floats,
    seen_offsets: Integers,
    seen: Integers,
    size: int,
    out_offsets: Integers,
    out_items: Integers,
    out_sums: Floats,
) -> None:
    """A moment votes with the fourth power of its likeness, for the next items new to the user."""
    counted, sums = np.zeros(size, np.float32), np.zeros((size, 2), np.float32)
    moments, weights = np.empty(_MOST_MOMENTS, np.int32), np.empty(_MOST_MOMENTS, np.float32)
    for user in range(len(offsets) - 1):
        begin, end, count = offsets[user], offsets[user + 1], 0
        for entry in range(seen_offsets[user], seen_offsets[user + 1]):
            counted[seen[entry]] = _SEEN
        for entry in range(max(begin, end - 4 * _CONTEXT), end):
            counted[items[entry]] = _SEEN + 1 / (1 + ages[entry] / _HALF_WEIGHT)

        for first in range(max(begin, end - _FIRSTS), end):
            left, right = pair_offsets[items[first]], pair_offsets[items[first] + 1]
            for second in range(max(begin, end - _SECONDS), end):
                weight = _FIRST_DECAY ** ages[first] * _SECOND_DECAY ** ages[second]
                link = left + np.searchsorted(seconds[left:right], items[second])
                if first == second == end - 1:  # the last item alone, whatever follows it
                    low, high, most, back = starts[left], starts[right], _PER_ITEM, 1
                elif link < right and seconds[link] == items[second]:
                    low, high, most, back = starts[link], starts[link + 1], _PER_PAIR, 0
                else:
                    continue
                drawn = min(int(most * weight + 0.5), high - low)
                for draw in range(drawn):
                    moments[count] = places[low + draw * (high - low) // drawn] - back
                    weights[count] = weight
                    count += 1

        filled = out_offsets[user]
        for moment in range(count):
            ahead = np.int64(moments[min(moment + 8, count - 1)])
            prefetch(tape, ahead - _CONTEXT, ahead + _CONTEXT)
            place, likeness = moments[moment], np.float32(0)
            for step in range(_CONTEXT):
                item = tape[np.uint32(place - step)]
                if item == _END:
                    break
                likeness += counted[np.uint32(item)] * _PROFILE[step]
            vote, cast = weights[moment] * np.square(likeness * likeness), 0
            for step in range(1, 2 * _VOTES + 1):
                item = tape[np.uint32(place + step)]
                if item == _END or cast == _VOTES or vote == 0:
                    break
                code = np.uint32(item)
                if counted[code] == 0:
                    out_items[filled] = item
                    filled += sums[code, 0] == 0
                    sums[code, 0] += vote
                    sums[code, 1] += vote * vote
                    vote, cast = vote * np.float32(_VOTE_DECAY), cast + 1

        for entry in range(out_offsets[user], filled):
            for kind in range(2):
                out_sums[kind, entry] = sums[out_items[entry], kind]
                sums[out_items[entry], kind] = 0
        for entry in range(seen_offsets[user], seen_offsets[user + 1]):
            counted[seen[entry]] = 0
        out_offsets[user + 1] = filled
