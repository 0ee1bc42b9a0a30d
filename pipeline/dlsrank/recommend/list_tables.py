"""Lists as the tables that files hold, in which ids are text."""

from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from dlsrank.recommend.model.model import TrainedModel
from dlsrank.sparse.links import Links
from dlsrank.storage.files import attrs_metadata


class ListTables(NamedTuple):
    """What a task needs of a model for this: each `item` and `title`, with the model's stamp."""

    shown: pa.Table

    @classmethod
    def of(cls, model: TrainedModel) -> Self:
        return cls(model.shown.replace_schema_metadata(attrs_metadata(model.stamp._asdict())))

    def items(self, lists: Links) -> pa.Table:
        """`item`, `rank` from 1, `score`, and `title` if any is known."""
        table = self.shown.take(lists.items).add_column(1, "rank", [lists.places + 1])
        return table.add_column(2, "score", [lists.weights.astype(np.float64)])

    def of_users(self, ids: pa.Array, lists: Links) -> pa.Table:
        return self.items(lists).add_column(0, "user", ids.take(lists.owners))

    def similar(self, ids: pa.Array, lists: Links) -> pa.Table:
        table = self.items(lists)
        table = table.set_column(0, "similar", table["item"])
        return table.add_column(0, "item", ids.take(lists.owners))
