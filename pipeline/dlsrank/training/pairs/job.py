"""`fit_pairs`: `fit` with the logistic loss as its default."""

from typing import Unpack

from dlsrank.readers.comparisons import PairColumns
from dlsrank.readers.tables import Source, TableOptions
from dlsrank.storage.paths import Location
from dlsrank.training.inputs.columns import Roles
from dlsrank.training.jobs import fit_table
from dlsrank.training.model import Model
from dlsrank.training.options import FitKeywords
from dlsrank.training.settings import Settings


def fit_pairs(
    items: Source,
    pairs: Source | None,
    out: Location,
    *,
    loss: str = "logistic",
    settings: Settings | None = None,
    roles: Roles | None = None,
    options: TableOptions | None = None,
    columns: PairColumns | None = None,
    max_pairs: int | None = None,
    overwrite: bool = False,
    **keywords: Unpack[FitKeywords],
) -> Model:
    """Train on comparisons of the items, or with no `pairs` on those that their labels imply.

    Parameters
    ----------
    items, pairs, out, loss, max_pairs, overwrite, **keywords
        As for `dlsrank.fit`.
    settings, roles, options, columns : optional
        The keywords, gathered in objects.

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
    return fit_table(
        items,
        out,
        roles,
        settings,
        options,
        pairs=pairs,
        loss=loss,
        columns=columns,
        max_pairs=max_pairs,
        overwrite=overwrite,
        **keywords,
    )
