"""A loss's terms, and a sample of them to tune on: from given pairs, labels or lists."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from dlsrank.arrays import Array, Floats, Integers
from dlsrank.cluster.dataset import Dataset
from dlsrank.datasets.table import Table
from dlsrank.errors import InputError
from dlsrank.fields import join_rows
from dlsrank.hashing import seeded
from dlsrank.progress import say
from dlsrank.readers.comparisons import Pairs
from dlsrank.rows import Rows
from dlsrank.solvers.implied import implied_pairs
from dlsrank.solvers.losses import LOSSES, SOFTMAX, Loss, Terms
from dlsrank.solvers.softmax import SoftmaxTerms
from dlsrank.training.methods.newton import LossProblem, TermTable, TuningSample, features_at
from dlsrank.training.plan import rows_that_fit
from dlsrank.training.tuning.folds import Fold, list_folds, parts_of, term_folds
from dlsrank.training.tuning.rarity import PARTS, subsample
from dlsrank.training.tuning.sampling import Sample, draw_sample, rare_rows

_HINGE_WIDTH = 4.0  # so wide that every pair has curvature at the start
_TUNING_ROWS, _TUNING_PAIRS, _RARE_PAIRS = 15_000, 20_000, 500
_MANY_MEETINGS = 3
_FEW_PAIRS = 20
_MOST_POSITIONS = 1000
_PAIRS_PER_ROW = 32
_LEAST_BUDGET, _MOST_BUDGET = 2**18, 2**23


def loss_named(name: str, *allowed: str) -> Loss:
    if name not in allowed:
        raise InputError(f"loss must be {' or '.join(map(repr, allowed))}, not {name!r}.")
    return Loss(LOSSES[name], width=_HINGE_WIDTH if name == "hinge" else 1.0)


def pair_loss(name: str, given_pairs: bool) -> Loss:
    loss = loss_named(name, "squared", "logistic", "hinge", "softmax")
    if loss.form == SOFTMAX and given_pairs:
        raise InputError(
            "The softmax loss learns from labelled lists. On --pairs it is the logistic loss, "
            "so ask for that."
        )
    return loss


def as_terms(pairs: Pairs, are_shares: bool, loss: str) -> Terms:
    """A share of a win counts as that share. Only the squared loss sees the size of a margin."""
    terms = Terms._make(pairs)
    sized = are_shares or loss == "squared"
    return terms if sized else terms._replace(targets=np.sign(terms.targets))


def given_pairs_problem(
    items: Table, pairs: Iterable[Terms], loss: Loss, seed: int, url: str | None
) -> LossProblem:
    """`pairs` name rows of `items`, and are read once. Many are spilled at `url`, if given."""
    # An item against itself has margin 0 whatever the scores.
    useful = (terms.take((terms.first != terms.second) & (terms.weights > 0)) for terms in pairs)
    given = TermTable.of(useful, url)
    if not (size := given.size):
        raise InputError("There is no pair of two different items, with a weight above zero.")
    say(f"{size:,} pairs over {items.size:,} items")
    count = min(_TUNING_PAIRS, rows_that_fit(items.width) // 2)
    rare, rare_priorities, stats = rare_rows(items, 2 * count, seed)
    rate = min(count / size, 1.0)
    each = [(span.start, (seed, index)) for index, span in enumerate(given.spans)]
    drawn = given.terms.apply(
        "sample pairs", _sample, rate, rare, _RARE_PAIRS / len(each), each=each
    )
    sampled, terms = join_rows(drawn).compact()
    # A rare item is a centre even if none of its pairs was drawn.
    places = np.union1d(sampled, rare)
    priorities = np.full(len(places), np.inf)
    priorities[np.searchsorted(places, rare)] = rare_priorities
    first, second = np.searchsorted(places, sampled)[terms.items].reshape(2, -1)
    terms = terms._replace(first=first, second=second)
    folds = term_folds(terms, _parts(terms, seed), priorities)
    rows = Rows(features_at(items, places), np.zeros(len(places)), priorities=priorities)
    sample = Sample(rows, items.size, (0.0, 0.0), False, stats, False, items.size)
    names = items.feature_names, items.categorical
    # A few pairs cannot predict each other. Holding some out would favour whatever shrinks all
    # scores to ties: a large λ, a wide kernel or a metric that drops features.
    proxy = None if size < _FEW_PAIRS else Table.of(_as_groups(rows.features, terms), *names)
    return LossProblem(items, given, proxy, TuningSample(sample, folds, rate), loss)


def implied_pairs_problem(
    table: Table, loss: Loss, seed: int, max_pairs: int | None
) -> LossProblem:
    """The pairs that labels imply, or a sample of them."""
    folds_of = partial(folds_by_rows, lambda rows: _implied(rows, None, seed))
    tuning = tuning_sample(table, seed, folds_of)
    terms = TermTable.of([_implied(rows := labels_of(table), max_pairs, seed)])
    say(f"{terms.size:,} pairs from the labels of {table.size:,} rows")
    return LossProblem(table, terms, table, tuning, loss, positions=_checked_positions(rows))


def lists_problem(table: Table, seed: int) -> LossProblem:
    """For the softmax loss. Each group is a list, and a table without groups is one list."""
    terms = SoftmaxTerms.of(rows := labels_of(table))
    if (lowest := terms.labels.min()) < 0:
        raise InputError(
            f"The softmax loss takes a label as a count or a gain, so none may be below 0, and one "
            f"is {lowest:g}. Give the worst rows the label 0, or use another loss."
        )
    positions, tuning = _checked_positions(rows), tuning_sample(table, seed, list_folds)
    return LossProblem(table, terms, table, tuning, Loss(SOFTMAX), positions=positions)


def labels_of(table: Table) -> Rows:
    """Every row, with no features."""
    parts: list[Rows] = table.rows.map(_without_features).apply("read labels", Dataset.read)
    return join_rows(parts)


def tuning_sample(
    table: Table, seed: int, folds_of: Callable[[Rows], list[Fold[Any]]]
) -> TuningSample:
    sample = draw_sample(table, min(_TUNING_ROWS, rows_that_fit(table.width)), seed)
    rows = subsample(sample.rows, sample.rows.size)
    share = rows.centering.total / sample.table_total
    return TuningSample(sample._replace(rows=rows), folds_of(rows), share)


def folds_by_rows(terms_of: Callable[[Rows], Terms], rows: Rows) -> list[Fold[Terms]]:
    """Terms are made within each part, so the two sides of a fold share no row and no group."""
    pieces = zip(rows.cut(PARTS), rows.cuts(PARTS).tolist(), strict=False)
    terms = join_rows(terms_of(piece).shifted(start) for piece, start in pieces)
    return term_folds(terms, parts_of(rows)[terms.first], rows.priorities)


def _checked_positions(rows: Rows) -> Floats | None:
    if rows.positions is not None and (count := len(np.unique(rows.positions))) > _MOST_POSITIONS:
        raise InputError(
            f"There are {count:,} different positions, and each gets an effect of its own. Give "
            f"the place within a list, and count all places beyond {_MOST_POSITIONS:,} as one."
        )
    return rows.positions


def _without_features(rows: Rows) -> Rows:
    return rows._replace(features=np.empty((rows.size, 0)))


def _implied(rows: Rows, budget: int | None, seed: int) -> Terms:
    usual = max(min(_PAIRS_PER_ROW * rows.size, _MOST_BUDGET), _LEAST_BUDGET, 2 * rows.size)
    return implied_pairs(rows, budget or usual, seed)


def _sample(
    chunk: Dataset[Terms],
    place: tuple[int, Sequence[int]],
    rate: float,
    rare: Integers,
    quota: float,
) -> Terms:
    """Up to `quota` pairs of the `rare` items are drawn as well, and weigh less for it."""
    start, seed = place
    terms, draws = chunk.read().shifted(start), np.random.default_rng(seed).random(chunk.size)
    if not len(rare):
        return terms.take(draws < rate)
    touched = np.isin(terms.items, rare).reshape(2, -1).any(axis=0)
    chances = np.where(touched, np.clip(quota / max(touched.sum(), 1), rate, 1), rate)
    return terms._replace(weights=terms.weights * rate / chances).take(draws < chances)


def _parts(terms: Terms, seed: int) -> Integers:
    """Two items' meetings stay in one part, for files that list each result both ways round.

    But where items meet many times, their other meetings are the evidence, and so are spread.
    """
    keys = _unordered_keys(terms)
    if terms.size >= _MANY_MEETINGS * len(np.unique(keys)):
        keys = np.arange(terms.size, dtype=np.uint64)
    return (seeded(keys, seed) % PARTS).astype(np.int64)


def _unordered_keys(terms: Terms) -> Array:
    """Equal for all meetings of two items."""
    low, high = np.sort(terms.items.reshape(2, -1), axis=0).astype(np.uint64)
    return np.asarray(low << 32 | high)


def _as_groups(features: Floats, terms: Terms) -> Rows:
    """Each two items that met as a group, whose labels differ by their mean outcome."""
    keys, meeting = np.unique(_unordered_keys(terms), return_inverse=True)
    outcomes = np.where(terms.first == keys[meeting] >> 32, terms.targets, -terms.targets)
    weights = np.bincount(meeting, terms.weights)
    means = np.bincount(meeting, terms.weights * outcomes) / weights
    means = means if means.any() else means + 1  # all is drawn, so any kernel gives scores of 0
    members = np.column_stack([keys >> 32, keys & 0xFFFFFFFF]).ravel()
    labels = np.column_stack([means, -means]).ravel() / 2
    return Rows(features[members], labels, np.repeat(keys, 2), np.repeat(weights, 2))
