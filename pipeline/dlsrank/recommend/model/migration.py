"""Recommender stores of earlier formats. They are converted as they open, and never changed."""

import json
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from dlsrank.arrays import Array
from dlsrank.hashing import text_keys
from dlsrank.progress import say, stage
from dlsrank.recommend.model.model import METRICS, Trained, TrainedModel
from dlsrank.recommend.objective import Objective
from dlsrank.recommend.signals.protocol import ItemStats
from dlsrank.storage import paths
from dlsrank.storage.events import CodedRatings, RatingsChunk
from dlsrank.storage.parts import Part, PartTarget
from dlsrank.storage.ratings import Layout, RatingsStore, RatingsSummary
from dlsrank.storage.ratings_arrays import (
    catalogue_arrays,
    chunk_arrays,
    chunk_name,
    read_rows,
    with_nulls,
)
from dlsrank.storage.ratings_summary import old_schema
from dlsrank.storage.store import Store
from dlsrank.storage.workspace import scratch

_RENAMED = {"aim": "objective", "reading": "encoder", "appeal": "mean_gains"}  # in `facts`


def as_format_3(store: Store) -> Store:
    """Format 2 kept events in a layout of its own. Its chunks are still read where they lie."""
    old, records = store.attributes, dict(store.attributes["records"])
    origin, facts = records.pop("origin"), records.pop("facts")
    current = store.current_parts
    batches = [store.parts[name] for name in sorted(store.parts) if name.startswith("added")]
    records["stats"] = {_RENAMED.get(name, name): value for name, value in facts.items()}
    objective = facts["aim"] | {"every": None, "chosen": []}
    records["stats"] |= ItemStats._field_defaults | {"objective": objective}
    for ranker in "lists", "ratings":
        records[ranker] = records[ranker] | {"linear": None}
    if "signal-local_ridge" in records:
        records["signal-local_ridge"] = {"in_blocks": False}
    stats = {
        "-".join(_RENAMED.get(word, word) for word in name.split("-")): values
        for name, values in current["facts"].read().items()
    }
    users = np.concatenate([part.array("user_ids") for part in (current["users"], *batches)])
    items = current["catalogue"].array("column-0")
    added = [_added_events(part, number) for number, part in enumerate(batches)]
    id_parts = _id_parts(users, items)
    made = [PartTarget("stats").write(stats), *id_parts, *added]
    if taste := current.get("signal-taste"):
        places = np.arange(len(stats["counts"]), dtype=np.int32)
        made.append(PartTarget("signal-taste").write(taste.read() | {"places": places}))
    parts = {name: current[name] for name in (*records.keys() - {"stats"}, "allowed", "catalogue")}
    parts |= {name: part for name, part in current.items() if name.startswith("chunk")}
    *firsts, n_trained = old["first_users"]
    chunks = {part.name: list(range(len(firsts))) for part in added}
    digests = [_digest(part, *id_parts) for part in batches]
    layout = Layout([*firsts, len(users)], old["catalogue"], [*origin["batches"], *digests], chunks)
    low, high = stats["encoder-scale-ratings"][[0, -1]].tolist()
    summary = RatingsSummary(**origin["log"] | {"minimum": low, "maximum": high})
    latest = facts["last_time"] if summary.has_times else None
    schema = old_schema(summary, origin["reading"], origin["min_rating"], latest)
    since = sum(len(part.array("users")) for part in added)
    trained = Trained(summary.events, n_trained, origin["items"], since, origin["top"])
    summary = replace(summary, schema=schema, items=len(items), repeats=summary.repeats + since)
    log = RatingsStore(store.url, replace(layout, tallied=False), summary, [])
    attributes = old | {"records": records, "trained": trained._asdict(), "log": log.attributes}
    return replace(store, attributes=attributes, parts=parts | {part.name: part for part in made})


def _id_parts(users: Array, items: Array) -> list[Part]:
    return [
        PartTarget(f"{role}s").write({f"{role}_ids": ids, "keys": text_keys(ids)})
        for role, ids in (("user", users), ("item", items))
    ]


def _added_events(part: Part, number: int) -> Part:
    columns = set(part.names) & set(CodedRatings._fields)
    return PartTarget(f"events-{number:06d}").write(part.read(*columns))


def _digest(batch: Part, users: Part, items: Part) -> str:
    """Format 2 knew a batch by its codes, and format 3 by its ids."""
    rows = read_rows(batch)
    return f"{rows.digest(users.array('keys'), items.array('keys')):016x}"


def learned_again(store: Store) -> TrainedModel:
    """A model of format 1, learned again from its users, ratings, catalogue and rules."""
    from dlsrank.recommend.fitting.source import Source  # these import Dask, which is slow
    from dlsrank.recommend.training import learned_model

    say(
        f"{store.url} was written by dlsrank 0.1, so its model is learned again from its ratings. "
        "To do that only once, repeat `dlsrank run`, or use Recommender.load(old).save(new)."
    )
    texts, index = store.parts["catalogue"].read(), store.parts["index"].read()
    names: list[str] = [name for name in ("item", "title", "imdb") if name in texts]
    catalogue = pa.table({name: with_nulls(texts[name]) for name in names})
    parts = [*_id_parts(index["user_ids"], texts["item"])]
    parts.append(PartTarget("catalogue").write(catalogue_arrays(catalogue)))
    user_ids = pa.array(index["user_ids"], pa.string())
    first_users = store.attributes["first_users"]
    for number, (first, stop) in enumerate(pairwise(first_users)):
        events = _events(store.parts[chunk_name(number)], first, ids := user_ids[first:stop])
        parts.append(PartTarget(chunk_name(number)).write(chunk_arrays(events, ids)))
    ratings = np.concatenate([part.array("ratings") for part in parts[3:]])
    summary = RatingsSummary(
        *("", {}, len(ratings), len(user_ids), len(catalogue)),
        implicit=bool((ratings == 1).all()),
        has_times=events.times is not None,
    )
    log = RatingsStore(store.url, Layout(first_users, names, tallied=False), summary, parts)
    log = log.changed(log.summary)
    source = Source.of_store(log, objective := _objective(store))
    with scratch() as folder, stage("Learning again"):
        model = learned_model(log, source, objective, folder)
    return replace(model, allowed=index["allowed"][:-1], figures=store.attributes["figures"])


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


def _objective(store: Store) -> Objective:
    """Format 1 has no settings: the seed is in a ranker, and the rest in metrics.json."""
    trained: list[Any] = [ranker["correction"] for ranker in store.attributes["rankers"].values()]
    objective = Objective(seed=next((fit["settings"]["seed"] for fit in trained if fit), 0))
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
