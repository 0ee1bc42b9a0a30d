import numpy as np
import pyarrow as pa
import pytest

from dlsrank.recommend.model.stored import open_model
from dlsrank.recommend.serving.candidates import CANDIDATES
from dlsrank.recommend.serving.caps import Values
from dlsrank.recommend.serving.lists import ListBatch, group_lists
from dlsrank.recommend.serving.rules import Listing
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


@pytest.mark.parametrize("top", [6, 40])
def test_users_who_need_different_items_are_asked_for_together(results, monkeypatch, top):
    """They get the lists that each gets alone, in which a repeated value counts once."""
    for module in "candidates", "scorer", "rules":
        monkeypatch.setattr(f"dlsrank.recommend.serving.{module}.CANDIDATES", 8)
    model, calls = open_model(results), []
    kinds = np.random.default_rng(0).geometric(0.4, len(model.catalogue))
    values = Values.of(pa.table({"kind": [f"{kind}|{kind}" for kind in kinds]}), ["kind"])
    limit = top // 5
    listing = model.listing(top)._replace(values=values, limits=(limit,))

    def recommend(*arguments):
        calls.append(1)
        return model.scorer.recommend(*arguments)

    (group,) = model.groups(users := np.arange(30))
    lists = ListBatch(group.read(), model.scorer.stats.encoder, listing, True).lists(recommend)
    alone = [group_lists(*model.groups(users[[u]]), model.scorer, listing) for u in users]
    assert 1 < len(calls) <= 6 and lists.items.tolist() == Links.stacked(alone).items.tolist()
    assert {np.bincount(kinds[own.items]).max() for own in alone} == {limit}
