"""Recommending from Python: the estimator `Recommender`."""

import threading
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self, Unpack, overload

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state

from dlsrank.arrays import Floats
from dlsrank.cluster.collections import computed
from dlsrank.cluster.tasks import in_line
from dlsrank.datasets.ingest import as_store
from dlsrank.datasets.log.merging import merged, needs_merging
from dlsrank.datasets.log.parts import InMemory
from dlsrank.datasets.options import IngestOptions
from dlsrank.errors import InputError
from dlsrank.estimators.inputs import as_numbers
from dlsrank.frame_kinds import is_frame
from dlsrank.keywords import (
    IngestKeywords,
    PairKeywords,
    RequestKeywords,
    TableKeywords,
    with_keywords,
)
from dlsrank.progress import say
from dlsrank.readers.formats.columnar import as_frame
from dlsrank.readers.ratings import RatingsOptions
from dlsrank.readers.schema.names import VALUES, first_named
from dlsrank.recommend.audience import audience_frame
from dlsrank.recommend.fitting.defaults import checked_objective
from dlsrank.recommend.model.model import TrainedModel
from dlsrank.recommend.model.stock import Stock
from dlsrank.recommend.model.stored import open_model, save_model
from dlsrank.recommend.objective import Objective
from dlsrank.recommend.options import By, Duration
from dlsrank.recommend.outcome import Update
from dlsrank.recommend.periods import duration_seconds, duration_text
from dlsrank.recommend.person import Recommendation, recommend_from_export
from dlsrank.recommend.run import run as run
from dlsrank.recommend.serving.features import PUBLIC_NAMES
from dlsrank.recommend.serving.frames import lists_frame, scores_frame, tables_frame
from dlsrank.recommend.serving.given import given_tables
from dlsrank.recommend.serving.order import tiered
from dlsrank.recommend.serving.request import TOP, Wishes
from dlsrank.recommend.serving.rules import Items, MaxPer
from dlsrank.recommend.similar import similar
from dlsrank.recommend.training import train_model
from dlsrank.recommend.update import updated
from dlsrank.storage.paths import Location
from dlsrank.storage.privacy import as_private_as_inputs
from dlsrank.storage.workspace import scratch

if TYPE_CHECKING:
    import dask.dataframe as dd

_UPDATING = threading.Lock()  # so that two updates at once are both kept


class _NotFittedError(InputError, NotFittedError):  # type: ignore[misc]
    """Caught as this package's error, and as scikit-learn's."""


class Recommender(BaseEstimator):  # type: ignore[misc]
    """Lists and scores for every user, learned from ratings, purchases, plays or clicks.

    Tasks run on the active Dask client, or else on threads. A request for up to 256 lists needs
    none, and many threads may make them at once. Ids come back in the type that the training
    dataframe had, and as text if the data came from a file.

    Parameters
    ----------
    by : "auto", "random", "time" or "date"
        Learn to predict a random share of each user's items, their next ones, or what everyone
        does in the next period. "auto" is "date" for a log of events with real times, "time" for
        one of single visits, and "random" for ratings.
    relevant : float, optional
        The least rating that counts as liked. By default three quarters of the way up the scale,
        and in a summed log any sum above 0.
    random_state : int
        The seed. The same data and seed give the same lists.
    include_seen : bool
        Lists may hold items that the user has had. With times, "random" then becomes "date".
    every : str, timedelta or float, optional
        How long a list will be in use, like "1d" or "6h", or in seconds. By default a day, but
        longer in a sparse log and shorter in a short one.

    Examples
    --------
    >>> Recommender().set_params(by="time")
    Recommender(by='time')
    """

    model_: TrainedModel
    update_: Update

    def __init__(
        self,
        by: By = "auto",
        relevant: float | None = None,
        random_state: Any = 0,
        include_seen: bool = False,
        every: Duration | None = None,
    ) -> None:
        self.by, self.relevant, self.random_state = by, relevant, random_state
        self.include_seen, self.every = include_seen, every

    @as_private_as_inputs
    def fit(
        self,
        ratings: Any,
        y: Any = None,
        *,
        options: IngestOptions | None = None,
        **keywords: Unpack[IngestKeywords],
    ) -> Self:
        """Learn from ratings or a log of events. All rows stay in memory, at up to 20 bytes each.

        Parameters
        ----------
        ratings : dataframe or path
            A pandas or Dask dataframe, or anything else that `dlsrank run` reads. Columns are
            found by their usual names.
        y : (n,), optional
            Each row's rating, matched to a dataframe by position. A series that is named like a
            count, such as "quantity", is summed as that column would be. With `y`, a Dask dataframe
            is computed whole first, so for a large one use `rating_column`.
        options : IngestOptions, optional
            The reading options and filters as one object.
        **keywords
            The options that read and filter the rows, such as `user_column`, `event_weights` and
            `since`, and `items` for a catalogue.

        Returns
        -------
        Recommender
            This estimator, fitted.

        Examples
        --------
        >>> import pandas as pd
        >>> likes = pd.DataFrame({"who": [1, 1, 2, 2], "item": [7, 8, 8, 9]})
        >>> Recommender().fit(likes, user_column="who")
        Recommender()
        """
        (options,), seed = with_keywords(keywords, options or IngestOptions()), self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31)
        every = duration_seconds(self.every, "--every")
        objective = Objective(self.by, self.relevant, seed, self.include_seen, every)
        if y is not None:
            ratings, options = _with_values(ratings, y, options)
        with scratch() as folder:
            store = as_store(ratings, f"{folder}/ratings.zarr", options)
            model = train_model(ratings, store, checked_objective(objective, store), folder)
            model = model.in_memory()
        with _UPDATING:
            self.model_ = model
            self.__dict__.pop("update_", None)
        return self

    @overload
    def recommend(
        self,
        users: "dd.Series | dd.DataFrame",
        top: int | None = None,
        **keywords: Unpack[RequestKeywords],
    ) -> "dd.DataFrame": ...

    @overload
    def recommend(
        self, users: object = None, top: int | None = None, **keywords: Unpack[RequestKeywords]
    ) -> pd.DataFrame: ...

    def recommend(
        self,
        users: Any = None,
        top: int | None = None,
        *,
        candidates: Any = None,
        events: Any = None,
        exclude: Any = None,
        features: bool = False,
        exclude_items: Items = (),
        only_items: Items | None = None,
        max_per: MaxPer = None,
        user_column: str | None = None,
        item_column: str | None = None,
        time_column: str | None = None,
        time_format: str | None = None,
    ) -> Any:
        """The best items for each user. An unknown user gets the list for new users.

        Parameters
        ----------
        users : id, list, series, index or dataframe, optional
            A user who is given twice gets one list. By default the users of `candidates`, or else
            of `events`, or else all the model's.
        top : int, optional
            The length of each list. By default 10, or with `candidates` all of them.
        candidates : dataframe or path, optional
            Rows of a user and an item, to order as the lists would. Their other columns are kept,
            from a CSV file as text. One that the result has too gets a prefix, as in `given_score`.
        events : dataframe or path, optional
            Visitors' events, which are read as the model's log was. The lists come from these
            alone, and the model does not change.
        exclude : dataframe or path, optional
            Rows of a user and an item never to list for that user. Plain ids hold for all users.
            A notice counts unknown items and users. For a Dask frame it is in the workers' logs.
        features : bool
            Whether to add a column for each of the ranker's inputs, and `tier` and `cutoff`.
        exclude_items, only_items : list of ids or path, optional
            Items never to list, and the only items to list. They are read at once.
        max_per : dict, optional
            Like ``{"brand": 2}``: how many items in a list may share a value of that column of the
            catalogue.
        user_column, item_column : str, optional
            The columns of ids in the given tables, if their names are neither usual nor the log's.
            A column like `session_id` may stand for the user.
        time_column, time_format : str, optional
            For `events` whose times are not named or written as the log's were.

        Returns
        -------
        pandas or Dask dataframe
            `user`, `item`, `rank` from 1, `score`, and `title` if known. Given users keep the
            order and the type that they came in, and `fallback` marks the rows of unknown ones.
            Candidates that no list would hold come last, marked `seen`, `barred` or
            `unknown_item`. Its `attrs` have the `model_id` and the time of the model's
            `last_event`. It is a lazy Dask dataframe if anything given is from Dask.

        Examples
        --------
        >>> import pandas as pd
        >>> likes = pd.DataFrame({"user": [1, 1, 2, 2], "item": [7, 8, 8, 9]})
        >>> model = Recommender().fit(likes)
        >>> model.recommend([2, 1])[["user", "item", "rank"]]
           user  item  rank
        0     2     7     1
        1     1     9     1
        >>> pairs = pd.DataFrame({"user": 1, "item": [5, 7, 9]})
        >>> model.recommend(candidates=pairs)["item"].tolist()
        [9, 7, 5]
        """
        model = self._model
        if candidates is None and events is None and exclude is None and not features:
            listing = model.listing(TOP if top is None else top, exclude_items, only_items, max_per)
            return lists_frame(model, users, listing, user_column)
        options = RatingsOptions(user_column=user_column, item_column=item_column)
        options = replace(options, time_column=time_column, time_format=time_format)
        barred, given = given_tables(exclude_items, options, candidates, events, exclude)
        wishes = Wishes.of(model, top, barred, only_items, max_per, features)
        return tables_frame(model, wishes, users, given, options)

    def score_features(self, features: pd.DataFrame) -> Floats:
        """The scores that follow from exported features, which may have been changed.

        Two kinds of row got their scores otherwise: `fallback` rows of a model that is not live,
        which go by how many users have and like the item, and those that a cap brought in from
        further down, whose scores were lowered.

        Parameters
        ----------
        features : pandas dataframe
            Rows of what this model's `recommend` gave with ``features=True``.

        Returns
        -------
        (n,) array
            Each row's `score`, up to rounding.

        Examples
        --------
        >>> import pandas as pd
        >>> likes = pd.DataFrame({"user": [1, 1, 2, 2], "item": [7, 8, 8, 9]})
        >>> model = Recommender().fit(likes)
        >>> rows = model.recommend(features=True)
        >>> bool(abs(model.score_features(rows) - rows["score"]).max() < 1e-5)
        True
        """
        scorer = self._model.scorer
        _, inputs = scorer.signals.list_inputs(self._model.nobody)
        names = [*(PUBLIC_NAMES[name] for name in inputs.names), "tier", "cutoff"]
        if lacking := [name for name in names if name not in features.columns]:
            raise InputError(
                f"The column {lacking[0]!r} is missing. Pass what this model's recommend gives "
                "with features=True."
            )
        *values, tiers, cutoffs = features[names].to_numpy(np.float32).T
        own = scorer.lists.score(inputs._replace(values=np.array(values)))
        return tiered(own, tiers, cutoffs).astype(np.float64)

    def recommend_from(
        self,
        ratings: Any,
        top: int = 10,
        *,
        exclude_items: Items = (),
        only_items: Items | None = None,
        max_per: MaxPer = None,
        reasons: bool = True,
        **keywords: Unpack[TableKeywords],
    ) -> Recommendation:
        """A list for a basket, or for someone new from their own ratings, without those items.

        Parameters
        ----------
        ratings : list of ids, dataframe or path
            A basket of items, items and ratings on the model's scale, or a MovieLens, IMDb or
            Letterboxd export. The items of a basket count even where one event is under
            `min_rating` or `relevant`. Otherwise the list is that of
            ``recommend(events=visit, exclude=visit)``.
        top, exclude_items, only_items, max_per
            As for `recommend`.
        reasons : bool
            Whether to give each item's reasons, which add about half to the time.
        **keywords
            The options that read a file, such as `encoding` and `delimiter`.

        Returns
        -------
        Recommendation
            The list is in its `items`.

        Examples
        --------
        >>> import pandas as pd
        >>> likes = pd.DataFrame({"user": [1, 1, 2, 2], "item": [7, 8, 8, 9]})
        >>> Recommender().fit(likes).recommend_from([7, 8]).items[0]["item"]
        9
        """
        return recommend_from_export(
            self._model,
            ratings,
            top,
            exclude_items=exclude_items,
            only_items=only_items,
            max_per=max_per,
            reasons=reasons,
            **keywords,
        )

    def similar(
        self,
        items: Any = None,
        top: int = 10,
        *,
        exclude_items: Items = (),
        only_items: Items | None = None,
        max_per: MaxPer = None,
    ) -> pd.DataFrame:
        """The items that go with each of some items. An unknown one gets the list for new users.

        Parameters
        ----------
        items : id, list or series, optional
            By default every item, including those that nobody has had.
        top, exclude_items, only_items, max_per
            As for `recommend`.

        Returns
        -------
        pandas dataframe
            `item`, `similar`, `rank` from 1, `score`, and the similar item's `title` if known. If
            items were given, `fallback` marks the rows of unknown ones.

        Examples
        --------
        >>> import pandas as pd
        >>> likes = pd.DataFrame({"user": [1, 1, 2, 2], "item": [7, 8, 8, 9]})
        >>> Recommender().fit(likes).similar([7], top=1)[["item", "similar"]]
           item  similar
        0     7        8
        """
        return similar(
            self._model,
            items,
            top,
            exclude_items=exclude_items,
            only_items=only_items,
            max_per=max_per,
        )

    def audience(self, items: Any, top: int = 100) -> pd.DataFrame:
        """The users most likely to want each item. Only with `include_seen` may they have had it.

        Parameters
        ----------
        items : id, list or series
            Items that the model knows, and that its rules allow.
        top : int
            The size of each audience.

        Returns
        -------
        pandas dataframe
            `item`, `user`, `rank` from 1, and `score`, as from `dlsrank.audience`.
        """
        return audience_frame(self._model, items, top)

    @as_private_as_inputs
    def update(
        self,
        events: Any,
        options: IngestOptions | None = None,
        *,
        exclude_items: Items | None = None,
        only_items: Items | None = None,
        **keywords: Unpack[IngestKeywords],
    ) -> Self:
        """Add events to the histories, new users and items included, without training again.

        Other threads may go on making requests. The same batch, given twice, counts once. Nothing
        is written: `save` does that, and `dlsrank.update` changes a saved model.

        Parameters
        ----------
        events : dataframe or path
            The new events. They are read as the model's own log was.
        options : IngestOptions, optional
            The reading options as one object.
        exclude_items, only_items : list of ids or path, optional
            Tonight's stock. Each replaces the rule that the model remembers. An empty
            `exclude_items` lifts that rule, and ``only_items="all"`` lifts the other.
        **keywords
            Reading options that differ from the log's, and `items` for a catalogue of new items.

        Returns
        -------
        Recommender
            This estimator. Its `update_` says what was added, and how the earlier lists did on it.

        Examples
        --------
        >>> import pandas as pd
        >>> likes = pd.DataFrame({"user": [1, 1, 2, 2], "item": [7, 8, 8, 9]})
        >>> model = Recommender().fit(likes).update(pd.DataFrame({"user": [3], "item": [7]}))
        >>> model.recommend(3, top=1)["item"].tolist(), model.update_.new_users
        ([8], 1)
        """
        (options,) = with_keywords(keywords, options or IngestOptions())
        stock = Stock.of(exclude_items, only_items)
        with _UPDATING, scratch() as folder:
            if needs_merging((before := self._model).log):
                with in_line():
                    before = replace(before, log=merged(before.log, InMemory()))
            self.model_, added = updated(before, InMemory(), events, options, stock, folder)
            self.update_ = Update.between(before, self.model_, added)
        for line in self.update_.lines():
            say(line)
        return self

    @overload
    def rerank(
        self,
        pairs: "dd.DataFrame",
        options: RatingsOptions | None = None,
        **keywords: Unpack[PairKeywords],
    ) -> "dd.DataFrame": ...

    @overload
    def rerank(  # type: ignore[overload-cannot-match, unused-ignore]
        self, pairs: object, options: RatingsOptions | None = None, **keywords: Unpack[PairKeywords]
    ) -> pd.DataFrame: ...

    def rerank(
        self, pairs: Any, options: RatingsOptions | None = None, **keywords: Unpack[PairKeywords]
    ) -> Any:
        """Score given items by how much each user would like them. Scores compare within a user.

        If the model has no ratings, these are the scores of ``recommend(candidates=pairs)``, except
        that seen and barred items are not put last.

        Parameters
        ----------
        pairs : dataframe or path
            A table with a column of users and one of items, or with those of the model's log.
        options : RatingsOptions, optional
            The reading options as one object.
        **keywords
            The reading options, such as `user_column` and `item_column`.

        Returns
        -------
        pandas or Dask dataframe
            `user`, `item` and `score` for each row, in order. A dataframe keeps its index and the
            types of its ids, so `score` can be assigned to it. It is lazy if `pairs` is from Dask.

        Examples
        --------
        >>> import pandas as pd
        >>> likes = pd.DataFrame({"user": [1, 1, 2, 2], "item": [7, 8, 8, 9]})
        >>> scored = likes.assign(score=Recommender().fit(likes).rerank(likes)["score"])
        >>> list(scored)
        ['user', 'item', 'score']
        """
        return scores_frame(self._model, pairs, options, keywords)

    @as_private_as_inputs
    def save(self, location: Location, *, overwrite: bool = False) -> None:
        """Write a zarr store, which `load` and the commands such as `recommend` read.

        Parameters
        ----------
        location : path
            Where to write it. The store holds every user's ratings or events.
        overwrite : bool
            Whether to replace a store that is there.

        Examples
        --------
        >>> import pandas as pd
        >>> likes = pd.DataFrame({"user": [1, 1, 2, 2], "item": [7, 8, 8, 9]})
        >>> Recommender().fit(likes).save("model.zarr")
        """
        save_model(self._model, location, overwrite=overwrite)

    @classmethod
    @as_private_as_inputs
    def load(cls, location: Location) -> Self:
        """Read a saved model into memory.

        Parameters
        ----------
        location : path
            A store that `save` wrote, or the folder of a `run`.

        Returns
        -------
        Recommender
            Fitted, with the parameters and the types of ids that it was trained with.

        Examples
        --------
        >>> import pandas as pd
        >>> likes = pd.DataFrame({"user": [1, 1, 2, 2], "item": [7, 8, 8, 9]})
        >>> Recommender(random_state=7).fit(likes).save("seven.zarr")
        >>> Recommender.load("seven.zarr")
        Recommender(random_state=7)
        """
        model = open_model(location).in_memory()
        given = model.objective.as_given()
        every = given.every and duration_text(given.every)
        recommender = cls(given.by, given.relevant, given.seed, given.include_seen, every)
        recommender.model_ = model
        return recommender

    @property
    def _model(self) -> TrainedModel:
        if not hasattr(self, "model_"):
            raise _NotFittedError("This Recommender is not fitted. Call fit or load first.")
        return self.model_


def _with_values(
    ratings: Any, y: Any, options: IngestOptions
) -> tuple[pd.DataFrame, IngestOptions]:
    """The dataframe with `y` as a column, and options that take the ratings from that column."""
    if not is_frame(ratings) or options.read.rating_column or not is_list_like(y):
        raise InputError(
            "y gives a rating for each row of a dataframe, in place of rating_column. Pass "
            "anything else by its keyword, as in options= or rating_column=."
        )
    frame, y = computed(ratings=as_frame(ratings), y=as_frame(y))
    if len(values := as_numbers(y, "y")) != len(frame):
        raise InputError(
            f"ratings has {len(frame):,} rows but y has {len(values):,}: inconsistent numbers of "
            "samples. Give one value per row."
        )
    name = first_named([str(getattr(y, "name", ""))], VALUES) or "rating"
    return frame.assign(**{name: values}), *with_keywords({"rating_column": name}, options)
