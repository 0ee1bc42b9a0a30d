"""What a store of any kind holds."""

from typing import Any

from dlsrank.storage import paths
from dlsrank.storage.paths import Location
from dlsrank.storage.store import is_store, open_store


def describe(location: Location) -> dict[str, Any]:
    """The kind and attributes of a store, or of each store in a folder of results.

    Every chunk is checked first, and a `StoreError` names any that is missing or damaged.
    """
    if not is_store(location):
        inside = {name: f"{paths.absolute(location)}/{name}" for name in paths.children(location)}
        if stores := {name: describe(url) for name, url in inside.items() if is_store(url)}:
            return {"kind": "results", "whole": True, "stores": stores}
    store = open_store(location)
    store.verify()
    return {**store.attributes, "kind": store.kind, "whole": True}
