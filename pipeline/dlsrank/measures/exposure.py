"""Which items the lists show, whether or not anyone likes them."""

from typing import NamedTuple, Self

import numpy as np

from dlsrank.arrays import Floats, Integers
from dlsrank.measures.inputs import Groups


class Exposure(NamedTuple):
    """By item: its expected number of places, and the logarithm of its chance of having none.

    Both add up over users. Chances arise only where scores tie at the cut-off.
    """

    places: Floats
    missed: Floats

    @classmethod
    def of(cls, items: Integers, chances: Floats, size: int) -> Self:
        with np.errstate(divide="ignore"):
            missed = np.log1p(-chances)
        return cls(*(np.bincount(items, terms, size).astype(float) for terms in (chances, missed)))

    def coverage(self, catalogue: int) -> float:
        return float(-np.expm1(self.missed).sum() / catalogue) + 0.0 if catalogue else np.nan

    def evenness(self, catalogue: int) -> float:
        """1 less the Gini index of the places, over a catalogue whose other items have none."""
        falling = np.sort(self.places)[::-1]
        if not falling.any():
            return np.nan
        return float((2 * np.arange(len(falling)) + 1) @ falling / falling.sum() / catalogue)


def popularity_metrics(
    users: Groups, chances: Floats, counts: Floats, audience: int
) -> dict[str, Floats]:
    """Each user's novelty and popularity bias. Of `audience` users, `counts` had each item."""
    rarities = -np.log2(counts.clip(min=1) / audience)
    places, novelty, shares = (
        np.bincount(users.codes, chances * values, len(users.ids))
        for values in (1, rarities, counts / audience)
    )
    places = np.where(places > 0, places, np.nan)
    return {"novelty": novelty / places, "popularity_bias": shares / places}
