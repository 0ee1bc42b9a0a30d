"""The few highest of many scores."""

import numpy as np

from dlsrank.arrays import Floats, Integers
from dlsrank.compiled import compiled


@compiled
def highest(scores: Floats, count: int, floor: float) -> Integers:
    """The places of up to `count` scores above `floor`, best first and ties in their given order.

    One pass, in which nearly every score costs a single comparison.
    """
    places, size = np.empty(min(count, len(scores)), np.int32), 0
    for place in range(len(scores) if count else 0):
        score = scores[place]
        if score > floor:
            size = min(size + 1, len(places))
            slot = size - 1
            while slot and scores[places[slot - 1]] < score:
                places[slot] = places[slot - 1]
                slot -= 1
            places[slot] = place
            if size == len(places):
                floor = scores[places[size - 1]]
    return places[:size]
