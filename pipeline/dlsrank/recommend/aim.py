"""The settings that decide what a recommender learns."""

import math
import operator
from dataclasses import dataclass
from typing import Literal

from dlsrank.errors import InputError
from dlsrank.measures.conventions import high_rating


@dataclass(frozen=True)
class Aim:
    """What the rankers learn to predict: a user's other ratings, or by "time" their next ones.

    `relevant` is the least rating that counts as liked; None means high on the data's own scale.
    """

    by: Literal["random", "time"] = "random"
    relevant: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        """Make NumPy's numbers plain ones, which JSON can hold and which do not overflow."""
        object.__setattr__(self, "seed", operator.index(self.seed))
        if self.seed < 0:
            raise InputError(f"The seed must be 0 or more, not {self.seed}.")
        if self.relevant is not None:
            if not math.isfinite(self.relevant):
                raise InputError(f"--relevant must be a rating, not {self.relevant}.")
            object.__setattr__(self, "relevant", float(self.relevant))

    def least_liked(self, lowest: float, highest: float, mean: float) -> float:
        return float(high_rating(lowest, highest, mean) if self.relevant is None else self.relevant)
