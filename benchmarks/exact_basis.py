"""The tile loop against scikit-learn's `rbf_kernel`, and dlsrank-cg against `KernelRidge`.

python benchmarks/exact_basis.py
"""

import numpy as np
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel
from threadpoolctl import threadpool_limits

from dlsrank import Ranker
from dlsrank.kernels import Basis, Gaussian
from dlsrank.metrics import misranking_risk
from harness import best_seconds, print_table


def tile_loop(features, rows=20_000, centers=2000, bandwidth=4.0):
    """Both sides evaluate the kernel and multiply it by a vector, in float64 on one core."""
    random = np.random.default_rng(0)
    points, vector = random.normal(size=(rows, features)), random.normal(size=centers)
    basis = Basis(Gaussian(bandwidth), points[:centers])
    with threadpool_limits(1):
        ours = best_seconds(lambda: basis.apply(points, vector))
        peer = best_seconds(lambda: rbf_kernel(points, basis.centers, 0.5 / bandwidth**2) @ vector)
    return [features, *(1e9 * seconds / (rows * centers) for seconds in (peer, ours)), peer / ours]


def paper_task(rows=10_000, bandwidth=100, penalty=0.01):
    random = np.random.default_rng(0)
    points = random.integers(1, 101, (rows + 1000, 3)).astype(float)
    clean = np.floor(np.linalg.norm(points, axis=1) / 5)
    train, labels = points[:rows], clean[:rows] + random.uniform(-5, 5, rows)
    settings = {"bandwidth": bandwidth, "regularization": penalty, "machines": 60, "scale": None}
    models = {
        "KernelRidge": KernelRidge(penalty * rows / 2, kernel="rbf", gamma=0.5 / bandwidth**2),
        "dlsrank-cg": Ranker("dlsrank-cg", "gaussian", centers="all", **settings),
    }
    centred = labels - labels.mean()
    seconds = {
        name: best_seconds(lambda m=m: m.fit(train, centred), 2) for name, m in models.items()
    }
    for name, model in models.items():
        risk = misranking_risk(clean[rows:], model.predict(points[rows:]))
        yield name, seconds[name], seconds["KernelRidge"] / seconds[name], risk


if __name__ == "__main__":
    print_table(["Features", "rbf_kernel, ns", "Tile loop, ns", "Ratio"], map(tile_loop, (3, 16)))
    print_table(["Model", "Seconds", "Speed-up", "Misranking"], list(paper_task()))
