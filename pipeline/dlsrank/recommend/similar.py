"""The items that go with an item. Only writing a file imports Dask, so one list is quick."""

from typing import TYPE_CHECKING, Any, overload

import numpy as np
import pyarrow as pa

from dlsrank.arrays import Integers
from dlsrank.errors import InputError
from dlsrank.progress import stage
from dlsrank.recommend.list_tables import ListTables
from dlsrank.recommend.model.id_types import distinct_ids
from dlsrank.recommend.model.stored import AnyModel, open_model
from dlsrank.recommend.serving.lists import fallback_list, known, list_frame, similar_lists
from dlsrank.recommend.serving.rules import Items, MaxPer
from dlsrank.storage.files import check_output_file
from dlsrank.storage.paths import Location
from dlsrank.storage.privacy import as_private_as_inputs
from dlsrank.storage.workspace import scratch

if TYPE_CHECKING:
    import pandas as pd


@overload
def similar(
    model: AnyModel,
    item: Any = None,
    top: int = 10,
    *,
    exclude_items: Items = (),
    only_items: Items | None = None,
    max_per: MaxPer = None,
) -> "pd.DataFrame": ...


@overload
def similar(
    model: AnyModel,
    item: Any = None,
    top: int = 10,
    *,
    out: Location,
    overwrite: bool = False,
    exclude_items: Items = (),
    only_items: Items | None = None,
    max_per: MaxPer = None,
) -> dict[str, int]: ...


@as_private_as_inputs
def similar(
    model: AnyModel,
    item: Any = None,
    top: int = 10,
    *,
    out: Location | None = None,
    overwrite: bool = False,
    exclude_items: Items = (),
    only_items: Items | None = None,
    max_per: MaxPer = None,
) -> Any:
    """The items that go with one item, or with each, as `dlsrank similar` gives them.

    Parameters
    ----------
    model : path or Recommender
        The folder that `run` wrote, a saved model, or a fitted `Recommender`.
    item : id, list or series, optional
        By default every item, including those that nobody has had.
    top : int
        The length of each list.
    out : path, optional
        A .parquet or .csv file to write the lists to, with ids as text. With over a million
        rows, a .parquet is a folder of files.
    overwrite : bool
        Whether to replace `out`.
    exclude_items, only_items : list of ids or path, optional
        Items never to list, and the only items to list.
    max_per : dict, optional
        Like ``{"brand": 2}``: how many items in a list may share a value of a catalogue's column.

    Returns
    -------
    pandas dataframe, or with `out` a dict
        `item`, `similar`, `rank` from 1, `score`, and the similar item's `title` if known. An
        unknown item gets the list for new users, and if items were given, `fallback` marks its
        rows. The dict has the numbers of `items` and `rows` that were written.

    Examples
    --------
    >>> import dlsrank, pandas as pd
    >>> likes = pd.DataFrame({"user": [1, 1, 2, 2], "item": [7, 8, 8, 9]})
    >>> similar(dlsrank.Recommender().fit(likes), 7)["similar"].tolist()
    [8, 9]
    """
    if out is not None:
        check_output_file(out, overwrite)
    model = open_model(model)
    listing = model.listing(top, exclude_items, only_items, max_per)
    if len(getattr(item, "shape", ())) == 2:
        raise InputError("--item takes one id or several. Give one column of the table.")
    codes: Integers
    if item is None:
        asked, codes = model.typed_items, np.arange(len(model.catalogue))
    else:
        asked, codes = distinct_ids(item, model.items, model.typed_items)
    if out is None:
        lists = similar_lists(model.item_scorer, known(codes), listing)
        frame = list_frame(model, ("item", "similar"), asked, codes, lists, listing)
        return frame.drop(columns="fallback") if item is None else frame
    if not len(codes) or codes.min() < 0:  # a file could not mark them
        raise InputError("Only the model's own items can be written to --out. Check --item.")
    from dlsrank.recommend.bulk import write_similar

    with stage("Similar items"), scratch(out) as work:
        rows = write_similar(model, listing, out, work, codes, overwrite)
    return {"items": len(codes), "rows": rows}


def similar_entries(
    location: Location,
    item: str,
    top: int,
    exclude_items: Items,
    only_items: Items | None,
    max_per: MaxPer,
) -> tuple[list[dict[str, Any]], bool]:
    """The rows of one item's list, with ids as text, and whether the item is known."""
    model = open_model(location)
    listing, codes = model.listing(top, exclude_items, only_items, max_per), model.items.of([item])
    is_known = bool(codes[0] >= 0)
    scorer = model.item_scorer
    lists = similar_lists(scorer, codes, listing) if is_known else fallback_list(model, listing)
    return ListTables.of(model).similar(pa.array([item]), lists).to_pylist(), is_known
