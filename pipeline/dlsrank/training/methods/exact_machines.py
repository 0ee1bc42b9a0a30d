"""Rounds on the exact basis. Workers read their own chunks, and keep their factors."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.cluster.dataset import Dataset, Timed, timed
from dlsrank.cluster.tasks import compute, hold, shared, task
from dlsrank.kernels import Basis, Kernel
from dlsrank.rows import Rows
from dlsrank.solvers.exact import Host, Partitioning
from dlsrank.training.methods.meter import Meter

# A task costs the scheduler over a millisecond, so small machines share one.
_ROWS_PER_HOST = 1000
_MOST_HOSTS = 32
_KEPT_BYTES = 2**28
_FEATURES_WORTH_KEEPING = 32  # with fewer, a tile is made about as fast as it is read back


class ExactMachines:
    """`solvers.exact.Machines`, with one chunk per machine. Each call is one graph."""

    def __init__(self, data: Dataset[Rows], width: int, kernel: Kernel, penalty: float) -> None:
        """The rows are prepared, from a table of this `width`."""
        self.meter, size = Meter(), data.size
        hosts = data.repartition(int(np.clip(size // _ROWS_PER_HOST, 2, _MOST_HOSTS)))
        self._machines_per_host = np.array(list(map(len, hosts.partitions)))
        loaded = hosts.persist("read chunks")
        (rows,) = loaded.repartition(1).tasks("gather rows", Dataset.read)
        self._basis = hold([task("share rows", _basis_at, kernel, rows)])[0]
        keep = width > _FEATURES_WORTH_KEEPING and 8 * size**2 <= _KEPT_BYTES
        shape = (self._basis, penalty, keep)
        self._hosts = hold(loaded.tasks("round 0 factor", _host, *shape, each=loaded.starts))
        self.rows: Rows
        self.rows, seconds = compute([rows, task("collect times", _seconds, self._hosts)])
        self.layout = Partitioning.of(self.rows, [chunk.size for chunk in data.chunks])
        self.meter.bytes += len(self._hosts) * self.rows.features.nbytes
        self._record(seconds)

    def function(self, coefficients: Floats) -> Floats:
        return self._evaluate(shared(self.meter.named("send"), coefficients), [])

    def average(self, shares: Floats, labels: Floats) -> Floats:
        solves = self._on_hosts("solve", Host.solve, labels)
        return self._evaluate(self._aggregate(0.0, shares, solves), solves)

    def step(self, shares: Floats, gradient: Floats) -> Floats:
        sent = shared(self.meter.named("send"), gradient)
        solves = self._on_hosts("solve", Host.solve_kernel_product, self._basis, sent)
        return self._evaluate(self._aggregate(sent, -shares, solves), solves)

    def _on_hosts(self, name: str, method: Callable[..., Floats], *arguments: object) -> list[Any]:
        # Each host is sent a whole vector, and answers with its own rows of one.
        self.meter.bytes += (len(self._hosts) + 1) * self.rows.labels.nbytes
        return [
            task(self.meter.named(name), _ask_host, host, method, *arguments)
            for host in self._hosts
        ]

    def _aggregate(self, base: object, shares: Floats, solves: list[Any]) -> Any:
        return task(self.meter.named("combine"), _combine, base, shares, solves)

    def _evaluate(self, coefficients: Any, solves: list[Any]) -> Floats:
        products = self._on_hosts("gradient", Host.kernel_product, self._basis, coefficients)
        name = self.meter.named("collect")
        function, *seconds = compute([task(name, _collect, coefficients, products, solves)])[0]
        for phase in seconds:
            self._record(phase)
        return np.asarray(function)

    def _record(self, seconds: Floats) -> None:
        if len(seconds):
            self.meter.machine_seconds += float((seconds / self._machines_per_host).max())


def _seconds(answers: list[Timed]) -> Floats:
    return np.array([answer.seconds for answer in answers])


def _host(machines: Dataset[Rows], *arguments: object) -> Timed:
    return timed(Host, list(machines.blocks()), *arguments)


def _basis_at(kernel: Kernel, rows: Rows) -> Basis:
    return Basis(kernel, rows.features)


def _ask_host(host: Timed, method: Callable[..., Floats], *arguments: object) -> Timed:
    return timed(method, host.result, *arguments)


def _combine(base: Floats, shares: Floats, solves: list[Timed]) -> Floats:
    return np.asarray(base + shares * np.concatenate([solve.result for solve in solves]))


def _collect(
    coefficients: Floats, products: list[Timed], solves: list[Timed]
) -> tuple[Floats, Floats, Floats]:
    values = np.concatenate([product.result for product in products])
    return np.stack([coefficients, values]), _seconds(products), _seconds(solves)
