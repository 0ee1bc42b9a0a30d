import pickle

import pytest

from dlsrank.errors import InputError


@pytest.mark.parametrize(
    ("message", "in_python"),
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
def test_python_names_parameters_where_the_command_names_options(message, in_python):
    error = pickle.loads(pickle.dumps(InputError(message)))  # as it comes from a worker
    assert (error.message, str(error)) == (message, in_python)
