"""An evaluation as tables in the terminal."""

from typing import TYPE_CHECKING

from dlsrank.cli.terminal import print_table, print_text

if TYPE_CHECKING:
    from dlsrank.evaluation.summary import Evaluation

_SLICE_COLUMNS = 6
_MOST_SIDE_BY_SIDE = 3  # rankings. With more, each gets a row
_OTHER_METRICS = ("map", "mrr", "precision", "recall")


def print_evaluation(result: "Evaluation") -> None:
    from dlsrank.evaluation.wording import remarks, slice_name, units

    if len(result.estimates) > _MOST_SIDE_BY_SIDE:
        _print_standings(result)
        return
    shown = [name for name, mean in result.means().items() if name != "auc" or mean >= 0]
    _print_means(result, shown)
    _print_tests(result)
    is_single = len(result.estimates) == 1
    columns = [
        (slice_name(value) + ("" if is_single else f": {ranking}"), figures, ranking)
        for value, figures in result.slices.items()
        for ranking in figures.estimates
    ]
    for start in range(0, len(columns), _SLICE_COLUMNS):
        part = columns[start : start + _SLICE_COLUMNS]
        sizes = [units(result), *(next(iter(figures.counts.values())) for _, figures, _ in part)]
        rows = (
            [name, *(figures.means(ranking)[name] for _, figures, ranking in part)]
            for name in shown
        )
        print_text("")
        print_table(["slice", *(name for name, _, _ in part)], [sizes, *rows])
    if result.worst:
        print_text("")
        print_table(
            [f"worst {units(result)} by {result.headline}", *result.estimates],
            [[group, *values.values()] for group, values in result.worst.items()],
        )
    print_text("\n".join(["", *remarks(result)]))


def _print_standings(result: "Evaluation") -> None:
    """A row for each ranking, the best first, with its test against the first that was given."""
    from dlsrank.evaluation.wording import remarks, slice_name, units
    from dlsrank.measures.conventions import merit
    from dlsrank.measures.uncertainty import holm

    (baseline, *others), metric = result.estimates, result.headline
    order = sorted(result.estimates, key=lambda name: -merit(metric, result.means(name)[metric]))
    kinds = {name.partition("@")[0]: name for name in reversed(result.means())}
    shown = [metric, *(kinds[kind] for kind in _OTHER_METRICS if kind in kinds)]
    rows: dict[str, list[object]] = {n: [n, *map(result.means(n).get, shown)] for n in order}
    columns = ["ranking", *shown]
    if result.differences:
        tests = [result.differences[baseline][name][metric] for name in others]
        columns += [f"{metric} - baseline", "95% interval", "p (corrected)", "wins", "losses"]
        rows[baseline] += [None, "the baseline", None, None, None]
        for name, test, p_value in zip(
            others, tests, holm([t.p_value for t in tests]), strict=True
        ):
            lead = 0 - test.mean, _interval(0 - test.high, 0 - test.low)
            rows[name] += [*lead, p_value, test.losses, test.wins]
    print_table(columns, rows.values())
    by_slice = {slice_name(value): part for value, part in result.slices.items()}
    sections = {
        f"{metric} by slice": {
            value: {name: part.means(name)[metric] for name in order}
            for value, part in by_slice.items()
        },
        f"worst {units(result)} by {metric}": result.worst,
    }
    for title, section in sections.items():
        for start in range(0, len(section), _SLICE_COLUMNS):
            part = list(section)[start : start + _SLICE_COLUMNS]
            print_text("")
            print_table([title, *part], [[n, *(section[key][n] for key in part)] for n in order])
    hint = (
        "The baseline is the first ranking given. --json has every metric, and every pair's test."
    )
    print_text("\n".join(["", *remarks(result, len(others)), hint]))


def _print_means(result: "Evaluation", shown: list[str]) -> None:
    intervals = any(
        figure.groups > 1 for row in result.estimates.values() for figure in row.values()
    )
    columns = ["metric"]
    rows: list[list[object]] = [[name] for name in shown]
    for ranking, estimates in result.estimates.items():
        columns += [ranking, "95% interval"] if intervals else [ranking]
        for row, name in zip(rows, shown, strict=True):
            mean, low, high, _ = estimates[name]
            row += [mean, _interval(low, high)] if intervals else [mean]
    print_table(columns, rows)


def _print_tests(result: "Evaluation") -> None:
    test = "p (paired t-test)" if len(result.estimates) == 2 else "p (corrected)"
    for ranking, others in result.differences.items():
        for other, tests in others.items():
            print_text("")
            print_table(
                ["metric", f"{ranking} - {other}", "95% interval", test, "wins", "ties", "losses"],
                [
                    (name, lead.mean, _interval(lead.low, lead.high), *lead[-4:])
                    for name, lead in tests.items()
                ],
            )


def _interval(low: float, high: float) -> str | None:
    return f"{low:.4f} to {high:.4f}" if low <= high else None
