"""Every identity of the text that holds on a finite sample."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from dlsrank import KernelRegressor, Ranker, kernels
from dlsrank.errors import InputError
from dlsrank.kernels import Centered, PairKernel, effective_dimension, spectra

KERNELS = [
    kernels.Gaussian(1.5),
    kernels.Matern(2.0),
    kernels.Linear(),
    kernels.Polynomial(2.0, 2),
    kernels.InverseMultiquadric(1.0),
]


@st.composite
def cases(draw):
    """A kernel, a sample, new points, and a generator for the rest."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    size, width = draw(st.integers(3, 9)), draw(st.integers(1, 4))
    points = random.normal(loc=0.5, size=(size + 4, width))
    return draw(st.sampled_from(KERNELS)), points[:size], points[size:], random


penalties = st.floats(1e-4, 10)


def all_pairs(points):
    return np.array(list(itertools.product(points, repeat=2)))


@given(cases())
def test_centring_subtracts_the_means_in_feature_space(case):
    kernel, sample, new, _ = case
    everything = np.concatenate([sample, new])
    values, vectors = np.linalg.eigh(kernel(everything))
    features = vectors * np.sqrt(values.clip(min=0))
    features -= features[: len(sample)].mean(axis=0)
    assert_allclose(Centered(kernel, sample)(everything), features @ features.T, atol=1e-9)


@given(cases())
def test_centring_twice_changes_nothing_and_only_the_last_sample_counts(case):
    kernel, sample, new, _ = case
    once = Centered(kernel, sample)
    assert_allclose(Centered(once, sample)(new, sample), once(new, sample), atol=1e-10)
    assert_allclose(Centered(Centered(kernel, new), sample)(new), once(new), atol=1e-10)
    assert_allclose(once(new, sample).mean(axis=1), 0, atol=1e-10)


@given(cases())
def test_the_pair_kernel_is_skew_symmetric_and_unchanged_by_centring(case):
    kernel, sample, new, _ = case
    pairs, others = all_pairs(sample), all_pairs(new)
    matrix = PairKernel(kernel)(pairs, others)
    assert_allclose(PairKernel(kernel)(pairs, others[:, ::-1]), -matrix, atol=1e-10)
    assert_allclose(PairKernel(Centered(kernel, sample))(pairs, others), matrix, atol=1e-10)


@given(cases())
def test_pair_coefficients_reduce_to_one_an_item_with_the_same_norm(case):
    kernel, sample, new, random = case
    c = random.normal(size=(len(sample),) * 2)
    c -= c.T.copy()
    theta, pairs = 2 * c.sum(axis=1), all_pairs(sample)
    f = theta @ kernel(sample, new)
    function = c.ravel() @ PairKernel(kernel)(pairs, all_pairs(new))
    assert_allclose(function, np.subtract.outer(f, f).ravel(), atol=1e-8)
    norm = c.ravel() @ PairKernel(kernel)(pairs) @ c.ravel()
    assert norm == pytest.approx(theta @ kernel(sample) @ theta, abs=1e-8)


@given(cases())
def test_functions_of_the_pair_kernel_obey_the_exchange_rule(case):
    kernel, sample, (x, u, v, w), _ = case
    at = PairKernel(kernel)([[x, u], [v, w], [x, w], [v, u]], all_pairs(sample))
    assert_allclose(at[0] + at[1], at[2] + at[3], atol=1e-10)


@given(cases())
def test_the_spectra_interlace(case):
    plain, centered, _ = spectra(*case[:2])
    woven = np.column_stack([plain, centered]).ravel()
    assert (np.diff(woven) <= 1e-10).all()
    assert plain.sum() == pytest.approx(case[0](case[1]).diagonal().mean())


@given(cases())
def test_the_pair_spectrum_is_the_centred_one_doubled(case):
    kernel, sample, _, _ = case
    size, operator = len(sample), PairKernel(kernel)(all_pairs(sample)) / len(sample) ** 2
    explicit, found = np.linalg.eigvalsh(operator)[::-1], spectra(kernel, sample)
    assert_allclose(explicit, np.pad(found.pair, (0, size**2 - size)), atol=1e-10)
    assert_allclose(explicit[:size], 2 * found.centered, atol=1e-10)
    values, vectors = np.linalg.eigh(Centered(kernel, sample)(sample) / size)
    function = np.subtract.outer(vectors[:, -1], vectors[:, -1]).ravel()
    assert_allclose(operator @ function, 2 * values[-1] * function, atol=1e-10)


@given(cases(), penalties)
def test_the_bounds_on_effective_dimension(case, penalty):
    kernel, sample, _, _ = case
    values, operator = spectra(kernel, sample), kernel(sample) / len(sample)
    plain, centered = (effective_dimension(own, penalty) for own in values[:2])
    trace = np.trace(np.linalg.solve(operator + penalty * np.eye(len(sample)), operator))
    assert plain == pytest.approx(trace)
    assert plain - values.plain[0] / (values.plain[0] + penalty) - 1e-8 <= centered <= plain + 1e-8
    assert effective_dimension(values.pair, 2 * penalty) == pytest.approx(centered)


@settings(max_examples=15)
@given(cases(), penalties)
def test_the_offset_is_the_mean_label_and_the_two_regressions_agree(case, penalty):
    kernel, sample, new, random = case
    labels, size = random.normal(3, size=len(sample)), len(sample)

    def with_offset(kernel):
        system = np.ones((size + 1, size + 1))
        system[:size, :size], system[size, size] = kernel(sample) + penalty * size * np.eye(size), 0
        *alpha, offset = np.linalg.solve(system, np.append(labels, 0))
        return kernel(new, sample) @ alpha + offset, offset

    expected, offset = with_offset(kernel)
    centered, mean = with_offset(Centered(kernel, sample))
    assert_allclose([*centered, mean], [*expected, labels.mean()], atol=1e-7)
    given = {"kernel": kernel, "scale": None, "centers": "all", "tol": 1e-7}
    for variant, intercept in (("offset", offset), ("centered-kernel", mean)):
        model = KernelRegressor(variant, regularization=penalty, **given).fit(sample, labels)
        assert_allclose([*model.predict(new), model.intercept_], [*expected, intercept], atol=1e-4)
    ranked = Ranker(regularization=2 * penalty, **given).fit(sample, labels).predict(new)
    assert_allclose(np.diff(ranked), np.diff(expected), atol=1e-5)


def test_wrong_shapes_are_refused():
    with pytest.raises(InputError, match=r"\(n, 2, p\)"):
        PairKernel(KERNELS[0])(np.ones((4, 2)))
    with pytest.raises(InputError, match="sample"):
        Centered(KERNELS[0], np.ones((0, 2)))
