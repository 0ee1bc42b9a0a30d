"""What a recommender's lists carry, so that their readers can tell which model made them."""

import hashlib
from typing import NamedTuple

import numpy as np

from dlsrank.storage.store import Store


class Stamp(NamedTuple):
    """The `model_id` is a hash of all that made the model. `last_event` is an ISO time in UTC."""

    model_id: str = ""
    last_event: str | None = None

    @classmethod
    def of(cls, store: Store) -> "Stamp":
        """Formats 1 and 2 stored none, so theirs is made from what they did store."""
        if "model_id" in store.attributes:
            return cls(*(store.attributes[name] for name in cls._fields))
        facts = store.attributes.get("records", {}).get("facts", {})
        return (
            cls().after(store.fingerprint).until(facts["last_time"] if facts.get("timed") else None)
        )

    def after(self, *changes: str | bytes) -> "Stamp":
        """Each change is hashed with the id before it, so the whole model never has to be."""
        model_id = self.model_id
        for change in changes:
            content = change.encode() if isinstance(change, str) else change
            model_id = hashlib.sha256(model_id.encode() + content).hexdigest()[:16]
        return self._replace(model_id=model_id)

    def until(self, time: float | None) -> "Stamp":
        """With an event at this time, which may be older than the last one."""
        if time is None:
            return self
        text = f"{np.datetime64(int(time), 's')}+00:00"
        return self._replace(last_event=max(text, self.last_event or ""))
