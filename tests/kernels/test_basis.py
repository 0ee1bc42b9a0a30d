import pickle

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import kernels as sklearn_kernels

from dlsrank.errors import InputError
from dlsrank.kernels import KERNELS, Basis, Gaussian, InverseMultiquadric, Matern, make_kernel
from references import kernel_matrix

random = np.random.default_rng(0)


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("shape", [(1, 1, 1), (7, 17, 3), (301, 1003, 16), (50, 9, 300)])
def test_every_product_agrees_with_the_formula(name, shape):
    rows, centers, features = shape
    points, others = random.normal(size=(rows, features)), random.normal(size=(centers, features))
    coefficients, values = random.normal(size=centers), random.normal(size=rows)
    expected = kernel_matrix(name, points, others, 2 * features**0.5)
    for dtype, tolerance in ((np.float64, 1e-11), (np.float32, 1e-3)):
        basis = Basis(make_kernel(name, bandwidth=2 * features**0.5), others, dtype)
        close = {"rtol": tolerance, "atol": tolerance}
        np.testing.assert_allclose(basis.matrix(points), expected, **close)
        np.testing.assert_allclose(
            basis.apply(points, coefficients), expected @ coefficients, **close
        )
        np.testing.assert_allclose(
            basis.apply_transposed(points, values), values @ expected, **close
        )


def test_kernel_objects_carry_their_own_parameters():
    points = random.normal(size=(40, 4))
    smooth = sklearn_kernels.Matern(2.0, nu=2.5)(points)
    np.testing.assert_allclose(Matern(2.0, nu=2.5)(points), smooth, atol=1e-13)
    steep = (4 + cdist(points, points, "sqeuclidean")) ** -1.7
    np.testing.assert_allclose(InverseMultiquadric(2.0, power=1.7)(points), steep, rtol=1e-12)


def test_the_exponential_keeps_its_digits_far_into_the_tail():
    points = np.linspace(0, 20, 5001)[:, None]
    np.testing.assert_allclose(Gaussian()(points, [[0.0]]), np.exp(-(points**2) / 2), rtol=1e-12)
    assert 0 <= Gaussian()([[1e6]], [[0.0]]).item() < 1e-80


@pytest.mark.parametrize("name", ["gaussian", "laplacian"])
def test_a_large_offset_costs_no_accuracy(name):
    points = random.integers(0, 50, (200, 3)).astype(float)
    expected = kernel_matrix(name, points, points, 20)
    np.testing.assert_allclose(
        make_kernel(name, bandwidth=20)(points + 1.7e9), expected, atol=1e-12
    )


@pytest.mark.parametrize("sizes", [[1, 2, 3] * 40, [5, 1500, 1, 40]])
def test_one_pass_centres_each_group_however_large(sizes):
    edges = np.cumsum([0, *sizes])
    points, centers = random.normal(size=(edges[-1], 3)), random.normal(size=(1000, 3))
    coefficients, targets = random.normal(size=1000), random.normal(size=edges[-1])
    weights, matrix = random.uniform(1, 2, edges[-1]), kernel_matrix("gaussian", points, centers)
    expected = matrix @ coefficients - targets
    for errors, shares in zip(
        *(np.split(v, edges[1:-1]) for v in (expected, weights)), strict=True
    ):
        errors -= np.average(errors, weights=shares)
    errors, back = Basis(Gaussian(), centers).round_trip(
        points, coefficients, targets, weights, edges
    )
    np.testing.assert_allclose(errors, expected, atol=1e-10)
    np.testing.assert_allclose(back, (weights * expected) @ matrix, atol=1e-8)


@pytest.mark.parametrize("name", ["gaussian", "laplacian", "matern", "inverse-multiquadric"])
def test_slopes_are_derivatives_by_the_squared_distance(name):
    squared, step = np.array([0.5, 2.0, 9.0]), 1e-6
    above, below = (
        kernel_matrix(name, np.sqrt(squared + s)[:, None], np.zeros((1, 1)), 1.5)
        for s in (step, -step)
    )
    slopes = make_kernel(name, bandwidth=1.5).slope(squared)
    np.testing.assert_allclose(slopes, (above - below).ravel() / (2 * step), rtol=1e-6)


def test_a_basis_survives_the_trip_to_a_worker():
    points = random.normal(size=(20, 2))
    arrived = pickle.loads(pickle.dumps(Basis(Gaussian(), points)))
    np.testing.assert_allclose(arrived.matrix(points), kernel_matrix("gaussian", points, points))


@pytest.mark.parametrize(
    "make",
    [
        lambda: Gaussian(0),
        lambda: Matern(nu=1),
        lambda: make_kernel("rbf"),
        lambda: Gaussian()([[1, 2]], [[1]]),
    ],
)
def test_nonsense_is_refused(make):
    with pytest.raises(InputError):
        make()
