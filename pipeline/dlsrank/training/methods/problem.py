"""What a least-squares method is given, and what every method returns."""

from typing import NamedTuple

from dlsrank.arrays import Floats
from dlsrank.datasets.table import Table
from dlsrank.kernels import Kernel
from dlsrank.training.inputs.preprocessing import RowTransform
from dlsrank.training.settings import Settings
from dlsrank.training.tuning.sampling import Sample

FEWER_MACHINES = "Raise tol or the regularization, or use fewer machines."


class RankingProblem(NamedTuple):
    """A table, with its kernel and regularization chosen. The sample is preprocessed."""

    table: Table
    settings: Settings
    transform: RowTransform
    sample: Sample
    machines_given: bool
    moved_centers: Floats | None = None

    @property
    def kernel(self) -> Kernel:
        assert isinstance(self.settings.kernel, Kernel)
        return self.settings.kernel

    @property
    def penalty(self) -> float:
        return float(self.settings.regularization)


class Solution(NamedTuple):
    settings: Settings
    centers: Floats
    coefficients: Floats
    converged: bool
    offset: float = 0.0
    position_effects: dict[str, float] | None = None
