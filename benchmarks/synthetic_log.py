"""A log of any size as Parquet files, for timing alone.

python benchmarks/synthetic_log.py FOLDER EVENTS [--clicks]

A user has 100 events on average, and the items grow with the root of the events, to a million at
10⁹. Each file holds a stretch of time, so every user is spread over all files.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

FILE_EVENTS, TOPICS = 4_000_000, 50
START, SPAN = 1_700_000_000, 365 * 86_400
_ODD = 2_654_435_761  # a prime, whose multiples scatter the ids


def write_log(folder, events, rated=True):
    """With no ratings, it is a live log of clicks."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    n_users, n_items = events // 100, round(1e6 * (events / 1e9) ** 0.5)
    count, per_topic = -(-events // FILE_EVENTS), n_items // TOPICS

    def write(number):
        random = np.random.default_rng([events, number])
        size = events * (number + 1) // count - events * number // count
        # The most active user has about 30 times the events of the least, and an item of a
        # topic is drawn with a chance of 1 / (its rank + 5).
        users = _drawn(random, n_users, n_users / 30, size) * _ODD % n_users
        tastes = random.integers(8, size=size) ** 2 // 16  # each user has four, of falling weight
        topics = (users * _ODD >> 8 + 5 * tastes) % TOPICS
        items = (_drawn(random, per_topic, 5, size) * TOPICS + topics) * _ODD % n_items
        times = START + (SPAN * (number + np.arange(size) / size) / count).astype(np.int64)
        columns = {"user": users + 1, "item": items + 1, "time": times}
        if rated:
            stars = 1 + items % 3 + (tastes == 0) + random.integers(2, size=size)
            columns["rating"] = stars.astype(np.int8)
        path, deltas = f"{folder}/part-{number:04d}.parquet", {"time": "DELTA_BINARY_PACKED"}
        pq.write_table(pa.table(columns), path, use_dictionary=["rating"], column_encoding=deltas)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write, range(count)))
    return folder


def _drawn(random, count, head, size):
    """Ranks under `count`, each with a chance in proportion to 1 / (rank + head)."""
    ranks = head * np.expm1(random.random(size) * np.log1p(count / head))
    return ranks.astype(np.int64).clip(max=count - 1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("events", type=lambda text: int(float(text)))
    parser.add_argument("--clicks", action="store_true", help="leave out the ratings")
    arguments = parser.parse_args()
    write_log(arguments.folder, arguments.events, not arguments.clicks)
