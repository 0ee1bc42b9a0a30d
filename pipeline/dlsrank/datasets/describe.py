"""What a store or a folder of results holds."""

from typing import Any

from dlsrank.storage import paths
from dlsrank.storage.folders import results_record
from dlsrank.storage.paths import Location
from dlsrank.storage.ratings import KIND, RatingsStore
from dlsrank.storage.snapshots import unfinished
from dlsrank.storage.stamps import Stamp
from dlsrank.storage.store import Store, is_store, open_store


def describe(location: Location) -> dict[str, Any]:
    """The kind and attributes of a store, or the files and stores in a folder of results.

    Every chunk is checked first, and a `StoreError` names any that is missing or damaged.

    Parameters
    ----------
    location : path or URL
        A store, a model, or a folder of results.

    Returns
    -------
    dict
        What ``dlsrank info --json`` prints.

    Examples
    --------
    >>> from dlsrank.datasets.synth_ratings import synth_ratings
    >>> _ = synth_ratings("films.zarr", rows=500)
    >>> describe("films.zarr")["ratings"]
    500
    """
    if not is_store(location) and (results := _results(location)):
        return results
    store = open_store(location)
    store.verify()
    held: dict[str, Any] = {}
    if store.kind == "model":
        held["training_rows_held"] = _rows_held(store)
        held["residual"] = (store.attributes["history"] or [{}])[-1].get("residual")
    figures = RatingsStore.of(store).summary.to_dict() if store.kind == KIND else {}
    stamp = Stamp.of(store)._asdict() if store.kind == "recommender" else {}
    return {**stamp, **held, **store.attributes, **figures, "kind": store.kind, "whole": True}


info = describe  # as `dlsrank.info`


def _rows_held(store: Store) -> dict[str, int]:
    """How many training rows can be read back from each piece of a model, at most."""
    part, settings = store.parts["model"], store.attributes["settings"]

    def count(*names: str) -> int:
        return max((len(part.array(name)) for name in names if name in part.names), default=0)

    centers = count("centers", "spanned", "opening")  # the last two are Opera's
    is_linear = settings["kernel"]["name"] == "linear" and isinstance(settings["centers"], int)
    return {
        "centers": 0 if is_linear and centers == 1 else centers,  # that one holds the slopes
        "neighbors": count("neighbors-sites"),
        "local_solves": count("local_solves-points"),
    }


def _results(location: Location) -> dict[str, Any] | None:
    folder = paths.absolute(location)
    inside = {name: paths.join(folder, name) for name in paths.children(folder) if name[0] != "."}
    stores = {name: describe(url) for name, url in inside.items() if is_store(url)}
    record = results_record(folder)
    if record["names"] and not record["whole"]:
        raise unfinished(str(location), record)
    files = [name for name in record["names"] if name not in stores]
    found = {"command": record["command"], "files": files, "stores": stores}
    return {"kind": "results", "whole": True, **found} if files or stores else None
