"""From all signals to a batch of users' candidates, and to the table that a ranker reads."""

from collections.abc import Sequence
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from dlsrank.arrays import Booleans, Floats, Integers
from dlsrank.compiled import compiled
from dlsrank.recommend.signals.protocol import Features, Request
from dlsrank.sparse.links import Links

CANDIDATES = 150
LEAD = "lead"  # the name of the first guess among the inputs
SCORE_STEP = 1e-3  # an item that is added to a list later scores this much under the one before
_FLOOR = np.float32(0.03)  # added before a logarithm, as a share of the typical value
_SETTINGS = attrgetter("names", "form", "share", "direct_weight", "is_activity")


class Inputs(NamedTuple):
    """`values` has a row per name and a column per item. The first row is the ranker's first guess.

    `direct_weight` has a value per row, and `activity_row` is the row that `is_activity`.
    """

    names: list[str]
    values: Floats
    direct_weight: Floats
    activity_row: int


def proposals(columns: Sequence[Features], request: Request) -> Links:
    """The best items by the sum of the signals that propose any, each scaled to its share."""
    for tilt in tilts_of(columns):
        request = request._replace(discounts=request.discounts * tilt)
    proposed = [(column.best(request), column.share) for column in columns if column.best]
    squares = np.array([items.sums(items.weights**2) for items, _ in proposed])
    scales = np.array([[share] for _, share in proposed], np.float32) / np.sqrt(squares + 1e-30)
    return Links.summed([items for items, _ in proposed], scales, *request)


def candidates(
    columns: Sequence[Features], banned: Links, listable: Floats, allowed: Floats | None
) -> Links:
    """Each user's candidates. Those with weight 1 set the user's typical value of each input.

    They are chosen without regard to what is `allowed`, so that no item's score depends on it.
    """
    usual = proposals(columns, Request(CANDIDATES, listable, banned))
    usual = usual.weighted(np.ones(len(usual.items)))
    if allowed is None:
        return usual
    spare = CANDIDATES - usual.sums(usual.among(allowed))
    if not spare.any():
        return usual
    more = proposals(columns, Request(CANDIDATES, allowed, Links.joined([banned, usual])))
    more = more.descending()
    more = more.where(more.places < more.repeated(spare))
    return Links.joined([usual, more.weighted(np.zeros(len(more.items)))])


def list_inputs(columns: Sequence[Features], items: Links) -> Inputs:
    """The first guess is the logarithm of the sum that chose the candidates."""
    values, plan = _evaluated(columns, items)
    _rescale(items.offsets, items.weights, plan.compared, plan.is_kept, plan.parts, values)
    values[plan.logged] = np.log(values[plan.logged] + _FLOOR)
    for tilt in tilts_of(columns):
        values[0] += np.log(tilt[items.items])
    return Inputs(plan.names, values, plan.direct_weight, plan.activity_row)


@compiled
def _rescale(
    offsets: Integers,
    weights: Floats,
    compared: Integers,
    is_kept: Booleans,
    parts: Floats,
    values: Floats,
) -> None:
    """Divide rows by each user's typical value, and sum them into the first row.

    That value is the mean weighted by the values, so poor candidates hardly move it. Not even its
    rounding depends on the entries of weight 0.
    """
    for entry in range(values.shape[1]):
        values[0, entry] = 0
    for row in compared:
        for user in range(len(offsets) - 1):
            entries = range(np.uint64(offsets[user]), np.uint64(offsets[user + 1]))
            total = squares = 0.0
            for entry in entries:
                counted = np.float64(max(values[row, entry], np.float32(0)) * weights[entry])
                total, squares = total + counted, squares + counted * counted
            unit = np.float32(1.5 * total / (squares + 1e-30))
            least = np.float32(-np.inf if is_kept[1, row] else 0)
            for entry in entries:
                scaled = max(values[row, entry] * unit, least)
                values[0, entry] += parts[row] * max(scaled, np.float32(0))
                values[row, entry] = values[row, entry] if is_kept[0, row] else scaled


def rating_inputs(columns: Sequence[Features], items: Links) -> Inputs:
    """No value depends on the other items that are asked about."""
    values, plan = _evaluated(columns, items)
    values[0] = plan.shares[1:] @ values[1:]
    return Inputs(plan.names, values, plan.direct_weight, plan.activity_row)


def tilts_of(columns: Sequence[Features]) -> list[Floats]:
    return [column.tilt for column in columns if column.tilt is not None]


class _Plan(NamedTuple):
    """How to treat each row. `is_kept` has whether its value stays, and whether its sign does.

    The `compared` rows have their `parts` of the first guess. The `logged` ones become logarithms.
    """

    names: list[str]
    shares: Floats
    direct_weight: Floats
    activity_row: int
    compared: Integers
    is_kept: Booleans
    parts: Floats
    logged: Integers


def _evaluated(columns: Sequence[Features], items: Links) -> tuple[Floats, _Plan]:
    plan = _plan(tuple(map(_SETTINGS, columns)))
    values, row = np.empty((len(plan.names), len(items.items)), np.float32), 1
    for column in columns:
        values[row : (row := row + len(column.names))] = column.at(items)
    return values, plan


@lru_cache(64)  # the same for every request
def _plan(columns: tuple[tuple[tuple[str, ...], str, float, float, bool], ...]) -> _Plan:
    rows = [(LEAD, "plain", 0.0, 0.0, False)]
    for (first, *others), form, share, direct_weight, is_activity in columns:
        rows.append((first, form, share, direct_weight, is_activity))
        rows += [(name, form, 0.0, 0.0, False) for name in others]
    names, forms, *numbers = zip(*rows, strict=True)
    shares, direct_weights, activity = np.array(numbers, np.float32)
    is_plain, is_relative = (np.array(forms) == form for form in ("plain", "relative"))
    compared, logged = np.flatnonzero(~is_plain | (shares > 0)), [0, *np.flatnonzero(is_relative)]
    is_kept = np.array([is_plain, ~is_relative])
    forming = compared, is_kept, shares / (shares.sum() or 1), np.array(logged)
    return _Plan(list(names), shares, direct_weights, int(activity.argmax()), *forming)
