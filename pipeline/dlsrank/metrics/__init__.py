"""Exact ranking metrics. Ties are averaged or counted, so row order and names never matter."""

from dlsrank.measures.conventions import Conventions
from dlsrank.measures.lists import coverage, lists_by_user
from dlsrank.measures.rows import by_group
from dlsrank.measures.uncertainty import Difference, Estimate, estimate, paired_test
from dlsrank.metrics.functions import (
    auc,
    bpref,
    concordance,
    hit_rate,
    kendall_tau,
    mean_average_precision,
    mean_reciprocal_rank,
    misranking_risk,
    ndcg,
    precision,
    r_precision,
    recall,
)

__all__ = [
    "Conventions",
    "Difference",
    "Estimate",
    "auc",
    "bpref",
    "by_group",
    "concordance",
    "coverage",
    "estimate",
    "hit_rate",
    "kendall_tau",
    "lists_by_user",
    "mean_average_precision",
    "mean_reciprocal_rank",
    "misranking_risk",
    "ndcg",
    "paired_test",
    "precision",
    "r_precision",
    "recall",
]
