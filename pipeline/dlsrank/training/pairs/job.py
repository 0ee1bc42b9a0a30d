"""`fit_pairs`: `fit` with the logistic loss as its default."""

from typing import Any

from dlsrank.readers.tables import Source
from dlsrank.storage.paths import Location
from dlsrank.training.jobs import fit_table
from dlsrank.training.model import Model


def fit_pairs(
    items: Source, pairs: Source | None, out: Location, *, loss: str = "logistic", **keywords: Any
) -> Model:
    """Train on comparisons of the items, or with no `pairs` on those that their labels imply.

    Parameters
    ----------
    items, pairs, out, loss
        As for `dlsrank.fit`.
    **keywords
        Its other options, or the objects that `fit_table` takes in their place.

    Returns
    -------
    Model

    Examples
    --------
    >>> import pandas as pd
    >>> teams = pd.DataFrame({"id": ["a", "b", "c"], "pace": [3.0, 2.0, 1.0]})
    >>> games = pd.DataFrame({"winner": ["a", "b"], "loser": ["b", "c"]})
    >>> fit_pairs(teams, games, "league.zarr", id="id").details["pairs"]
    2
    """
    return fit_table(items, out, pairs=pairs, loss=loss, **keywords)
