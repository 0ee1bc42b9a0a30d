import pickle

import numpy as np
import pandas as pd
import pytest

import dlsrank
from dlsrank.errors import InputError, NoFeaturesError
from dlsrank.option_names import in_python


@pytest.mark.parametrize(
    ("message", "reworded"),
    [
        ("Pass --overwrite to replace it.", "Pass overwrite=True to replace it."),
        ("With --header or --no-header.", "With header=True or header=False."),
        ("Pass --label 'Stars', or --outcome none.", "Pass label='Stars', or outcome='none'."),
        ("(say --decimal , or --decimal .)", "(say decimal=',' or decimal='.')"),
        ("As in --time-format %d/%m, or --top 5.", "As in time_format='%d/%m', or top=5."),
        ("--top must be at least 1.", "top must be at least 1."),
        ("a--b.csv has no column '--top'.", "a--b.csv has no column '--top'."),
    ],
)
def test_python_names_parameters_where_the_command_names_options(message, reworded):
    error = pickle.loads(pickle.dumps(InputError(message)))  # as it comes from a worker
    assert (error.message, str(error)) == (message, reworded)


@pytest.mark.parametrize(
    ("message", "reworded"),
    [
        ("It exists. Choose another --out.", "It exists. Choose another location."),
        ("It is late. Pass --top 5. Or pass --by A,B.", "It is late. Pass top=5."),
        ("It is odd. Drop it, or name it with --id.", "It is odd. Drop it."),
        ("--top needs --by.", "top needs --by. (This function has no parameter for --by.)"),
    ],
)
def test_a_flag_is_never_reworded_as_a_parameter_that_the_function_lacks(message, reworded):
    assert in_python(message, {"location", "top"}) == reworded


def test_one_check_gives_each_function_the_advice_that_it_can_take(tmp_path):
    table, labels = pd.DataFrame({"id": [f"a{row}" for row in range(50)]}), np.arange(50)
    with pytest.raises(NoFeaturesError, match=r"get_dummies\.$"):
        dlsrank.Ranker().fit(table, labels)
    with pytest.raises(NoFeaturesError, match=r"with feature\.$"):
        dlsrank.fit(table.assign(y=labels), tmp_path / "model", label="y")
