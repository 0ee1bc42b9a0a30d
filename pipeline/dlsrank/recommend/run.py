"""`run`, which does the whole of `dlsrank run` from Python."""

from typing import Any, Unpack

from dlsrank.datasets.options import IngestOptions
from dlsrank.errors import RequirementError
from dlsrank.keywords import RunKeywords, with_keywords
from dlsrank.recommend.job import RunSettings, run_job
from dlsrank.storage.paths import Location
from dlsrank.storage.privacy import as_private_as_inputs


@as_private_as_inputs
def run(
    ratings: Any,
    out: Location,
    options: IngestOptions | None = None,
    *,
    overwrite: bool = False,
    **keywords: Unpack[RunKeywords],
) -> dict[str, Any]:
    """Give every user a list, and measure how good the lists are, as `dlsrank run` does.

    Parameters
    ----------
    ratings : path or dataframe
        Ratings or events: a file, folder, store, pandas or Dask dataframe, or "sample".
    out : path
        The folder for the lists, the model, the figures and the report.
    options : IngestOptions, optional
        The reading options and filters as one object.
    overwrite : bool
        Whether to replace an earlier run's results.
    **keywords
        The command's options: `top`, `holdout`, `by`, `relevant`, `exclude_items`, `only_items`,
        `max_per`, `model_only`, `require`, `seed`, `show_user`, `date`, `include_seen` and
        `every`, and those that read and filter ratings, such as `user_column`.

    Returns
    -------
    dict
        What is saved as metrics.json. Each figure, such as "ndcg@10", is a key.

    Raises
    ------
    RequirementError
        If a bound in `require` is unmet. The figures are written, and the earlier lists stay.

    Examples
    --------
    >>> import pandas as pd
    >>> likes = pd.DataFrame({"user": [1, 1, 2, 2], "item": [7, 8, 8, 9]})
    >>> run(likes, "lists", top=5, holdout=0)["data"]["users"]
    2
    """
    settings, options = with_keywords(keywords, RunSettings(), options or IngestOptions())
    result = run_job(ratings, out, settings, options, overwrite)
    if result["unmet"]:
        raise RequirementError("; ".join(result["unmet"]))
    return result
