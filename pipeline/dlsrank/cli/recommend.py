"""The commands run, recommend, similar, update and rerank."""

from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

import dlsrank
from dlsrank.cli.common import Job, option, with_option_groups
from dlsrank.cli.reading_options import READING, LogFlags, Ratings, TableFlags
from dlsrank.cli.terminal import print_json, print_table, print_text, showing_progress
from dlsrank.errors import InputError, RequirementError

if TYPE_CHECKING:
    from dlsrank.recommend.person import Recommendation

commands = typer.Typer()
Results = Annotated[
    str, typer.Argument(metavar="DIR", help="The folder that `run` wrote, or a saved Recommender.")
]
_Column = Annotated[str | None, option("By name or position.", READING, metavar="COL")]
_LISTS, _MEASURING = "Lists", "Measuring"


@dataclass(frozen=True)
class ListFlags:
    top: Annotated[int, option("Items in a list.", _LISTS, min=1)] = 10
    exclude_items: Annotated[
        str | None, option("Never list the items in this file.", _LISTS, metavar="FILE")
    ] = None
    only_items: Annotated[
        str | None, option("List only the items in this file.", _LISTS, metavar="FILE")
    ] = None
    max_per: Annotated[
        list[str] | None,
        option(
            "At most N items in a list share a value of this column of the catalogue. May repeat.",
            _LISTS,
            metavar="COLUMN=N",
        ),
    ] = None

    @property
    def rules(self) -> dict[str, Any]:
        given = {"exclude_items": self.exclude_items or (), "only_items": self.only_items or None}
        return given | {"max_per": self.max_per}


@commands.command()
@with_option_groups
def run(
    ratings: Ratings,
    out: Annotated[
        str, option("The folder for the lists, the model and the report.", metavar="DIR")
    ],
    listing: ListFlags,
    reading: LogFlags,
    job: Job,
    model_only: Annotated[bool, option("Write no lists.", _LISTS, "--model-only")] = False,
    holdout: Annotated[float, option("The share to measure on; 0 skips it.", _MEASURING)] = 0.2,
    by: Annotated[
        Literal["random", "time", "date"],
        option(
            "Train for and measure on random ratings, each user's latest, or the latest of all.",
            _MEASURING,
        ),
    ] = "random",
    date: Annotated[
        str | None,
        option(
            "Measure by training before this date, and testing from it on.",
            _MEASURING,
            "--date",
            metavar="DATE",
        ),
    ] = None,
    include_seen: Annotated[
        bool, option("Lists may hold items that the user has had.", _LISTS, "--include-seen")
    ] = False,
    relevant: Annotated[
        float | None,
        option("The least rating that counts as liked; by default 4 of 5.", _MEASURING),
    ] = None,
    require: Annotated[
        list[str] | None,
        option(
            "Keep the earlier lists and exit with 3 unless this holds, like 'ndcg@10>=0.3', "
            "'ndcg@10>popularity' or 'ndcg@10>=0.95*previous'. May repeat.",
            _MEASURING,
        ),
    ] = None,
    show_user: Annotated[
        list[str] | None,
        option(
            "Put this user's id, favourites and list in the report and metrics.json. May repeat.",
            _MEASURING,
            metavar="ID",
        ),
    ] = None,
) -> None:
    """Give every user a list, and measure how good the lists are."""
    from dlsrank.datasets.log.sources import is_large
    from dlsrank.recommend.job import RunSettings, run_job

    settings = RunSettings(
        *(listing.top, holdout, by, relevant),
        **listing.rules,
        model_only=model_only,
        require=require or (),
        seed=job.seed,
        show_user=show_user or (),
        date=date,
        include_seen=include_seen,
    )
    options = reading.options(out)
    with job.running(cluster=is_large(ratings)):
        result = run_job(ratings, out, settings, options, job.overwrite)
    if job.json:
        print_json({"out": out, **result})
    else:
        _print_run(result, out, model_only)
    if result["unmet"]:
        raise RequirementError(f"{'; '.join(result['unmet'])}. No lists or model were replaced.")


@commands.command()
@with_option_groups
def recommend(
    results: Results,
    listing: ListFlags,
    flags: TableFlags,
    job: Job,
    user: Annotated[str | None, option("A user in the ratings.", metavar="ID")] = None,
    ratings: Annotated[
        str | None,
        option("A MovieLens, IMDb or Letterboxd export, or items and ratings.", metavar="FILE"),
    ] = None,
    item: Annotated[
        list[str] | None, option("An item in a basket. May repeat.", metavar="ID")
    ] = None,
) -> None:
    """One person's list or a basket's, with the liked items that led to each item in it."""
    from dlsrank.recommend.model.id_types import IdTypes
    from dlsrank.recommend.model.stored import open_model

    if (user is not None) + (ratings is not None) + bool(item) != 1:
        raise InputError("Give either --user ID, --ratings FILE or --item ID.")
    with showing_progress(job.quiet):
        model = replace(open_model(results), id_types=IdTypes())  # as text
        if user is not None:
            found = dlsrank.recommend_to_user(model, user, listing.top, **listing.rules)
        else:
            given = listing.rules | (flags.keywords(ratings) if ratings else {})
            found = dlsrank.recommend_from_export(model, item or ratings, listing.top, **given)
    if found.fallback:
        cause = "No liked entry was matched" if user is None else f"The user {user!r} is unknown"
        typer.echo(f"{cause}, so this is the list for new users.", err=True)
    if job.json:
        print_json({"user": user, **asdict(found)})
    else:
        log = model.log
        _print_recommendation(found, is_rated=not (item or log.summed or log.implicit))


@commands.command()
@with_option_groups
def similar(
    results: Results,
    listing: ListFlags,
    job: Job,
    item: Annotated[str | None, option("The item to find others for.", metavar="ID")] = None,
    out: Annotated[
        str | None, option("Write every item's list to this .parquet or .csv file.", metavar="FILE")
    ] = None,
) -> None:
    """The items that go with one item, or with each."""
    from dlsrank.recommend.similar import similar_entries

    if out is not None:
        with showing_progress(job.quiet):
            counts = dlsrank.similar(
                results, item, listing.top, out=out, overwrite=job.overwrite, **listing.rules
            )
        job.report({"out": out, **counts}, f"Wrote lists for {counts['items']:,} items to {out}.")
        return
    if item is None:
        raise InputError("Give --item ID for one item, or --out FILE for all.")
    with showing_progress(job.quiet):
        entries, is_known = similar_entries(results, item, listing.top, **listing.rules)
    if not is_known:
        typer.echo(f"The item {item!r} is unknown, so this is the list for new users.", err=True)
    if job.json:
        print_json({"item": item, "items": entries, "fallback": not is_known})
    else:
        titled = ["title"] if any(entry.get("title") for entry in entries) else []
        columns = ["rank", "similar", *titled, "score"]
        print_table(columns, ([entry[column] for column in columns] for entry in entries))


@commands.command()
@with_option_groups
def update(
    results: Results,
    events: Ratings,
    reading: LogFlags,
    job: Job,
    all_lists: Annotated[
        bool, option("Refresh every list, not only those of these users.", _LISTS, "--all-lists")
    ] = False,
) -> None:
    """Add new events to a model and refresh their users' lists, without training again."""
    with job.running():
        done = dlsrank.update(results, events, reading.options(results), all_lists=all_lists)
    job.report(asdict(done), "\n".join(done.lines()))


@commands.command()
@with_option_groups
def forget(
    path: Annotated[str, typer.Argument(help="A ratings store, a model, or a run's folder.")],
    job: Job,
    user: Annotated[
        list[str] | None, option("A user to remove. May repeat.", None, metavar="ID")
    ] = None,
    users: Annotated[
        str | None, option("A file of users to remove, one per line.", None, metavar="FILE")
    ] = None,
) -> None:
    """Remove users' ids, events and lists, from earlier versions of the store too."""
    from dlsrank.readers.scores import read_ids

    if not user and users is None:
        raise InputError("Say whom to remove, with --user ID or --users FILE.")
    with job.running():
        done = dlsrank.forget(path, [*(user or []), *(read_ids(users, "user") if users else [])])
    job.report(asdict(done), "\n".join(done.lines()))


@commands.command()
@with_option_groups
def rerank(
    results: Results,
    pairs: Annotated[str, typer.Argument(help="A text or Parquet file of users and items.")],
    out: Annotated[str, option("The .parquet or .csv file to write.", metavar="FILE")],
    flags: TableFlags,
    job: Job,
    user_column: _Column = None,
    item_column: _Column = None,
) -> None:
    """Score given (user, item) rows by how much the user would like them."""
    given = flags.keywords(out)
    given.update(user_column=user_column, item_column=item_column)
    with job.running():
        counts = dlsrank.rerank(results, pairs, out, overwrite=job.overwrite, **given)
    job.report(
        {"out": out, **counts},
        f"Wrote {counts['rows']:,} scores to {out}. Rows with an unknown user: "
        f"{counts['unknown_users']:,}; with an unknown item: {counts['unknown_items']:,}.",
    )


def _print_run(result: dict[str, Any], out: str, model_only: bool) -> None:
    from dlsrank.report.page import verdict

    if holdout := result["holdout"]:
        relevant = holdout["relevant"]
        liked = "" if relevant is None else f"; liked means {relevant:g} or more"
        how = "at random" if holdout["by"] == "random" else "by time"
        how = f"from {holdout['date']} on" if holdout["date"] else how
        print_text(f"Measured on {holdout['ratings']:,} ratings held out {how}{liked}.")
        methods = result["methods"]
        rows = (
            [name, *(own[name]["mean"] for own in methods.values()), figure.get("groups")]
            for name, figure in next(iter(methods.values())).items()
        )
        print_table(["metric", *methods, "users"], rows)
        print_text(verdict(result))
    if not result["unmet"]:
        lists = "" if model_only else f" and lists for {result['data']['users']:,} users"
        print_text(f"Wrote the model{lists} to {out}.")
    print_text(f"Report: {out.rstrip('/')}/report.html")


def _print_recommendation(found: "Recommendation", is_rated: bool) -> None:
    def name(entry: dict[str, Any]) -> str:
        return str(entry["title"] or entry["item"])

    titled = ["title"] if any(entry["title"] for entry in found.items) else []
    columns = ["rank", "item", *titled, "score"]
    rows = (
        [*(entry[column] for column in columns), "; ".join(map(name, entry["because"]))]
        for entry in found.items
    )
    print_table([*columns, "because you rated" if is_rated else "because of"], rows)
    if found.ratings or found.watched:
        used, had = ("Ratings", "watched") if is_rated else ("Items", "seen")
        left_out = f"; left out {found.watched:,} more as {had}" if found.watched else ""
        print_text(f"{used} used: {found.ratings:,}{left_out}.")
    if found.unmatched:
        print_text(f"Not matched ({len(found.unmatched):,}): {'; '.join(found.unmatched)}")
