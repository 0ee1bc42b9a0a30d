"""The page of an evaluation: one or more rankings, side by side."""

from collections.abc import Sequence

from dlsrank.errors import InputError
from dlsrank.evaluation import wording
from dlsrank.evaluation.summary import Evaluation, PairedTest, as_dicts
from dlsrank.measures.conventions import merit
from dlsrank.measures.uncertainty import CONFIDENCE
from dlsrank.report import figures
from dlsrank.report.charts import defined, interval_bars
from dlsrank.report.figures import Cell, Grid, Outcome, title, value_cell
from dlsrank.report.rendering import render
from dlsrank.storage import claims, paths
from dlsrank.storage.paths import Location
from dlsrank.storage.privacy import as_private_as_inputs

_SIGNATURE = b'<meta name="generator" content="dlsrank evaluate">'


@as_private_as_inputs
def write_report(result: Evaluation, report: Location, *, overwrite: bool = False) -> None:
    """Write an evaluation as one page that needs no network, as `evaluate --report` does.

    Parameters
    ----------
    result : Evaluation
        What `evaluate` or `evaluate_lists` returned.
    report : path or URL
        An .html file.
    overwrite : bool
        Whether to replace an earlier page of this kind.

    Examples
    --------
    >>> import dlsrank, pandas as pd
    >>> rows = pd.DataFrame({"label": [2, 1, 0], "score": [0.9, 0.1, 0.4]})
    >>> dlsrank.write_report(dlsrank.evaluate(rows), "scores.html")
    """
    check_page(report, overwrite)
    with claims.replacing(report) as temporary:
        paths.write_bytes(temporary, render_comparison(result).encode())


def check_page(report: Location, overwrite: bool) -> None:
    """Refuse the file before the work starts, rather than after it."""
    if not str(report).lower().endswith((".html", ".htm")):
        raise InputError(f"{report} is to hold a page, so its name must end in .html.")
    paths.check_writable(report)
    if not paths.exists(report):
        return
    if not paths.is_file(report) or _SIGNATURE not in paths.read_bytes(report, start=0, end=1000):
        raise InputError(
            f"{report} was not written by this command, so it is never replaced. "
            "Remove it, or choose another --report."
        )
    if not overwrite:
        raise InputError(f"{report} already exists. Pass --overwrite to replace it.")


def render_comparison(result: Evaluation) -> str:
    estimates, headline = as_dicts(result.estimates), result.headline
    names = (
        n for n in result.means() if any(defined(row[n]["mean"]) for row in estimates.values())
    )
    metrics = sorted(figures.in_order(names), key=lambda name: name != headline)
    leading = {ranking: row[headline] for ranking, row in estimates.items()}
    outcome, verdict = _verdict(result)
    return render(
        "comparison.html",
        {"outcome": outcome, "verdict": verdict, "headline": title(headline)},
        units=wording.units(result),
        means=Grid(["", *map(title, metrics)], figures.method_rows(estimates, metrics)),
        intervals=interval_bars(leading),
        tests={
            (ranking, other): _tests(tests, metrics, result.means(ranking))
            for ranking, others in result.differences.items()
            for other, tests in others.items()
        },
        slices=_slices(result, metrics) if result.slices else None,
        worst=_worst(result) if result.worst else None,
        remarks=wording.remarks(result),
        meanings=figures.meanings(metrics),
    )


def _verdict(result: Evaluation) -> tuple[Outcome, str]:
    """Whether the best ranking is clearly ahead of all others. The colour is the first one's."""
    metric, first = result.headline, next(iter(result.estimates))
    means = {name: mean for name in result.estimates if defined(mean := result.means(name)[metric])}
    if not means:
        return "level", f"{title(metric)} is undefined."
    best, *others = sorted(means, key=lambda name: -merit(metric, means[name]))
    if not figures.beats_chance(metric, means[best]):
        lead = "No ranking is" if others else f"{best} is no"
        figure = f"{title(metric)} is {means[best]:.3f}{' at best' * bool(others)}."
        return "worse", f"{lead} better than chance. {figure}"
    if not others:
        return "level", f"{title(metric)} is {means[best]:.3f}."
    level = [other for other in others if _lead(result, best, other) != "better"]
    rival = (level or others)[0]
    scores = f"{title(metric)} is {means[best]:.3f}, against {means[rival]:.3f} for {rival}."
    if not result.differences:
        return "level", f"{best} is ahead, but without groups there is no test. {scores}"
    if level:
        return "level", f"{best} is not clearly better than {rival}. {scores}"
    beaten = "all the others" if len(others) > 1 else rival
    return "better" if best == first else "worse", f"{best} beats {beaten}. {scores}"


def _lead(result: Evaluation, ranking: str, other: str) -> Outcome:
    for pair, sign in ((ranking, other), 1), ((other, ranking), -1):
        if tests := result.differences.get(pair[0], {}).get(pair[1]):
            test = tests[result.headline]
            return _outcome(result.headline, test._replace(mean=sign * test.mean))
    return "level"


def _outcome(metric: str, test: PairedTest) -> Outcome:
    if not test.p_adjusted < 1 - CONFIDENCE:
        return "level"
    return "better" if merit(metric, test.mean) > 0 else "worse"


def _tests(tests: dict[str, PairedTest], metrics: Sequence[str], means: dict[str, float]) -> Grid:
    def shown(name: str) -> Outcome:
        judged = _outcome(name, tests[name])
        return judged if judged != "better" or figures.beats_chance(name, means[name]) else "level"

    rows = [
        [
            Cell(title(name)),
            figures.difference_cell(test._asdict(), shown(name)),
            Cell("< 0.001") if test.p_adjusted < 0.001 else value_cell(test.p_adjusted),
            *(value_cell(count, ",d") for count in (test.wins, test.ties, test.losses)),
        ]
        for name in metrics
        if (test := tests.get(name))
    ]
    return Grid(["", "Difference", "p", "Wins", "Ties", "Losses"], rows)


def _slices(result: Evaluation, metrics: Sequence[str]) -> Grid:
    """The first ranking's worst slice comes first."""

    def merit_of(value: str) -> tuple[bool, float]:
        mean = result.slices[value][result.headline]
        return not defined(mean), merit(result.headline, mean)

    rows = []
    for value in sorted(result.slices, key=merit_of):
        part = result.slices[value]
        size = value_cell(next(iter(part.counts.values())), ",d")
        for ranking, *cells in figures.method_rows(as_dicts(part.estimates), metrics):
            name = Cell(wording.slice_name(value), ranking.text if len(part.estimates) > 1 else "")
            rows.append([name, size, *cells])
    return Grid(["", wording.units(result).capitalize(), *map(title, metrics)], rows)


def _worst(result: Evaluation) -> Grid:
    rows = [[Cell(group), *map(value_cell, row.values())] for group, row in result.worst.items()]
    return Grid(["", *result.estimates], rows)
