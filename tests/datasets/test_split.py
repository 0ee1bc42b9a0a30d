import numpy as np
import pandas as pd
import pytest

from dlsrank.datasets.holdout import Holdout
from dlsrank.datasets.log import builder
from dlsrank.datasets.split import split

DAY, START = 86_400, 1_577_836_800


@pytest.fixture(scope="module")
def ratings():
    """Users with 1 to 30 ratings, at distinct times over ten days."""
    rng = np.random.default_rng(0)
    rows = [
        (
            f"u{user}",
            f"{item:03d}",
            float(rng.integers(1, 6)),
            START + DAY * rng.integers(10) + item,
        )
        for user in range(300)
        for item in rng.choice(80, 1 + user % 30, replace=False)
    ]
    return pd.DataFrame(rows, columns=["user", "item", "rating", "time"])


def read_parts(folder):
    parts = [pd.read_parquet(path).assign(part=path.stem) for path in folder.glob("*.parquet")]
    return pd.concat(parts).sort_values(["user", "item"], ignore_index=True)


@pytest.fixture
def parts_of(tmp_path):
    def run(frame, **holdout):
        split(frame, tmp_path / "out", Holdout(**holdout), overwrite=True)
        parts = read_parts(tmp_path / "out")
        expected = frame.sort_values(["user", "item"], ignore_index=True)
        pd.testing.assert_frame_equal(parts.drop(columns="part"), expected, check_dtype=False)
        return parts

    return run


def assert_parts_follow_in_time(parts):
    spans = parts.pivot_table("time", "user", "part", ["min", "max"])
    for earlier, later in (("train", "validation"), ("validation", "test"), ("train", "test")):
        assert not (spans["max", earlier] > spans["min", later]).any()


@pytest.mark.parametrize("by", ["random", "time"])
def test_shares_hold_for_each_user_and_overall(parts_of, ratings, by):
    parts = parts_of(ratings, by=by, test=0.2, validation=0.1)
    counts = pd.crosstab(parts.user, parts.part)
    assert counts.train.min() == 1
    assert (counts.test - 0.2 * counts.sum(axis=1)).abs().max() < 1
    assert (counts.sum() / len(parts)).tolist() == pytest.approx([0.2, 0.7, 0.1], abs=0.01)
    assert (parts_of(ratings, by=by).part == "test").equals(parts.part == "test")
    if by == "time":
        assert_parts_follow_in_time(parts)
    else:
        held = parts[parts.part == "test"]
        assert held.time.mean() == pytest.approx(parts.time.mean(), abs=0.3 * DAY)
        assert held.item.astype(int).mean() == pytest.approx(39.5, abs=2.5)


def test_last_n_leaves_a_training_rating(parts_of, ratings):
    parts = parts_of(ratings, last=2, validation_last=1)
    counts = pd.crosstab(parts.user, parts.part)
    total = counts.sum(axis=1)
    assert (counts.test == np.minimum(2, total - 1)).all()
    assert (counts.validation == (total > 3)).all()
    assert_parts_follow_in_time(parts)


def test_a_global_date_lets_no_future_into_training(parts_of, ratings):
    parts = parts_of(ratings, date=START + 7 * DAY, validation_date=START + 5 * DAY)
    day = (parts.time - START) // DAY
    newcomer = day.groupby(parts.user).transform("min") >= 5
    expected = np.select(
        [newcomer, day >= 7, day >= 5], ["newcomers", "test", "validation"], "train"
    )
    assert newcomer.any()
    assert parts.part.tolist() == expected.tolist()


@pytest.mark.parametrize("by", ["random", "time"])
def test_only_the_seed_and_the_ids_decide(parts_of, ratings, monkeypatch, by):
    parts = parts_of(ratings, by=by)
    moved = (parts_of(ratings, by=by, seed=1).part != parts.part).mean()
    assert moved > (0.25 if by == "random" else 0)
    monkeypatch.setattr(builder, "CHUNK_RATINGS", 500)
    fewer_users = ratings[ratings.user > "u2"].sample(frac=1, random_state=0)
    assert parts_of(fewer_users, by=by).part.tolist() == parts[parts.user > "u2"].part.tolist()


def test_a_cluster_writes_what_threads_write(cli, ratings, scheduler, tmp_path):
    ratings.to_csv(tmp_path / "r.csv", index=False)
    local = cli("split", tmp_path / "r.csv", "--out", tmp_path / "a", "--json").json
    assert (
        cli("split", tmp_path / "r.csv", "--out", tmp_path / "b", "--scheduler", scheduler).code
        == 0
    )
    parts = read_parts(tmp_path / "b")
    pd.testing.assert_frame_equal(read_parts(tmp_path / "a"), parts)
    test = parts[parts.part == "test"]
    assert local["parts"]["test"] == {"ratings": len(test), "users": test.user.nunique()}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--test", 0.7, "--validation", 0.3), "under 1"),
        (("--last", 1, "--date", "2020-01-05"), "not both"),
        (("--last", 1, "--test", 0.5), "leave out --test"),
        (("--validation-date", "2020-01-05"), "--date"),
        (("--date", "2030-01-01"), "No rating"),
        (("--by", "time", "--time-column", "none"), "no times"),
    ],
)
def test_a_split_that_cannot_be_made_is_refused(cli, ratings, tmp_path, options, cause):
    ratings[:50].to_csv(tmp_path / "r.csv", index=False)
    outcome = cli("split", tmp_path / "r.csv", "--out", tmp_path / "out", *options)
    assert (outcome.code, cause in outcome.err) == (2, True)
    assert not (tmp_path / "out").exists()
