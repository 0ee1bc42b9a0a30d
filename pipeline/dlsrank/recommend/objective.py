"""The settings that decide what a recommender learns."""

import math
import operator
from dataclasses import dataclass, replace
from typing import Self, get_args

import numpy as np

from dlsrank.errors import InputError
from dlsrank.measures.conventions import high_rating
from dlsrank.recommend.options import By
from dlsrank.recommend.periods import duration_seconds


@dataclass(frozen=True)
class Objective:
    """What the rankers learn to predict.

    That is a user's other items if `by` is "random", their next items if it is "time", and what
    everyone does in the next `every` seconds if it is "date". An "auto" and a missing `every` are
    settled from the data before training, and `chosen` then names them.

    `relevant` is the least rating that counts as liked; None means high on the data's own scale.
    With `include_seen`, lists may hold items that the user has had.
    """

    by: By = "random"
    relevant: float | None = None
    seed: int = 0
    include_seen: bool = False
    every: float | None = None
    chosen: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        """Make NumPy's numbers plain ones, which JSON can hold and which do not overflow."""
        object.__setattr__(self, "seed", operator.index(self.seed))
        object.__setattr__(self, "include_seen", bool(self.include_seen))
        object.__setattr__(self, "every", duration_seconds(self.every, "--every"))
        object.__setattr__(self, "chosen", tuple(self.chosen))
        if self.by not in get_args(By):
            raise InputError(f"--by is auto, random, time or date, not {self.by!r}.")
        if self.every and self.by in ("random", "time"):
            raise InputError(f"--every is the period of --by date, so leave out --by {self.by}.")
        if self.seed < 0:
            raise InputError(f"The seed must be 0 or more, not {self.seed}.")
        if self.relevant is not None:
            if not math.isfinite(self.relevant):
                raise InputError(f"--relevant must be a rating, not {self.relevant}.")
            object.__setattr__(self, "relevant", float(self.relevant))

    def as_given(self) -> Self:
        """Before anything was chosen from the data."""
        by = "auto" if "by" in self.chosen else self.by
        return replace(self, by=by, every=None if "every" in self.chosen else self.every, chosen=())

    def least_liked(self, lowest: float, highest: float, mean: float, summed: bool) -> float:
        """In a summed log, any sum above 0 is liked."""
        if self.relevant is not None:
            return self.relevant
        return float(np.finfo(float).tiny if summed else high_rating(lowest, highest, mean))
