"""The scores: the logistic loss on pairs under the identity kernel, by Newton's rounds."""

import math
from dataclasses import dataclass

from dlsrank.arrays import Floats
from dlsrank.cluster.dataset import Dataset
from dlsrank.leaderboards.games import Games
from dlsrank.leaderboards.graph import Edges, GroupMeans, Jacobi, summed
from dlsrank.solvers.losses import LOGISTIC, Loss, Terms
from dlsrank.solvers.risk import LossTerms, Risk
from dlsrank.training.methods.history import RoundHistory
from dlsrank.training.methods.newton import TermMachines, TermTable
from dlsrank.training.settings import Settings

_ERROR = 1e-4  # about what the rounds leave in a score, in its standard errors
_LEAST_TOL = 1e-12
_CHUNKS_PER_MACHINE = 8
_MOST_MACHINES = 32


class _Identity:
    """`solvers.risk.Items` whose coordinates are their scores."""

    patience = 0.0

    def scores(self, coordinates: Floats) -> Floats:
        return coordinates

    def pull(self, values: Floats) -> Floats:
        return values

    def gram(self, terms: Terms) -> Floats:
        raise TypeError("A leaderboard has no dense matrix of its items.")


@dataclass(frozen=True, kw_only=True)
class _SparseRisk(Risk):
    machines: Dataset[Terms]
    centered: GroupMeans

    def preconditioner(self, loss: Loss, scores: Floats) -> Jacobi:
        degrees = summed(self.machines.map(Edges.of, scores), Edges.degrees, len(scores))
        return Jacobi(degrees / self.terms.total + self.ridges(loss), self.centered)


def machines_for(games: Games) -> Dataset[Terms]:
    wanted = 2 * math.ceil(len(games.terms.chunks) / (2 * _CHUNKS_PER_MACHINE))
    return games.terms.repartition(min(wanted, _MOST_MACHINES))


def fit_scores(games: Games, ridge: float) -> Floats:
    """Minimise the sum of the losses plus ridge |scores|² / 2."""
    size, machines, history = len(games.groups), machines_for(games), RoundHistory()
    terms: LossTerms
    if (chunks := len(machines.chunks)) == 1:
        terms = machines.read()
    else:
        table = TermTable(games.terms, [slice(0, size)] * chunks, games.total)
        terms = TermMachines(table, len(machines.partitions), history.meter)
    shape = Loss(LOGISTIC), ridge / (2 * games.total), size
    risk = _SparseRisk(
        _Identity(), terms, *shape, machines=machines, centered=GroupMeans(games.groups)
    )
    # The tolerance is relative to all games, and must also serve an item that played few.
    settings = Settings(tol=max(_ERROR / math.sqrt(games.total + 1), _LEAST_TOL))
    return history.newton(risk, settings, "Lower --prior.").point
