"""From all signals to a batch of users' candidates, and to the table that a ranker reads."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from dlsrank.arrays import Floats, Integers
from dlsrank.recommend.signals.protocol import Features, Request
from dlsrank.sparse.links import Links

CANDIDATES = 150
LEAD = "lead"
_FLOOR = np.float32(0.03)  # of what is usual, so that a logarithm of 0 is not far off


class Inputs(NamedTuple):
    """`values` has a row per name and a column per item. The first row is the ranker's first guess.

    `direct_weight` is each row's own, from `Features`.
    """

    names: list[str]
    values: Floats
    direct_weight: Floats


def proposals(columns: Sequence[Features], request: Request) -> Links:
    """The best items by the sum of the signals that propose any, each scaled to its share."""
    proposed = [(column.best(request), column.share) for column in columns if column.best]
    scales = [share / np.sqrt(items.sums(items.weights**2) + 1e-30) for items, share in proposed]
    return Links.summed([items for items, _ in proposed], np.array(scales), *request)


def candidates(
    columns: Sequence[Features], banned: Links, listable: Floats, allowed: Floats | None
) -> Links:
    """Each user's candidates, of which those with weight 1 show what is usual for that user.

    Those do not depend on what is `allowed`, and so neither does any item's score.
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
    # Usual is the mean weighted by the values themselves, which poor candidates hardly move.
    counted = positive * items.weights
    units = items.repeated(1.5 * items.sums(counted) / (items.sums(counted * positive) + 1e-30))
    positive *= units
    values[0] = np.log(_FLOOR + plan.shares[plan.compared] / plan.shares.sum() @ positive)
    values[plan.compared[plan.scaled]] = compared[plan.scaled] * units[plan.scaled]
    values[plan.compared[plan.relative]] = np.log(_FLOOR + positive[plan.relative])
    return Inputs(plan.names, values, plan.direct_weight)


def rating_inputs(columns: Sequence[Features], items: Links) -> Inputs:
    """No value depends on the other items that are asked about."""
    values, plan = _evaluated(columns, items)
    values[0] = plan.shares[1:] @ values[1:]
    return Inputs(plan.names, values, plan.direct_weight)


class _Plan(NamedTuple):
    """By row of the inputs. Some of the rows `compared` with the usual are scaled or relative."""

    names: list[str]
    shares: Floats
    direct_weight: Floats
    compared: Integers
    scaled: Integers
    relative: Integers


def _evaluated(columns: Sequence[Features], items: Links) -> tuple[Floats, _Plan]:
    plan = _plan(
        tuple((column.names, column.form, column.share, column.direct_weight) for column in columns)
    )
    values, row = np.empty((len(plan.names), len(items.items)), np.float32), 1
    for column in columns:
        values[row : (row := row + len(column.names))] = column.at(items)
    return values, plan


@lru_cache(64)  # one request would spend a twentieth of its time here
def _plan(columns: tuple[tuple[tuple[str, ...], str, float, float], ...]) -> _Plan:
    rows = [(LEAD, "plain", 0.0, 0.0)]
    for (first, *others), form, share, direct_weight in columns:
        rows += [(first, form, share, direct_weight), *((name, form, 0.0, 0.0) for name in others)]
    names, forms, *numbers = zip(*rows, strict=True)
    shares, foresights = np.array(numbers, np.float32)
    compared = np.flatnonzero((np.array(forms) != "plain") | (shares > 0))
    kinds = (np.flatnonzero(np.array(forms)[compared] == form) for form in ("scaled", "relative"))
    return _Plan(list(names), shares, foresights, compared, *kinds)
