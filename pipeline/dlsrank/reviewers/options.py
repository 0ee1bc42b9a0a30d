"""The options of the reviewer study."""

import re
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from dlsrank.errors import InputError
from dlsrank.keywords import option, several
from dlsrank.training.settings import Settings

_WHO = "Who takes part (left out: the paper's value, adapted if the data cannot meet it)"
_who = partial(option, panel=_WHO)


@dataclass(frozen=True)
class Thresholds:
    """Who may take part in the reviewer study.

    If the data cannot meet a value that you give, that is an error. `None` stands for the paper's
    value, which is adapted to the data if need be: the most active users are tested, the band is
    widened downwards and then to all users, and all users in the band are drawn. Nobody is their
    own reference reviewer.

    Parameters
    ----------
    band : (low, high) or text like "500-1000", optional
        A reference reviewer has `low <= ratings < high`. The paper has 500 to 1,000.
    references : int, optional
        How many reference reviewers to draw. The paper has 500.
    test_ratings : int, optional
        A test reviewer has more ratings than this. The paper has 5,000.
    reviewers : int, optional
        How many test reviewers to draw. By default, up to five.
    users : id or list of ids, optional
        The test reviewers, in place of a draw.

    Examples
    --------
    >>> Thresholds(band="100-200", users=15)
    Thresholds(band=(100, 200), references=None, test_ratings=None, reviewers=None, users=('15',))
    """

    band: tuple[int, int] | None = _who(
        None,
        "A reference reviewer has at least LOW ratings, and under HIGH. Paper: 500-1000.",
        "LOW-HIGH",
        type=str,
    )
    references: int | None = _who(None, "Reference reviewers to draw. Paper: 500.", min=1)
    test_ratings: int | None = _who(
        None, "A test reviewer has over this many ratings. Paper: 5000.", min=0
    )
    reviewers: int | None = option(None, "Test reviewers to draw. Default: up to 5.", min=1)
    users: tuple[str, ...] = option((), "A test reviewer's id. May repeat.", names=["--user"])

    def __post_init__(self) -> None:
        band: Any = self.band
        if isinstance(band, str):
            if not (match := re.fullmatch(r"\s*(\d+)\s*[-,:–]\s*(\d+)\s*", band)):
                raise InputError(f"--band takes two counts, like 500-1000, not {band!r}.")
            band = map(int, match.groups())
        object.__setattr__(self, "band", None if band is None else tuple(band))
        object.__setattr__(self, "users", tuple(map(str, distinct(self.users))))
        if self.band is not None and not 0 <= self.band[0] < self.band[1]:
            raise InputError("--band needs its lower number first, like 500-1000.")
        if any(count is not None and count < 1 for count in (self.references, self.reviewers)):
            raise InputError("--references and --reviewers must be at least 1.")
        if self.users and self.reviewers is not None:
            raise InputError("--user names the test reviewers, so leave out --reviewers.")


@dataclass(frozen=True)
class Study:
    """What the reviewer study runs.

    Parameters
    ----------
    thresholds : Thresholds
        Who takes part.
    repeats : int
        Draws of reference reviewers and of the split, per test reviewer.
    machines : int or list of int
        The counts of local machines to run. By default there is one machine per 250 training rows
        of the least active test reviewer, from 2 to 60.
    rounds : int or list of int
        The counts of rounds for `dlsrank-c`.
    settings : Settings
        The kernel, bandwidth, regularization, scale and tol, which all methods share. Only a
        regularization left as "auto" is raised for `dlsrank-c`, until its rounds stop diverging.
    unseen : bool
        Also rank the films that each test reviewer has not rated.
    min_references : int, optional
        An unseen film is ranked if this many reference reviewers rated it. The default is one in
        fifty of them, and at least two.
    save_tables : bool
        Keep each submatrix, with its split, as `tables/user-<id>-repeat-<n>.parquet`.
    seed : int
        Seeds every draw.

    Examples
    --------
    >>> Study(Thresholds(reviewers=1), machines=4, rounds=[2, 8]).machines
    (4,)
    """

    thresholds: Thresholds = field(default_factory=Thresholds)
    repeats: int = option(1, "Draws and splits for each test reviewer.", min=1)
    machines: tuple[int, ...] = option(
        (),
        "Local machines. May repeat. Default: one per 250 training rows, from 2 to 60.",
        panel="Fits",
    )
    rounds: tuple[int, ...] = option(
        (8,), "Rounds of dlsrank-c. May repeat. Default: 8.", panel="Fits"
    )
    settings: Settings = field(default_factory=lambda: Settings(kernel="gaussian", scale=None))
    unseen: bool = True
    min_references: int | None = option(
        None,
        "Reference reviewers who must have rated an unseen film. Default: 1 in 50, at least 2.",
        min=1,
    )
    save_tables: bool = option(
        False, "Keep each table in tables/, with a split column of train and test."
    )
    seed: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "machines", distinct(self.machines))
        object.__setattr__(self, "rounds", distinct(self.rounds) or Study.rounds)
        if min(self.repeats, *self.machines, *self.rounds, *distinct(self.min_references)) < 1:
            raise InputError("--repeats, --machines, --rounds and --min-references start at 1.")


def distinct(values: Any) -> tuple[Any, ...]:
    """A repeatable option, given as one value, several or `None`, without its repeats."""
    return () if values is None else tuple(dict.fromkeys(several(values)))
