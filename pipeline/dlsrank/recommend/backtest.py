"""`backtest`: a log replayed period by period, with every method judged on what came next."""

import json
import math
import operator
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import pyarrow as pa

from dlsrank.cluster.checks import check_shared
from dlsrank.datasets.ingest import fingerprint
from dlsrank.datasets.log.dated import DatedLog
from dlsrank.datasets.options import IngestOptions, epoch_seconds
from dlsrank.errors import InputError
from dlsrank.keywords import BacktestKeywords, with_keywords
from dlsrank.measures.conventions import list_names
from dlsrank.progress import muted, say, stage, timed_stages
from dlsrank.recommend.fitting.defaults import checked_objective
from dlsrank.recommend.job import allowed_items, means_of, without_nan
from dlsrank.recommend.measuring import overview
from dlsrank.recommend.measuring.answers import Answers, Ids, Question
from dlsrank.recommend.measuring.breakdowns import NDCG, OURS, TOP
from dlsrank.recommend.measuring.feature_table import FEATURES, FeatureTable
from dlsrank.recommend.measuring.held_out import HeldOut
from dlsrank.recommend.measuring.replay import Replay, period_means, training_folder
from dlsrank.recommend.measuring.rivals import Rival, Rivals, check_rivals
from dlsrank.recommend.measuring.schedule import MOST_PERIODS, WEEK, Extent, Timetable, iso
from dlsrank.recommend.measuring.scorecard import Scorecard
from dlsrank.recommend.model.model import METRICS, REPORT
from dlsrank.recommend.objective import Objective
from dlsrank.recommend.options import BacktestOptions
from dlsrank.recommend.periods import duration_seconds, duration_text
from dlsrank.recommend.serving.rules import Rules, check_top
from dlsrank.report.backtest import render_backtest
from dlsrank.storage import paths
from dlsrank.storage.files import table_writer
from dlsrank.storage.folders import output_folder
from dlsrank.storage.paths import Location
from dlsrank.storage.privacy import as_private_as_inputs
from dlsrank.storage.ratings import RatingsStore
from dlsrank.storage.workspace import Workspace

JUDGED = "lists.parquet"
_JUDGED = pa.schema(
    {
        "period": pa.timestamp("us"),
        **{"user": pa.string(), "item": pa.string(), "rank": pa.int64(), "fallback": pa.bool_()},
    }
)
_MOST_SHARE = 0.5  # of the events, that a replay covers by default


@as_private_as_inputs
def backtest(
    events: Any,
    out: Location,
    options: IngestOptions | None = None,
    *,
    rivals: Mapping[str, Rival] | None = None,
    overwrite: bool = False,
    **keywords: Unpack[BacktestKeywords],
) -> dict[str, Any]:
    """Replay a log as a nightly job would have lived it, as `dlsrank backtest` does.

    Each period's lists are made from earlier events alone, and judged on that period's events.

    Parameters
    ----------
    events : path or dataframe
        A log with times, in any form that `run` takes.
    out : path
        The folder for the figures, the report and the lists that were judged.
    options : IngestOptions, optional
        The reading options and filters as one object.
    rivals : dict, optional
        Other recommenders by name, each a function ``(past, users, top)``. `past` is a pandas
        dataframe of all earlier events, oldest first, with `user`, `item`, `time` and any `rating`.
        Ids have your dataframe's types, or from a file are text. Times are in UTC, or numbers if
        the log's are not dates. The function returns `top` items for each of the `users`, who
        include visitors: as a dataframe of `user` and `item`, in order or with a `rank` or a
        `score`, as a dict of lists by user, or as a list for each user.
    overwrite : bool
        Whether to replace an earlier backtest's results.
    **keywords
        The command's options: `start`, `periods`, `every`, `train_every`, `top`, `by`, `relevant`,
        `include_seen`, `exclude_items`, `only_items`, `max_per` and `seed`, and those that read and
        filter events, such as `user_column`. With ``features=True`` it also writes
        features.parquet, a table for training your own ranker.

    Returns
    -------
    dict
        What is saved as metrics.json. Each figure, such as "ndcg@10", is a key.

    Examples
    --------
    >>> import pandas as pd
    >>> days = pd.date_range("2024-01-01", periods=6).repeat(2)
    >>> log = pd.DataFrame({"user": [1, 2] * 6, "item": [*range(1, 12), 3], "time": days})
    >>> three = {"three": lambda past, users, top: {user: [3] for user in users}}
    >>> found = backtest(log, "replay", start="2024-01-05", every="1d", rivals=three)
    >>> found["replay"]["lists"], found["methods"]["three"]["ndcg@10"]["mean"]
    (4, 0.25)
    """
    asked, options = with_keywords(keywords, BacktestOptions(), options or IngestOptions())
    check_top(asked.top)
    check_rivals(rivals := {} if rivals is None else rivals)
    asked = _checked(asked)
    objective = Objective(asked.by, asked.relevant, asked.seed, asked.include_seen)
    rules = Rules.of(asked.exclude_items, asked.only_items, asked.max_per)
    # Rivals are no part of it: a function cannot be recognised, so they are always called again.
    timing = asked.start, asked.periods, asked.every, asked.train_every
    identity = [fingerprint(events, options), objective, timing, asked.top, rules.texts()]
    names = METRICS, REPORT, JUDGED, *[FEATURES] * asked.features
    with (
        output_folder(out, "backtest", names, overwrite=overwrite, identity=identity) as folder,
        timed_stages() as seconds,
    ):
        check_shared((work := folder.workspace).root)
        log = DatedLog.of(events, options, work)
        whole = log.whole
        allowed_items(whole, rules)  # this only refuses bad rules, before the long work
        every = duration_seconds(asked.every, "--every")
        timed = replace(objective, every=every) if objective.by == "date" else objective
        chosen = checked_objective(timed, whole).every
        schedule = _schedule(log, asked, every or chosen or _usual_period(whole), work)
        if objective.by in ("auto", "date") or (objective.by == "random" and asked.include_seen):
            objective = replace(objective, by="date", every=schedule.every)
        metrics = [*list_names([TOP, asked.top]), f"coverage@{TOP}"]
        replay = Replay(log, schedule, objective, rules, Question(metrics, asked.top), work)
        others = Rivals(rivals, log, asked.top) if rivals else None
        card, table = Scorecard(metrics, details=False), FeatureTable(replay)
        with table_writer(folder.staged(JUDGED), _JUDGED) as write:
            for start, (held, answers) in zip(schedule.bounds.tolist(), replay, strict=False):
                with muted(), stage("Rivals" if others else "Measuring"):
                    lists = others.lists(start, held.users, answers.listable) if others else {}
                with muted(), stage("Measuring"):
                    card.add(held, answers, lists)
                    write(_judged(start, held, answers, replay.ids))
                if asked.features:
                    with muted(), stage("Features"):
                        table.add(held)
                say(_progress(start, card, schedule))
        if asked.features:
            with stage("Features"):
                table.write(folder.staged(FEATURES))
        sections = card.sections() | replay.sections(card)
        result = means_of(sections["methods"][OURS]) | {"data": overview.data_shape(whole)}
        result = dict(without_nan(result | sections | {"seconds": seconds}))
        paths.write_bytes(folder.staged(METRICS), json.dumps(result, indent=2).encode())
        paths.write_bytes(folder.staged(REPORT), render_backtest(result).encode())
    return result


def _checked(asked: BacktestOptions) -> BacktestOptions:
    """With its times in seconds."""
    periods = asked.periods
    if periods is not None and not (hasattr(periods, "__index__") and periods >= 1):
        raise InputError(f"--periods must be a whole number from 1, not {periods!r}.")
    return replace(
        asked,
        start=epoch_seconds(asked.start, "--start"),
        periods=periods and operator.index(periods),
        every=duration_seconds(asked.every, "--every"),
        train_every=duration_seconds(asked.train_every, "--train-every"),
    )


def _schedule(log: DatedLog, asked: Any, every: float, work: Workspace) -> Timetable:
    """Given a start, the length of a period is chosen from the events before it."""
    start, whole = asked.start, log.whole
    extent = Extent.of(whole, every)
    if not len(times := extent.timeline.times):
        raise InputError(f"No event of {whole.recorded.source} has both a time and a value.")
    if start is not None:
        if not extent.first < start < extent.end:
            raise InputError(
                f"--start must lie within the log, which runs from {iso(times[0])[:10]} to "
                f"{iso(times[-1])[:10]}, so that there are events on both sides of {iso(start)}."
            )
        if not asked.every:
            past = log.before(np.array([start]), 0, training_folder(work, 0))
            extent = Extent.of(whole, _usual_period(past))
        most = max(1, math.ceil((extent.end - start) / extent.every))
    else:
        most = math.ceil((extent.end - times[0]) / extent.every) - 1
    every, periods = extent.every, asked.periods
    if periods is None:
        periods = MOST_PERIODS if start is not None else max(1, extent.periods_within(_MOST_SHARE))
    elif start is None and periods > most > 0:
        raise InputError(
            f"--periods can be at most {most:,}, so that the log has a period of "
            f"{duration_text(every)} left to train on."
        )
    elif periods > most > 0:
        say(f"The log ends after {most:,} of the {periods:,} periods.")
    turn = (asked.train_every or WEEK * every) / every
    if turn < 1 or not math.isclose(turn, round(turn)):
        raise InputError(
            f"--train-every must be a whole number of periods, and {duration_text(turn * every)} "
            f"is not a multiple of {duration_text(every)}. Change it, or --every."
        )
    periods = min(periods, max(most, 1))
    start = extent.last(periods).start if start is None else start
    schedule = Timetable(start, every, periods, round(turn))
    if not most or not extent.returning(schedule).any():
        raise InputError(
            f"There is nothing to judge: no user has an event from {iso(start)} to "
            f"{iso(schedule.bounds[-1])} and also one in an earlier period of "
            f"{duration_text(every)}. Try another --start or a shorter --every."
        )
    return schedule


def _usual_period(store: RatingsStore) -> float:
    return checked_objective(Objective("date"), store).every or math.nan


def _judged(start: float, held: HeldOut, answers: Answers, ids: Ids) -> pa.Table:
    users = np.flatnonzero(held.liked(answers.least_liked).counts)
    lists = answers.lists.as_dict()[OURS].rows(users)
    users, items = lists.repeated(users), pa.array(lists.items, mask=lists.items < 0)
    columns = (
        np.full(len(users), round(start * 1e6)),
        ids.users.take(held.users[users]),
        ids.items.take(items),
        lists.places + 1,
        ~answers.known[users],
    )
    return pa.table(dict(zip(_JUDGED.names, columns, strict=True)))


def _progress(start: float, card: Scorecard, schedule: Timetable) -> str:
    lists = card.periods[-1]
    mean = period_means(lists)[OURS][NDCG]
    return (
        f"Period {len(card.periods)} of {schedule.periods}, {iso(start)}: "
        f"{lists.n_users():,} users judged{'' if mean is None else f', NDCG@{TOP} {mean:.3f}'}"
    )
