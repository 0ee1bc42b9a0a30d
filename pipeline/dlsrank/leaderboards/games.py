"""One pass over the comparisons: who beat whom how often, and which items are linked by games."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from dlsrank.arrays import Floats, Integers
from dlsrank.blocks import rebatch
from dlsrank.cluster.dataset import Dataset
from dlsrank.errors import InputError
from dlsrank.hashing import scramble
from dlsrank.progress import say, update
from dlsrank.readers.comparisons import Pairs
from dlsrank.readers.formats.raw import counted
from dlsrank.solvers.losses import Terms

_CHUNK_TERMS = 2**19
_CHUNK_BYTES = 24 * _CHUNK_TERMS
_LEAST_MIRRORED = 10  # pairs of items; among fewer, rows may mirror each other by chance


class Games(NamedTuple):
    """Each term is the first item's wins over the second. A draw is half a win each way."""

    terms: Dataset[Terms]
    records: Floats  # each item's wins, draws and losses, (3, n)
    groups: Integers  # equal for items that a chain of games links
    evenness: float  # Σ 4y(1 - y) over the first items' shares y: as a rule, the number of draws

    @property
    def total(self) -> float:
        return float(self.records.sum() / 2)


def tally(blocks: Iterable[Pairs], url: str) -> Games:
    """Outcomes run from -1 to 1. Terms that fill more than one chunk are spilled at `url`."""
    records: Floats = np.zeros((3, 0))
    groups: Integers = np.arange(0)
    evenness, rows, alone, asymmetry, met = 0.0, 0, 0, 0.0, 0

    def tallied() -> Iterator[Terms]:
        nonlocal records, groups, evenness, rows, alone, asymmetry, met
        for pairs in rebatch(blocks, _CHUNK_TERMS):
            size = max(len(groups), pairs.first.max() + 1, pairs.second.max() + 1)
            same = pairs.first == pairs.second
            pairs = pairs._replace(weights=np.where(same, 0.0, pairs.weights))
            records = np.pad(records, [(0, 0), (0, size - len(groups))]) + _records(pairs, size)
            terms = _wins(pairs, size)
            groups = _joined(np.append(groups, np.arange(len(groups), size)), terms)
            evenness += float(pairs.weights @ (1 - pairs.outcomes**2))
            asymmetry += _asymmetry(pairs)
            met = met if met >= _LEAST_MIRRORED else _pairs_met(terms)
            rows, alone = rows + len(same), alone + int(same.sum())
            update(counted(rows, "row"))
            yield terms

    terms = Dataset.from_stream(tallied(), _CHUNK_TERMS, url, _CHUNK_BYTES)
    if not terms.size:
        raise InputError("There is no comparison of two different items, with a weight above zero.")
    if alone:
        say(f"Left out {counted(alone, 'row')} in which an item met itself.")
    if met >= _LEAST_MIRRORED and abs(asymmetry) < 1e-12 * records.sum():
        say("Every game is listed twice, once from each side, and was counted once.")
        return Games(terms.map(_halved), records / 2, groups, evenness / 2)
    return Games(terms, records, groups, evenness)


def _asymmetry(pairs: Pairs) -> float:
    """A checksum in which a game cancels the same game as its other side saw it."""

    def marks(first: Integers, second: Integers, outcomes: Floats) -> Floats:
        keys = scramble(first.astype(np.uint64) << 32 | second.astype(np.uint64))
        keys += np.rint(1e6 * (1 + outcomes)).astype(np.uint64)
        return np.asarray(scramble(keys) / 2.0**64)

    first, second, outcomes, weights = pairs
    return float(weights @ (marks(first, second, outcomes) - marks(second, first, -outcomes)))


def _pairs_met(terms: Terms) -> int:
    """How many different pairs of items the first few terms have."""
    ends = np.sort(terms.take(slice(2 * _LEAST_MIRRORED)).items.reshape(2, -1), axis=0)
    return int(np.unique(ends, axis=1).shape[1])


def _halved(terms: Terms) -> Terms:
    return terms._replace(weights=terms.weights / 2)


def _records(pairs: Pairs, size: int) -> Floats:
    drawn = pairs.weights * (pairs.outcomes == 0)
    won = (pairs.weights - drawn) * (1 + pairs.outcomes) / 2
    results = [won, drawn, pairs.weights - drawn - won]
    sides = zip(results, results[::-1], strict=True)
    return np.array(
        [np.bincount(pairs.first, a, size) + np.bincount(pairs.second, b, size) for a, b in sides]
    )


def _wins(pairs: Pairs, size: int) -> Terms:
    """All the wins of one item over another become one term."""
    won = pairs.weights * (1 + pairs.outcomes) / 2
    weights = np.append(won, pairs.weights - won)
    winners, losers = np.append(pairs.first, pairs.second), np.append(pairs.second, pairs.first)
    kept = np.flatnonzero(weights)
    wins = coo_array((weights[kept], (winners[kept], losers[kept])), (size, size)).tocsr().tocoo()
    return Terms(wins.row.astype(np.int32), wins.col.astype(np.int32), np.ones(wins.nnz), wins.data)


def _joined(groups: Integers, terms: Terms) -> Integers:
    ends = groups[terms.items].reshape(2, -1)
    ends = ends[:, ends[0] != ends[1]]
    links = coo_array((np.ones(ends.shape[1]), tuple(ends)), (len(groups),) * 2)
    return np.asarray(connected_components(links, directed=False)[1][groups])
