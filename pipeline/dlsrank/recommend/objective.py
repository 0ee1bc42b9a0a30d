"""The settings that decide what a recommender learns."""

import math
import operator
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

import numpy as np

from dlsrank.errors import InputError
from dlsrank.measures.conventions import high_rating

By: TypeAlias = Literal["random", "time", "date"]


@dataclass(frozen=True)
class Objective:
    """What the rankers learn to predict.

    That is a user's other items if `by` is "random", their next items if it is "time", and what
    everyone does after the data ends if it is "date".

    `relevant` is the least rating that counts as liked; None means high on the data's own scale.
    With `include_seen`, lists may hold items that the user has had.
    """

    by: By = "random"
    relevant: float | None = None
    seed: int = 0
    include_seen: bool = False

    def __post_init__(self) -> None:
        """Make NumPy's numbers plain ones, which JSON can hold and which do not overflow."""
        object.__setattr__(self, "seed", operator.index(self.seed))
        object.__setattr__(self, "include_seen", bool(self.include_seen))
        if self.by not in get_args(By):
            raise InputError(f"--by is random, time or date, not {self.by!r}.")
        if self.seed < 0:
            raise InputError(f"The seed must be 0 or more, not {self.seed}.")
        if self.relevant is not None:
            if not math.isfinite(self.relevant):
                raise InputError(f"--relevant must be a rating, not {self.relevant}.")
            object.__setattr__(self, "relevant", float(self.relevant))

    def least_liked(self, lowest: float, highest: float, mean: float, summed: bool) -> float:
        """In a summed log, any sum above 0 is liked."""
        if self.relevant is not None:
            return self.relevant
        return float(np.finfo(float).tiny if summed else high_rating(lowest, highest, mean))
