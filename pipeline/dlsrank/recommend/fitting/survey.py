"""What a sample of the events shows, before anything is learned."""

from typing import NamedTuple

import numpy as np

from dlsrank.arrays import Array, Floats, Integers
from dlsrank.cluster.dataset import Dataset
from dlsrank.cluster.tasks import shared
from dlsrank.errors import InputError
from dlsrank.recommend.fitting.source import Cuts, Source
from dlsrank.recommend.scale import RatingScale
from dlsrank.storage.events import RatingsChunk

_SURVEYED_CHUNKS, _SURVEYED_ROWS, _SURVEYED_USERS = 6, 40_000, 128
_LONG_SEQUENCE = 16  # instants; in shorter histories, second hops do better than similar moments


class Survey(NamedTuple):
    """From a sample: the ratings' scale and mean, and their times in order, if they have any.

    With `long_sequences`, most users have had many items, mostly one at a time.
    """

    scale: RatingScale
    mean: float
    times: Floats
    long_sequences: bool
    pairs: int

    def date_before(self, share: float) -> float:
        """The time at which the last `share` of the events begins."""
        return float(self.times[int(len(self.times) * (1 - share))])


def survey(source: Source) -> Survey:
    chunks = source.events.chunks
    some = Dataset.from_chunks(chunks[at] for at in spread(len(chunks), _SURVEYED_CHUNKS))
    samples = some.apply("survey", _sample, source.cuts, shared("item keys", source.item_keys))
    ratings, times, are_long = zip(*samples, strict=True)
    if not len(sample := np.concatenate(ratings)):
        raise InputError(
            "There is nothing to learn from: in the events to train on, no user's amounts of an "
            "item add up to more than 0. Check the column of amounts, and any --date."
        )
    ordered, is_long = np.sort(np.concatenate(times)), bool(np.concatenate(are_long).mean() > 0.5)
    pairs = int(source.user_counts.sum())
    return Survey(RatingScale.of(sample), float(sample.mean()), ordered, is_long, pairs)


def _sample(chunk: Dataset[RatingsChunk], cuts: Cuts, item_keys: Array) -> tuple[Array, ...]:
    events = cuts.split(next(chunk.blocks()), item_keys)[0]
    pairs = events.merged(cuts.summed)
    ratings = pairs.ratings[pairs.ratings > (0 if cuts.summed else -np.inf)]
    times = np.empty(0) if events.times is None else events.times[np.isfinite(events.times)]
    ratings, times = (
        np.sort(values)[spread(len(values), _SURVEYED_ROWS)] for values in (ratings, times)
    )
    some = pairs.of_users(spread(pairs.n_users, _SURVEYED_USERS))
    each = [()] if some.times is None else np.split(some.times, some.offsets[1:-1])
    are_long = [len(np.unique(own)) >= max(_LONG_SEQUENCE, len(own) / 2) for own in each]
    return ratings, times, np.array(are_long)


def spread(size: int, most: int) -> Integers:
    """Evenly spaced places, the first and the last among them."""
    return np.linspace(0, size - 1, min(most, size)).astype(int)
