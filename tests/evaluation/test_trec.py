"""TREC runs and qrels, against trec_eval itself."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import pytrec_eval

from dlsrank.errors import InputError
from dlsrank.evaluation.lists import evaluate_lists
from dlsrank.readers.files import limits

MEASURES = {
    "ndcg@10": "ndcg_cut_10",
    "map@10": "map_cut_10",
    "precision@10": "P_10",
    "recall@10": "recall_10",
    "hit_rate@10": "success_10",
    "ndcg": "ndcg",
    "map": "map",
    "mrr": "recip_rank",
    "recall": "set_recall",
    "precision": "set_P",
    "r_precision": "Rprec",
    "bpref": "bpref",
}


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Scores tie, ranks mislead, and one query each has no run, no qrels and nothing relevant."""
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)

    def drawn(queries, values):
        return {
            str(query): {
                f"d,{document}": random.choice(values).item()
                for document in random.choice(30, random.integers(3, 25), replace=False)
            }
            for query in queries
        }

    qrels = drawn(range(20), [-1, 0, 0, 1, 2, 3]) | {"20": {"d,1": 0}}
    run = drawn(range(1, 22), np.arange(12) / 4)
    lines = [f"{q}\tQ0\t{d}\t1\t  {score}\tmine\n" for q in run for d, score in run[q].items()]
    Path("run").write_text("".join(random.permutation(lines)))
    Path("qrels").write_text("".join(f"{q} 0 {d} {qrels[q][d]}\n" for q in qrels for d in qrels[q]))
    return run, qrels


def trec_eval(run, qrels, level=1):
    judge = pytrec_eval.RelevanceEvaluator(qrels, set(MEASURES.values()), relevance_level=level)
    return pd.DataFrame(judge.evaluate(run)).T[list(MEASURES.values())]


@pytest.mark.parametrize("level", [None, 2])
def test_each_query_has_trec_evals_figures(files, small_chunks, level):
    given = {"relevant": level} if level else {}
    found = evaluate_lists("run", "qrels", metric="precision", per_group="each.parquet", **given)
    theirs = trec_eval(*files, level or 1)
    ours = pd.read_parquet("each.parquet").set_index("user")[list(MEASURES)].dropna()
    np.testing.assert_allclose(ours.loc[theirs.index], theirs, atol=1e-12)
    assert [found[name] for name in MEASURES] == pytest.approx(theirs.mean().tolist())
    assert (found.counts["users_without_list"], found.counts["lists_without_truth"]) == (1, 1)
    lowest = theirs["ndcg_cut_10"].sort_values()[:5].tolist()
    assert [own["lists"] for own in found.worst.values()] == pytest.approx(lowest)


def test_workers_read_a_large_run(files, small_chunks, monkeypatch):
    monkeypatch.setattr(limits, "BLOCK_BYTES", 512)
    Path("bad").write_text(Path("run").read_text() + "1 Q0 x 1 high mine\n")
    found = evaluate_lists(["run", "bad"], "qrels", max_bad_rows=1)
    expected = trec_eval(*files)["map"].mean()
    assert [found.means(own)["map"] for own in ("run", "bad")] == pytest.approx([expected] * 2)
    assert any("Set aside 1 bad row" in note for note in found.notes)
    with pytest.raises(InputError, match=r"bad, line \d+: 'high'"):
        evaluate_lists("bad", "qrels")


def test_the_output_states_the_conventions_and_options_change_them(files, cli):
    out = cli("evaluate", "run", "--truth", "qrels").out
    assert "trec_eval's conventions" in out and "Queries without a list, left out" in out
    found = cli("evaluate", "run", "--truth", "qrels", "--missing-lists", "zero", "--json").json
    assert found["map"] == pytest.approx(trec_eval(*files)["map"].sum() / 21)
    assert "float32" not in out


def test_scores_that_differ_only_beyond_float32_tie(files):
    Path("close").write_text("20 Q0 a 1 0.99999999 x\n20 Q0 b 2 0.99999998 x\n")
    Path("one").write_text("20 0 a 1\n20 0 b 0\n")
    found = evaluate_lists("close", "one")
    expected = trec_eval({"20": {"a": 0.99999999, "b": 0.99999998}}, {"20": {"a": 1}})["map"].item()
    assert found["map"] == expected == 0.5 and "beyond float32: 1." in found.notes[-1]


@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("query-id\tcorpus-id\tscore\n", "{}\t{}\t{}\n"),
        ("qid;docno;label\n", "{};{};{}\n"),
        ("", "{};0;{};{}\n"),
        ("", "{} 4.5  {} {}\r\n"),
    ],
)
def test_other_forms_of_qrels(files, header, line):
    run, qrels = files
    rows = (line.format(q, *judged) for q in qrels for judged in qrels[q].items())
    Path("other.txt").write_text(header + "".join(rows))
    assert evaluate_lists("run", "other.txt")["ndcg"] == pytest.approx(
        trec_eval(run, qrels)["ndcg"].mean()
    )


def test_faults_are_named(files):
    with pytest.raises(InputError, match="run is a TREC run"):
        evaluate_lists("run", "run")
    with pytest.raises(InputError, match="take no filters"):
        evaluate_lists("run", "qrels", min_rating=1)
    with pytest.raises(InputError, match="needs train"):
        evaluate_lists("run", "qrels", metric="coverage@10")
    Path("endless").write_text("query-id,corpus-id,score\n1,a,inf\n")
    with pytest.raises(InputError, match="infinite"):
        evaluate_lists("run", "endless")
    Path("run").write_text("1 Q0 a 1 0.5 x\n1 Q0 b 2 0.4\n1 Q0 c 3 0.3 x\n")
    with pytest.raises(InputError, match="run, line 2"):
        evaluate_lists("run", "qrels")


def test_with_a_graded_gain_every_grade_above_zero_counts(files):
    run, qrels = ({q: own[q] for q in map(str, range(1, 20))} for own in files)
    run = {q: {d: -place for place, d in enumerate(run[q])} for q in run}
    qrels = {q: {d: max(grade, 0) for d, grade in qrels[q].items()} for q in qrels}
    lists, truth = (
        pd.DataFrame(
            [(q, *row) for q in own for row in own[q].items()], columns=["user", "item", n]
        )
        for own, n in ((run, "score"), (qrels, "rating"))
    )
    found = evaluate_lists(lists, truth, gain="linear", empty_queries="zero", metric="map")
    theirs = trec_eval(run, qrels).mean()
    assert (found["ndcg@10"], found["map"]) == pytest.approx((theirs["ndcg_cut_10"], theirs["map"]))


def test_a_run_cannot_meet_a_bound_by_leaving_out_its_hard_queries(files, cli):
    hardest = trec_eval(*files)["map"][lambda own: own > 0].idxmin()
    lines = Path("run").read_text().splitlines(keepends=True)
    Path("fewer").write_text("".join(own for own in lines if own.split()[0] != hardest))
    Path("same").write_text("".join(lines))
    gate = "--truth", "qrels", "--require", "map>=run"
    assert cli("evaluate", "same", *gate).code == 0
    for order in ["fewer"], ["run", "fewer"]:
        outcome = cli("evaluate", *order, *gate)
        assert outcome.code == 3 and "Not met by fewer" in outcome.err and "against" in outcome.err
    assert cli("evaluate", "run", *gate).code == 2
    gate = "--missing-lists", "skip", *gate
    outcome = cli("evaluate", "fewer", *gate)
    assert outcome.code == 3 and "--missing-lists zero" in outcome.err
    Path("train.csv").write_text("user,item\nx,a\ny,b\n")
    outcome = cli("evaluate", "run", *gate[:-1], "coverage@10>=fewer", "--train", "train.csv")
    assert outcome.code == 3 and "--missing-lists zero" in outcome.err
