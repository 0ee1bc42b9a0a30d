"""The walk by which λ is chosen where each trial is a solve by rounds."""

from collections.abc import Callable, Mapping
from typing import TypeVar

Point = TypeVar("Point")
DOWN, UP = -1, 1


def line_search(
    start: Point,
    neighbor: Callable[[Point, int], Point],
    improves: Callable[[Point, Point, int], bool],
    most_steps: Mapping[int, int],
) -> Point:
    """Step in one direction while that improves. If the first step does not, try the next one.

    `most_steps` has the directions in order. `improves` gets the new point, the old one and the
    direction.
    """
    best = start
    for direction, steps in most_steps.items():
        for _ in range(steps):
            if not improves(point := neighbor(best, direction), best, direction):
                break
            best = point
        if best is not start:
            break
    return best
