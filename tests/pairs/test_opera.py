import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from dlsrank import Opera
from dlsrank.errors import ConvergenceError, InputError
from dlsrank.kernels import Gaussian, PairKernel
from dlsrank.storage.records import to_stored
from dlsrank.training.inputs.columns import Columns
from dlsrank.training.methods.opera import check_first_batch

random = np.random.default_rng(0)
X, NEW = random.normal(size=(8000, 3)), random.normal(size=(300, 3))


def truth(points):
    return np.sin(2 * points[:, 0]) + points[:, 1]


Y = truth(X) + 0.3 * random.normal(size=len(X))


def gaussian(points, others):
    return np.exp(-cdist(points, others, "sqeuclidean") / 2)


def transcribed(kernel, points, labels, step):
    """F(x, NEW[0]) for x in NEW, by the text's update with one coefficient a pair."""
    kernel, pairs, coefficients = PairKernel(kernel), np.empty((0, 2, 3)), np.empty(0)
    for t in range(2, len(points) + 1):
        new = np.array([(points[t - 1], points[j]) for j in range(t - 1)])
        errors = kernel(new, pairs) @ coefficients - labels[t - 1] + labels[: t - 1]
        pairs = np.concatenate([pairs, new])
        coefficients = np.concatenate([coefficients, -step(t) / (t - 1) * errors])
    return kernel([(point, NEW[0]) for point in NEW], pairs) @ coefficients


def differences(model):
    return model.predict(NEW) - model.predict(NEW[:1])


@pytest.mark.parametrize("given", [{"step_size": 0.7, "decay": 0.6}, {"centers": "all"}])
def test_the_exact_form_is_the_texts_update(given):
    points = X[np.arange(40) % 31]  # with repeats
    given = {"step_size": lambda t: 0.7 * t**-0.6} | given
    model = Opera(Gaussian(1.0), scale=None, **given).fit(points, Y[:40])
    expected = transcribed(gaussian, points, Y[:40], lambda t: 0.7 * t**-0.6)
    assert_allclose(differences(model), expected, atol=1e-10)


def test_the_budget_form_is_the_texts_update_with_the_nystrom_kernel():
    def projected(points, others):
        centers = X[:12]
        inverse = np.linalg.inv(gaussian(centers, centers))
        return gaussian(points, centers) @ inverse @ gaussian(centers, others)

    model = Opera(Gaussian(1.0), step_size=0.7, centers=12, scale=None).fit(X[:40], Y[:40])
    expected = transcribed(projected, X[:40], Y[:40], lambda t: 0.7 / t**0.5)
    assert_allclose(differences(model), expected, atol=1e-9)


def test_the_error_falls_while_the_state_stops_growing():
    model, errors, sizes = Opera(centers=150), [], []
    for start, stop in [(0, 30), (30, 600), (600, 8000)]:
        model.partial_fit(X[start:stop], Y[start:stop])
        errors.append(np.var(model.predict(NEW) - truth(NEW)))
        sizes.append(sum(array.nbytes for array in to_stored(model.model_)[1].values()))
    assert errors[0] > 2 * errors[1] > 4 * errors[2] and errors[2] < 0.06
    assert sizes[1] == sizes[2] and model.centers_ == 150
    assert model.history_["rows"].tolist() == [*(2 ** np.arange(1, 13) - 1), 8000]
    assert model.history_["error"].iloc[-1] == pytest.approx(0.3**2 + errors[2], abs=0.05)


@pytest.mark.parametrize("centers", [50, "all"])
def test_neither_batches_nor_saving_change_the_stream(centers, tmp_path):
    whole, model = Opera(centers=centers).fit(X[:600], Y[:600]), Opera(centers=centers)
    for rows in np.split(np.arange(600), [1, 2, 70, 520]):
        model.partial_fit(X[rows], Y[rows]).save(tmp_path / "model", overwrite=True)
        model = Opera.load(tmp_path / "model")
    assert model.n_samples_seen_ == 600
    assert_allclose(model.predict(NEW), whole.predict(NEW), atol=1e-9)
    assert_allclose(model.history_, whole.history_)


def test_a_schedule_that_is_code_must_be_given_again(tmp_path):
    Opera(step_size=lambda t: 1 / t).fit(X[:20], Y[:20]).save(tmp_path / "model")
    model = Opera.load(tmp_path / "model")
    with pytest.raises(InputError, match="set_params"):
        model.partial_fit(X[20:40], Y[20:40])
    model.set_params(step_size=lambda t: 1 / t).partial_fit(X[20:40], Y[20:40])
    expected = Opera(step_size=1, decay=1).fit(X[:40], Y[:40])
    assert_allclose(model.predict(NEW), expected.predict(NEW), atol=1e-12)


def test_auto_steps_suit_any_scale_and_a_refused_batch_changes_nothing():
    model = Opera("linear", centers=10, scale=None).fit(1e3 * X[:900], X[:900, 0] + 1e9)
    before = model.predict(NEW)
    assert_allclose(1e3 * before, NEW[:, 0], atol=1e-4)
    with pytest.raises(ConvergenceError, match="step_size"):
        model.set_params(step_size=1.0).partial_fit(1e3 * X[:900], Y[:900])
    assert_array_equal(model.predict(NEW), before)
    assert model.n_samples_seen_ == 900


def test_dataframes_with_text_and_gaps():
    frame = pd.DataFrame({"size": X[:700, 0], "kind": np.where(X[:700, 1] > 0, "big", "small")})
    frame.loc[::9, "size"], labels = np.nan, 1.0 * (X[:700, 1] > 0)
    model = Opera(centers=40).partial_fit(frame[:50], labels[:50])
    assert model.partial_fit(frame[50:][["kind", "size"]], labels[50:]).score(frame, labels) > 0.99


@pytest.mark.parametrize(("usual", "later"), [(0.0, 1.0), (np.nan, 1.0), (0.0, np.nan), ("a", "b")])
def test_a_column_that_first_varies_late_is_refused_by_name(usual, later, tmp_path):
    frame = pd.DataFrame({"size": X[:700, 0], "sale": [usual] * 650 + [later] * 50})
    Opera(centers=20).fit(frame[:600], Y[:600]).save(tmp_path / "model")
    with pytest.raises(InputError, match="Row 651 of the stream: feature sale varies"):
        Opera.load(tmp_path / "model").partial_fit(frame[600:], Y[600:700])
    assert Opera(centers=20).fit(frame[::-1], Y[:700]).n_samples_seen_ == 700


def test_new_texts_are_refused_once_they_are_most_of_the_stream():
    frame = pd.DataFrame({"size": X[:1100, 0], "shop": ["a", "b"] * 250 + ["c"] * 600})
    model = Opera(centers=20).fit(frame[:900], Y[:900])
    with pytest.raises(InputError, match="Row 1,001 of the stream: feature shop"):
        model.partial_fit(frame[900:], Y[900:1100])


def test_a_short_first_batch_cannot_decide_what_is_an_id():
    check_first_batch(Columns(["size"], [], id_like=["row_id"]), 100)
    with pytest.raises(InputError, match="whether city is an id"):
        check_first_batch(Columns(["size"], [], id_like=["city"]), 100)
