"""The study's results, as the tables that it writes and the means that it prints."""

from dataclasses import dataclass

import pandas as pd

from dlsrank.reviewers.comparison import ResultRow
from dlsrank.reviewers.panel import Panel

_FIT = {"user": "string", "repeat": "Int64", "method": "string", "machines": "Int64"}
_RESULTS = _FIT | {
    "rounds": "Int64",
    "misranking": "float64",
    "seconds": "float64",
    "status": "string",
    "machine_seconds": "float64",
    "bandwidth": "float64",
    "regularization": "float64",
    "train_rows": "Int64",
    "test_rows": "Int64",
    "references": "Int64",
}
_ROUNDS = _FIT | {
    "rounds": "Int64",
    "round": "Int64",
    "objective": "float64",
    "residual": "float64",
    "seconds": "float64",
    "bytes": "Int64",
}
_UNSEEN = {
    "user": "string",
    "item": "string",
    "rank": "Int64",
    "score": "float64",
    "title": "string",
}


@dataclass(frozen=True)
class StudyResult:
    """`results` has a row per fit, `rounds` one per round, and `unseen` one per user and film."""

    panel: Panel
    results: pd.DataFrame
    rounds: pd.DataFrame
    unseen: pd.DataFrame

    def means(self) -> pd.DataFrame:
        """Average the results over all test reviewers and repeats.

        Returns
        -------
        pandas.DataFrame
            A row per method and count of machines, and for `dlsrank-c` per count of rounds. Fits
            that `failed` have no misranking, and are left out of its mean and `deviation`.

        Examples
        --------
        >>> study_reviewers("sample", "study", reviewers=1).means()  # doctest: +SKIP
        """
        fits = self.results.assign(failed=self.results["status"] != "ok")
        set_rounds = fits["rounds"].where(fits["method"] == "dlsrank-c").rename("set_rounds")
        means = fits.groupby(["method", "machines", set_rounds], dropna=False, sort=False).agg(
            rounds=("rounds", "mean"),
            misranking=("misranking", "mean"),
            deviation=("misranking", "std"),
            seconds=("seconds", "mean"),
            trials=("misranking", "count"),
            failed=("failed", "sum"),
        )
        means["rounds"] = means["rounds"].round().astype("Int64")
        return means.reset_index().drop(columns="set_rounds")


def gather_results(panel: Panel, fits: list[ResultRow], unseen: list[ResultRow]) -> StudyResult:
    rounds = [fit | row for fit in fits for row in fit.get("history", [])]
    return StudyResult(
        panel, _frame(fits, _RESULTS), _frame(rounds, _ROUNDS), _frame(unseen, _UNSEEN)
    )


def _frame(rows: list[ResultRow], types: dict[str, str]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=list(types)).astype(types)
