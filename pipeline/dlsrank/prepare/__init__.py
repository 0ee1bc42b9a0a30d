"""Prepare ratings in pandas or Dask dataframes, by the same rules as the commands.

Each step gives the same rows for any partitioning, row order and scheduler.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
