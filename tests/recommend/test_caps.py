import numpy as np

from dlsrank.recommend.serving.candidates import CANDIDATES
from dlsrank.recommend.serving.rules import Listing, Values
from dlsrank.sparse.links import Links


def test_users_who_fill_the_same_caps_in_different_rounds_keep_their_own_lists():
    """Two brands could each fill the candidates. User u likes best the unbranded item 400 + u."""
    brands = np.repeat([0, 1], 200)
    values = Values(Links.of(np.append(np.ones(400, int), [0] * 3), brands), np.zeros(2, int))
    scores = np.tile(np.append(10.0 - brands, [1.0] * 3), (3, 1))
    scores[[0, 2], 200], scores[range(3), range(400, 403)] = 11, 2

    def ask(rows, top, allowed):
        asked = scores if len(rows) == 3 else scores[rows]  # as a batch saves itself a copy
        every = Links.of(
            np.full(len(asked), 403), np.tile(np.arange(403), len(asked)), asked.ravel()
        )
        return every.highest(top, allowed)

    lists = Listing(3, np.ones(403, bool), 0, values, (1,)).lists(ask, 3)
    assert CANDIDATES < 200 and lists.items[2::3].tolist() == [400, 401, 402]
