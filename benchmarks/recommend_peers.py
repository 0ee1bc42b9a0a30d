"""The peers of `recommend_quality.py`, each with the settings that its search may choose among.

A peer is fitted to a frame of `user` and `item` codes and `rating`. It returns a function for the
scores of pairs, and one for some users' scores of all items, or None if it makes no lists.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import surprise
from implicit.als import AlternatingLeastSquares
from scipy.linalg import lapack
from scipy.sparse import csr_matrix

INPUTS = ["rating", "rated", "liked"]


class Peer(NamedTuple):
    """The search starts at the first value of each setting."""

    fit: Callable
    settings: dict[str, list]


def interactions(train, data, kind):
    low, high = data.ratings.rating.min(), data.ratings.rating.max()
    values = {
        "rated": np.ones(len(train)),
        "liked": train.rating >= data.relevant,
        "rating": 0.1 + (train.rating - low) / (high - low),
    }[kind]
    matrix = csr_matrix((np.float32(values), (train.user, train.item)), shape=data.shape)
    matrix.eliminate_zeros()
    return matrix


def from_factors(left, right):
    def pairs(users, items):
        return np.einsum("ik,ik->i", left[users], right[items])

    return pairs, lambda users: left[users] @ right.T


def ease(train, data, ridge, kind):
    """Exact on all items. Scores are y - yP / diag(P), with P from the smaller of two inverses."""
    matrix = interactions(train, data, kind)
    if matrix.shape[0] < matrix.shape[1]:
        dense = matrix.toarray()
        solved = ridge_inverse(matrix @ matrix.T, ridge) @ dense
        scores = dense - ridge * solved / (1 - np.einsum("ui,ui->i", dense, solved))
        return lambda users, items: scores[users, items], lambda users: scores[users]
    active = np.unique(matrix.indices)  # the other items score 0
    matrix = matrix[:, active]
    weights = ease_weights(matrix, ridge)

    def everything(users):
        scores = np.zeros((len(users), data.shape[1]), np.float32)
        scores[:, active] = matrix[users] @ weights
        return scores

    def pairs(users, items):
        distinct, rows = np.unique(users, return_inverse=True)
        return everything(distinct)[rows, items]

    return pairs, everything


def ease_weights(matrix, ridge):
    weights = ridge_inverse(matrix.T @ matrix, ridge)
    weights /= -np.diag(weights)
    np.fill_diagonal(weights, 0)
    return weights


def ridge_inverse(gram, ridge):
    system = gram.toarray(order="F")
    system[np.diag_indices_from(system)] += ridge
    upper = lapack.spotri(lapack.spotrf(system, overwrite_a=True)[0], overwrite_c=True)[0]
    return np.ascontiguousarray(upper + np.triu(upper, 1).T)


def als(train, data, factors, regularization, alpha, kind):
    model = AlternatingLeastSquares(factors, regularization, alpha, num_threads=1, random_state=0)
    model.fit(interactions(train, data, kind), show_progress=False)
    return from_factors(model.user_factors, model.item_factors)


def surprise_pairs(algorithm, train):
    """Ratings are standardised, so that one range of settings suits every scale."""
    standard = train.assign(rating=(train.rating - train.rating.mean()) / train.rating.std())
    reader = surprise.Reader(rating_scale=(-10, 10))
    dataset = surprise.Dataset.load_from_df(standard[["user", "item", "rating"]], reader)
    algorithm.fit(dataset.build_full_trainset())

    def pairs(users, items):
        rows = zip(users.tolist(), items.tolist(), strict=True)
        return np.array([algorithm.predict(*row, clip=False).est for row in rows])

    return pairs, None


def svd(train, data, factors, regularization, epochs):
    settings = {"reg_all": regularization, "lr_all": 0.01, "init_std_dev": 0.05, "random_state": 0}
    return surprise_pairs(surprise.SVD(factors, epochs, **settings), train)


def knn(train, data, neighbours, shrinkage):
    similarity = {"name": "pearson_baseline", "user_based": False, "shrinkage": shrinkage}
    algorithm = surprise.KNNBaseline(neighbours, sim_options=similarity, verbose=False)
    return surprise_pairs(algorithm, train)


PEERS = {
    "EASE": Peer(ease, {"ridge": [100, 3, 10, 30, 300, 1000, 3000, 10000], "kind": INPUTS}),
    "ALS": Peer(
        als,
        {
            "regularization": [30, 0.1, 1, 3, 10, 100, 300],
            "alpha": [4, 1, 2, 8, 16],
            "factors": [32, 4, 8, 16, 64, 128],
            "kind": INPUTS,
        },
    ),
    "SVD": Peer(
        svd,
        {
            "regularization": [0.1, 0.02, 0.05, 0.2, 0.4],
            "epochs": [40, 10, 20, 80, 160],
            "factors": [100, 20, 200],
        },
    ),
    "KNNBaseline": Peer(knn, {"neighbours": [40, 10, 20, 100], "shrinkage": [100, 1, 10, 1000]}),
}
