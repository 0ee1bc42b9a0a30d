"""An evaluation's counts and conventions in words, for the terminal and the page alike."""

from collections.abc import Iterator

from dlsrank.evaluation.summary import Evaluation

_GAINS = {"exponential": "2^label - 1", "linear": "the label", "binary": "1 if relevant"}
_COUNTS = {
    "rows": "Rows",
    "groups": "Groups",
    "effective_sample_size": "Effective sample size, in {sampled} of equal weight",
    "users": "{Users} in the truth",
    "skipped_groups": "Groups skipped by list metrics, with nothing relevant",
    "groups_without_pairs": "Groups skipped by pair metrics, with all labels equal",
    "skipped_users": "{Users} skipped, with nothing relevant",
    "users_without_list": "{Users} without a list, {missing}",
    "lists_without_truth": "Lists ignored, whose {users} are not in the truth",
    "repeated_items": "Repeated items dropped from lists",
    "seen_items": "Training items dropped from lists",
    "truth_in_train": "Training items dropped from the truth",
    "repeated_truth": "Repeated judgements dropped, the highest being kept",
    "catalogue": "Items in the catalogue",
}


def units(result: Evaluation) -> str:
    """What the means are taken over."""
    return "queries" if result.conventions.get("qrels") else "users" if result.lists else "groups"


def slice_name(value: str) -> str:
    return value or "(empty)"


def remarks(result: Evaluation, pairs: int | None = None) -> list[str]:
    """`pairs` counts the tests that are shown for a metric, if those are not all."""
    pairs = pairs or sum(map(len, result.differences.values()))
    return [*_counts(result), *_ndcg_groups(result), *_conventions(result, pairs), *result.notes]


def _counts(result: Evaluation) -> Iterator[str]:
    is_skipped = result.conventions.get("missing_lists") == "skip"
    missing = "left out (--missing-lists zero scores them 0)" if is_skipped else "who score 0"
    words = {"Users": units(result).capitalize(), "users": units(result), "missing": missing}
    words["sampled"] = "clicks" if "propensity" in result.conventions else "groups"
    for name, count in result.counts.items():
        each = {ranking: tally[name] for ranking, tally in result.lists.items() if name in tally}
        if len(set(each.values())) > 1:
            spread = ", ".join(f"{n:,} for {ranking}" for ranking, n in each.items())
            yield f"{_COUNTS[name].format(**words)}: {spread}"
        elif count:
            yield f"{_COUNTS[name].format(**words)}: {count:,}"


def _ndcg_groups(result: Evaluation) -> Iterator[str]:
    """A group may have some gain and nothing relevant, or the reverse."""
    first = next(iter(result.estimates.values()))
    sizes = {name.partition("@")[0]: figure.groups for name, figure in first.items()}
    if sizes.get("ndcg") and sizes["ndcg"] != sizes["map"]:
        yield (
            f"NDCG rests on the {sizes['ndcg']:,} {units(result)} with any gain, and the other "
            f"list metrics on the {sizes['map']:,} with anything relevant."
        )


def _conventions(result: Evaluation, pairs: int) -> Iterator[str]:
    given = result.conventions
    gain, least, empty = (given[key] for key in ("gain", "relevant", "empty_queries"))
    relevant = "above 0" if least is None else f"{least:g} or more"
    label = f"Label: {given['label']}. " if "label" in given else ""
    yield f"{label}Gain: {gain} ({_GAINS[gain]}). Relevant: {relevant}. Empty queries: {empty}."
    if "weight" in given:
        yield f"Each group counts by its {given['weight']}, and one of 0 is left out."
    if "propensity" in given:
        yield (
            f"Each click counts 1 / its {given['propensity']}, and a group without one counts as "
            "0. Recall is over all groups together. Other metrics cannot be corrected in this way."
        )
    if given.get("qrels"):
        yield (
            "The truth holds qrels, so trec_eval's conventions are the defaults. Tied documents go "
            "by id, the highest first, and a grade under 0 counts as not judged."
        )
    if result.differences:
        corrected = f", corrected by Holm's method for each metric's {pairs} pairs" * (pairs > 1)
        yield f"Tests: two-sided paired t-tests over {units(result)}{corrected}."
