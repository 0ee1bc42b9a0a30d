"""`dlsrank fit`: from a table in any format to a saved model."""

import warnings
from typing import Any, Unpack

from dlsrank.progress import say
from dlsrank.readers.formats.raw import listed
from dlsrank.readers.tables import Source, TableOptions
from dlsrank.storage.paths import Location
from dlsrank.storage.privacy import as_private_as_inputs
from dlsrank.storage.store import check_replaceable
from dlsrank.storage.workspace import Workspace, workspace
from dlsrank.training.fit import fit_model
from dlsrank.training.inputs.columns import Roles
from dlsrank.training.inputs.sources import FileSource, StoreSource, open_source
from dlsrank.training.methods.sparse import fit_sparse
from dlsrank.training.model import Model, save_model
from dlsrank.training.options import ComparisonKeywords, FitKeywords, ModelKeywords, model_options
from dlsrank.training.settings import Settings


class FitWarning(UserWarning):
    """A model was saved, but it ignores some of the table or fell short of its tolerance."""


@as_private_as_inputs
def fit(
    table: Source,
    out: Location,
    *,
    pairs: Source | None = None,
    loss: str | None = None,
    max_pairs: int | None = None,
    overwrite: bool = False,
    **keywords: Unpack[FitKeywords],
) -> Model:
    """Train a ranker on a feature table, or on comparisons of its rows, and save it.

    Called again after a kill, it resumes where it stopped.

    Parameters
    ----------
    table : path, glob, store or dataframe
        The rows to rank.
    out : path
        Where to save the model.
    pairs : path or dataframe, optional
        Comparisons of the rows to learn from, in place of labels.
    loss : {"logistic", "hinge", "squared", "softmax"}, optional
        By default logistic with `pairs` or `max_pairs`, and otherwise squared. The softmax is a
        loss on each group's whole list, for labels of 0 or more.
    max_pairs : int, optional
        Sample the pairs that labels imply down to this many.
    overwrite : bool
        Replace a model that is already at `out`.
    **keywords
        Any other option of the command, like `label`, `group`, `id`, `centers` or `outcome`.

    Returns
    -------
    Model
        Its `settings` are those that were used. `predict` takes it in place of `out`.

    Examples
    --------
    >>> import pandas as pd
    >>> cars = pd.DataFrame({"power": [60, 90, 150, 200], "price": [9, 14, 30, 55]})
    >>> fit(cars, "cars.zarr", label="price").feature_names
    ['power']
    """
    given: dict[str, Any] = dict(keywords)
    of_pairs = {name: given.pop(name, None) for name in ComparisonKeywords.__annotations__}
    loss = loss or ("squared" if pairs is None and max_pairs is None else "logistic")
    if loss == "squared" and all(own is None for own in (pairs, max_pairs, *of_pairs.values())):
        model = fit_table(table, out, overwrite=overwrite, **given)
    else:
        from dlsrank.training.pairs.job import fit_pairs  # slow to import

        given |= of_pairs | {"loss": loss, "max_pairs": max_pairs}
        model = fit_pairs(table, pairs, out, overwrite=overwrite, **given)
    if labels := model.details.get("labels"):
        say(f"The labels were taken {labels}.")
    for note in filter(None, [*model.details.get("notes", ()), model.shortfall()]):
        warnings.warn(note, FitWarning, stacklevel=2)
    return model


def fit_table(
    source: Source,
    out: Location,
    roles: Roles | None = None,
    settings: Settings | None = None,
    options: TableOptions | None = None,
    *,
    overwrite: bool = False,
    **keywords: Unpack[ModelKeywords],
) -> Model:
    """`fit` with the squared loss on all the pairs that labels imply.

    Parameters
    ----------
    source, out, overwrite, **keywords
        As for `fit`.
    roles, settings, options : optional
        The keywords, gathered in objects.

    Returns
    -------
    Model

    Examples
    --------
    >>> import pandas as pd
    >>> cars = pd.DataFrame({"power": [60, 90, 150, 200], "price": [9, 14, 30, 55]})
    >>> fit_table(cars, "prices.zarr", label="price").converged
    True
    """
    roles, settings, options = model_options(keywords, out, roles, settings, options)
    check_replaceable(out, overwrite, "model")
    opened = open_source(source, roles, options)
    with workspace(out, [opened.fingerprint, roles, settings]) as work:
        notes = opened.group_notes()
        model = _sparse_model(opened, settings) or _dense_model(opened, settings, work)
        model = model.noting(loss="squared", **opened.describe()).warning_of(notes)
        save_model(model, out, overwrite=overwrite, held=True)
    return model


def _sparse_model(opened: FileSource | StoreSource, settings: Settings) -> Model | None:
    if not isinstance(opened, FileSource) or (rows := opened.sparse_rows(settings)) is None:
        return None
    if model := fit_sparse(rows, settings, opened.columns.features):
        say(f"{rows.size:,} rows and {len(model.feature_names):,} features, kept sparse")
        for note in opened.reader.notes:
            say(note)
    return model


def _dense_model(opened: FileSource | StoreSource, settings: Settings, work: Workspace) -> Model:
    table = opened.table(work, settings)
    texts = [table.feature_names[index] for index in table.categorical]
    encoded = f", of which these are texts: {', '.join(texts)}" if texts else ""
    named = f" ({listed(table.feature_names)})" if table.feature_names else ""
    say(f"{table.size:,} rows and {table.width:,} features{named}{encoded}")
    return fit_model(table, settings, work)
