"""How ratings are spread over their scale."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeAlias

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.errors import InputError

Blocks: TypeAlias = Callable[[], Iterable[Floats]]
MOST_VALUES = 12
BINS = 10


class Spread(NamedTuple):
    minimum: float
    maximum: float
    mean: float
    histogram: list[list[float]]


def spread_of(blocks: Blocks) -> Spread:
    """Count each value, or when there are many, read the blocks again to count ten bins."""
    tally: Counter[float] = Counter()
    low, high, total, count = np.inf, -np.inf, 0.0, 0
    for ratings in filter(len, blocks()):
        values, counts = np.unique(ratings, return_counts=True)
        low, high = min(low, float(values[0])), max(high, float(values[-1]))
        total, count = total + float(ratings.sum()), count + len(ratings)
        if len(tally) <= MOST_VALUES:
            tally.update(
                dict(zip(values[: MOST_VALUES + 1].tolist(), counts.tolist(), strict=False))
            )
    if len(tally) <= MOST_VALUES:
        return Spread(low, high, total / count, [[v, v, tally[v]] for v in sorted(tally)])
    edges = np.linspace(low, high, BINS + 1).tolist()
    binned = np.sum([np.histogram(ratings, edges)[0] for ratings in blocks()], axis=0).tolist()
    return Spread(low, high, total / count, [[*edges[i : i + 2], binned[i]] for i in range(BINS)])


def refuse_ambiguous_zeros(blocks: Blocks, n_rows: int, source: str) -> None:
    """Where most ratings are 0 and the rest lie high on a scale, 0 may mean "seen, not rated".

    Counts and 0/1 flags are mostly 0 too, but there the rest lie low or take few values.
    """
    zeros = sum(int((ratings == 0).sum()) for ratings in blocks())
    if not n_rows / 2 < zeros < n_rows:
        return
    rest = spread_of(lambda: (ratings[ratings != 0] for ratings in blocks()))
    if rest.minimum > 0 and len(rest.histogram) > 2 and rest.mean >= 0.6 * rest.maximum:
        raise InputError(
            f"{source}: {zeros / n_rows:.0%} of the ratings are 0, while the rest average "
            f'{rest.mean:.2g} of {rest.maximum:g}. If 0 means "seen, not rated", pass '
            "--unrated-value 0. If it is a real rating, pass --unrated-value none."
        )
