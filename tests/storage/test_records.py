import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_equal

from dlsrank.arrays import Floats
from dlsrank.kernels import Kernel, Matern
from dlsrank.storage.records import StoredAs, from_stored, to_stored
from dlsrank.storage.store import open_store
from dlsrank.storage.workspace import Workspace
from dlsrank.training.model import load_model, save_model

RELEASED = Path(__file__).parents[1] / "released" / "format-1"


class Inner(NamedTuple):
    values: Floats
    maybe: Floats | None
    unit: Annotated[float, StoredAs("scale")]


@dataclass
class Outer:
    kernel: Kernel
    count: int
    inner: Inner
    others: list[Inner]


INNER = Inner(np.arange(3.0), None, 0.5)
OUTER = Outer(Matern(2.0, 2.5), np.int64(3), INNER, [INNER._replace(maybe=np.ones(2)), INNER])


def test_a_record_comes_back_from_json_and_arrays():
    attributes, arrays = to_stored(OUTER)
    assert {"inner-values", "inner-scale", "others-0-maybe"} < set(arrays)
    assert_equal(vars(from_stored(Outer, json.loads(json.dumps(attributes)), arrays)), vars(OUTER))


def test_a_finished_stage_is_not_computed_again(tmp_path):
    Workspace(str(tmp_path)).cached("p = 3 (a/b)", Outer, lambda: OUTER)
    again = Workspace(str(tmp_path)).cached("p = 3 (a/b)", Outer, pytest.fail)
    assert_equal(vars(again), vars(OUTER))


def test_models_are_written_in_the_released_layout(tmp_path):
    name = "model.zarr"
    save_model(load_model(RELEASED / name), tmp_path / name)
    old, new = open_store(RELEASED / name), open_store(tmp_path / name)
    assert {key: new.attributes[key] for key in old.attributes} == old.attributes
    assert_equal(*({k: part.read() for k, part in store.parts.items()} for store in (old, new)))
