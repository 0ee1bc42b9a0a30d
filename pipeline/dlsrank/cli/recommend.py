"""The commands recommend, similar, update, forget and rerank."""

from dataclasses import asdict, replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

import dlsrank
from dlsrank.cli.common import Job, LogFlags, Ratings, TableFlags
from dlsrank.cli.flags import Flags, Given, command, flag
from dlsrank.cli.terminal import print_json, print_table, print_text, showing_progress
from dlsrank.errors import InputError
from dlsrank.recommend.options import ListOptions, RunOptions

if TYPE_CHECKING:
    from dlsrank.recommend.person import Recommendation

commands = typer.Typer()
Results = Annotated[
    str, typer.Argument(metavar="DIR", help="The folder that `run` wrote, or a saved Recommender.")
]
_RULES, _BULK = ["exclude_items", "only_items", "max_per"], "Many lists"
ListFlags = Annotated[RunOptions, Flags(RunOptions, ["top", *_RULES])]
_bulk = partial(flag, metavar="FILE", panel=_BULK)
_Column = Annotated[
    str | None,
    flag(
        "By name or position. By default as in the model's log, or else a usual name.",
        "COL",
        panel="Reading",
    ),
]


@command(commands)
def recommend(
    results: Results,
    listing: Annotated[RunOptions, Flags(RunOptions, _RULES)],
    reading: TableFlags,
    job: Job,
    top: Annotated[
        int | None,
        flag("Items in a list; by default 10, or all --candidates.", panel="Lists", min=1),
    ] = None,
    user: Annotated[str | None, flag("A user in the ratings.", "ID")] = None,
    ratings: Annotated[
        str | None,
        flag("A MovieLens, IMDb or Letterboxd export, or items and ratings.", "FILE"),
    ] = None,
    item: Annotated[
        list[str] | None, flag("An item in a basket. May repeat, oldest first.", "ID")
    ] = None,
    out: Annotated[str | None, _bulk("Write many lists to this .parquet or .csv file.")] = None,
    users: Annotated[
        str | None,
        _bulk(
            "Only for these users, one per line. By default those of --candidates, or else of "
            "--events, or else all."
        ),
    ] = None,
    candidates: Annotated[str | None, _bulk("Order these (user, item) rows.")] = None,
    events: Annotated[str | None, _bulk("Lists for visitors, from these events alone.")] = None,
    exclude: Annotated[
        str | None, _bulk("Never list these (user, item) rows. Plain ids hold for all users.")
    ] = None,
    features: Annotated[
        bool,
        flag("Add a column for each of the ranker's inputs.", panel=_BULK, names=["--features"]),
    ] = False,
    user_column: _Column = None,
    item_column: _Column = None,
    time_column: _Column = None,
    time_format: Annotated[
        str | None, flag("Of the --events, like %d/%m/%Y.", "FORMAT", panel="Reading")
    ] = None,
) -> None:
    """One person's list or a basket's, with its reasons. With --out, many users' lists.

    The reasons are up to three liked items that raised an item's score most. In the file, ids are
    text and users come in no set order.
    """
    from dlsrank.recommend.model.id_types import IdTypes
    from dlsrank.recommend.model.stored import open_model

    if (user is not None) + (ratings is not None) + bool(item) + (out is not None) != 1:
        raise InputError("Give either --user ID, --ratings FILE, --item ID or --out FILE.")
    bulk: Given = {"users": users, "candidates": candidates, "events": events, "exclude": exclude}
    bulk |= {"features": features or None, "user_column": user_column, "item_column": item_column}
    bulk |= {"time_column": time_column, "time_format": time_format}
    bulk = {name: value for name, value in bulk.items() if value is not None}
    if out is not None:
        bulk |= rules(listing) | reading.keywords(out) | {"top": top, "overwrite": job.overwrite}
        with job.running():
            counts = dlsrank.write_recommendations(results, out, **bulk)
        text = "Wrote {rows:,} rows for {users:,} users to {}. Users treated as new: {fallbacks:,}."
        job.report({"out": out, **counts}, text.format(out, **counts))
        return
    for name in bulk:
        raise InputError(f"--{name.replace('_', '-')} is for many lists at once, with --out FILE.")
    listing = replace(listing, top=top or listing.top)
    with showing_progress(job.quiet):
        model = replace(open_model(results), id_types=IdTypes())  # print ids as text
        if user is not None:
            found = dlsrank.recommend_to_user(model, user, listing.top, **rules(listing))
        else:
            given = rules(listing) | (reading.keywords(ratings) if ratings else {})
            found = dlsrank.recommend_from_export(model, item or ratings, listing.top, **given)
    if found.fallback:
        cause = "No liked entry was matched" if user is None else f"The user {user!r} is unknown"
        typer.echo(f"{cause}, so this is the list for new users.", err=True)
    if job.json:
        print_json({"user": user, **asdict(found)})
    else:
        _print_recommendation(found, is_rated=model.is_rated and not item)


@command(commands)
def similar(
    results: Results,
    listing: ListFlags,
    job: Job,
    item: Annotated[str | None, flag("The item to find others for.", "ID")] = None,
    out: Annotated[
        str | None,
        flag(
            "Write every item's list, even an excluded one's, to this .parquet or .csv file.",
            "FILE",
        ),
    ] = None,
) -> None:
    """The items that go with one item, or with each."""
    from dlsrank.recommend.similar import similar_entries

    if out is not None:
        with showing_progress(job.quiet):
            counts = dlsrank.similar(
                results, item, listing.top, out=out, overwrite=job.overwrite, **rules(listing)
            )
        job.report({"out": out, **counts}, f"Wrote lists for {counts['items']:,} items to {out}.")
        return
    if item is None:
        raise InputError("Give --item ID for one item, or --out FILE for all.")
    with showing_progress(job.quiet):
        entries, is_known = similar_entries(results, item, listing.top, **rules(listing))
    if not is_known:
        typer.echo(f"The item {item!r} is unknown, so this is the list for new users.", err=True)
    if job.json:
        print_json({"item": item, "items": entries, "fallback": not is_known})
    else:
        titled = ["title"] if any(entry.get("title") for entry in entries) else []
        columns = ["rank", "similar", *titled, "score"]
        print_table(columns, ([entry[column] for column in columns] for entry in entries))


@command(commands)
def update(
    results: Results,
    events: Ratings,
    reading: LogFlags,
    job: Job,
    all_lists: Annotated[
        bool,
        flag(
            "Refresh every list, also those of users who have long been away.",
            panel="Lists",
            names=["--all-lists"],
        ),
    ] = False,
    exclude_items: Annotated[
        str | None,
        flag(
            "From now on, exclude these items and no others. May be empty.", "FILE", panel="Lists"
        ),
    ] = None,
    only_items: Annotated[
        str | None,
        flag("From now on, list only these items. 'all' lifts the rule.", "FILE", panel="Lists"),
    ] = None,
) -> None:
    """Add new events to a model and refresh its lists, without training again.

    It prints how the earlier lists did on the new events, where an item left out as seen is no
    miss. If no lists are stored, it judges those that the earlier model gives up to 500 users.
    """
    with job.running():
        done = dlsrank.update(
            results,
            events,
            reading.options(results),
            all_lists=all_lists,
            exclude_items=exclude_items or None,
            only_items=only_items or None,
        )
    job.report(asdict(done), "\n".join(done.lines()))


@command(commands)
def forget(
    path: Annotated[str, typer.Argument(help="A ratings store, a model, or a folder of results.")],
    job: Job,
    user: Annotated[list[str] | None, flag("A user to remove. May repeat.", "ID")] = None,
    users: Annotated[
        str | None, flag("Users to remove: one per line, or a table with a user column.", "FILE")
    ] = None,
) -> None:
    """Remove users' ids, events and lists, from earlier versions of the store too."""
    if not user and users is None:
        raise InputError("Say whom to remove, with --user ID or --users FILE.")
    with job.running():
        done = dlsrank.forget(path, user or (), file=users)
    job.report(asdict(done), "\n".join(done.lines()))


@command(commands)
def rerank(
    results: Results,
    pairs: Annotated[str, typer.Argument(help="A text or Parquet file of users and items.")],
    out: Annotated[str, flag("The .parquet or .csv file to write.", "FILE")],
    reading: TableFlags,
    job: Job,
    user_column: _Column = None,
    item_column: _Column = None,
) -> None:
    """Score given (user, item) rows by how much the user would like them."""
    given = reading.keywords(out)
    given.update(user_column=user_column, item_column=item_column)
    with job.running():
        counts = dlsrank.rerank(results, pairs, out, overwrite=job.overwrite, **given)
    job.report(
        {"out": out, **counts},
        f"Wrote {counts['rows']:,} scores to {out}. Rows with an unknown user: "
        f"{counts['unknown_users']:,}; with an unknown item: {counts['unknown_items']:,}.",
    )


def rules(asked: ListOptions) -> Given:
    """An empty file name, as from an unset variable of the shell, counts as none."""
    files = {"exclude_items": asked.exclude_items or (), "only_items": asked.only_items or None}
    return files | {"max_per": asked.max_per}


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
