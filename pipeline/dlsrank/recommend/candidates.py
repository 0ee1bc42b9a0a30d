"""From all signals to a batch of users' candidates, and to the table that a ranker reads."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dlsrank.arrays import Booleans, Floats
from dlsrank.recommend.links import Links
from dlsrank.recommend.signal import Columns, Request

CANDIDATES = 150
LEAD = "lead"
_FLOOR = np.float32(0.03)  # of what is usual, so that a logarithm of 0 is not far off


class Inputs(NamedTuple):
    """`values` has a row per name and a column per item. The first row is the ranker's first guess.

    `foresight` is each row's own, from `Columns`.
    """

    names: list[str]
    values: Floats
    foresight: Floats


def proposals(columns: Sequence[Columns], request: Request) -> Links:
    """The best items by the sum of the signals that propose any, each scaled to its share."""
    proposed = [(own.best(request), own.share) for own in columns if own.best]
    scales = [share / np.sqrt(own.sums(own.weights**2) + 1e-30) for own, share in proposed]
    return Links.summed([own for own, _ in proposed], np.array(scales), *request)


def candidates(
    columns: Sequence[Columns], banned: Links, listable: Floats, allowed: Floats | None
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


def list_inputs(columns: Sequence[Columns], items: Links) -> Inputs:
    """The first guess is the logarithm of the sum that chose the candidates."""
    inputs, shares, forms = _evaluated(columns, items)
    values, usual = inputs.values, np.flatnonzero((forms != "plain") | (shares > 0))
    positive = np.maximum(values[usual], 0)
    # Usual is the mean weighted by the values themselves, which poor candidates hardly move.
    counted = positive * items.weights
    units = items.repeated(1.5 * items.sums(counted) / (items.sums(counted * positive) + 1e-30))
    positive *= units
    values[0] = np.log(_FLOOR + shares[usual] / shares.sum() @ positive)
    scaled, relative = (forms[usual] == form for form in ("scaled", "relative"))
    values[usual[scaled]] *= units[scaled]
    values[usual[relative]] = np.log(_FLOOR + positive[relative])
    return inputs


def rating_inputs(columns: Sequence[Columns], items: Links) -> Inputs:
    """No value depends on the other items that are asked about."""
    inputs, shares, _ = _evaluated(columns, items)
    inputs.values[0] = shares[1:] @ inputs.values[1:]
    return inputs


def _evaluated(columns: Sequence[Columns], items: Links) -> tuple[Inputs, Floats, Booleans]:
    """With the share and the form of each row."""
    rows = [(LEAD, 0.0, 0.0, "plain")]
    values = np.empty((1 + sum(len(own.names) for own in columns), len(items.items)), np.float32)
    for own in columns:
        values[len(rows) : len(rows) + len(own.names)] = own.at(items)
        first, *others = own.names
        rows += [(first, own.foresight, own.share, own.form)]
        rows += [(name, 0.0, 0.0, own.form) for name in others]
    names, foresight, shares, forms = zip(*rows, strict=True)
    inputs = Inputs(list(names), values, np.array(foresight, np.float32))
    return inputs, np.array(shares, np.float32), np.array(forms)
