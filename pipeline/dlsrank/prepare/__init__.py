"""Prepare ratings in pandas or Dask dataframes, by the same rules as the commands.

Each step gives the same rows for any partitioning, row order and scheduler.
"""

from dlsrank.prepare.codes import encode, to_sparse
from dlsrank.prepare.cores import k_core
from dlsrank.prepare.sampling import negatives
from dlsrank.prepare.splits import split

__all__ = ["encode", "k_core", "negatives", "split", "to_sparse"]
