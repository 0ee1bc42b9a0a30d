"""A recommender store of format 1. Its model is learned again from the histories in it."""

import json
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from dlsrank.cluster.dataset import Chunk, Dataset
from dlsrank.cluster.handover import IN_MEMORY
from dlsrank.hashing import text_keys
from dlsrank.progress import say, stage
from dlsrank.recommend.fitting.source import Source
from dlsrank.recommend.fitting.stages import fit_scorer
from dlsrank.recommend.model.model import METRICS, TrainedModel
from dlsrank.recommend.model.origin import Origin
from dlsrank.recommend.model.user_events import UserEvents
from dlsrank.recommend.objective import Objective
from dlsrank.storage import paths
from dlsrank.storage.events import CodedRatings, RatingsChunk
from dlsrank.storage.parts import Part
from dlsrank.storage.ratings import RatingsSummary, chunk_name, with_nulls
from dlsrank.storage.store import Store
from dlsrank.storage.workspace import scratch


def learned_again(store: Store) -> TrainedModel:
    """With the same users, ratings, catalogue and rules. The store itself is left as it is."""
    say(
        f"{store.url} was written by dlsrank 0.1, so its model is learned again from its ratings. "
        "To do that only once, repeat `dlsrank run`, or use Recommender.load(old).save(new)."
    )
    attributes, parts = store.attributes, store.parts
    texts = parts["catalogue"].read()
    names = [name for name in ("item", "title", "imdb") if name in texts]
    catalogue = pa.table({n: with_nulls(texts[n]) for n in names})
    user_ids, first_users = (
        pa.array(parts["index"].array("user_ids"), pa.string()),
        attributes["first_users"],
    )
    chunks = [
        _events(parts[chunk_name(index)], first, user_ids[first:stop])
        for index, (first, stop) in enumerate(pairwise(first_users))
    ]
    objective, ratings = _aim(store), np.concatenate([chunk.ratings for chunk in chunks])
    least_liked = objective.least_liked(ratings.min(), ratings.max(), ratings.mean(), summed=False)
    loaders = [IN_MEMORY(chunk) for chunk in chunks]
    events = Dataset.from_chunks(map(Chunk, loaders, (len(chunk.items) for chunk in chunks)))
    counts = np.concatenate([chunk.counts for chunk in chunks])
    with scratch() as folder, stage("Learning again"):
        scorer = fit_scorer(
            Source.of(events, False, counts, catalogue, least_liked), objective, folder
        )
    is_implicit, is_timed = bool((ratings == 1).all()), chunks[0].times is not None
    log = RatingsSummary("", {}, len(ratings), implicit=is_implicit, has_times=is_timed)
    return TrainedModel(
        *(scorer, catalogue, parts["index"].array("allowed")[:-1], user_ids),
        *(UserEvents(first_users, loaders, summed=False), least_liked, Origin(log, len(catalogue))),
        figures=attributes["figures"],
    )


def _events(part: Part, first_user: int, user_ids: pa.Array) -> RatingsChunk:
    """Format 1 kept the order of a history but not its times, so places stand in for them."""
    arrays = part.read()
    counts = np.diff(arrays["offsets"])
    users = np.arange(first_user, first_user + len(counts)).repeat(counts)
    places = np.arange(len(users)) - arrays["offsets"][1:].repeat(counts)
    rows = CodedRatings(
        users, arrays["items"], arrays["ratings"], places if arrays["timed"].all() else None
    )
    return rows.ordered(summed=False).as_chunk(first_user, text_keys(user_ids))


def _aim(store: Store) -> Objective:
    """Format 1 has no settings: the seed is in a ranker, and the rest in metrics.json."""
    trained: list[Any] = [own["correction"] for own in store.attributes["rankers"].values()]
    objective = Objective(seed=next((own["settings"]["seed"] for own in trained if own), 0))
    figures = store.attributes["figures"]
    try:
        run = json.loads(paths.read_bytes(f"{paths.parent(store.url)}/{METRICS}"))
        # The file may be of a later run that failed, or of another model altogether.
        if not figures or run["unmet"] or any(run[name] != figures[name] for name in figures):
            return objective
        spread = (run["data"][name] for name in ("minimum", "maximum", "mean"))
        usual = objective.least_liked(*spread, summed=False)  # type: ignore[misc]
        by, relevant = run["holdout"]["by"], run["holdout"]["relevant"]
    except (OSError, ValueError, LookupError, TypeError):
        return objective
    return Objective(by, None if relevant == usual else relevant, objective.seed)
