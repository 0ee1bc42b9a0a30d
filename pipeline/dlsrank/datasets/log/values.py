"""What a log's values mean: the worth of each kind of event, and numbers that are no ratings."""

import difflib
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from dlsrank.arrays import Floats
from dlsrank.errors import InputError
from dlsrank.readers.formats.raw import shown
from dlsrank.readers.options import parsed_weights
from dlsrank.readers.schema.names import EVENT_WEIGHTS, plain

_MOST_LISTED = 20
_COMMON_SHARE, _COMMON_COUNT = 0.01, 3


def event_weights(
    counts: Mapping[str, int], given: str | Mapping[str, float] | None, source: str
) -> dict[str, float]:
    """The weight of each kind in `counts`, in its order: as given, or else the usual one."""
    given = parsed_weights(given)
    known = EVENT_WEIGHTS | {_key(name): weight for name, weight in given.items()}
    weights = {name: given.get(name, known.get(_key(name))) for name in counts}
    if unknown := [name for name, weight in weights.items() if weight is None]:
        unknown.sort(key=lambda name: (-counts[name], name))
        some = unknown[:_MOST_LISTED]
        found = ", ".join(f"{shown(name)} ({counts[name]:,})" for name in some)
        example = ",".join(f"{name}=1" for name in some[:3])
        raise InputError(
            f"{source}: these kinds of event have no usual weight: {found}"
            f"{', ...' * (len(unknown) > len(some))}. Say what each is worth, as in "
            f"--event-weights {example!r}, with 0 for what shows no interest and less for a "
            "dislike. If all rows count alike, pass --event-column none."
        )
    # A weight for a kind that is absent is harmless, unless it is a slip for one that is there.
    unweighed = {_key(name): name for name in counts}
    for name in [name for name in given if unweighed.pop(_key(name), None) is None]:
        close = difflib.get_close_matches(_key(name), unweighed, n=1, cutoff=0.8)
        if close and _key(name) not in EVENT_WEIGHTS:
            raise InputError(
                f"{source} has no event {shown(name)}, which --event-weights names. Did you mean "
                f"{shown(unweighed[close[0]])}?"
            )
    return {name: float(weight or 0) for name, weight in weights.items()}


def weighed(values: ArrayLike, weights: Floats) -> Floats:
    """What events are worth. A refund counts against an item, whether its quantity is 2 or -2."""
    return np.asarray(np.where(weights < 0, np.abs(values), values) * weights + 0.0)  # never -0


def _key(name: str) -> str:
    return plain(name) or name


def refuse_sentinel(values: ArrayLike, counts: ArrayLike, source: str) -> None:
    """Ask about a common value that stands apart from the scale, as it may mean "not rated".

    `values` are the distinct ratings, and `counts` how often each occurs.
    """
    values, counts = np.asarray(values, float), np.asarray(counts, float)
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    values, counts = values[order], counts[order]
    if len(values) < 4:  # flags and thumbs have no scale to stand apart from
        return
    for end, rest in (0, slice(1, None)), (-1, slice(-1)):
        value, share, scale = values[end], counts[end] / counts.sum(), values[rest]
        if share < _COMMON_SHARE or counts[end] < _COMMON_COUNT:
            continue
        is_far = abs(value - scale[end]) > scale[-1] - scale[0]
        # A real lowest mark is no commoner than the next ones, where most marks are high.
        is_high = np.average(scale, weights=counts[rest]) >= 0.6 * scale[-1]
        low = counts[rest][scale <= max(scale[0], scale[-1] / 5)].sum()
        is_more = counts[0] - low > 3 * np.sqrt(counts[0] + low)  # by more than chance
        is_spike = is_high and (
            is_more or share > 0.5 or (share > 0.1 and counts[0] > 3 * counts[1])
        )
        if is_far or (scale[0] > 0 and (value < 0 or (value == 0 and is_spike))):
            raise InputError(
                f"{source}: {share:.0%} of the ratings are {value:g}, while the rest lie from "
                f'{scale[0]:g} to {scale[-1]:g}. If {value:g} means "seen, not rated", pass '
                f"--unrated-value {value:g}. If it is a real rating, pass --unrated-value none."
            )
