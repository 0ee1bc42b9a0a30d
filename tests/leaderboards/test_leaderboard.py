import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import dlsrank
from dlsrank.errors import InputError
from dlsrank.leaderboards import games as tallying
from dlsrank.leaderboards import intervals


def simulated(seed, players, games, draws=0.0, reach=None):
    """True scores, and games in which the first player's expected share follows them."""
    random = np.random.default_rng(seed)
    truth = random.normal(size=players)
    first = random.integers(players, size=games)
    second = (first + random.integers(1, reach or players, games)) % players
    chance, luck = expit(truth[first] - truth[second]), random.random(games)
    half = 2 * draws * chance * (1 - chance)
    result = ((luck < chance - half) * 1.0 + (luck < chance + half)) / 2
    return truth - truth.mean(), pd.DataFrame({"first": first, "second": second, "result": result})


def by_item(games, **options):
    return dlsrank.leaderboard(games, **options).set_index("item").sort_index()


def design(games):
    identity = np.eye(games[["first", "second"]].max(axis=None) + 1)
    return identity[games["first"]] - identity[games["second"]]


@pytest.mark.parametrize("prior", [0.5, 3, 100])
def test_scores_are_those_of_logistic_regression(prior):
    _, games = simulated(0, 25, 600, draws=0.3)
    games["weight"] = np.random.default_rng(1).exponential(size=len(games))
    games.loc[:50, "result"] = 0.8
    won, rows = games["weight"] * games["result"], design(games)
    peer = LogisticRegression(C=prior**2, fit_intercept=False, solver="newton-cg", tol=1e-12)
    peer.fit(np.r_[rows, rows], np.repeat([1, 0], len(rows)), np.r_[won, games["weight"] - won])
    assert by_item(games, prior=prior)["score"].values == pytest.approx(peer.coef_[0], abs=1e-5)


def test_intervals_come_from_the_inverse_hessian():
    _, games = simulated(0, 12, 150)
    board, rows, centring = by_item(games), design(games), np.eye(12) - 1 / 12
    chances = expit(rows @ board["score"].values)
    inverse = np.linalg.inv(rows.T * (chances * (1 - chances)) @ rows + np.eye(12) / 9)
    reach = 1.959964 * np.diag(centring @ inverse @ centring) ** 0.5
    assert (board["high"] - board["score"]).values == pytest.approx(reach, abs=1e-5)
    assert (board["score"] - board["low"]).values == pytest.approx(reach, abs=1e-5)


@pytest.mark.parametrize(
    ("players", "games", "draws", "repeats"),
    [(60, 6000, 0, 20), (60, 6000, 0.5, 20), (300, 3000, 0.2, 5), (2500, 60_000, 0.2, 1)],
)
def test_intervals_cover_the_truth(players, games, draws, repeats):
    covered = []
    for seed in range(repeats):
        truth, played = simulated(seed, players, games, draws)
        board = by_item(played)
        covered.append((board["low"] <= truth) & (truth <= board["high"]))
    assert 0.93 <= np.mean(covered) <= 0.97


def width_ratios(board, exact):
    return (board["high"] - board["low"]) / (exact["high"] - exact["low"])


@pytest.mark.filterwarnings("ignore:These 2 groups")
def test_sampled_intervals_are_near_the_exact_ones_where_only_neighbours_meet(monkeypatch):
    _, games = simulated(0, 100, 2000, draws=0.2, reach=6)
    games.loc[len(games)] = [100, 101, 1.0]
    exact = by_item(games)
    monkeypatch.setattr(intervals, "_EXACT_ITEMS", 0)
    ratios = width_ratios(by_item(games), exact)
    assert ratios.between(0.85, 1.15).all() and ratios.mean() == pytest.approx(1, abs=0.03)


def test_spilled_chunks_on_a_cluster_give_the_same_board(client, monkeypatch):
    _, games = simulated(0, 30, 900, draws=0.2)
    whole = by_item(games)
    monkeypatch.setattr(tallying, "_CHUNK_TERMS", 600)
    monkeypatch.setattr(tallying, "_CHUNK_BYTES", 0)
    monkeypatch.setattr(intervals, "_EXACT_ITEMS", 0)
    parts, exact = by_item(games), whole.columns.drop(["low", "high"])
    pd.testing.assert_frame_equal(parts[exact], whole[exact], atol=1e-5)
    assert width_ratios(parts, whole).between(0.95, 1.05).all()


def test_an_item_that_never_lost_has_a_finite_score_and_the_widest_interval():
    games = pd.DataFrame(
        {"winner": ["ace", "b", "c", "c", "d"], "loser": ["b", "c", "b", "d", "c"]}
    )
    board = dlsrank.leaderboard(games.assign(count=[1e9, 5, 5, 5, 5]))
    assert board["item"][0] == "ace" and 5 < board["score"][0] < 25
    assert (board["high"] - board["low"]).idxmax() == 0


def test_elo_ratings_put_400_points_between_odds_of_ten_to_one():
    games = pd.DataFrame({"a": ["x"], "b": ["y"], "won": [10**6], "lost": [10**5]})
    board = dlsrank.leaderboard(games, elo=True, wins=["won", "lost"])
    assert board["score"].tolist() == pytest.approx([1200, 800], abs=0.01)


def test_groups_that_never_met_are_named_and_ranked_apart(cli, tmp_path):
    (file := tmp_path / "games.csv").write_text("winner,loser\nx,y\na,b\nb,c\nz,z\n")
    outcome = cli("leaderboard", file, "--json")
    found = [(own["item"], own["group"], own["rank"]) for own in outcome.json["items"]]
    assert found == [("a", 1, 1), ("b", 1, 2), ("c", 1, 3), ("x", 2, 1), ("y", 2, 2)]
    assert "1: 'a', 'b', 'c'\n  2: 'x', 'y'" in outcome.err and "met itself" in outcome.err
    with pytest.warns(UserWarning, match="2 groups never met"):
        dlsrank.leaderboard(file)


@pytest.mark.parametrize(
    "text",
    [
        "winner,loser,draw\nash,elm,0\nash,elm,0\nelm,oak,1\noak,ash,0",
        "date,home_team,away_team,home_score,away_score,city\n2020-01-01,ash,elm,1,0,Ely\n"
        "2020-01-02,elm,ash,0,7,Ayr\n2020-01-03,elm,oak,2,2,Ayr\n2020-01-04,ash,oak,0,1,Ely",
        "text_a,text_b,model_a,model_b,winner\np,q,ash,elm,model_a\nr,s,elm,ash,model_b\n"
        "t,u,elm,oak,tie (bothbad)\nv,w,ash,oak,model_b",
        "id,model_a,model_b,winner_model_a,winner_model_b,winner_tie\n"
        "1,ash,elm,1,0,0\n2,elm,ash,0,1,0\n3,elm,oak,0,0,1\n4,ash,oak,0,1,0",
        "player1,player2,win1,win2,draws\nelm,ash,0,2,0\nelm,oak,0,0,1\nash,oak,0,1,0",
        "team1,team2,won,lost,drawn\nelm,ash,0,2,0\nelm,oak,0,0,1\nash,oak,0,1,0",
        "white,black,result,count\nelm,ash,0-1,2\nelm,oak,1/2-1/2,1\noak,ash,1-0,1",
        "team,opponent,result\nash,elm,W\nelm,ash,L\nelm,oak,D\noak,ash,W",
        "winner_age,winner_id,winner_name,loser_age,loser_id,loser_name,tie\n20,1,ash,30,2,elm,0\n"
        "21,1,ash,31,2,elm,0\n31,2,elm,40,3,oak,1\n40,3,oak,21,1,ash,0",
        "ash,elm,win\nash,elm,win\nelm,oak,draw\nash,oak,loss",
    ],
    ids=lambda text: text[:20],
)
def test_each_layout_gives_the_same_records(text, tmp_path):
    (file := tmp_path / "games.csv").write_text(text)
    records = dlsrank.leaderboard(file)[["item", "comparisons", "wins", "draws", "losses"]]
    assert records.values.tolist() == [
        ["oak", 2, 1, 1, 0],
        ["ash", 3, 2, 0, 1],
        ["elm", 3, 0, 1, 2],
    ]


def test_namesakes_keep_their_ids_and_equal_results_tie():
    names = {"winner_name": ["Lee", "Lee"], "loser_name": ["Kim", "Kim"]}
    board = dlsrank.leaderboard(pd.DataFrame(names | {"winner_id": [7, 8], "loser_id": [9, 9]}))
    assert board[["item", "rank"]].values.tolist() == [[7, 1], [8, 1], [9, 3]]


def test_counts_are_not_taken_for_numbered_items():
    games = pd.DataFrame({"a": [1, 2], "b": [2, 3], "won": [5, 6], "lost": [0, 0]})
    assert dlsrank.leaderboard(games)["item"].tolist() == [1, 2, 3]


def test_spellings_that_look_the_same_are_one_item_and_near_ones_are_pointed_out():
    winners = ["FC K\u00f6ln", "FC Ko\u0308ln", "FC\u00a0K\u00f6ln ", "elm", "ELM"]
    with pytest.warns(UserWarning, match="different items: 'ELM', 'elm'"):
        board = dlsrank.leaderboard(pd.DataFrame({"winner": winners, "loser": "oak"}))
    assert board["item"][0] == winners[0] and board["comparisons"].tolist() == [3, 1, 1, 5]


def test_a_first_row_that_may_be_a_header_is_asked_about(tmp_path):
    (file := tmp_path / "games.csv").write_text("victor,vanquished\n" + "ash,elm\nelm,oak\n" * 3)
    with pytest.raises(InputError, match="header=True or header=False"):
        dlsrank.leaderboard(file)
    assert dlsrank.leaderboard(file, header=True)["item"].tolist() == ["ash", "elm", "oak"]


def test_the_command_writes_its_table_and_plot_and_guards_them(cli, tmp_path):
    file, out, plot = tmp_path / "games.csv", tmp_path / "board.csv", tmp_path / "board.svg"
    file.write_text("winner,loser\n007,$\\bad{$\n$\\bad{$,elm\nghost,\n")
    assert "line 4: an item's id is empty" in cli("leaderboard", file).err
    command = ("leaderboard", file, "--max-bad-rows", 1, "--top", 2)
    assert "Wrote 3 items" in cli(*command, "--out", out, "--plot", plot).out
    assert pd.read_csv(out)["item"].tolist() == ["007", "$\\bad{$", "elm"]
    assert "007" in plot.read_text() and "elm" not in plot.read_text()
    assert "already exists" in cli(*command, "--out", out).err
    assert "already exists" in cli(*command, "--plot", plot).err
    assert "is an input" in cli(*command, "--out", file, "--overwrite").err
    assert cli(*command, "--out", out, "--overwrite", "--elo").code == 0


def test_weights_that_sum_to_one_are_pointed_out():
    games = pd.DataFrame({"winner": ["a", "b"], "loser": ["b", "c"], "weight": 0.5})
    with pytest.warns(UserWarning, match="scale the weights"):
        dlsrank.leaderboard(games)


def test_nothing_to_rank_is_an_error():
    games = pd.DataFrame({"winner": ["a", "b"], "loser": ["a", "c"], "weight": [1, 0]})
    for nothing in (games, games[:0]):
        with pytest.raises(InputError, match="no comparison of two different items"):
            dlsrank.leaderboard(nothing)


def test_fit_without_features_points_here(cli, tmp_path):
    (games := tmp_path / "games.csv").write_text("winner,loser\nash,elm\nelm,oak\n")
    (ids := tmp_path / "ids.csv").write_text("id\nash\nelm\noak\n")
    for items in ([], [games], [ids], [ids, "--id", "id"]):
        outcome = cli("fit", *items, "--pairs", games, "--out", tmp_path / "model")
        assert outcome.code == 2 and "leaderboard" in outcome.err


def test_an_item_that_has_not_played_yet_is_left_out():
    games = pd.DataFrame({"a": ["x", "x"], "b": ["y", "z"], "won": [3, 0], "lost": [1, 0]})
    assert dlsrank.leaderboard(games, wins=["won", "lost"])["item"].tolist() == ["x", "y"]


def test_a_namesake_who_comes_late_is_not_merged(tmp_path):
    header = "winner_id,winner_name,loser_id,loser_name\n"
    (tmp_path / "a.csv").write_text(header + "1,Lee,2,Kim\n")
    (tmp_path / "b.csv").write_text(header + "2,Kim,3,Lee\n")
    assert dlsrank.leaderboard(tmp_path / "*.csv")["item"].tolist() == ["1", "2", "3"]


def test_games_that_are_listed_from_both_sides_count_once():
    random = np.random.default_rng(0)
    home, results = random.integers(8, size=60), random.choice([0, 0.5, 1], 60)
    once = pd.DataFrame(
        {"home": home, "away": (home + random.integers(1, 8, 60)) % 8, "result": results}
    )
    mirrored = once.assign(home=once["away"], away=home, result=1 - results)
    twice = dlsrank.leaderboard(pd.concat([once, mirrored], ignore_index=True))
    pd.testing.assert_frame_equal(twice, dlsrank.leaderboard(once), atol=1e-4)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("Winner,Loser,PtsW,PtsL\n7,b,9,3\nb,7,4,4\nb,7,5,1\n7,b,,\n", {"max_bad_rows": 1}),
        ("home,away,result\n7,b,10-9\nb,7,2:2\n7.0,b,0-3\n", {}),
        ("model_a,model_b,result\n7,b,A>>B\nb,7,A=B\n7,b,B>A\n", {}),
        ("model_a,model_b,result\n7,b,A>>B\nb,7,A=B\n7,b,B>A\n", {"outcomes": "A>B,B>A,A=B"}),
        ("left,right,result\n7,b,ko\nb,7,even\nb,7,pts\n", {"outcomes": "ko|pts,lost,even"}),
    ],
)
def test_scores_and_verdicts_give_a_win_a_draw_and_a_loss(text, options, tmp_path):
    (path := tmp_path / "games.csv").write_text(text)
    board = dlsrank.leaderboard(path, **options)
    assert board[["item", "wins", "draws", "losses"]].values.tolist() == [
        ["7", 1, 1, 1],
        ["b", 1, 1, 1],
    ]


def test_ranking_points_beside_a_winner_are_no_score():
    games = pd.DataFrame({"winner": [*"aa"], "loser": [*"bb"], "w_pts": [5, 5], "l_pts": [5, 9]})
    assert dlsrank.leaderboard(games)["wins"].tolist() == [2, 0]


def test_statistics_are_not_taken_for_the_sides():
    rows = [["a", "b", "R", 1, 2], ["b", "a", "B", 2, 1]]
    bouts = pd.DataFrame(rows, columns=["R", "B", "result", "win_run", "loss_run"])
    with pytest.raises(InputError, match="choose with first and second"):
        dlsrank.leaderboard(bouts, outcomes="R,B")
    assert dlsrank.leaderboard(bouts, first="R", second="B", outcomes="R,B")["wins"][0] == 2
