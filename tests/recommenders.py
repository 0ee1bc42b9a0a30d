"""Looks inside the recommender's training, for the tests of several files."""

import numpy as np
import pytest

from dlsrank.estimators.recommender import run
from dlsrank.recommend import training
from dlsrank.sparse.links import Links
from dlsrank.storage.records import to_stored


def records_of(scorer):
    """All that a scorer has learned, as `numpy.testing.assert_equal` compares it."""
    parts = {"stats": scorer.stats, "lists": scorer.lists, "ratings": scorer.ratings}
    return {name: to_stored(part) for name, part in (parts | scorer.signals.by_name).items()}


def measured_scorer(ratings, folder, **settings):
    """The records of the scorer that `run` would measure. The run goes no further."""

    def caught(*arguments):
        raise InterruptedError(fit_scorer(*arguments))

    fit_scorer = training.fit_scorer
    with pytest.MonkeyPatch.context() as patch, pytest.raises(InterruptedError) as stop:
        patch.setattr(training, "fit_scorer", caught)
        run(ratings, folder / "stopped", **settings)
    return records_of(stop.value.args[0])


def dense(links, width):
    matrix = np.zeros((links.n_rows, width))
    np.add.at(
        matrix, (np.arange(links.n_rows).repeat(np.diff(links.offsets)), links.items), links.weights
    )
    return matrix


def every_item(users, size):
    return Links.of(np.full(users, size), np.tile(np.arange(size), users))
