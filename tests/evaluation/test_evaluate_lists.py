import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import pytrec_eval

import dlsrank
from dlsrank.errors import InputError
from dlsrank.evaluation.lists import evaluate_lists

TRUTH = "user,item,rating\na,x,5\na,y,1\nb,y,4\n"


@pytest.fixture
def run(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(lists, *options, truth=TRUTH, train=None):
        arguments = []
        for name, text in {"lists": lists, "truth": truth, "train": train}.items():
            if text is not None:
                (tmp_path / f"{name}.csv").write_text(text)
                arguments += [f"--{name}", f"{name}.csv"]
        return cli("evaluate", *arguments[1:], *options)

    return run


def test_users_missing_from_either_side_are_counted(run):
    lists = "user,item,rank\na,x,1\nc,x,1\nc,y,2\n"
    found = run(lists, "--json", "--per-group", "users.csv").json
    assert (found["ndcg@10"], found["coverage@10"]) == (0.5, 0.5)
    assert (found["users"], found["users_without_list"], found["lists_without_truth"]) == (2, 1, 1)
    assert pd.read_csv("users.csv", index_col="user")["mrr@10"].to_dict() == {"a": 1, "b": 0}
    assert "Users without a list, who score 0: 1" in run(lists).out


@pytest.mark.parametrize(
    ("lists", "options", "reciprocal_rank"),
    [
        ("user,item,rank,score\na,x,2,9\na,y,1,0\n", [], 0.5),
        ("user,item,rank,score\na,x,2,9\na,y,1,0\n", ["--score", "score"], 1),
        ("userId,movieId,prediction\na,x,3\na,y,3\n", [], 0.75),
        ("user,item\na,y\na,z\na,y\na,x\n", [], 1 / 3),
        ("user,item\na,y\na,x\n", ["--relevant", "1"], 1),
        ("a Q0 y 1 0.9 run\na Q0 x 2 0.1 run\n", ["--item", "3", "--score", "5"], 0.5),
        ("user,item,rank\n", [], 0),
    ],
)
def test_the_order_of_a_list(run, lists, options, reciprocal_rank):
    assert run(lists, "--json", *options).json["mrr@10"] == pytest.approx(reciprocal_rank / 2)


def test_training_items_leave_lists_and_truth(run):
    train = "user,item,rating\na,z,3\nb,y,4\nc,w,2\n"
    found = run("user,item\na,z\na,x\nb,y\n", "--json", train=train).json
    assert (found["mrr@10"], found["coverage@10"], found["catalogue"]) == (1, 0.25, 4)
    assert (found["seen_items"], found["truth_in_train"], found["skipped_users"]) == (2, 1, 1)


def test_truth_without_ratings_and_graded_gains(run):
    lists = "user,item\na,y\na,x\n"
    assert run(lists, "--json", truth="user,item\na,y\n").json["ndcg@10"] == 1
    found = run(lists, "--json", "--gain", "linear", "--relevant", 1).json
    assert found["ndcg@10"] == pytest.approx((1 + 5 / np.log2(3)) / (5 + 1 / np.log2(3)) / 2)


@pytest.mark.parametrize(
    ("lists", "message"),
    [
        ("user,item,score\na,x,1\na,y,nan\n", "lists.csv, line 3"),
        ("user,item,weight\na,x,1\n", "--rank (lowest first) or --score"),
        ("who,item,rank\na,x,1\n", "--group"),
    ],
)
def test_bad_lists_exit_with_2(run, lists, message):
    outcome = run(lists)
    assert outcome.code == 2
    assert message in outcome.err


def test_lists_larger_than_memory_match_trec_eval(small_chunks):
    rng = np.random.default_rng(0)

    def pairs(name, values):
        cells = rng.choice(40 * 30, len(values), replace=False)
        return pd.DataFrame({"user": cells // 30, "item": cells % 30, name: values})

    def nested(frame, values):
        rows = frame.astype({"user": str, "item": str}).assign(value=values).groupby("user")
        return {user: own.set_index("item")["value"].to_dict() for user, own in rows}

    lists, truth = pairs("score", rng.random(600)), pairs("rating", rng.integers(1, 6, 400))
    liked = truth[truth["rating"] >= 4]
    measures = {"ndcg@5": "ndcg_cut_5", "map@5": "map_cut_5", "recall@5": "recall_5"}
    judge = pytrec_eval.RelevanceEvaluator(nested(liked, 1), set(measures.values()))
    theirs = pd.DataFrame(judge.evaluate(nested(lists, lists["score"]))).T.mean()
    ours = evaluate_lists(dd.from_pandas(lists, npartitions=3), truth, k=[1, 5])
    assert [ours[name] for name in measures] == pytest.approx(
        theirs[list(measures.values())].tolist()
    )
    firsts = lists.loc[lists.groupby("user")["score"].idxmax(), "item"]
    assert ours["coverage@1"] == pytest.approx(firsts.nunique() / 30)


def test_lists_may_name_their_columns_as_the_truth_does(run):
    options = "--user-column", "who", "--item-column", "what", "--json"
    assert run("what,who\n7,1\n", *options, truth="who,what\n1,7\n").json["ndcg@10"] == 1


def test_a_summed_pair_is_liked_if_its_sum_is_above_zero(run):
    truth = "user,item,count\na,x,12\na,x,-12\na,y,-1\na,y,2\na,z,500\nb,x,-141\n"
    found = run("user,item\na,x\na,y\nb,x\n", "--json", truth=truth).json
    assert (found["mrr@10"], found["recall@10"], found["skipped_users"]) == (0.5, 0.5, 1)


def test_seen_items_are_hits_only_if_they_are_included(run):
    logs = {"truth": "user,item\na,x\na,y\n", "train": "user,item,count\na,x,1\na,x,-1\nb,w,3\n"}
    lists = "user,item\na,x\na,z\na,y\n"
    fresh = run(lists, "--json", **logs).json
    again = run(lists, "--json", "--include-seen", **logs).json
    assert (fresh["mrr@10"], fresh["seen_items"], fresh["catalogue"]) == (0.5, 1, 4)
    assert (again["mrr@10"], again["seen_items"], again["catalogue"]) == (1, 0, 4)


def test_coverage_is_a_share_of_the_given_catalogue(run, tmp_path):
    (tmp_path / "items.csv").write_text("item,title\nw,W\nx,X\ny,Y\nz,Z\n")
    assert run("user,item\na,x\n", "--json", "--items", "items.csv").json["coverage@10"] == 0.25


@pytest.mark.parametrize(
    ("lists", "truth"),
    [
        ("user,item\na,X1\na,11.0\nb,X1\nb,10.0\n", "user,item\na,11\nb,10\n"),
        ("user,item\n1,X1\n1,11\ng,X1\ng,10\n", "user,item\n1.0,11.0\ng,10\n"),
        ("qid,docid,docno,rank\n1,5,6,1\n1,6,5,2\n", "qid,docno,label\n1,5,1\n"),
        ("qid,docid,docno,rank\n1,0,d6,1\n1,1,d5,2\n", "query_id,docid,label\n1,d5,1\n"),
        ("query,query_id,doc,score\ntea,1,x,9\ntea,1,y,8\n", "query_id,doc,rel\n1,y,1\n"),
        ("query,query_id,doc,score\ntea,1,x,9\ntea,1,y,8\n", "query,doc,rel\ntea,y,1\n"),
        ('{"q1": {"y": 0.5, "x": 2}}', '{"q1": {"y": 1, "x": 0}}'),
        ("user,items\na,30\u00a010 20\nb,10 20\n", "user,item\na,10\nb,20\n"),
        ("user,item\na,Up|Top Hat|Top\n", "user,item\na,Top Hat\n"),
    ],
)
def test_lists_meet_the_truth_however_they_are_laid_out(run, lists, truth):
    assert run(lists, "--json", truth=truth).json["mrr@10"] == 0.5


def test_two_columns_that_both_hold_the_truths_ids_are_asked_about(run):
    outcome = run("qid,docid,docno,rank\n1,5,6,1\n1,6,5,2\n", truth="user,item\n1,5\n")
    assert outcome.code == 2 and "Choose one with --item" in outcome.err


def test_qrels_are_kept_by_conditions_and_missing_ids(run):
    lists = "query_id,doc_id,score\nq1,d1,2\nq2,d1,2\n"
    truth = "query_id,doc_id,relevance,fold\nq1,d1,1,dev\nq1,d1,1,test\nq2,d2,1,dev\n"
    assert run(lists, "--json", truth=truth).json["map"] == 0.5
    assert run(lists, "--json", "--missing-id", "q2", truth=truth).json["map"] == 1
    found = run(lists, "--json", "--where", "fold=test", "--slice", "fold", truth=truth).json
    assert (found["map"], found["users"], list(found["slices"])) == (1, 1, ["test"])
    for where, message in ("nosuch=x", "no column 'nosuch'"), ("fold=x", "No row of the qrels"):
        with pytest.raises(InputError, match=message):
            evaluate_lists("lists.csv", "truth.csv", where=where)


def test_options_apply_to_whichever_of_truth_and_train_they_fit(tmp_path):
    lists = pd.DataFrame({"user": "a", "item": ["Can | x", "Can | y", "Can | z"]})
    raw = pd.DataFrame({"who": list("aaa0"), "artist": "Can", "track": list("xyzz")})
    raw = raw.assign(status=["paid", "void", "paid", "paid"], event="grab")
    dlsrank.ingest(seen := lists[:1], store := tmp_path / "seen.zarr")
    options = {"user_column": "who", "item_column": "artist+track", "missing_id": 0}
    options["event_weights"] = "grab=2"
    for train in seen, store:
        found = evaluate_lists(lists, raw, train, where="status=paid", **options).to_dict()
        assert (found["mrr@10"], found["users"]) == (0.5, 1)
        with pytest.raises(InputError, match="no column 'nosuch'"):
            evaluate_lists(lists, raw, train, where="nosuch=x", **options)
    assert evaluate_lists(lists, lists[1:2], raw, where="status=paid", **options)["mrr@10"] == 1
    with pytest.raises(InputError, match="no column 'artist'"):
        evaluate_lists(lists, raw, raw[["who", "track"]], where="status=paid", **options)
