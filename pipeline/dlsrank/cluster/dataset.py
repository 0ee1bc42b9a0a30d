"""The partitioned dataset on which every pipeline is written.

A *block* is some rows in memory, with all their columns (see `dlsrank.blocks`). A *chunk* says
where some rows lie, and what is still to be done to them. A *partition* is the chunks that one task
reads, one after another: the paper's local machine. Rows go from task to task through the workers'
memory or through storage, and never through the coordinator.
"""

import time
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, chain, pairwise
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np
from dask.delayed import Delayed

from dlsrank.arrays import Integers
from dlsrank.blocks import Block, byte_count, concatenate, rebatch, row_count, take
from dlsrank.cluster.checks import check_shared
from dlsrank.cluster.tasks import combined, compute, hold, identity, shared, stream, task
from dlsrank.fields import add
from dlsrank.storage.spills import Spilled, buckets_of, spill

__all__ = ["Chunk", "Dataset", "add"]

Result = TypeVar("Result")
Step: TypeAlias = Callable[[Any], Iterable[Any]]


class Chunk(NamedTuple):
    """`source` is a block, a function that loads one, or a task that gives one.

    Each of `steps` turns a block into any number of blocks. `size` counts the rows before them.
    """

    source: Any
    size: int
    steps: tuple[Step, ...] = ()

    def blocks(self) -> Iterator[Any]:
        blocks = iter([self.source() if callable(self.source) else self.source])
        for step in self.steps:
            blocks = chain.from_iterable(map(step, blocks))
        return blocks

    def load(self) -> Any:
        """Its rows as one block."""
        return Dataset([[self]]).read()


class Timed(NamedTuple):
    """A result, and the time of the slowest partition behind it."""

    result: Any
    seconds: float


def timed(function: Callable[..., Any], *arguments: object) -> Timed:
    started = time.perf_counter()
    return Timed(function(*arguments), time.perf_counter() - started)


@dataclass(frozen=True)
class Dataset(Generic[Block]):
    """Rows in partitions, each of which one task reads a block at a time.

    A block is some rows in memory with all their columns: an Arrow table, or a named tuple of
    arrays. A dataset is immutable. A method that takes a `name` runs tasks of that name, and the
    others are lazy or work in this process.

    Parameters
    ----------
    partitions : sequence of sequences of Chunk
        Where each partition's rows lie. `in_memory` and `from_stream` make them from blocks.
    """

    partitions: Sequence[Sequence[Chunk]]

    @classmethod
    def from_chunks(cls, chunks: Iterable[Chunk]) -> "Dataset[Any]":
        return cls([[chunk] for chunk in chunks])

    @classmethod
    def in_memory(cls, blocks: Iterable[Block]) -> "Dataset[Block]":
        """A partition for each block."""
        return cls.from_chunks(Chunk(block, row_count(block)) for block in blocks)

    @classmethod
    def from_stream(
        cls, blocks: Iterable[Block], rows: int, url: str, memory: float = 0
    ) -> "Dataset[Block]":
        """Chunks of `rows` rows: in memory if all fit in `memory` bytes, else spilled at `url`."""
        pending, held = rebatch(blocks, rows), []
        for block in pending:
            held.append(block)
            if (memory := memory - byte_count(block)) < 0:
                break
        else:
            return cls.in_memory(held)
        check_shared(url)
        drained = (held.pop(0) for _ in range(len(held)))
        files = (spill(f"{url}-{i}", block) for i, block in enumerate(chain(drained, pending)))
        return cls.from_chunks(Chunk(file, file.size) for file in files)

    @property
    def chunks(self) -> list[Chunk]:
        return list(chain.from_iterable(self.partitions))

    @property
    def sizes(self) -> list[int]:
        """The rows in each partition."""
        return [sum(chunk.size for chunk in partition) for partition in self.partitions]

    @property
    def size(self) -> int:
        return sum(self.sizes)

    @property
    def starts(self) -> list[int]:
        """The position of each partition's first row."""
        return list(accumulate(self.sizes, initial=0))[:-1]

    @property
    def in_files(self) -> bool:
        """Whether any chunk has to be loaded, and is not in some process's memory."""
        sources = (chunk.source for chunk in self.chunks)
        return any(callable(source) and not isinstance(source, Delayed) for source in sources)

    @property
    def in_this_process(self) -> bool:
        return not any(callable(chunk.source) for chunk in self.chunks)  # a task is callable too

    def map(self, function: Callable[..., Result], *arguments: object) -> "Dataset[Result]":
        """Each block becomes `function(block, *arguments)`, in whichever task reads it."""
        return self.flat_map(_alone, function, *arguments)

    def flat_map(
        self, function: Callable[..., Iterable[Result]], *arguments: object
    ) -> "Dataset[Result]":
        """Like `map`, for a function that gives any number of blocks."""
        step = partial(_on_block, function, arguments)
        return Dataset(
            [[c._replace(steps=(*c.steps, step)) for c in chunks] for chunks in self.partitions]
        )

    def repartition(self, count: int | None = None) -> "Dataset[Block]":
        """At most `count` partitions of consecutive chunks, or one per chunk. No row moves."""
        chunks = self.chunks
        runs = np.array_split(np.arange(len(chunks)), min(count or len(chunks), len(chunks)) or 1)
        return Dataset([[chunks[index] for index in run] for run in runs if len(run)])

    def recut(self, bounds: Sequence[int]) -> "Dataset[Block]":
        """Partition i gets the rows from `bounds[i]` to `bounds[i + 1]`.

        Each chunk must be one block of its size. One that is cut is loaded for each partition,
        unless it is a spilled file with no steps: then only the pieces with those rows are.
        """
        chunks = self.chunks
        starts, partitions = list(accumulate((c.size for c in chunks), initial=0)), []
        for low, high in pairwise(bounds):
            covered = range(bisect_right(starts, low) - 1, bisect_left(starts, high))
            partitions.append([_cut(chunks[i], low - starts[i], high - starts[i]) for i in covered])
        return Dataset(partitions)

    def blocks(self) -> Iterator[Block]:
        """All blocks in order, in this process. Memory holds a few at a time."""
        if any(isinstance(chunk.source, Delayed) for chunk in self.chunks):
            return chain.from_iterable(self.repartition().stream("fetch rows", _listed))
        return chain.from_iterable(chunk.blocks() for chunk in self.chunks)

    def read(self) -> Block:
        """All rows as one block."""
        return concatenate(list(self.blocks()))

    def fold(
        self, function: Callable[..., Any], combine: Callable[..., Any], *arguments: object
    ) -> Any:
        """Like `reduce`, one block after another in this process."""
        total = None
        for block in self.blocks():
            result = function(block, *arguments)
            total = result if total is None else combine([total, result])
        return total

    def tasks(
        self,
        name: str,
        function: Callable[..., Any],
        *arguments: object,
        each: Iterable[object] | None = None,
    ) -> list[Delayed]:
        """A task `function(partition, entry, *arguments)` per partition, which is a `Dataset` too.

        `entry` is the partition's element of `each`, if that is given. An argument may be a task.
        """
        extras = [()] * len(self.partitions) if each is None else [(entry,) for entry in each]
        calls = []
        for chunks, extra in zip(self.partitions, extras, strict=False):
            # Dask finds a task only among the arguments themselves.
            lazy = [c.source for c in chunks if isinstance(c.source, Delayed)]
            bare = [c._replace(source=None) if isinstance(c.source, Delayed) else c for c in chunks]
            calls.append(task(name, _on_partition, function, bare, lazy, *extra, *arguments))
        return calls

    def apply(
        self,
        name: str,
        function: Callable[..., Result],
        *arguments: object,
        each: Iterable[object] | None = None,
    ) -> list[Result]:
        """The results of `tasks`, which come to the coordinator and so should be small."""
        return compute(self.tasks(name, function, *arguments, each=each))

    def stream(
        self,
        name: str,
        function: Callable[..., Result],
        *arguments: object,
        each: Iterable[object] | None = None,
    ) -> Iterator[Result]:
        """Like `apply`, a few partitions at a time, for results on their way to an output."""
        # A generator keeps `self` alive. Otherwise Dask would drop what the workers hold.
        yield from stream(self.tasks(name, function, *arguments, each=each))

    def reduce(
        self, name: str, function: Callable[..., Any], *arguments: object, **how: Any
    ) -> Any:
        """Sum `function(block, *arguments)` over all blocks. `how` is as in `timed_reduce`."""
        return self.timed_reduce(name, function, *arguments, **how).result

    def timed_reduce(
        self,
        name: str,
        function: Callable[..., Any],
        *arguments: object,
        combine: Callable[[Sequence[Any]], Any] = add,
        fan_in: int = 32,
    ) -> Timed:
        """Combine `function(block, *arguments)` over all blocks. With no block it is `None`.

        The tree depends on the partitions alone, so the order in which tasks finish does not
        change the rounding. A task holds `fan_in` results at once: lower it for large ones.
        """
        level = self.tasks(name, partial(timed, Dataset.fold), function, combine, *arguments)
        result: Timed = combined(name, level, partial(_combined, combine=combine), fan_in)
        return result

    def persist(self, name: str) -> "Dataset[Block]":
        """Run the steps once, and keep the blocks in the workers' memory.

        Each partition is taken to keep its size. Use `cache` where the rows must be counted.
        """
        kept, sizes = hold(self.tasks(name, _listed)), self.sizes
        return Dataset.from_chunks(map(partial(Chunk, steps=(iter,)), kept, sizes))

    def cache(self, name: str, rows: int, url: str, memory: float = 0) -> "Dataset[Block]":
        """Run the steps once, in one graph, and count the rows. Chunks hold at most `rows` rows.

        A partition that fits in its share of `memory` bytes stays on its worker, and any other is
        spilled at `url`.
        """
        urls, share = self._urls(url), memory / max(len(self.partitions), 1)
        if not memory:
            check_shared(url)
        cached = self.rechunk(name, _cached, rows, share, each=urls)
        if memory and cached.in_files:
            check_shared(url)
        return cached

    def rechunk(
        self,
        name: str,
        function: Callable[..., Sequence[Chunk]],
        *arguments: object,
        each: Iterable[object] | None = None,
    ) -> "Dataset[Any]":
        """The chunks that `tasks` make, a partition each. Those in memory stay on their workers."""
        kept = hold(self.tasks(name, function, *arguments, each=each))
        layouts = compute(task("count rows", _without_rows, result) for result in kept)
        return Dataset.from_chunks(
            Chunk(result, chunk.size, (partial(_of_chunk, index),))
            if chunk.source is None
            else chunk
            for result, layout in zip(kept, layouts, strict=True)
            for index, chunk in enumerate(layout)
        )

    def shuffle(
        self,
        name: str,
        bucket_of: Callable[[Any], Integers],
        count: int,
        url: str,
        first: Callable[[Block], Any] | None = None,
    ) -> "Dataset[Any]":
        """Partition i gets the rows whose bucket is i, in their order, through files at `url`.

        Unlike Dask's shuffle this buffers nothing, keeps the order, and survives a worker's death.
        A partition may be empty. `first` is as in `map`, but is sent to each worker only once.
        """
        if count == 1:
            return Dataset([(self.map(first) if first else self).chunks])
        check_shared(url)
        single, how = self.repartition(), shared(name, (first or identity, bucket_of))
        files = chain(*single.apply(name, _scatter, how, each=single._urls(url)))
        buckets = buckets_of(list(files), count, url)
        return Dataset([[Chunk(b, b.size, (iter,))] if b else [] for b in buckets])

    def nonempty(self) -> "Dataset[Block]":
        return Dataset([chunks for chunks in self.partitions if chunks])

    def _urls(self, url: str) -> list[str]:
        return [f"{url}-{index}" for index in range(len(self.partitions))]


def _cut(chunk: Chunk, start: int, stop: int) -> Chunk:
    start, stop = max(start, 0), min(stop, chunk.size)
    if isinstance(chunk.source, Spilled) and not chunk.steps and start < stop:
        return Chunk(partial(chunk.source, start, stop), stop - start)
    step = partial(_on_block, _alone, (take, slice(start, stop)))
    return Chunk(chunk.source, stop - start, (*chunk.steps, step))


def _alone(block: Any, function: Callable[..., Any], *arguments: object) -> list[Any]:
    return [function(block, *arguments)]


def _on_block(function: Callable[..., Any], arguments: tuple[object, ...], block: Any) -> Any:
    return function(block, *arguments)


def _on_partition(
    function: Callable[..., Any], chunks: list[Chunk], sources: list[Any], *arguments: object
) -> Any:
    given = iter(sources)
    whole = [c._replace(source=next(given)) if c.source is None else c for c in chunks]
    return function(Dataset([whole]), *arguments)


def _listed(partition: Dataset[Block]) -> list[Block]:
    return list(partition.blocks())


def _combined(answers: Sequence[Timed], combine: Callable[[Sequence[Any]], Any]) -> Timed:
    results = [answer.result for answer in answers if answer.result is not None]
    total = combine(results) if len(results) > 1 else next(iter(results), None)
    return Timed(total, max((answer.seconds for answer in answers), default=0.0))


def _cached(partition: Dataset[Any], url: str, rows: int, memory: float) -> list[Chunk]:
    return Dataset.from_stream(partition.blocks(), rows, url, memory).chunks


def _without_rows(chunks: list[Chunk]) -> list[Chunk]:
    return [chunk if callable(chunk.source) else chunk._replace(source=None) for chunk in chunks]


def _of_chunk(index: int, chunks: list[Chunk]) -> Iterator[Any]:
    return chunks[index].blocks()


def _scatter(partition: Dataset[Any], url: str, how: Sequence[Callable[..., Any]]) -> list[Spilled]:
    first, bucket_of = how
    blocks = enumerate(filter(row_count, map(first, partition.blocks())))
    return [spill(f"{url}-{index}", block, bucket_of(block)) for index, block in blocks]
