"""The study's results, as the tables that it writes and the means that it prints."""

from dataclasses import dataclass

import pandas as pd

from dlsrank.reviewers.comparison import ResultRow
from dlsrank.reviewers.panel import Panel

# Each file's columns, in order. Those that are neither text nor counts are floats.
_FIT = "user", "repeat", "method", "machines", "rounds"
_SIZES = "train_rows", "test_rows", "references"
_FIGURES = "misranking", "seconds", "status", "machine_seconds", "bandwidth", "regularization"
_RESULTS = *_FIT, *_FIGURES, *_SIZES
_ROUNDS = *_FIT, "round", "objective", "residual", "seconds", "bytes"
_UNSEEN = "user", "item", "rank", "score", "title"
_TEXTS = "user", "method", "status", "item", "title"
_COUNTS = "repeat", "machines", "rounds", "round", "bytes", "rank", *_SIZES
_TYPES = dict.fromkeys(_TEXTS, "string") | dict.fromkeys(_COUNTS, "Int64")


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


def _frame(rows: list[ResultRow], columns: tuple[str, ...]) -> pd.DataFrame:
    types = {name: _TYPES.get(name, "float64") for name in columns}
    return pd.DataFrame(rows, columns=list(columns)).astype(types)
