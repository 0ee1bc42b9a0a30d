"""Recommending from Python: `Recommender`, and `run`, which does the whole of `dlsrank run`."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import pandas as pd
import pyarrow as pa

from dlsrank.datasets.ingest import AS_GIVEN, as_store
from dlsrank.datasets.options import IngestOptions
from dlsrank.errors import InputError, RequirementError
from dlsrank.readers.ratings import RatingsOptions, open_ratings
from dlsrank.recommend.aim import Aim
from dlsrank.recommend.bulk import PAIR_COLUMNS, all_lists, fallback_list, scored_pairs
from dlsrank.recommend.job import RunSettings, check_aim, run_job, train_model
from dlsrank.recommend.model import TrainedModel, allowed_items, catalogue_of, id_text
from dlsrank.recommend.person import Recommendation, recommend_from_export
from dlsrank.report.page import render_report
from dlsrank.storage.paths import Location
from dlsrank.storage.workspace import Workspace, scratch


def run(
    ratings: Any,
    out: Location,
    options: IngestOptions = AS_GIVEN,
    *,
    overwrite: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Do what `dlsrank run` does, and return what it saves as metrics.json.

    `settings` are the fields of `RunSettings`. If a requirement is unmet, the figures are written,
    the earlier lists stay, and `RequirementError` is raised.
    """
    result = run_job(ratings, out, RunSettings(**settings), options, overwrite, render_report)
    if result["unmet"]:
        raise RequirementError("; ".join(result["unmet"]))
    return result


@dataclass
class Recommender:
    """Lists and scores for every user. Tasks run on the active Dask client, or else on threads.

    by: learn to foresee a "random" share of each user's ratings, or their latest by "time".
    relevant: the least rating that counts as liked. By default, high on the data's own scale.
    """

    by: Literal["random", "time"] = "random"
    relevant: float | None = None
    random_state: int = 0
    model_: TrainedModel | None = field(default=None, init=False, repr=False, compare=False)

    def fit(self, ratings: Any, options: IngestOptions = AS_GIVEN, **columns: Any) -> Self:
        """Learn from a pandas or Dask dataframe, or anything else that `dlsrank run` reads.

        Columns are found by their usual names, or given as `user_column=` and so on. The fitted
        model keeps every user's history in memory, at 12 bytes a rating.
        """
        if columns:
            options = replace(options, read=replace(options.read, **columns))
        aim = Aim(self.by, self.relevant, self.random_state)
        with scratch() as folder:
            store = as_store(ratings, f"{folder}/ratings.zarr", options)
            check_aim(store, aim)
            allowed = allowed_items(catalogue_of(store))
            self.model_ = train_model(store, aim, allowed, Workspace(folder)).in_memory()
        return self

    def recommend(
        self,
        users: Any = None,
        top: int = 10,
        *,
        exclude_items: Iterable[Any] = (),
        only_items: Iterable[Any] | None = None,
    ) -> pd.DataFrame:
        """`user`, `item`, `rank`, `score` and `title`, for one user, several, or by default all.

        Users come in the order given, and ids as text. An unknown user gets the fallback list.
        """
        RunSettings(top=top)
        model = self._model.narrowed(exclude_items, only_items)
        if users is None:
            return pa.concat_tables(all_lists(model, top)).to_pandas()
        given = users if pd.api.types.is_list_like(users) else [users]
        ids = pd.Series(list(dict.fromkeys(map(id_text, given))), name="user", dtype=str)
        codes = model.user_codes(pa.array(ids, pa.string()))
        new = ids[codes < 0].to_frame().merge(fallback_list(model, top).to_pandas(), how="cross")
        known = [table.to_pandas() for table in all_lists(model, top, codes[codes >= 0])]
        return ids.to_frame().merge(pd.concat([*known, new]), on="user")

    def recommend_from(self, ratings: Any, top: int = 10) -> Recommendation:
        """For someone new, from their export or a dataframe of items and ratings, with reasons."""
        RunSettings(top=top)
        return recommend_from_export(self._model, ratings, top)

    def rerank(self, pairs: Any, options: RatingsOptions = PAIR_COLUMNS) -> pd.DataFrame:
        """`user`, `item` and `score` for each row, in order. Scores compare within one user."""
        batches = open_ratings(pairs, options).batches()
        return pa.concat_tables(scored_pairs(self._model, batches, Counter())).to_pandas()

    def save(self, location: Location, *, overwrite: bool = False) -> None:
        self._model.save(location, overwrite=overwrite)

    @classmethod
    def load(cls, location: Location) -> Self:
        """From `save`, or from the folder of a `dlsrank run`, with its training's settings."""
        model = TrainedModel.open(location).in_memory()
        recommender = cls(model.aim.by, model.aim.relevant, model.aim.seed)
        recommender.model_ = model
        return recommender

    @property
    def _model(self) -> TrainedModel:
        if self.model_ is None:
            raise InputError("This Recommender is not fitted. Call fit or load first.")
        return self.model_
