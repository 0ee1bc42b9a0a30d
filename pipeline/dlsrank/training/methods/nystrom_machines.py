"""Rounds on a Nyström basis. Workers stream their chunks, or keep them if the table is small."""

from collections.abc import Callable, Iterator
from functools import partial

from dlsrank.arrays import Floats
from dlsrank.blocks import Block
from dlsrank.cluster.dataset import Dataset
from dlsrank.cluster.tasks import hold, shared
from dlsrank.datasets.table import Table, split_among
from dlsrank.kernels import Basis
from dlsrank.rows import Rows, chunk_rows
from dlsrank.solvers.moments import Scatter, merge, scatter
from dlsrank.solvers.nystrom import PassRequest, Sums, pass_over
from dlsrank.training.methods.meter import Meter

_KEPT_BYTES = 2**27


class StreamingMachines:
    """The machines of the Nyström basis: each streams its chunks, and answers with M numbers."""

    def __init__(
        self, table: Table, prepare: Callable[[Rows], Rows], width: int, count: int
    ) -> None:
        """`width` is that of the prepared rows."""
        self.meter, self._merge = Meter(), partial(merge, grouped=table.grouped)
        raw, in_memory = split_among(table.rows, count), not table.rows.in_files
        keep = 8 * width * table.size <= _KEPT_BYTES or (in_memory and width <= 2 * table.width)
        if in_memory and not keep:
            raw = raw.persist("send chunks")
        self._rows = raw.flat_map(in_slices, prepare, chunk_rows(width))
        if keep:
            self._rows = self._rows.persist("read chunks")

    def ask(self, request: PassRequest) -> Sums:
        sent = shared(self.meter.named("send"), request)
        answer = self._rows.timed_reduce(self.meter.named("gradient"), pass_over, sent)
        sums: Sums = answer.result
        each = request.coefficients.nbytes + sums.gradient.nbytes + sums.columns.nbytes
        self.meter.bytes += len(self._rows.partitions) * each
        self.meter.machine_seconds += answer.seconds
        return sums

    def scatter(self, basis: Basis, transform: Floats | None) -> Scatter:
        sent, name = hold([shared("broadcast", (basis, transform))])[0], self.meter.named("moments")
        # Each answer has M² numbers, so only a few are asked for at a time.
        shares = self._rows.stream(name, Dataset.fold, _scatter, self._merge, sent)
        total = self._merge(share for share in shares if share is not None)
        self.meter.bytes += len(self._rows.partitions) * total.matrix.nbytes
        return total


def in_slices(rows: Rows, prepare: Callable[[Rows], Block], most_rows: int) -> Iterator[Block]:
    """Text columns can make the prepared rows far wider, so a few are prepared at a time."""
    return map(prepare, rows.cut(-(-rows.size // most_rows)))


def _scatter(rows: Rows, sent: tuple[Basis, Floats | None]) -> Scatter:
    return scatter(sent[0], rows, sent[1])
