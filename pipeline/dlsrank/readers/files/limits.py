"""Sizes far above real use. Past them a file is refused before it can exhaust the machine."""

from dlsrank.errors import InputError

LINE_CHARACTERS = 8_000_000
COLUMNS = 20_000
SPARSE_FEATURES = 2_000_000
FEATURE_INDEX = 10_000_000

# A compressed file may unpack to the allowance plus this many times the bytes read so far.
UNPACKED_RATIO = 500
UNPACKED_ALLOWANCE = 64 * 2**20

# What is held at once. These bound memory, and refuse nothing.
BLOCK_BYTES = 4 * 2**20
BATCH_CELLS = 2_000_000

# The size of a partition: rows of Parquet or of a dataframe, and blocks of text.
PARTITION_ROWS = 1_000_000
PARTITION_BLOCKS = 8


def check_width(name: str, columns: int) -> None:
    if columns > COLUMNS:
        raise InputError(
            f"{name} has more than {COLUMNS:,} columns, which is the limit, since rows are "
            "held dense. Select or project the features first."
        )
