"""`dlsrank fit --pairs`, on files as people have them."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dlsrank import PreferenceRanker
from dlsrank.errors import InputError
from dlsrank.fields import join_rows
from dlsrank.readers.comparisons import Comparisons, PairColumns
from dlsrank.readers.schema.outcomes import signed_outcomes
from dlsrank.solvers import newton
from dlsrank.training.inputs.columns import Roles
from dlsrank.training.methods import history
from dlsrank.training.methods import newton as newton_method
from dlsrank.training.pairs.items import lookup_for
from dlsrank.training.pairs.job import fit_pairs
from dlsrank.training.settings import Settings

QUICK = {"kernel": "gaussian", "bandwidth": 2.0, "regularization": 1e-3, "scale": None}
FLAGS = [word for name, value in QUICK.items() for word in (f"--{name}", value)]
IDS = ["Ajax", "Celtic", "NA", "007", "7"]


def read(tmp_path, text, weighted=False, **given):
    (tmp_path / "pairs.csv").write_text(text.replace(" / ", "\n") + "\n")
    lookup = lookup_for(pa.array(IDS), "teams")
    terms = join_rows(
        Comparisons(tmp_path / "pairs.csv", lookup, "teams", PairColumns(**given)).blocks()
    )
    return list(zip(*terms[: 3 + weighted], strict=True))


@pytest.mark.parametrize(
    ("text", "outcomes"),
    [
        ("winner,loser / {0} / {1} / {2}", [1, 1, 1]),
        ("{0} / {1} / {2}", [1, 1, 1]),
        ("left,right / {0} / {1} / {2}", [1, 1, 1]),
        ("a,b,margin / {0},1 / {1},0 / {2},1", [1, 0, 1]),
        ("{0},2.5 / {1},-1 / {2},0", [2.5, -1, 0]),
        ("Winner ID,Loser ID,margin / {0},1 / {1},1 / {2},0", [1, 1, 0]),
        ("winner_id,loser_id,score / {0},6-4 6-3 / {1},7-5 6-0 / {2},W/O", [1, 1, 1]),
        ("winner,loser,draw / {0},false / {1},0 / {2},True", [1, 1, 0]),
        ("item1,item2,label / {0},1 / {1},0 / {2},0.5", [1, -1, 0]),
        ("white,black,result / {0},1-0 / {1},0-1 / {2},1/2-1/2", [1, -1, 0]),
        ("HomeTeam,AwayTeam,FTR / {0},H / {1},A / {2},D", [1, -1, 0]),
        ("a,b,choice / {0},A / {1},B / {2},tie", [1, -1, 0]),
        ("model_a,model_b,winner / {0},model_a / {1},model_b / {2},tie (bothbad)", [1, -1, 0]),
        ("home,away,winner / {0},Ajax / {1},007 / {2},draw", [1, -1, 0]),
        (
            "date,away_score,home_score,home_team,away_team / 2020-01-01,1,3,{0} / "
            "2020-01-02,2,1,{1} / 2020-01-03,0,0,{2}",
            [2, -1, 0],
        ),
    ],
)
def test_layouts(tmp_path, text, outcomes):
    found = read(tmp_path, text.format("Ajax,Celtic", "NA,007", "Ajax,7"))
    assert found == list(zip([0, 2, 0], [1, 3, 4], outcomes, strict=True))


def test_the_loser_may_come_first(tmp_path):
    assert read(tmp_path, "loser;winner / Ajax;Celtic / 7;007") == [(1, 0, 1), (3, 4, 1)]


def test_naming_the_loser_first_does_not_invert_the_result(tmp_path):
    assert read(tmp_path, "loser,winner / Ajax,Celtic", first="loser", second="winner") == [
        (1, 0, 1)
    ]


@pytest.mark.parametrize(
    ("text", "given"),
    [
        ("player1,player2,win1,win2,draws / Ajax,7,2,9,1", {}),
        ("player1,player2,win1,win2,draws / Ajax,7,2,9,1", {"outcome": "win1"}),
        ("away_wins,home_wins,ties,home,away,count / 9,2,1,Ajax,7,12", {}),
        ("model_a,model_b,winner_model_a,winner_model_b,winner_tie / Ajax,7,2,9,1", {}),
        ("left,right,wins,losses,draws / Ajax,7,2,9,1", {}),
        ("left,right,p,q,r / Ajax,7,9,2,1", {"wins": "q,p,r"}),
    ],
)
def test_counts_of_wins_are_so_many_games(tmp_path, text, given):
    games = [(0, 4, outcome, 1) for outcome in [1] * 2 + [-1] * 9 + [0]]
    assert read(tmp_path, text, True, **given) == games


def test_a_large_count_is_a_few_heavy_pairs(tmp_path):
    pairs = read(tmp_path, "a,b,wins_a,wins_b / Ajax,7,1000000,0", True)
    assert len(pairs) < 100 and sum(pair[3] for pair in pairs) == 1_000_000


def test_one_items_numbers_are_never_taken_for_margins(tmp_path):
    text = "left,right,p,q / Ajax,7,2,9 / Ajax,NA,5,1"
    for given in ({}, {"outcome": "p"}):
        with pytest.raises(InputError, match=r"wins='A,B'.*scores='A,B'"):
            read(tmp_path, text, **given)
    assert read(tmp_path, text, scores="p,q") == [(0, 4, -7), (0, 2, 4)]


def test_an_unknown_word_for_every_loss_is_not_offered_as_bad_rows(tmp_path):
    with pytest.raises(InputError, match=r"'beaten'.*give outcomes") as refusal:
        read(tmp_path, "a,b,result / Ajax,7,win / Ajax,NA,beaten / 7,NA,beaten")
    assert "--max-bad-rows" not in str(refusal.value)


@pytest.mark.parametrize(
    ("values", "signed"),
    [([1, 0.5, 1], [1, 0, 1]), ([1, 0, 0.75], [1, -1, 0.5]), ([2, 0, -1],) * 2],
)
def test_arrays_and_files_share_one_rule_for_numbers(tmp_path, values, signed):
    text = " / ".join(["a,b,result", *(f"Ajax,7,{value}" for value in values)])
    assert [pair[2] for pair in read(tmp_path, text)] == signed == list(signed_outcomes(values))


def test_counts_of_wins_rank_the_usual_winner_first(cli, tmp_path):
    names = ["alpha", "beta", "gamma", "zeta"]
    items, wins, model, out = (tmp_path / name for name in ("i.csv", "w.csv", "m", "s.csv"))
    pd.DataFrame(np.eye(4), names, list("pqrs")).to_csv(items, index_label="model")
    games = {"player1": names[:-1], "player2": names[1:], "win1": [2, 1, 3], "win2": [9, 10, 8]}
    pd.DataFrame(games).to_csv(wins, index=False)
    assert cli("fit", items, "--pairs", wins, "--out", model, *FLAGS).code == 0
    cli("predict", model, items, "--out", out)
    assert list(pd.read_csv(out).sort_values("score")["model"]) == names


def test_codes_that_could_mean_either_are_refused_until_explained(tmp_path):
    text = "a,b,result / Ajax,7,1 / Ajax,7,2 / Ajax,7,0"
    with pytest.raises(InputError, match="give outcomes"):
        read(tmp_path, text)
    assert [pair[2] for pair in read(tmp_path, text, outcomes="1,2,0")] == [1, -1, 0]
    assert [pair[2] for pair in read(tmp_path, text, outcomes="signed")] == [1, 2, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("winner,loser / Ajax,7 / Ajax,Porto", "line 3: the item 'Porto' is not in teams"),
        ("winner,loser / Ajax,7 / Ajax,", "line 3: an item's id is empty"),
        ("a,b,result / Ajax,7,A / Ajax,7,maybe", "line 3: the outcome 'maybe'"),
        ("a,b,result / Ajax,7,-1 / Ajax,7,", "line 3: 'result' is missing"),
        ("a,b,weight / Ajax,7,1 / Ajax,7,-1", "line 3: the weight"),
        ("a,b,judge,round / Ajax,7,3,1 / Ajax,7,4,1", "outcome='none'"),
        ("p,q,judge,round / Ajax,7,3,1 / Ajax,7,4,1", "with first and second"),
    ],
)
def test_faults_are_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


@pytest.fixture
def league(tmp_path):
    random = np.random.default_rng(0)
    features, pairs = random.normal(size=(60, 2)), random.integers(60, size=(500, 2))
    outcomes = np.round(features[pairs, 0] @ [1, -1] + random.normal(size=500))
    items = pd.DataFrame({"name": [f"Club {i}" for i in range(60)], "id": np.arange(60) + 100})
    items.assign(p=features[:, 0], q=features[:, 1]).to_csv(tmp_path / "items.csv", index=False)
    games = pd.DataFrame({"a": pairs[:, 0] + 100, "b": pairs[:, 1] + 100, "margin": outcomes})
    games.to_csv(tmp_path / "games.csv", index=False)
    return tmp_path / "items.csv", tmp_path / "games.csv", (features, outcomes, pairs)


@pytest.mark.parametrize("loss", ["squared", "hinge"])
def test_fit_and_predict_match_the_estimator(cli, league, tmp_path, loss):
    items, games, (features, outcomes, pairs) = league
    model, scores = tmp_path / "model", tmp_path / "scores.csv"
    fit = cli("fit", items, "--pairs", games, "--loss", loss, "--out", model, "--json", *FLAGS)
    assert fit.json["converged"] and fit.json["pairs"] == (pairs[:, 0] != pairs[:, 1]).sum()
    assert "'a' against 'b'" in fit.err
    assert cli("predict", model, items, "--out", scores).code == 0
    expected = PreferenceRanker(loss, **QUICK).fit(features, outcomes, pairs=pairs)
    assert_allclose(pd.read_csv(scores)["score"], expected.predict(features), atol=1e-6)
    assert PreferenceRanker.load(model).loss == loss


def test_a_loss_with_labels_learns_the_pairs_they_imply(cli, league, tmp_path):
    given = ["--label", "q", "--loss", "logistic", "--max-pairs", 300, "--json", *FLAGS]
    assert cli("fit", league[0], "--out", tmp_path / "model", *given).json["pairs"] == 300


def test_unknown_and_repeated_ids_are_refused(cli, league, tmp_path):
    items, games, _ = league
    command = ["fit", items, "--pairs", games, "--out", tmp_path / "model", *FLAGS]
    games.write_text(games.read_text() + "100,999,1\n")
    refused = cli(*command)
    assert refused.code == 2 and "line 502: the item '999' is not in" in refused.err
    assert not (tmp_path / "model").exists()
    assert "Set aside 1 bad row" in cli(*command, "--max-bad-rows", 1).err
    items.write_text(items.read_text() + "Club 60,100,0,0\n")
    assert "'100' twice" in cli(*command, "--overwrite").err


def test_pairs_and_items_may_spell_a_number_with_or_without_a_point():
    lookup = lookup_for(pa.array(["007", "7", "8.0"]), "teams")
    assert lookup(pa.array(["7.0", "8", "007", "7.00"])).tolist() == [1, 2, 0, -1]


def test_an_interrupted_fit_resumes_to_the_same_model(league, tmp_path, monkeypatch):
    monkeypatch.setattr(history, "_SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(newton_method, "_CHUNK_TERMS", 300)
    given = {"loss": "hinge", "settings": Settings(**QUICK), "roles": Roles(ids=["id"])}
    whole, taken, step = fit_pairs(*league[:2], tmp_path / "whole", **given), [], newton._step

    def interrupted_once(risk, last, *rest):
        taken.append(last.round)
        if len(taken) == 4:
            raise KeyboardInterrupt
        return step(risk, last, *rest)

    monkeypatch.setattr(newton, "_step", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        fit_pairs(*league[:2], tmp_path / "model", **given)
    resumed = fit_pairs(*league[:2], tmp_path / "model", **given)
    assert taken[:5] == [0, 1, 2, 3, 3] and len(resumed.history) == len(whole.history)
    assert_array_equal(resumed.coefficients, whole.coefficients)
