"""What an update did, as its caller is told."""

from dataclasses import dataclass

import numpy as np

from dlsrank.datasets.log.append import Appended
from dlsrank.recommend.model.model import TrainedModel


@dataclass(frozen=True)
class Update:
    """What a batch of events did to a model, and how far the model now is from its training.

    Attributes
    ----------
    is_new : bool
        False if the model held these events and this catalogue already. Then nothing changed.
    events, users, new_users, new_items : int
        The events that were added, their users, and the users and items that the model lacked.
    events_since, users_since, items_since : int
        The events, new users and new items of all updates since the training.
    events_trained : int
        The events that the model was trained on.
    skipped : int
        The batch's events that the model held already.
    """

    is_new: bool
    events: int
    users: int
    new_users: int
    new_items: int
    events_since: int
    users_since: int
    items_since: int
    events_trained: int
    skipped: int

    @classmethod
    def between(cls, before: TrainedModel, after: TrainedModel, added: Appended) -> "Update":
        trained, log = after.trained, after.log
        return cls(
            is_new=added.is_new,
            events=added.rows,
            users=sum(len(np.unique(part.array("users"))) for part in added.parts),
            new_users=log.n_users - before.log.n_users,
            new_items=len(after.catalogue) - len(before.catalogue),
            events_since=trained.events_since,
            users_since=log.n_users - trained.users,
            items_since=len(after.catalogue) - trained.items,
            events_trained=trained.events,
            skipped=added.skipped,
        )

    def lines(self) -> list[str]:
        """The outcome as users read it."""
        added = (
            f"Events added: {self.events:,}. Their users: {self.users:,}. "
            f"New users: {self.new_users:,}. New items: {self.new_items:,}."
        )
        if self.skipped:
            added += f" Skipped, as the model has them: {self.skipped:,}."
        cause = "the model has all of this already" if self.skipped else "the batch has no events"
        return [
            added if self.is_new else f"Nothing was added: {cause}.",
            f"Since the training on {self.events_trained:,} events, {self.events_since:,} have "
            f"come ({self.events_since / self.events_trained:.1%}). "
            f"New users: {self.users_since:,}. New items: {self.items_since:,}.",
        ]
