"""Telling users' frames and arrays apart, without importing the libraries that make them."""

from typing import Any


def is_lazy(*values: Any) -> bool:
    """Whether any value is a Dask collection."""
    return any(hasattr(type(value), "__dask_graph__") for value in values)


def is_dask_array(data: Any) -> bool:
    return is_lazy(data) and hasattr(type(data), "rechunk")


def is_dask_pandas(data: Any) -> bool:
    """A Dask dataframe, series or index."""
    return is_lazy(data) and hasattr(type(data), "divisions")


def is_pandas(data: Any) -> bool:
    """A pandas dataframe or series."""
    return hasattr(type(data), "iloc") and not is_lazy(data)


def is_frame(data: Any) -> bool:
    """A table with columns, of any library."""
    return hasattr(data, "columns") and getattr(data, "ndim", 2) == 2  # a Dask series has columns


def is_indexed_frame(data: Any) -> bool:
    """A pandas or Dask dataframe."""
    return (is_pandas(data) or is_dask_pandas(data)) and is_frame(data)


def is_arrow_like(data: Any) -> bool:
    """A frame or a column that is read by Arrow's protocol, such as one of polars."""
    return hasattr(data, "__arrow_c_stream__") and not (is_pandas(data) or is_lazy(data))


def is_sparse_matrix(data: Any) -> bool:
    return hasattr(data, "tocoo") and data.ndim == 2
