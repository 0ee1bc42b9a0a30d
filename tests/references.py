"""Slow, obvious mathematics, written from the paper. It shares no code with the package."""

import numpy as np
from scipy.spatial.distance import cdist


def kernel_matrix(name, points, others, d=1.0):
    r = cdist(points, others)
    return {
        "gaussian": lambda: np.exp(-(r**2) / (2 * d**2)),
        "laplacian": lambda: np.exp(-r / d),
        "matern": lambda: (1 + 3**0.5 * r / d) * np.exp(-(3**0.5) * r / d),
        "inverse-multiquadric": lambda: (d**2 + r**2) ** -0.5,
        "polynomial": lambda: (1 + points @ others.T / d**2) ** 3,
        "linear": lambda: points @ others.T,
    }[name]()


def paper_task(rows, features=3, noise=5.0, seed=0):
    """Points, noisy labels and clean labels."""
    random = np.random.default_rng(seed)
    points = random.integers(1, 101, (rows, features)).astype(float)
    clean = np.floor(np.linalg.norm(points, axis=1) / 5)
    return points, clean + random.uniform(-noise, noise, rows), clean


def lsrank_over_pairs(kernel, labels, penalty, groups=None, weights=None):
    """Least squares with one equation for each ordered pair, as in the paper's equation 3."""
    size = len(labels)
    groups = np.zeros(size) if groups is None else groups
    weights = np.ones(size) if weights is None else weights
    first, second = np.nonzero(groups[:, None] == groups[None, :])
    group_weights = np.array([weights[groups == group].sum() for group in groups])
    roots = np.sqrt(weights[first] * weights[second] / group_weights[first] / weights.sum())
    values, vectors = np.linalg.eigh(kernel)
    design = np.vstack(
        [
            roots[:, None] * (kernel[first] - kernel[second]),
            np.sqrt(penalty * values.clip(min=0))[:, None] * vectors.T,
        ]
    )
    targets = np.concatenate([roots * (labels[first] - labels[second]), np.zeros(size)])
    return np.linalg.lstsq(design, targets, rcond=1e-13)[0]


def dlsrank_c_step_by_step(kernel, machines, test_points, penalty, rounds):
    """The five training steps and four testing steps. `machines` is a list of (points, labels)."""
    count = range(len(machines))
    points, labels = zip(*machines, strict=True)
    sizes = [len(y) for y in labels]
    share = [size**2 / sum(n**2 for n in sizes) for size in sizes]
    K = [[kernel(points[k], points[j]) for j in count] for k in count]
    K_test = [kernel(test_points, points[j]) for j in count]
    W = [np.eye(n) - 1 / n for n in sizes]
    M = [np.linalg.inv(W[j] @ K[j][j] + penalty * sizes[j] / 2 * np.eye(sizes[j])) for j in count]

    alpha = [M[j] @ W[j] @ labels[j] for j in count]
    f = [sum(share[j] * K[k][j] @ alpha[j] for j in count) for k in count]
    f_test = sum(share[j] * K_test[j] @ alpha[j] for j in count)
    for _ in range(rounds):
        errors = [4 / sizes[j] * W[j] @ (f[j] - labels[j]) for j in count]
        local = [[K[k][j] @ errors[j] + 2 * penalty * f[k] for k in count] for j in count]
        G = [sum(share[j] * local[j][k] for j in count) for k in count]
        gamma = [M[j] @ W[j] @ G[j] / 4 for j in count]
        F = [[(G[k] - 4 * K[k][j] @ gamma[j]) / (2 * penalty) for k in count] for j in count]
        f = [f[k] - sum(share[j] * F[j][k] for j in count) for k in count]

        G_test = sum(share[j] * (K_test[j] @ errors[j] + 2 * penalty * f_test) for j in count)
        steps = (share[j] * (G_test - 4 * K_test[j] @ gamma[j]) for j in count)
        f_test = f_test - sum(steps) / (2 * penalty)
    return f_test


def nystrom_direct(features, center_kernel, labels, penalty, groups=None):
    """The coefficients of the centres, by orthogonal least squares in float64."""
    stacked = np.column_stack([features, labels])
    codes = (
        np.zeros(len(labels), int) if groups is None else np.unique(groups, return_inverse=True)[1]
    )
    sums = np.zeros((codes.max() + 1, stacked.shape[1]))
    np.add.at(sums, codes, stacked)
    stacked = (stacked - (sums / np.bincount(codes)[:, None])[codes]) / np.sqrt(len(labels))
    values, vectors = np.linalg.eigh(center_kernel)
    ridge = np.sqrt(penalty / 2 * values.clip(min=0))[:, None] * vectors.T
    targets = np.concatenate([stacked[:, -1], np.zeros(len(ridge))])
    return np.linalg.lstsq(np.vstack([stacked[:, :-1], ridge]), targets, rcond=1e-15)[0]
