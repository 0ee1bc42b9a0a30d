"""The time to score one query of 100 rows with a default model, beside LightGBM's default.

python benchmarks/one_query.py DATA

The peer is the `Booster` itself, on 100 trees. Its scikit-learn wrapper is several times slower.
"""

import sys
import timeit
import warnings
from functools import partial
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd

from dlsrank import Ranker
from harness import compare
from quality import tasks


def milliseconds(model, rows):
    return 10 * min(timeit.repeat(partial(model.predict, rows), number=100, repeat=5))


def results(data):
    for name in "yandex", "mq2008", "weather":  # the last gets neighbour features
        (points, labels, *groups), _, (new, *_) = next(tasks(data, name, validation=False))
        points, new = (
            pd.DataFrame(own).select_dtypes("number").rename(columns=str) for own in (points, new)
        )
        peer = lightgbm.LGBMRegressor(verbose=-1).fit(points, labels).booster_
        models = Ranker().fit(points, labels, *groups), peer
        for form, rows in ("NumPy", np.ascontiguousarray(new[:100])), ("pandas", new[:100].copy()):
            ours, theirs = (milliseconds(model, rows) for model in models)
            yield f"{name}, {form}, ms", ours, "LightGBM", theirs, "<=", 2


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    compare(list(results(Path(sys.argv[1]))))
