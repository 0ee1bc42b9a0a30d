"""What a log's values mean: events' weights, and the questions that only its rows can raise."""

import difflib
import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from dlsrank.arrays import Booleans, Floats, Integers
from dlsrank.errors import InputError
from dlsrank.ids import respelled
from dlsrank.readers.formats.raw import shown
from dlsrank.readers.options import parsed_weights
from dlsrank.readers.schema.cells import MISSING, as_mask, value_counts
from dlsrank.readers.schema.names import EVENT_WEIGHTS, plain
from dlsrank.storage.log_schema import LogSchema

_MOST_LISTED = 20
_FEW_IDS = 5  # among which none stands out
_COMMON_SHARE, _COMMON_COUNT = 0.01, 3
_CROWD_SHARE = 0.4  # of the rows, above which one user may stand for all guests
_MANY_REPEATS = 0.02  # the share of rows above which the meaning of repeats is asked for
# Exports write these for nobody. The others may also be real ids, so they must stand out as well.
_BLANK_IDS = sorted({*MISSING, "(not set)", "(none)", "undefined", "nil"} - {"na", "none", "?"})
_BLANK_PART = rf"(?i)^(?:.* \| )?({'|'.join(map(re.escape, filter(None, _BLANK_IDS)))})(?: \| .*)?$"
VAGUE_IDS = ("na", "none", "?", "-", "-1", "unknown", "guest", "anonymous")


def event_weights(
    counts: Mapping[str, int],
    given: str | Mapping[str, float] | None,
    source: str,
    stored: Mapping[str, float] | None = None,
) -> dict[str, float]:
    """The weight of each kind in `counts`, in its order: as given, as stored, or the usual one."""
    given = parsed_weights(given)
    named = {**(stored or {}), **given}
    known = EVENT_WEIGHTS | {event_key(name): weight for name, weight in named.items()}
    weights = {name: named.get(name, known.get(event_key(name))) for name in counts}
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
    unweighed = {event_key(name): name for name in counts}
    for name in [name for name in given if unweighed.pop(event_key(name), None) is None]:
        close = difflib.get_close_matches(event_key(name), unweighed, n=1, cutoff=0.8)
        if close and event_key(name) not in EVENT_WEIGHTS:
            raise InputError(
                f"{source} has no event {shown(name)}, which --event-weights names. Did you mean "
                f"{shown(unweighed[close[0]])}?"
            )
    return {name: float(weight or 0) for name, weight in weights.items()}


def weighed(values: ArrayLike, weights: Floats) -> Floats:
    """What events are worth. A refund counts against an item, whether its quantity is 2 or -2."""
    return np.asarray(np.where(weights < 0, np.abs(values), values) * weights + 0.0)  # never -0


def event_key(name: str) -> str:
    return plain(name) or name


def values_of(rows: pa.Table | pa.RecordBatch, schema: LogSchema, source: str) -> Floats:
    """What each converted row is worth: its value or 1, times its weight. NaN if it is unrated."""
    values = np.asarray(rows["rating"], float) if "rating" in rows.schema.names else None
    values = np.ones(len(rows)) if values is None else values
    if schema.unrated_value is not None:
        values = np.where(values == schema.unrated_value, np.nan, values)
    if "event" not in rows.schema.names:
        return values
    counts = value_counts(rows["event"].drop_null())
    weights = event_weights(counts, None, source, schema.event_weights)
    codes = pc.index_in(rows["event"], pa.array(list(weights), pa.string())).fill_null(-1)
    return weighed(values, np.array([*weights.values(), np.nan])[np.asarray(codes)])


def refuse_repeats(repeats: int, rows: int, source: str, column: str) -> None:
    """Ask what repeats mean, where the name of the value's column does not tell."""
    if repeats > max(1, _MANY_REPEATS * rows):
        raise InputError(
            f"{source}: {repeats:,} of {rows:,} rows repeat a user and an item. If the values in "
            f"{shown(column)} add up, as quantities and plays do, pass --repeats sum. If the "
            "newest replaces the others, as a rating does, pass --repeats latest."
        )


def telling(ids: pa.Array, counts: Integers, is_joined: bool) -> Booleans:
    """The few ids that `refuse_placeholder` needs to see, if it is told the `total` of rows."""
    names = pc.utf8_lower(respelled(ids))
    is_shown = as_mask(pc.is_in(names, pa.array([*_BLANK_IDS, *VAGUE_IDS])))
    is_shown = is_shown | (is_joined and as_mask(pc.match_substring_regex(ids, _BLANK_PART)))
    is_shown[np.argpartition(counts, -min(len(ids), _FEW_IDS + 1))[-_FEW_IDS - 1 :]] = True
    return np.asarray(is_shown)


def refuse_placeholder(
    counted: Mapping[str, tuple[pa.Array, Integers]],
    schema: LogSchema,
    source: str,
    is_whole: bool,
    total: int | None = None,
) -> None:
    """Ask about an id that may stand for nobody. `counted` has each role's ids, and their rows.

    In a part of a log, one user may well have most rows.
    """
    if "none" in schema.missing_ids:
        return
    joined = [role for role in counted if len(schema.columns.get(role, ())) > 1]
    for role, (ids, counts) in counted.items():
        if role in joined:  # a blank part speaks for the whole id
            ids = pc.replace_substring_regex(ids, _BLANK_PART, r"\1")
        names = pc.utf8_lower(respelled(ids))
        is_suspect = as_mask(pc.is_in(names, pa.array(_BLANK_IDS))) & (counts > 1)
        if is_whole and len(ids) > _FEW_IDS:
            second, top = np.argpartition(counts, -2)[-2:]
            is_vague = (name := names[top].as_py()) in VAGUE_IDS
            share = counts[top] / (total or counts.sum())
            is_crowd = role == "user" and (not name.strip("0-") or share > _CROWD_SHARE)
            is_suspect = is_suspect.copy()
            is_suspect[top] |= (is_vague or is_crowd) and counts[top] >= max(10, 5 * counts[second])
        if is_suspect.any():
            worst = int(np.argmax(counts * is_suspect))
            other = "item" if role == "user" else "user"
            others, text = respelled(counted[other][0]), ids[worst].as_py()
            rows = counts[as_mask(pc.equal(ids, text))].sum()
            is_shared = pc.index(others, respelled(ids[worst : worst + 1])[0]).as_py() >= 0
            value = f"{role}={text}" if is_shared or other in joined or text == "none" else text
            raise InputError(
                f"{source}: the {role} {shown(text)} has {rows:,} rows. If it stands for "
                f"{'nobody' if role == 'user' else 'no item'}, pass --missing-id {value!r}, and "
                f"they are skipped. If it is a real {role}, pass --missing-id none."
            )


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
