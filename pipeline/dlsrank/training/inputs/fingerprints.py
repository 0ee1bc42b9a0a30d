"""Keys for rows that depend on their values alone, whatever the order of rows and columns."""

import numpy as np

from dlsrank.arrays import Array, Floats
from dlsrank.compiled import compiled
from dlsrank.hashing import scramble


def row_keys(features: Floats, labels: Floats | None = None, salts: Array | None = None) -> Array:
    """64 bits for each row. Without a salt for each column, [0, 1] and [1, 0] get one key."""
    salts = np.zeros(features.shape[1], np.uint64) if salts is None else salts
    keys = scramble(_sums(_plain(features), np.zeros(len(features), np.uint64), salts)[0])
    return keys if labels is None else scramble(keys + row_keys(labels[:, None]))


def column_keys(features: Floats) -> Array:
    """Salts that follow their columns. Columns that mirror each other get the same."""
    return _sums(_plain(features), row_keys(features), np.zeros(features.shape[1], np.uint64))[1]


def _plain(features: Floats) -> Floats:
    return np.require(features, np.float64, ["C", "W"])


@compiled
def _sums(features: Floats, row_salts: Array, column_salts: Array) -> tuple[Array, Array]:
    """Of a hash of each cell, along the rows and down the columns."""
    bits = features.view(np.uint64)
    rows, columns = np.zeros_like(row_salts), np.zeros_like(column_salts)
    for i in range(len(rows)):
        total = np.uint64(0)
        for j in range(len(columns)):
            value = features[i, j]  # zeros have two spellings, and NaN has many
            key = bits[i, j] if abs(value) > 0 else np.uint64(value == 0)
            key ^= row_salts[i] ^ column_salts[j]
            key = (key ^ key >> np.uint64(32)) * np.uint64(0xBF58476D1CE4E5B9)
            key = (key ^ key >> np.uint64(29)) * np.uint64(0x94D049BB133111EB)
            key ^= key >> np.uint64(32)
            total += key
            columns[j] += key
        rows[i] = total
    return rows, columns
