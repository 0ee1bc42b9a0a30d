"""The commands run and backtest."""

from dataclasses import replace
from typing import Annotated, Any

import typer

import dlsrank
from dlsrank.cli.common import Job, LogFlags, Ratings
from dlsrank.cli.flags import Given, command, flag
from dlsrank.cli.recommend import rules
from dlsrank.cli.terminal import print_json, print_table, print_text
from dlsrank.errors import RequirementError
from dlsrank.recommend.options import BacktestOptions, RunOptions

commands = typer.Typer()


@command(commands)
def run(
    ratings: Ratings,
    out: Annotated[str, flag("The folder for the lists, the model and the report.", "DIR")],
    asked: RunOptions,
    reading: LogFlags,
    job: Job,
) -> None:
    """Give every user a list, and measure how good the lists are.

    Results are replaced only once all are written. If it is stopped, the same command resumes.
    """
    from dlsrank.datasets.log.sources import is_large
    from dlsrank.recommend.job import RunSettings, run_job

    settings = replace(RunSettings(**vars(asked) | rules(asked)), seed=job.seed)
    options = reading.options(out)
    with job.running(cluster=is_large(ratings)):
        result = run_job(ratings, out, settings, options, job.overwrite)
    if job.json:
        print_json({"out": out, **result})
    else:
        _print_run(result, out, asked.model_only)
    if result["unmet"]:
        raise RequirementError(f"{'; '.join(result['unmet'])}. No lists or model were replaced.")


@command(commands)
def backtest(
    events: Ratings,
    out: Annotated[str, flag("The folder for the figures, the report and the lists.", "DIR")],
    asked: BacktestOptions,
    reading: LogFlags,
    job: Job,
) -> None:
    """Replay a log as a nightly job would have lived it, and judge each period's lists.

    The log may be larger than memory. If it is stopped, the same command resumes after the last
    finished period.
    """
    from dlsrank.datasets.log.sources import is_large

    given: Given = vars(asked) | rules(asked) | {"seed": job.seed, "overwrite": job.overwrite}
    with job.running(cluster=is_large(events)):
        result = dlsrank.backtest(events, out, reading.options(out), **given)
    if job.json:
        print_json({"out": out, **result})
    else:
        _print_figures(result)
        print_text(f"Report: {out.rstrip('/')}/report.html")


def _print_figures(result: dict[str, Any]) -> None:
    from dlsrank.report.baselines import verdict

    if replay := result.get("replay"):
        print_text(
            f"Replayed {replay['periods']:,} periods of {replay['every']} from {replay['start']}, "
            f"and judged {replay['lists']:,} lists for {replay['users']:,} users."
        )
    else:
        holdout = result["holdout"]
        liked = (
            "" if holdout["relevant"] is None else f"; liked means {holdout['relevant']:g} or more"
        )
        how = "at random" if holdout["by"] == "random" else "by time"
        how = f"from {holdout['date']} on" if holdout["date"] else how
        print_text(f"Measured on {holdout['ratings']:,} ratings held out {how}{liked}.")
    methods = result["methods"]
    rows = [
        [name, *(figures[name]["mean"] for figures in methods.values()), figure.get("groups")]
        for name, figure in next(iter(methods.values())).items()
    ]
    if visitors := result.get("visitors"):
        means = (
            visitors["methods"].get(name, {}).get("ndcg@10", {}).get("mean") for name in methods
        )
        rows.append(["visitors' ndcg@10", *means, visitors["users"]])
    print_table(["metric", *methods, "users"], rows)
    print_text(verdict(result))


def _print_run(result: dict[str, Any], out: str, model_only: bool) -> None:
    if result["holdout"]:
        _print_figures(result)
    if not result["unmet"]:
        lists = "" if model_only else f" and lists for {result['data']['users']:,} users"
        print_text(f"Wrote the model{lists} to {out}.")
    print_text(f"Report: {out.rstrip('/')}/report.html")
