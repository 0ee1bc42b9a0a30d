"""Learning from pairs: those that are given, or those that labels imply."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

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
from dlsrank.solvers.losses import SOFTMAX, SQUARED, Loss, Terms
from dlsrank.storage.workspace import Workspace
from dlsrank.training.fit import fit_model
from dlsrank.training.methods.newton import LossProblem, TuningSample, fit_problem, loss_named
from dlsrank.training.methods.newton_machines import TermTable, features_at
from dlsrank.training.model import Model
from dlsrank.training.pairs.labelled import folds_by_rows, labels_of, tuning_sample
from dlsrank.training.pairs.softmax import fit_lists
from dlsrank.training.plan import rows_that_fit
from dlsrank.training.settings import AUTO, Settings
from dlsrank.training.tuning.losses import term_folds
from dlsrank.training.tuning.rarity import PARTS
from dlsrank.training.tuning.sampling import Sample, rare_rows

_TUNING_PAIRS, _RARE_PAIRS = 20_000, 500
_MANY_MEETINGS = 3
_FEW_PAIRS, _FEW_PAIRS_PENALTY = 20, 1e-3
_PAIRS_PER_ROW = 32
_LEAST_BUDGET, _MOST_BUDGET = 2**18, 2**23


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


def fit_given_pairs(
    items: Table,
    pairs: Iterable[Terms],
    loss: str,
    settings: Settings,
    workspace: Workspace | None = None,
) -> Model:
    """`pairs` name rows of `items`, whose labels are ignored. They are gone through once."""
    form = pair_loss(loss, given_pairs=True)
    # An item against itself has margin 0 whatever the scores.
    useful = (terms.take((terms.first != terms.second) & (terms.weights > 0)) for terms in pairs)
    given = TermTable.of(useful, workspace.url("pairs") if workspace else None)
    if not (size := given.terms.size):
        raise InputError("There is no pair of two different items, with a weight above zero.")
    say(f"{size:,} pairs over {items.size:,} items")
    # So few pairs cannot predict each other. Holding some out would favour whatever shrinks all
    # scores to ties: a large λ, a wide kernel or a metric that drops features.
    if (few := size < _FEW_PAIRS) and settings.regularization == AUTO:
        settings = replace(settings, regularization=_FEW_PAIRS_PENALTY)
    count = min(_TUNING_PAIRS, rows_that_fit(items.width) // 2)
    rare, rare_priorities, stats = rare_rows(items, 2 * count, settings.seed)
    rate = min(count / size, 1.0)
    own = [(span.start, (settings.seed, index)) for index, span in enumerate(given.spans)]
    drawn = given.terms.apply("sample pairs", _sample, rate, rare, _RARE_PAIRS / len(own), each=own)
    sampled, terms = join_rows(drawn).compact()
    # A rare item is a centre even if none of its pairs was drawn.
    places = np.union1d(sampled, rare)
    priorities = np.full(len(places), np.inf)
    priorities[np.searchsorted(places, rare)] = rare_priorities
    first, second = np.searchsorted(places, sampled)[terms.items].reshape(2, -1)
    terms = terms._replace(first=first, second=second)
    folds = term_folds(_parts(terms, settings.seed), priorities)
    rows = Rows(features_at(items, places), np.zeros(len(places)), priorities=priorities)
    sample = Sample(rows, items.size, (0.0, 0.0), False, stats, False, items.size)
    tuning = TuningSample(sample, folds, rate)
    names = items.feature_names, items.categorical
    proxy = None if few else Table.of(_as_groups(rows.features, terms), *names)
    model = fit_problem(LossProblem(items, given, proxy, tuning, form), settings, workspace)
    return model.noting(loss=loss, pairs=size)


def fit_implied_pairs(
    table: Table,
    loss: str,
    settings: Settings,
    max_pairs: int | None = None,
    workspace: Workspace | None = None,
) -> Model:
    """The squared loss, which is LSRank, and the softmax list no pairs, and so need no sample."""
    if (form := pair_loss(loss, given_pairs=False)).form == SQUARED:
        return fit_model(table, settings, workspace).noting(loss=loss)
    if form.form == SOFTMAX:
        return fit_lists(table, settings, workspace).noting(loss=loss, labels="as they are")
    folds_of = partial(folds_by_rows, lambda rows: _implied(rows, None, settings.seed))
    tuning = tuning_sample(table, settings.seed, folds_of)
    terms = TermTable.of([_implied(labels_of(table), max_pairs, settings.seed)])
    size = terms.terms.size
    say(f"{size:,} pairs from the labels of {table.size:,} rows")
    model = fit_problem(LossProblem(table, terms, table, tuning, form), settings, workspace)
    return model.noting(loss=loss, pairs=size, labels="by their order alone")


def _implied(rows: Rows, budget: int | None, seed: int) -> Terms:
    usual = max(min(_PAIRS_PER_ROW * rows.size, _MOST_BUDGET), _LEAST_BUDGET, 2 * rows.size)
    return implied_pairs(rows, budget or usual, seed)


def _sample(
    chunk: Dataset[Terms], own: tuple[int, Sequence[int]], rate: float, rare: Integers, quota: float
) -> Terms:
    """Up to `quota` pairs of the `rare` items are drawn as well, and weigh less for it."""
    start, seed = own
    terms, draws = chunk.read().shifted(start), np.random.default_rng(seed).random(chunk.size)
    if not len(rare):
        return terms.take(draws < rate)
    touched = np.isin(terms.items, rare).reshape(2, -1).any(axis=0)
    chances = np.where(touched, np.clip(quota / max(touched.sum(), 1), rate, 1), rate)
    return terms._replace(weights=terms.weights * rate / chances).take(draws < chances)


def _parts(terms: Terms, seed: int) -> list[Terms]:
    """Two items' meetings stay in one part, for files that list each result both ways round.

    But where items meet many times, their other meetings are the evidence, and so are spread.
    """
    keys = _unordered_keys(terms)
    if terms.size >= _MANY_MEETINGS * len(np.unique(keys)):
        keys = np.arange(terms.size, dtype=np.uint64)
    dealt = seeded(keys, seed) % PARTS
    return [terms.take(dealt == part) for part in range(PARTS)]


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
