"""The rank transform: a value becomes the share of values below it, with ties counting half."""

import numpy as np

from dlsrank.arrays import Array, Floats, Integers


def ranks_among(ordered: Array, values: Array, weights: Floats | None = None) -> Floats:
    """The ranks of any `values` among those of a sorted sample with `weights`, from 0 to 1."""
    below, through = (np.searchsorted(ordered, values, side) for side in ("left", "right"))
    if weights is None:
        return np.asarray((below + through) / (2 * len(ordered)))
    sums = np.append(0, np.cumsum(weights))
    return np.asarray((sums[below] + sums[through]) / (2 * sums[-1]))


def ranks_within(
    values: Floats, edges: Integers | None = None, weights: Floats | None = None
) -> Floats:
    """Each value's rank in its own group. Group g holds the rows `edges[g]:edges[g + 1]`."""
    if edges is None and weights is None:
        return ranks_among(np.sort(values), values)
    edges = np.array([0, len(values)]) if edges is None else edges
    sizes = np.diff(edges)
    groups = np.repeat(np.arange(len(sizes)), sizes)
    keys = groups * len(values) + np.unique(values, return_inverse=True)[1]
    if weights is not None:
        shares, order = weights / np.bincount(groups, weights)[groups], keys.argsort()
        return np.asarray(len(sizes) * ranks_among(keys[order], keys, shares[order]) - groups)
    # Sums of half ranks are whole numbers, so rounding makes them exact again.
    places = np.rint(2 * len(keys) * ranks_among(np.sort(keys), keys)) / 2
    return np.asarray((places - edges[groups]) / sizes[groups])


def rank_curve(
    sample: Floats, knots: int, more: Floats | None = None, weights: Floats | None = None
) -> tuple[Floats, Floats]:
    """Some quantiles of the sample, joined by any `more` values, and their ranks in it.

    `np.interp` on the two then ranks any value.
    """
    ordered = np.sort(sample)
    quantiles = ordered[np.linspace(0, len(ordered) - 1, knots).astype(np.int64)]
    values = np.unique(quantiles) if more is None else np.union1d(quantiles, more)
    weights = None if weights is None else weights[sample.argsort()]
    return values, ranks_among(ordered, values, weights)
