"""Conditions such as `ndcg@10>=0.3` or `ndcg@10>=0.95*previous`, for gating batch jobs."""

import math
import operator
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Self, TypeAlias

from dlsrank.errors import InputError
from dlsrank.evaluation.summary import Evaluation
from dlsrank.measures.conventions import ITEM_METRICS, WHOLE, full_names, split_name
from dlsrank.measures.uncertainty import CONFIDENCE

Figures: TypeAlias = Mapping[str, float | None]

_OTHER_QUERIES = (
    "the two answer different queries. Pass --missing-lists zero, to score a missing one as 0"
)
_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_SIGNIFICANT = {">>": operator.gt, "<<": operator.lt}
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_SYNTAX = re.compile(
    rf"\s*(?P<metric>[\w@]+)\s*(?P<comparison>>>|<<|[<>]=?)\s*"
    rf"(?:(?P<bound>{_NUMBER})|(?:(?P<factor>{_NUMBER})\s*\*\s*)?(?P<reference>\S.*?))\s*"
)


@dataclass(frozen=True)
class Requirement:
    """`metric comparison factor`, the factor multiplying a reference's figure if one is named."""

    text: str
    metric: str
    comparison: str
    factor: float
    reference: str | None

    @classmethod
    def parse(cls, text: str, references: Collection[str] = ()) -> Self:
        """Read a condition on a run, whose bound may name one of `references`."""
        found = cls.of(text, references)
        metric, k = split_name(found.metric)
        if found.comparison in _SIGNIFICANT:
            raise InputError(
                f"Only evaluate can require a significant lead, as {text!r} does. Use > or < here, "
                "or measure the lists with evaluate."
            )
        if k == WHOLE or (metric in ITEM_METRICS and metric != "coverage"):
            raise InputError(
                f"A run does not measure {found.metric}. Require a figure with a cut-off, like "
                "ndcg@10, or measure the lists with evaluate."
            )
        return found

    @classmethod
    def of(cls, text: str, references: Collection[str] | None) -> Self:
        """Read a condition on any metric. Without `references`, the bound may name anything."""
        found = _SYNTAX.fullmatch(text)
        if not found or (references is not None and found["reference"] not in (None, *references)):
            others = f" The bound may also be one of: {', '.join(references or ())}." * bool(
                references
            )
            raise InputError(
                f"Cannot read the requirement {text!r}. Write it like 'ndcg@10>=0.3' or "
                f"'misranking<0.2', in quotes so that the shell keeps the sign.{others}"
            )
        if found["comparison"] in _SIGNIFICANT and (found["bound"] or found["factor"]):
            raise InputError(
                f"{text!r} asks for a significant lead, which is over another ranking and takes no "
                "number. Write it like 'ndcg@10>>bm25'."
            )
        (name,) = full_names(found["metric"])
        factor = float(found["bound"] or found["factor"] or 1)
        return cls(text, name, found["comparison"], factor, found["reference"])

    def failure(self, figures: Figures, references: Mapping[str, Figures]) -> str | None:
        """Why the condition does not hold, or None. An undefined figure meets no condition."""
        value, bound = _defined(figures, self.metric), self.factor
        if value is None:
            return f"{self.text}: {self.metric} is undefined"
        if self.reference is not None:
            other = _defined(references.get(self.reference, {}), self.metric)
            if other is None:
                return f"{self.text}: {self.metric} is undefined for {self.reference}"
            bound *= other
        if (_COMPARISONS | _SIGNIFICANT)[self.comparison](value, bound):
            return None
        return f"{self.text}: {self.metric} is {value:.6g}, against {bound:.6g}"


def unmet(
    requirements: Iterable[Requirement],
    figures: Figures,
    references: Mapping[str, Figures] | None = None,
) -> list[str]:
    """One line for each requirement that fails."""
    failures = (requirement.failure(figures, references or {}) for requirement in requirements)
    return [failure for failure in failures if failure]


def unmet_by_first(
    requirements: Iterable[Requirement], result: Evaluation, rankings: Mapping[str, str]
) -> list[str]:
    """`rankings` has the name in `result` of each reference."""
    first, figures, lines = next(iter(result.estimates)), result.means(), []
    references = {name: result.means(ranking) for name, ranking in rankings.items()}
    for condition in requirements:
        other = rankings.get(condition.reference or "", first)
        # Otherwise a run could pass by leaving out its hard queries.
        if _answer_different_queries(result, first, other, condition.metric):
            lines.append(f"{condition.text}: {_OTHER_QUERIES}")
        elif failure := condition.failure(figures, references):
            lines.append(failure)
        elif condition.comparison in _SIGNIFICANT:
            test = result.differences.get(first, {}).get(other, {}).get(condition.metric)
            if test is None or math.isnan(test.p_value):
                lines.append(f"{condition.text}: a test needs a figure for each of several groups")
            elif test.p_value >= 1 - CONFIDENCE:
                lead = f"the difference of {test.mean:.4g}"
                lines.append(f"{condition.text}: {lead} may be chance (p = {test.p_value:.2g})")
    return lines


def _answer_different_queries(result: Evaluation, first: str, other: str, metric: str) -> bool:
    pairs = result.differences.get(first, {}).get(other, {})
    if not pairs or result.conventions.get("missing_lists") != "skip":
        return False
    # A figure of all the lists together, like coverage, has no queries of its condition to count.
    counted = metric if metric in pairs else next(iter(pairs))
    sizes = [result.estimates[name][counted].groups for name in (first, other)]
    lacking = any(result.lists[name]["users_without_list"] for name in (first, other))
    return lacking and pairs[counted].groups < max(sizes)


def _defined(figures: Figures, metric: str) -> float | None:
    value = figures.get(metric)
    return None if value is None or math.isnan(value) else value
