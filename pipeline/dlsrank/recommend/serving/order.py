"""The one order of all items for a user, which lists and given candidates both follow.

Items fall into tiers, and the ranker orders each tier. So a list needs only its first tiers scored,
and any given item can be placed without scoring the rest of the catalogue.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dlsrank.arrays import Booleans, Floats, Integers
from dlsrank.recommend.serving.candidates import Inputs, list_inputs, proposals
from dlsrank.recommend.serving.features import named_inputs
from dlsrank.recommend.serving.ranker import SharedRanker
from dlsrank.recommend.signals.protocol import Features, Request
from dlsrank.sparse.links import Links

FURTHER = 850  # the size of the second tier
_SCORED_AT_ONCE = 200_000  # pairs, which bounds the table of inputs


class Tier(IntEnum):
    USUAL = 0  # the candidates that the signals propose first
    FURTHER = 1  # those that they propose next
    OTHER = 2
    SEEN = 3  # no list holds an item from here on
    BARRED = 4
    UNKNOWN = 5


class Scored(NamedTuple):
    """A value for each given item. `scores` fall in the lists' order, with ties by rising `ties`.

    `ranker_scores` are the ranker's own, whatever the tier. `features` has any inputs that were
    asked for, by their public names. `cutoffs` are the users' lowest scores in the first tier.
    """

    scores: Floats
    ties: Integers
    tiers: Integers
    cutoffs: Floats
    ranker_scores: Floats
    features: dict[str, Floats]

    def with_seen_on_merit(self) -> "Scored":
        """A seen item joins the first tier if the ranker puts it as high, and else the second."""
        earned = np.where(self.ranker_scores < self.cutoffs, Tier.FURTHER, Tier.USUAL)
        tiers = np.where(self.tiers == Tier.SEEN, earned, self.tiers).astype(np.int8)
        return self._replace(scores=tiered(self.ranker_scores, tiers, self.cutoffs), tiers=tiers)


def tiered(ranker_scores: Floats, tiers: Integers, cutoffs: Floats) -> Floats:
    """The first tier keeps its scores. Each later one is squeezed into a band of width 1 below."""
    own = ranker_scores.astype(np.float32)
    gaps = own.astype(np.float64) - cutoffs
    squeezed = cutoffs - tiers + (1 + gaps / (2 + np.abs(gaps))) / 2
    return np.where(tiers == Tier.USUAL, own, squeezed.astype(np.float32))


def discounts_of(allowed: Booleans, size: int) -> Floats:
    """For each of `size` codes, 1 if its item is `allowed`."""
    discounts = np.zeros((*allowed.shape[:-1], size), np.float32)
    discounts[..., : allowed.shape[-1]] = allowed
    return discounts


def held(rows: Links, items: Links, size: int) -> Booleans:
    """Whether each of the `items` is in its row of `rows`."""
    return rows.weighted(np.ones(len(rows.items), np.float32)).at(items, size) > 0


@dataclass(frozen=True)
class Order:
    """For a batch of users, whose `usual` candidates set the scale of every input.

    `allowed` is a mask of the known items, which are the first of `size` codes. Under caps
    it may have a row for each user.
    """

    ranker: SharedRanker
    columns: list[Features]
    usual: Links
    banned: Links
    allowed: Booleans
    size: int

    @cached_property
    def _discounts(self) -> Floats:
        return discounts_of(self.allowed, self.size)

    @cached_property
    def further(self) -> Links:
        taken = Links.joined([self.banned, self.usual])
        found = proposals(self.columns, Request(FURTHER, self._discounts, taken))
        by_code = found.items[np.lexsort((found.items, found.owners))]  # as ties are ordered
        return found._replace(items=by_code)

    def later_tiers(self) -> Iterator[Links]:
        """The items after the usual ones with their scores, a bounded number at a time."""
        yield self.further.weighted(self.scored(self.further).scores)
        users, allowed = self.usual.n_rows, np.flatnonzero(np.atleast_2d(self.allowed).any(axis=0))
        for some in np.array_split(allowed, len(allowed) * users // _SCORED_AT_ONCE + 1):
            items = Links.tiled(some, users)
            items = items.where(self._tiers(items) == Tier.OTHER)
            yield items.weighted(self.scored(items).scores)

    def ranker_scores(self, items: Links) -> tuple[Floats, Booleans, Inputs]:
        """Of each user's usual and given items together, with a mask of the given, and the inputs.

        The items join the usual ones with weight 0, so no score depends on the others.
        """
        both = Links.joined([self.usual, items.weighted(np.zeros(len(items.items)))])
        scores = self.ranker.score(inputs := list_inputs(self.columns, both))
        return scores, both.places >= both.repeated(self.usual.counts), inputs

    def scored(self, items: Links, features: bool = False) -> Scored:
        usual, size = self.usual, len(items.items)
        lowest, own = np.zeros(usual.n_rows, np.float32), np.empty(size, np.float32)
        named: dict[str, Floats] = {}
        for start in range(0, max(size, 1), _SCORED_AT_ONCE):
            some = items.items[run := slice(start, start + _SCORED_AT_ONCE)]
            counts = np.diff(items.offsets.clip(run.start, run.stop))
            scores, is_given, inputs = self.ranker_scores(Links.of(counts, some))
            own[run], filled = scores[is_given], usual.counts > 0
            lowest[filled] = np.minimum.reduceat(scores[~is_given], usual.offsets[:-1][filled])
            for name, row in named_inputs(inputs).items() if features else ():
                named.setdefault(name, np.empty(size, np.float32))[run] = row[is_given]
        tiers, cutoffs = self._tiers(items), items.repeated(lowest)
        places = usual.weighted(usual.places).at(items, self.size).astype(np.int32)
        ties = np.where(tiers == Tier.USUAL, places, items.items)
        return Scored(tiered(own, tiers, cutoffs), ties, tiers, cutoffs, own, named)

    def _tiers(self, items: Links) -> Integers:
        tiers, size = np.full(len(items.items), Tier.OTHER, np.int8), self.size
        tiers[held(self.usual, items, size)] = Tier.USUAL
        tiers[held(self.banned, items, size)] = Tier.SEEN
        tiers[items.among(self._discounts) == 0] = Tier.BARRED
        tiers[items.items >= self.allowed.shape[-1]] = Tier.UNKNOWN
        if (tiers == Tier.OTHER).any():
            tiers[held(self.further, items, size)] = Tier.FURTHER
        return tiers
