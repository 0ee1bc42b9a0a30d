"""A synthetic ranking table of any size: normal features, and a noisy nonlinear label."""

from itertools import count

import numpy as np
import pyarrow as pa

from dlsrank.cluster.checks import check_shared
from dlsrank.cluster.tasks import compute, stream, task
from dlsrank.errors import InputError
from dlsrank.progress import stage, update
from dlsrank.rows import Rows, chunk_rows
from dlsrank.storage.files import is_table_file, table_writer
from dlsrank.storage.paths import Location
from dlsrank.storage.store import create_store
from dlsrank.storage.tables import StoredRows, commit_table, write_chunk

_WAVES = 8
_NOISE = 0.3


def synth_table(
    out: Location,
    rows: int,
    features: int = 16,
    group_size: int | None = None,
    seed: int = 0,
    *,
    overwrite: bool = False,
) -> None:
    """Write a feature table with normal features and a noisy nonlinear label.

    Parameters
    ----------
    out : path
        A .csv or .parquet file, with the columns `id`, `group`, `x1`... and `label`; else a store.
    rows, features : int
        How many of each.
    group_size : int, optional
        Add groups of this many rows.
    seed : int
        Draws the rows. All seeds share the function behind the labels, so another gives a test set.
    overwrite : bool
        Replace what is already at `out`.

    Returns
    -------
    None

    Examples
    --------
    >>> import pandas as pd
    >>> synth_table("table.csv", rows=100, features=2)
    >>> list(pd.read_csv("table.csv"))
    ['id', 'x1', 'x2', 'label']
    """
    if min(rows, features, group_size or 1) < 1:
        raise InputError("The numbers of rows and features, and the group size, must be above 0.")
    step = max(chunk_rows(features) // (group_size or 1), 1) * (group_size or 1)
    blocks = [(i, min(step, rows - i), features, group_size, seed) for i in range(0, rows, step)]
    names = [f"x{index + 1}" for index in range(features)]
    with stage("Generating"):
        if is_table_file(out):
            schema = _as_arrow(synthetic_rows(0, 1, features, group_size), 0, names).schema
            with table_writer(out, schema, overwrite=overwrite) as write:
                made = stream(task("generate rows", synthetic_rows, *block) for block in blocks)
                for start, block in zip(count(0, step), made, strict=False):
                    write(_as_arrow(block, start, names))
                    update(f"{start + block.size:,} rows")
            return
        with create_store(out, "table", overwrite=overwrite) as writer:
            check_shared(writer.folder)
            chunks = compute(
                task("generate rows", _write_block, writer.part_url(f"chunk-{index:06d}"), block)
                for index, block in enumerate(blocks)
            )
            commit_table(writer, chunks, names)


def synthetic_rows(
    first_row: int, size: int, features: int = 16, group_size: int | None = None, seed: int = 0
) -> Rows:
    """A linear trend, some waves along random directions and a product, plus noise."""
    fixed = np.random.default_rng(features)
    trend, *directions = fixed.normal(size=(_WAVES + 1, features)) / np.sqrt(features)
    phases = fixed.uniform(0, 2 * np.pi, _WAVES)
    random = np.random.default_rng([seed, first_row])
    points = random.standard_normal((size, features), np.float32)
    waves = np.sin(1.5 * points @ np.transpose(directions) + phases).sum(axis=1) / np.sqrt(_WAVES)
    signal = 0.5 * points @ trend + waves + 0.3 * points[:, 0] * points[:, -1]
    labels = signal + _NOISE * random.standard_normal(size)
    groups = (first_row + np.arange(size)) // group_size + 1 if group_size else None
    return Rows(points, labels, groups)


def _write_block(url: str, block: tuple[int, int, int, int | None, int]) -> StoredRows:
    return write_chunk(url, synthetic_rows(*block))


def _as_arrow(rows: Rows, first_row: int, names: list[str]) -> pa.Table:
    ids = {"id": first_row + 1 + np.arange(rows.size), "group": rows.groups}
    texts = {name: pa.array(v).cast(pa.string()) for name, v in ids.items() if v is not None}
    return pa.table(texts | dict(zip(names, rows.features.T, strict=True)) | {"label": rows.labels})
