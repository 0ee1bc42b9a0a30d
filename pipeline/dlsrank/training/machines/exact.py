"""Rounds on the exact basis. Workers read their own chunks, and keep their factors."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.cluster.tasks import compute, hold, shared, task
from dlsrank.kernels import Basis, Kernel
from dlsrank.rows import Rows, join_rows
from dlsrank.solvers.exact import Host, Partitioning
from dlsrank.storage.tables import Chunk
from dlsrank.training.machines.meter import Meter, Prepare, Timed, bundled

# A task costs the scheduler over a millisecond, so small machines share one.
_ROWS_PER_HOST = 1000
_MOST_HOSTS = 32
_KEPT_BYTES = 2**28
_FEATURES_WORTH_KEEPING = 32  # with fewer, a tile is made about as fast as it is read back


class ExactMachines:
    """`solvers.exact.Machines`, with one chunk a machine. Each call is one graph."""

    def __init__(
        self, chunks: Sequence[Chunk], prepare: Prepare, kernel: Kernel, penalty: float
    ) -> None:
        self.meter = Meter()
        size = sum(chunk.size for chunk in chunks)
        bundles = bundled(chunks, int(np.clip(size // _ROWS_PER_HOST, 2, _MOST_HOSTS)))
        self._machines_per_host = np.array([len(bundle) for bundle in bundles])
        loaded = hold(task("read chunks", _load_all, bundle, prepare) for bundle in bundles)
        rows = task("gather rows", _join_bundles, loaded)
        self._basis = hold([task("share rows", _basis_at, kernel, rows)])[0]
        keep = chunks[0].width > _FEATURES_WORTH_KEEPING and 8 * size**2 <= _KEPT_BYTES
        starts = np.cumsum([0, *(sum(chunk.size for chunk in bundle) for bundle in bundles)])
        self._hosts = hold(
            self.meter.task("factor", Host, machines, start, self._basis, penalty, keep)
            for machines, start in zip(loaded, starts, strict=False)
        )
        self.rows: Rows
        self.rows, seconds = compute([rows, task("collect times", _seconds, self._hosts)])
        self.layout = Partitioning.of(self.rows, [chunk.size for chunk in chunks])
        self.meter.bytes += len(bundles) * self.rows.features.nbytes
        self._record(seconds)

    def function(self, coefficients: Floats) -> Floats:
        return self._evaluate(shared(f"round {self.meter.round} send", coefficients), [])

    def average(self, shares: Floats, labels: Floats) -> Floats:
        solves = self._on_hosts("solve", Host.solve, labels)
        return self._evaluate(self._aggregate(0.0, shares, solves), solves)

    def step(self, shares: Floats, gradient: Floats) -> Floats:
        sent = shared(f"round {self.meter.round} send", gradient)
        solves = self._on_hosts("solve", Host.solve_kernel_product, self._basis, sent)
        return self._evaluate(self._aggregate(sent, -shares, solves), solves)

    def _on_hosts(self, name: str, method: Callable[..., Floats], *arguments: object) -> list[Any]:
        # Each host is sent a whole vector, and answers with its own rows of one.
        self.meter.bytes += (len(self._hosts) + 1) * self.rows.labels.nbytes
        return [self.meter.task(name, _ask_host, host, method, *arguments) for host in self._hosts]

    def _aggregate(self, base: object, shares: Floats, solves: list[Any]) -> Any:
        return task(f"round {self.meter.round} combine", _combine, base, shares, solves)

    def _evaluate(self, coefficients: Any, solves: list[Any]) -> Floats:
        products = self._on_hosts("gradient", Host.kernel_product, self._basis, coefficients)
        name = f"round {self.meter.round} collect"
        function, *seconds = compute([task(name, _collect, coefficients, products, solves)])[0]
        for phase in seconds:
            self._record(phase)
        return np.asarray(function)

    def _record(self, seconds: Floats) -> None:
        if len(seconds):
            self.meter.machine_seconds += float((seconds / self._machines_per_host).max())


def _seconds(answers: list[Timed]) -> Floats:
    return np.array([answer.seconds for answer in answers])


def _load_all(chunks: list[Chunk], prepare: Prepare) -> list[Rows]:
    return [prepare(chunk.load()) for chunk in chunks]


def _join_bundles(bundles: list[list[Rows]]) -> Rows:
    return join_rows([rows for bundle in bundles for rows in bundle])


def _basis_at(kernel: Kernel, rows: Rows) -> Basis:
    return Basis(kernel, rows.features)


def _ask_host(host: Timed, method: Callable[..., Floats], *arguments: object) -> Floats:
    return method(host.result, *arguments)


def _combine(base: Floats, shares: Floats, solves: list[Timed]) -> Floats:
    return np.asarray(base + shares * np.concatenate([solve.result for solve in solves]))


def _collect(
    coefficients: Floats, products: list[Timed], solves: list[Timed]
) -> tuple[Floats, Floats, Floats]:
    values = np.concatenate([product.result for product in products])
    return np.stack([coefficients, values]), _seconds(products), _seconds(solves)
