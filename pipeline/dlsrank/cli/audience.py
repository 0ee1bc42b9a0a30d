"""The command audience."""

from dataclasses import replace
from typing import Annotated

import typer

import dlsrank
from dlsrank.cli.common import Job
from dlsrank.cli.flags import command, flag
from dlsrank.cli.recommend import Results
from dlsrank.cli.terminal import print_json, print_table

commands = typer.Typer()


@command(commands)
def audience(
    results: Results,
    job: Job,
    item: Annotated[list[str] | None, flag("An item to find users for. May repeat.", "ID")] = None,
    items: Annotated[str | None, flag("A file of such items, one per line.", "FILE")] = None,
    top: Annotated[int, flag("The size of each audience.", "N")] = 100,
    out: Annotated[str | None, flag("Write to this .parquet or .csv file.", "FILE")] = None,
) -> None:
    """The users most likely to want an item, for a campaign.

    Those who have had it are left out, unless the model was trained with --include-seen.
    """
    from dlsrank.cluster.checks import check_shared
    from dlsrank.recommend.model.id_types import IdTypes
    from dlsrank.recommend.model.stored import open_model

    if out is not None:
        with job.running():
            counts = dlsrank.audience(
                results, item or None, top, items=items, out=out, overwrite=job.overwrite
            )
        job.report({"out": out, **counts}, f"Wrote {counts['rows']:,} rows to {out}.")
        return
    with job.running():
        check_shared(results)
        model = replace(open_model(results), id_types=IdTypes())  # print ids as text
        found = dlsrank.audience(model, item or None, top, items=items)
    if job.json:
        print_json({"users": found.to_dict("records")})
    else:
        print_table(list(found), found.itertuples(index=False))
