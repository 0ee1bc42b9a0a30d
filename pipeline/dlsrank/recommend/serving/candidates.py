"""From all signals to a batch of users' candidates, and to the table that a ranker reads."""

from collections.abc import Sequence
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from dlsrank.arrays import Floats, Integers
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
    for tilt in _tilts(columns):
        request = request._replace(discounts=request.discounts * tilt)
    proposed = [(column.best(request), column.share) for column in columns if column.best]
    scales = [share / np.sqrt(items.sums(items.weights**2) + 1e-30) for items, share in proposed]
    return Links.summed([items for items, _ in proposed], np.array(scales), *request)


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
    spare = CANDIDATES - usual.sums(allowed[usual.items])
    if not spare.any():
        return usual
    more = proposals(columns, Request(CANDIDATES, allowed, Links.joined([banned, usual])))
    more = more.descending()
    more = more.where(more.places < more.repeated(spare))
    return Links.joined([usual, more.weighted(np.zeros(len(more.items)))])


def list_inputs(columns: Sequence[Features], items: Links) -> Inputs:
    """The first guess is the logarithm of the sum that chose the candidates."""
    values, plan = _evaluated(columns, items)
    compared = values[plan.compared]
    positive = np.maximum(compared, 0)
    # The typical value is the mean weighted by the values, so poor candidates hardly move it.
    counted = positive * items.weights
    units = items.repeated(1.5 * items.sums(counted) / (items.sums(counted * positive) + 1e-30))
    positive *= units
    values[0] = np.log(_FLOOR + plan.shares[plan.compared] / plan.shares.sum() @ positive)
    for tilt in _tilts(columns):
        values[0] += np.log(tilt[items.items])
    values[plan.compared[plan.scaled]] = compared[plan.scaled] * units[plan.scaled]
    values[plan.compared[plan.relative]] = np.log(_FLOOR + positive[plan.relative])
    return Inputs(plan.names, values, plan.direct_weight, plan.activity_row)


def rating_inputs(columns: Sequence[Features], items: Links) -> Inputs:
    """No value depends on the other items that are asked about."""
    values, plan = _evaluated(columns, items)
    values[0] = plan.shares[1:] @ values[1:]
    return Inputs(plan.names, values, plan.direct_weight, plan.activity_row)


def _tilts(columns: Sequence[Features]) -> list[Floats]:
    return [column.tilt for column in columns if column.tilt is not None]


class _Plan(NamedTuple):
    """How to treat each row. `scaled` and `relative` are places among the `compared` rows."""

    names: list[str]
    shares: Floats
    direct_weight: Floats
    activity_row: int
    compared: Integers
    scaled: Integers
    relative: Integers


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
    compared = np.flatnonzero((np.array(forms) != "plain") | (shares > 0))
    kinds = (np.flatnonzero(np.array(forms)[compared] == form) for form in ("scaled", "relative"))
    return _Plan(list(names), shares, direct_weights, int(activity.argmax()), compared, *kinds)
