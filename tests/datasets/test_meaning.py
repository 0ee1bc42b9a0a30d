import numpy as np
import pyarrow as pa
import pytest

from dlsrank.datasets import tags
from dlsrank.datasets.log.values import event_weights, refuse_sentinel
from dlsrank.errors import InputError


def test_usual_events_have_weights_that_can_be_overruled():
    counts = {"View": 9, "add_to_cart": 3, "remove_from_cart": 1, "PURCHASE": 2, "dislike": 1}
    assert list(event_weights(counts, None, "log").values()) == [1, 3, -3, 5, -5]
    assert event_weights(counts, "purchase=9, like=2", "log")["PURCHASE"] == 9
    with pytest.raises(InputError, match="Did you mean 'PURCHASE'"):
        event_weights(counts, {"purchse": 9}, "log")


def test_unknown_events_are_listed_and_the_example_works():
    counts = {"view": 9, "quote": 20, "call back": 1500}
    with pytest.raises(InputError, match=r"'call back' \(1,500\), 'quote' \(20\)") as refusal:
        event_weights(counts, None, "log")
    example = refusal.value.message.split("--event-weights '")[1].split("'")[0]
    assert event_weights(counts, example, "log") == dict.fromkeys(counts, 1)


@pytest.mark.parametrize(
    ("counts", "sentinel"),
    [
        ({-1: 20, 1: 1, 5: 9, 8: 30, 10: 9}, -1),
        ({-9.5: 1, -3.2: 1, 0: 4, 9.9: 1, 99: 8}, 99),
        ({0: 35, 1: 2, 2: 5, 3: 15, 4: 25, 5: 18}, 0),
        ({0: 550, 1: 440, 2: 1100, 3: 3100, 4: 5300, 5: 5200}, 0),
        ({0: 300, 1: 440, 2: 1100, 3: 3100, 4: 5300, 5: 5200}, None),
        ({0: 1040, 1: 960, 2: 1000, 3: 1000, 4: 1000, 5: 1050}, None),
        ({0: 1, 1: 9, 5: 90, 8: 300, 10: 90}, None),
        ({0: 900, 1: 60, 2: 20, 3: 5, 9: 1}, None),
        ({-2: 5, -1: 9, 0: 30, 1: 20, 2: 9}, None),
        ({1: 50, 3: 5, 4: 20, 5: 90}, None),
        ({-1: 30, 1: 70}, None),
    ],
)
def test_a_value_that_stands_apart_is_asked_about(counts, sentinel):
    if sentinel is None:
        assert refuse_sentinel(list(counts), list(counts.values()), "log") is None
        return
    with pytest.raises(InputError, match=f"ratings are {sentinel},.*unrated_value"):
        refuse_sentinel(list(counts), list(counts.values()), "log")


@pytest.mark.parametrize(
    ("column", "cells", "tokens"),
    [
        ("genres", ["Sci-Fi|War", "War|Sci-Fi|War", "war|Drama", None], ["sw", "sw", "w", ""]),
        ("tags", ["['a b', 'c']", "['a b']", "['c', 'a']", "[]"], ["xc", "x", "c", ""]),
        ("town", ["New York", "New Delhi", "New York", "New Delhi"], ["y", "d", "y", "d"]),
        ("title", ["Up (2009)", "Up!", "Moon (2009)", "Zoë"], ["u9", "u", "9", ""]),
        ("text", ["Red mug.", "A red, red cup", "http://x/mug", "Mug"], ["rm", "r", "", "m"]),
        ("size", [1.0, 2.0, 1.0, None], ["1", "", "1", ""]),
        ("imdb", ["1", "1", "2", "2"], [""] * 4),
    ],
)
def test_items_share_tokens(monkeypatch, column, cells, tokens):
    monkeypatch.setattr(tags, "_BATCH_ROWS", 5 if column == "town" else 3)
    matrix = tags.item_tags(pa.table({"item": [*"abcd"], column: cells})).toarray()
    shared = [[len(set(one) & set(other)) for one in tokens] for other in tokens]
    assert (matrix @ matrix.T).tolist() == shared


def test_a_tag_is_the_same_however_it_is_typed():
    cells = ["Caf\u00e9", "cafe\u0301", "CAF\u00c9.", "\uff23af\u00e9", "Caf\u00e9", "Caf\u00e9"]
    assert tags.item_tags(pa.table({"kind": cells})).toarray().tolist() == [[1]] * 6


def test_numbers_fall_in_even_bins_and_long_texts_are_cut():
    prices = np.random.default_rng(0).lognormal(size=200)
    matrix = tags.item_tags(pa.table({"price": prices})).toarray()
    assert (matrix.argmax(axis=1) == prices.argsort().argsort() // 20).all()
    text = " ".join(f"w{n}" for n in range(500))
    assert tags.item_tags(pa.table({"title": [text] * 2})).shape == (2, tags.MOST_TOKENS)
