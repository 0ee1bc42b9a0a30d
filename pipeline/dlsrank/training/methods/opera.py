"""Learning from a stream with OPERA. How the rows are cut into batches never matters."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from dlsrank.arrays import Array, Floats
from dlsrank.datasets.table import Table
from dlsrank.errors import ConvergenceError, InputError
from dlsrank.rows import Rows
from dlsrank.solvers.opera import BudgetStream, ExactStream
from dlsrank.solvers.whitening import Whitening
from dlsrank.training.inputs.column_stats import ColumnStats
from dlsrank.training.inputs.columns import ID_NAME, Columns
from dlsrank.training.inputs.preprocessing import Preprocessing, learn_preprocessing
from dlsrank.training.model import Model
from dlsrank.training.settings import AUTO, Settings
from dlsrank.training.tuning.contest import untuned_kernel

OPENING_ROWS = 500
_AUTO_CENTERS = 500
_MOST_EXACT_POINTS = 10_000
_BLOCK_ROWS = 2048
_ROWS_FOR_NAMED_IDS = 20
_MOST_NEW_TEXTS, _MOST_NEW_TEXTS_ALONE = 0.5, 0.1  # shares of the rows
_DIVERGED = 1e6  # times the labels' range


class Schedule(NamedTuple):
    """The steps for the rows t, counted from 1. See `solvers.opera` for `relative`."""

    steps: Callable[[Floats], Floats]
    relative: bool


@dataclass(frozen=True)
class Stream:
    """The learner's state. It is exact until the centres are full, and then keeps them fixed.

    The scaling and the bandwidth come from the opening rows. Until those have all come, they are
    kept, and each batch starts the stream again.
    """

    model: Model
    state: ExactStream | BudgetStream
    opening: Floats  # features, then the label
    whitening: Whitening | None = None

    @classmethod
    def of(
        cls,
        opening: Floats,
        source: Table | Model,
        details: dict[str, Any],
        asked: Settings,
        schedule: Schedule,
    ) -> "Stream":
        """`source` names the features, and says which are texts. The model keeps `details`."""
        features, labels = opening[:, :-1], opening[:, -1]
        names, texts = list(source.feature_names), list(source.categorical)
        preprocessing = _preprocessing(features, ColumnStats.of(features, texts, names), asked)
        points = preprocessing.points(features)
        settings = replace(asked, kernel=untuned_kernel(asked, points))
        state = ExactStream.empty(points.shape[1])
        counts = {"rows": 0, "width": features.shape[1], "origin": labels[0].item(), "range": 0.0}
        model = Model(settings, preprocessing, *state[:2], [], True, names, texts, details | counts)
        kept = opening if len(opening) < OPENING_ROWS else opening[:0]
        return cls(model, state, kept)._advanced(Rows(features, labels), schedule)

    @classmethod
    def resumed(cls, model: Model) -> "Stream":
        arrays = dict(model.extras)
        if "opening" not in arrays:
            raise InputError("This model was not saved by Opera, so it has no stream to continue.")
        opening = arrays.pop("opening")
        arrays = {name: arrays[name] for name in arrays.keys() - {"first", "new_texts"}}
        if "spanned" not in arrays:
            return cls(model, ExactStream(**arrays), opening)
        whitening = Whitening(model.kernel, arrays.pop("spanned"))
        return cls(model, BudgetStream(**arrays), opening, whitening)

    def after(self, rows: Rows, asked: Settings, schedule: Schedule) -> "Stream":
        if not len(self.opening):
            return self._advanced(rows, schedule)
        room = OPENING_ROWS - len(self.opening)
        opening = np.concatenate([self.opening, as_opening(rows.take(slice(room)))])
        restarted = Stream.of(opening, self.model, self.model.details, asked, schedule)
        return restarted._advanced(rows.take(slice(room, None)), schedule)

    def _advanced(self, rows: Rows, schedule: Schedule) -> "Stream":
        stream, done = self, 0
        while done < rows.size:
            before = stream.model.details["rows"]
            stream = stream._learned(rows.take(slice(done, done + _BLOCK_ROWS)), schedule)
            done += stream.model.details["rows"] - before
        return stream

    def _learned(self, rows: Rows, schedule: Schedule) -> "Stream":
        """These rows, or as many of them as the exact form has room for."""
        model, state, whitening, seen = self.model, self.state, self.whitening, self.model.details
        steps = schedule.steps(seen["rows"] + 1.0 + np.arange(rows.size))
        labels = rows.labels.astype(np.float64) - seen["origin"]
        batch = (model.preprocessing.points(rows.features), labels, steps, schedule.relative)
        extras: dict[str, Array] = {"opening": self.opening}
        if isinstance(state, BudgetStream) and whitening is not None:
            state, errors = state.learn(whitening, *batch)
            extras["spanned"] = model.extras["spanned"]
        elif isinstance(state, ExactStream):
            state, errors = state.learn(model.kernel, *batch, _most_points(model.settings))
            if len(errors) < rows.size:
                whitening, extras["spanned"] = _fixed_basis(model, state.points), state.points
                state = BudgetStream.of(state, whitening)
        extras |= _check_learnable(model, rows.features[: len(errors)])
        extent = max(seen["range"], float(np.abs(labels).max()))
        if not (np.abs(errors) <= _DIVERGED * extent).all():
            raise ConvergenceError(
                f"The steps are too large: Opera diverged by row {seen['rows'] + len(errors):,}. "
                "Lower step_size, or leave it as 'auto'."
            )
        centers, coefficients = state[:2]
        if whitening is not None:
            centers, coefficients = whitening.basis.centers, whitening.coefficients(state[0])
        model = replace(
            model,
            centers=centers,
            coefficients=coefficients,
            history=_recorded(model.history, seen["rows"], errors),
            details=seen | {"rows": seen["rows"] + len(errors), "range": extent},
            extras=extras | state._asdict(),
        )
        return Stream(model, state, self.opening, whitening)


def as_opening(rows: Rows) -> Floats:
    return np.column_stack([rows.features, rows.labels]).astype(np.float64)


def check_first_batch(columns: Columns, rows: int) -> None:
    """A few rows cannot tell an id from a feature whose values have yet to repeat."""
    for name in columns.id_like:
        if rows < (_ROWS_FOR_NAMED_IDS if ID_NAME.fullmatch(name) else OPENING_ROWS):
            raise InputError(
                f"The first batch has {rows} rows, too few to tell whether {name} is an id or a "
                f"feature. Drop the column if it is an id, or begin with {OPENING_ROWS} rows."
            )


def _check_learnable(model: Model, features: Floats) -> dict[str, Array]:
    """Refuse values that the preprocessing would drop. Returns the state of this check."""
    known, before = model.preprocessing, model.details["rows"]
    if not len(features):
        return {name: model.extras[name] for name in model.extras.keys() & {"first", "new_texts"}}
    first = model.extras.get("first", features[0].astype(np.float64))
    new_texts = np.array(model.extras.get("new_texts", np.zeros(len(first))))

    def refuse(bad: Array, column: int, cause: str, remedy: str) -> None:
        if bad.any():
            name = model.feature_names[column] if model.feature_names else column + 1
            raise InputError(
                f"Row {before + bad.argmax() + 1:,} of the stream: feature {name} {cause} the "
                f"first {OPENING_ROWS} rows, which fix what Opera can see. Start again with "
                f"{remedy} among those, drop the column, or use Ranker."
            )

    for column in np.setdiff1d(np.arange(len(first)), [*known.numeric, *known.category_columns]):
        values = features[:, column]
        differs = ~np.isnan(values) if np.isnan(first[column]) else values != first[column]
        refuse(differs, column, "varies, but was constant in", "its other values")
    allowed = _MOST_NEW_TEXTS_ALONE if len(first) == 1 else _MOST_NEW_TEXTS
    for column in np.setdiff1d(known.category_columns, known.numeric):
        new = ~np.isin(features[:, column], known.category_keys[known.category_columns == column])
        counts = new_texts[column] + np.cumsum(new)
        too_many = counts > allowed * (before + 1 + np.arange(len(new)))
        refuse(too_many, column, "too often has texts that are not in", "its usual texts")
        new_texts[column] = counts[-1]
    return {"first": first, "new_texts": new_texts}


def _preprocessing(features: Floats, stats: ColumnStats, asked: Settings) -> Preprocessing:
    """Rows that are all alike have nothing to be scaled by, and teach nothing yet."""
    if (stats.lowest < stats.highest).any():
        return learn_preprocessing(features, stats, asked.scale == AUTO)
    if len(features) == OPENING_ROWS and asked.scale == AUTO:
        raise InputError(
            f"The first {OPENING_ROWS} rows are all alike, so the features cannot be scaled by "
            "them. Shuffle the rows, or pass scale=None."
        )
    features = np.nan_to_num(features)
    return learn_preprocessing(features, ColumnStats.of(features, (), ()), scale=False)


def _most_points(settings: Settings) -> int:
    counts = {AUTO: _AUTO_CENTERS, "all": _MOST_EXACT_POINTS}
    return counts.get(str(settings.centers)) or int(settings.centers)


def _fixed_basis(model: Model, points: Floats) -> Whitening:
    if model.settings.centers == "all":
        raise InputError(
            f"The exact form takes up to {_MOST_EXACT_POINTS:,} distinct rows, since row t costs "
            "t² operations. Give centers a count, like 500."
        )
    return Whitening(model.kernel, points)


def _recorded(history: list[dict[str, Any]], before: int, errors: Floats) -> list[dict[str, Any]]:
    """A row for each doubling of the stream, with the mean squared error of its rows."""
    history = list(history)
    while len(errors):
        start = 2 ** math.floor(math.log2(before + 1)) - 1
        taken, errors = np.split(errors, [2 * start + 1 - before])
        earlier = history.pop()["error"] * (before - start) if before > start else 0.0
        before += len(taken)
        history.append({"rows": before, "error": float(earlier + taken @ taken) / (before - start)})
    return history
