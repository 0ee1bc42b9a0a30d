"""What metrics.json and the report tell, and what they keep back."""

import json
import re

import numpy as np
import pandas as pd
import pytest

from dlsrank.datasets.ingest import as_store
from dlsrank.errors import InputError
from dlsrank.estimators.recommender import run
from dlsrank.recommend.measuring.overview import data_shape
from dlsrank.report.page import render_report


@pytest.mark.parametrize(
    ("name", "draw"),
    [
        ("count", lambda random: random.zipf(1.9, 900).clip(max=287)),
        ("count", lambda random: 10**7 + random.integers(40, size=900)),
        ("count", lambda random: random.lognormal(0, 3, 900)),
        ("rating", lambda random: random.integers(1, 21, 900)),
        ("rating", lambda random: random.uniform(-10, 10, 900)),
    ],
)
def test_each_bar_of_the_histogram_counts_what_its_label_says(tmp_path, name, draw):
    values = pd.Series(draw(np.random.default_rng(0)))
    log = pd.DataFrame({"user": values.index // 30, "item": values.index % 30, name: values})
    data = data_shape(as_store(log, tmp_path / "log.zarr"))
    counts = [count for *_, count in data["histogram"]]
    assert counts == [values.between(low, high).sum() for low, high, _ in data["histogram"]]
    assert sum(counts) == 900 and len(counts) > 3 and data["maximum"] != 287
    assert render_report({"data": data}).count("<rect") == len(counts)


def test_made_up_users_have_different_tastes_and_lists_to_match(ratings, results):
    examples = json.loads((results / "metrics.json").read_text())["examples"]
    raters, genres = ratings.item.value_counts(), set()
    for example in examples:
        assert example.keys() == {"favourites", "recommended"}
        liked, listed = (pd.DataFrame(entries).item for entries in example.values())
        (genre,) = set(liked.astype(int) % 4)
        assert (listed.astype(int) % 4 == genre).mean() >= 0.75
        assert raters[[*liked, *listed]].min() >= 5
        genres.add(genre)
    assert len(genres) == 3


def test_nothing_of_a_single_user_is_written(ratings, cli, scheduler, tmp_path):
    few = ratings[ratings.user < "007"].drop(columns="title")
    rows = few.assign(user="person" + few.user).to_csv(index=False)
    rows += "person000,rare-item,987654,1\nperson001,3,person001,1\nperson002,900,4,person002\n"
    rows += "".join(f"person-{user},0,4.{user},1\n" for user in range(20))
    rows += "".join(f"person-heavy,odd{item},3,1\n" for item in range(777))
    (tmp_path / "r.csv").write_text(f"Exported by person003\n\n{rows}")
    options = "--out", tmp_path / "o", "--max-bad-rows", 1, "--scheduler", scheduler, "--json"
    outcome = cli("run", tmp_path / "r.csv", *options, "--missing-id", "none")
    assert outcome.json["data"]["dropped"]["bad row"] == 1 and outcome.json["examples"]
    assert "person001" in outcome.err  # whoever runs it still learns which row is bad
    for text in (
        outcome.out,
        *((tmp_path / "o" / n).read_text() for n in ("metrics.json", "report.html")),
    ):
        text = text.replace(str(tmp_path), "")
        assert not re.findall(r"person|rare-item|odd\d|(?<![\d.])(?:987,?654|777)\b", text)


def test_real_users_are_shown_on_request(ratings, cli, scheduler, tmp_path):
    few = ratings[ratings.user < "007"]
    few.to_csv(tmp_path / "r.csv", index=False)
    options = "--holdout", 0, "--show-user", "003", "--scheduler", scheduler, "--json"
    shown = cli("run", tmp_path / "r.csv", "--out", tmp_path / "o", *options).json["examples"][-1]
    lists, own = pd.read_parquet(tmp_path / "o/recommendations.parquet"), few[few.user == "003"]
    assert (shown["user"], shown["ratings"]) == ("003", len(own))
    assert [e["item"] for e in shown["recommended"]] == lists.item[lists.user == "003"][:8].tolist()
    assert {entry["item"] for entry in shown["favourites"]} <= set(own.item[own.rating >= 4])
    assert "User <bdi>003</bdi>" in (tmp_path / "o/report.html").read_text()
    with pytest.raises(InputError, match="no ratings by the user 'nobody'"):
        run(few, tmp_path / "other", show_user="nobody")
