import pickle

import numpy as np
import pytest

from dlsrank.cluster.handover import Handover
from dlsrank.storage import paths

TABLE = np.arange(35, dtype=np.float32).reshape(5, 7)
VALUE = {"rows": TABLE, "columns": TABLE.T, "steps": TABLE[::2, ::3], "odd": np.int8([1, 2, 3])}


@pytest.mark.parametrize("where", ["disk", "url", None])
@pytest.mark.parametrize("value", [VALUE, (np.empty((0, 3)), "text"), None], ids=type)
def test_a_value_is_handed_over_and_its_file_cleared(value, where, tmp_path):
    folder = {"disk": f"{tmp_path}/a b", "url": f"memory://{tmp_path.name}"}.get(where)
    handover = Handover(folder)
    found = pickle.loads(pickle.dumps(handover.within("inner")(value)))()
    handover.clear()
    np.testing.assert_equal(found, value)
    assert folder is None or not paths.exists(folder)


def test_arrays_stay_out_of_the_handle_and_no_reader_changes_anothers(tmp_path):
    load = Handover(str(tmp_path))(np.zeros(100_000))
    assert len(pickle.dumps(load)) < 1000
    load()[:] = 1
    assert not load().any()
