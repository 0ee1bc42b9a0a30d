"""Neighbour features of training rows, in which no row sees its own label or its group's."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dlsrank.arrays import Floats, Integers
from dlsrank.cluster.collections import MEMORY_BYTES
from dlsrank.cluster.dataset import Chunk, Dataset
from dlsrank.cluster.tasks import hold, shared
from dlsrank.datasets.table import Table
from dlsrank.rows import Rows
from dlsrank.training.inputs.fingerprints import row_keys
from dlsrank.training.refinements.neighbors import FOLDS, Neighbors
from dlsrank.training.tuning.sampling import group_keys


def folds_of(rows: Rows, weighted: bool, sampled: bool) -> Integers:
    """A row's fold follows from its values or its group, so it is the same wherever it is read.

    In a weighted table, the rows that count one case's clicks and non-clicks share a fold.
    """
    if rows.groups is not None:
        keys = group_keys(rows.groups, sampled)
    else:
        keys = row_keys(rows.features, None if weighted else rows.labels)
    return (keys % FOLDS).astype(np.int64)


def folds_to_average(sample: Rows, weighted: bool) -> Integers:
    """Copies of a row go on to the next folds. In one, they would give their label away."""
    folds = folds_of(sample, weighted, sampled=True)
    if weighted or sample.groups is not None:
        return folds
    keys = row_keys(sample.features, sample.labels, np.arange(sample.features.shape[1], dtype="u8"))
    order = keys.argsort(kind="stable")
    folds[order] += np.arange(sample.size) - keys[order].searchsorted(keys[order])
    return folds % FOLDS


class OutOfFold(NamedTuple):
    """Puts the neighbour features after the columns of training rows, which are not prepared."""

    neighbors: Neighbors
    weighted: bool

    def means(self, rows: Rows, sampled: bool = True) -> Floats:
        return self.neighbors.means(rows.features, folds_of(rows, self.weighted, sampled))

    def of_rows(self, rows: Rows, sampled: bool = True) -> Rows:
        return rows._replace(features=np.hstack([rows.features, self.means(rows, sampled)]))

    def of_table(self, table: Table, url: str) -> Table:
        """Once for all rounds. A table that is out of core is written again at `url`."""
        sent, rows = hold([shared("share sites", self)])[0], table.rows.repartition()
        wider = replace(table, width=table.width + self.neighbors.width)
        memory = 0 if rows.in_files and wider.nbytes > MEMORY_BYTES else np.inf
        urls = (f"{url}-{index}" for index in range(len(rows.partitions)))
        return replace(wider, rows=rows.rechunk("add neighbours", _added, sent, memory, each=urls))


def _added(chunk: Dataset[Rows], url: str, features: OutOfFold, memory: float) -> list[Chunk]:
    rows = features.of_rows(chunk.read(), sampled=False)
    return Dataset.from_stream([rows], rows.size, url, memory).chunks
