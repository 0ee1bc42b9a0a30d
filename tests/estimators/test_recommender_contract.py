"""Recommender is fitted as other scikit-learn estimators are."""

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from sklearn.pipeline import make_pipeline

from dlsrank import Recommender
from dlsrank.datasets.options import IngestOptions
from dlsrank.errors import InputError

X = pd.DataFrame({"user": list("aaabbbbcc"), "item": list("xxyxyzwyw")}, index=range(9, 0, -1))
Y = [5, 1, 4, 5, 4, 1, 5, 2, 5]


@pytest.mark.parametrize("name", ["rating", "quantity", None])
def test_y_means_what_its_column_would(name):
    whole = X.assign(**{name or "rating": Y})
    expected = make_pipeline(Recommender()).fit(whole)[-1].recommend()
    pipeline = make_pipeline(Recommender()).fit(X, pd.Series(Y, name=name) if name else Y)
    assert_frame_equal(pipeline[-1].recommend(), expected)


def test_a_y_that_fits_no_rows_is_refused():
    with pytest.raises(InputError, match="9 rows but y has 8"):
        Recommender().fit(X, Y[1:])
    for ratings, y, keywords in (
        ("log.csv", Y, {}),
        (X, IngestOptions(), {}),
        (X, Y, {"rating_column": "none"}),
    ):
        with pytest.raises(InputError, match="y gives a rating for each row"):
            Recommender().fit(ratings, y, **keywords)


def test_a_new_fit_forgets_the_last_update():
    model = Recommender().fit(X, y=None).update(X.assign(user="d"))
    assert model.update_.new_users == 1
    assert not hasattr(model.fit(X), "update_")
