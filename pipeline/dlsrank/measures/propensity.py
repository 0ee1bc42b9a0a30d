"""List metrics of clicks, corrected for the chance that each row was seen.

A click counts 1 / its propensity, which is right on average for a figure that adds up over rows.
NDCG, MAP and the like do not add up, so no such correction makes them right.
"""

from collections.abc import Sequence

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.measures.conventions import Conventions, depth_of, split_name
from dlsrank.measures.inputs import Groups
from dlsrank.measures.tie_blocks import TieBlocks, gains_and_hits

CORRECTED_METRICS = ("dcg", "precision", "recall")


def corrected(
    labels: Floats,
    scores: Floats,
    propensities: Floats,
    groups: Groups,
    names: Sequence[str],
    conventions: Conventions,
) -> tuple[dict[str, Floats], dict[str, Floats]]:
    """Each group's values, and its weight in their means.

    A group without a click counts as 0, since it may hold relevant rows that were not seen.
    Recall is the share of all groups' relevant rows, so a group weighs as many as it seems to have.
    """
    gains, hits = conventions.gains(labels) / propensities, conventions.hits(labels) / propensities
    ranked, values, weights = TieBlocks.of(scores, gains, hits, groups, depth_of(names)), {}, {}
    relevant = ranked.sums(ranked.hits)
    for name in names:
        metric, k = split_name(name)
        dcg, found = gains_and_hits(ranked, k)
        with np.errstate(invalid="ignore"):
            values[name] = {"dcg": dcg, "precision": found / k, "recall": found / relevant}[metric]
        weights[name] = relevant if metric == "recall" else np.ones(len(relevant))
    return values, weights
