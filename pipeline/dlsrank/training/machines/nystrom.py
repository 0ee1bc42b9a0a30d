"""Rounds on a Nyström basis. Workers stream their chunks, or keep them if the table is small."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from dlsrank.arrays import Floats
from dlsrank.cluster.tasks import compute, hold, shared, stream, task
from dlsrank.datasets.table import chunk_rows
from dlsrank.kernels import Basis
from dlsrank.rows import Rows
from dlsrank.solvers.moments import Scatter, merge, scatter
from dlsrank.solvers.nystrom import PassRequest, Sums, add_sums, pass_over
from dlsrank.storage.tables import Chunk
from dlsrank.training.machines.meter import Meter, Prepare, bundled

_KEPT_BYTES = 2**27


class StreamingMachines:
    """The machines of the Nyström basis: each streams its chunks, and answers with M numbers."""

    def __init__(self, chunks: Sequence[Chunk], prepare: Prepare, width: int, count: int) -> None:
        """`width` is that of the prepared rows."""
        self.meter, self._prepare, self._grouped = Meter(), prepare, chunks[0].grouped
        pieces, most_rows = -(-count // len(chunks)), chunk_rows(width)
        shares = [_Share(c, piece, pieces, most_rows) for c in chunks for piece in range(pieces)]
        self._machines: list[Any] = bundled(shares, count)
        in_memory = isinstance(chunks[0].source, Rows)
        small = 8 * width * sum(chunk.size for chunk in chunks) <= _KEPT_BYTES
        if small or (in_memory and width <= 2 * chunks[0].width):
            self._machines = hold(task("read chunks", _kept, m, prepare) for m in self._machines)
        elif in_memory:
            self._machines = hold(shared("send chunks", machine) for machine in self._machines)

    def ask(self, request: PassRequest) -> Sums:
        sent = shared(f"round {self.meter.round} send", request)
        answers = compute(
            self.meter.task("gradient", _pass_over_all, machine, self._prepare, sent)
            for machine in self._machines
        )
        sums = add_sums(answer.result for answer in answers if answer.result is not None)
        each = request.coefficients.nbytes + sums.gradient.nbytes + sums.columns.nbytes
        self.meter.bytes += len(answers) * each
        self.meter.machine_seconds += max(answer.seconds for answer in answers)
        return sums

    def scatter(self, basis: Basis, transform: Floats | None) -> Scatter:
        sent = hold([shared("broadcast", (basis, transform))])[0]
        answers = stream(
            self.meter.task("moments", _scatter_all, machine, self._prepare, sent)
            for machine in self._machines
        )
        shares = (answer.result for answer in answers if answer.result is not None)
        total = merge(shares, self._grouped)
        self.meter.bytes += len(self._machines) * total.matrix.nbytes
        return total


class _Share(NamedTuple):
    """One of the `pieces` that a chunk is cut into, when machines outnumber chunks."""

    chunk: Chunk
    piece: int
    pieces: int
    most_rows: int  # to prepare at once


def _blocks(machine: Sequence[_Share | Rows], prepare: Prepare) -> Iterator[Rows]:
    for share in machine:
        if isinstance(share, Rows):
            yield share
        else:
            for rows in share.chunk.load().cut(share.pieces)[share.piece : share.piece + 1]:
                yield from map(prepare, rows.cut(-(-rows.size // share.most_rows)))


def _kept(machine: list[_Share], prepare: Prepare) -> list[Rows]:
    return list(_blocks(machine, prepare))


def _pass_over_all(machine: list[_Share], prepare: Prepare, request: PassRequest) -> Sums | None:
    answers = [pass_over(rows, request) for rows in _blocks(machine, prepare)]
    return add_sums(answers) if answers else None


def _scatter_all(
    machine: list[_Share], prepare: Prepare, sent: tuple[Basis, Floats | None]
) -> Scatter | None:
    total = None
    for rows in _blocks(machine, prepare):
        share = scatter(sent[0], rows, sent[1])
        total = share if total is None else merge([total, share], rows.groups is not None)
    return total
