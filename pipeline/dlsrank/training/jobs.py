"""`dlsrank fit`: from a table in any format to a saved model."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

from dlsrank.errors import InputError
from dlsrank.keywords import FitKeywords
from dlsrank.progress import say
from dlsrank.readers.options import PairColumns
from dlsrank.readers.tables import Source, TableOptions
from dlsrank.storage.paths import Location
from dlsrank.storage.privacy import as_private_as_inputs
from dlsrank.storage.store import check_replaceable
from dlsrank.storage.workspace import workspace
from dlsrank.training.fit import fit_labels
from dlsrank.training.inputs.sources import open_source
from dlsrank.training.model import Model, save_model
from dlsrank.training.options import Roles, model_options
from dlsrank.training.pairs.items import ComparedItems
from dlsrank.training.pairs.problems import pair_loss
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
        By default logistic with `pairs` or `max_pairs`, softmax with `position`, and otherwise
        squared. The softmax is a loss on each group's whole list, for labels of 0 or more.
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
    model = fit_table(
        table, out, pairs=pairs, loss=loss, max_pairs=max_pairs, overwrite=overwrite, **keywords
    )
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
    pairs: Source | None = None,
    loss: str | None = None,
    columns: PairColumns | None = None,
    max_pairs: int | None = None,
    overwrite: bool = False,
    **keywords: Unpack[FitKeywords],
) -> Model:
    """`fit` without its warnings, which also takes its options as objects.

    Parameters
    ----------
    source, out, pairs, loss, max_pairs, overwrite, **keywords
        As for `fit`.
    roles, settings, options, columns : optional
        The keywords, gathered in a `Roles`, a `Settings`, a `TableOptions` and a `PairColumns`.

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
    given: dict[str, Any] = dict(keywords)
    of_pairs = given.keys() & vars(PairColumns()).keys() - {"weight"}  # which is one of the roles
    columns = replace(columns or PairColumns(), **{name: given.pop(name) for name in of_pairs})
    roles, settings, options = model_options(given, out, roles, settings, options)
    on_labels = "softmax" if roles.position else "squared"
    loss = loss or (on_labels if pairs is None and max_pairs is None else "logistic")
    pair_loss(loss, given_pairs=pairs is not None)  # refuse it before anything is read
    check_replaceable(out, overwrite, "model")
    _check_options(pairs is not None, roles, columns, max_pairs)
    if pairs is None:
        opened = open_source(source, roles, options)
        fingerprint: object = opened.fingerprint
        train = partial(
            fit_labels, opened, loss, settings, max_pairs, positioned=bool(roles.position)
        )
    else:
        compared = ComparedItems(source, pairs, roles, columns, options)
        fingerprint, train = compared.fingerprint, partial(compared.fit, loss, settings)
    with workspace(out, [fingerprint, roles, settings, loss, columns, max_pairs]) as work:
        model = train(work)
        save_model(model, out, overwrite=overwrite, held=True)
    return model


def _check_options(paired: bool, roles: Roles, columns: PairColumns, most: int | None) -> None:
    if most is not None and most < 1:
        raise InputError(f"--max-pairs must be a count from 1, not {most}.")
    if paired and (roles.label or roles.group or roles.position or most):
        raise InputError(
            "--label, --group, --position and --max-pairs are for labelled rows, so they do not go "
            "with --pairs. To keep a column from the features, name it with --id."
        )
    if not paired and columns != PairColumns():
        raise InputError(
            "--first, --second, --outcome, --wins and the like describe --pairs. Give it."
        )
