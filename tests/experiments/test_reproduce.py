import base64
import re

import pandas as pd
import pytest
from matplotlib.image import imread

from dlsrank.datasets.synth_ratings import synth_ratings
from dlsrank.errors import InputError
from dlsrank.experiments import table2
from dlsrank.experiments.figure1 import reproduce_figure1


def page_of(folder, name):
    """The page, which must hold the plot and fetch nothing."""
    page, plot = (folder / "report.html").read_text(encoding="utf-8"), folder / f"{name}.png"
    assert imread(plot).std() > 0.05
    inline = f"data:image/png;base64,{base64.b64encode(plot.read_bytes()).decode()}"
    assert re.findall(r'(?:src|href)="([^"]*)"', page) == [inline]
    return page


def test_table2_resumes_after_its_last_finished_draw(cli, tmp_path, monkeypatch):
    drawn, run_draw = [], table2._run_draw

    def interrupted_once(design, features, repeat):
        drawn.append(features)
        if drawn == [3, 5]:
            raise KeyboardInterrupt
        return run_draw(design, features, repeat)

    monkeypatch.setattr(table2, "_run_draw", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        table2.reproduce_table2(tmp_path, quick=True)
    assert not (tmp_path / "table2.csv").exists()
    outcome = cli("reproduce", "table2", "--quick", "--out", tmp_path)
    assert (outcome.code, drawn) == (0, [3, 5, 5])
    assert "quick form" in outcome.out and "0.0422 (0.0090)" in outcome.out

    cells = pd.read_csv(tmp_path / "table2.csv")
    assert list(cells.groupby("p").size()) == [18, 18]
    assert cells["published_misranking"].count() == 26
    for _, half in cells.groupby("p"):
        clean = half.groupby("series")["misranking"].max()
        assert clean["true order"] == 0 < clean["lsrank"] < 0.04
        assert clean["dlsrank-cg"] == pytest.approx(clean["lsrank"], abs=5e-4)
        assert clean["automatic settings"] < 0.04
        assert half["noisy_misranking"].between(0.14, 0.2).all()
        assert f"{clean['lsrank']:.4f}" in page_of(tmp_path, "table2")
    again = cli("reproduce", "table2", "--quick", "--out", tmp_path)
    assert again.code == 2 and "--overwrite" in again.err


def test_figure1_reaches_each_methods_limit(tmp_path):
    found = reproduce_figure1(tmp_path, quick=True)
    assert sorted(path.name for path in tmp_path.glob("[!.]*")) == sorted(found.files)
    cells = pd.read_csv(tmp_path / "figure1.csv").set_index(["series", "machines", "p"])
    risks = cells["misranking"].sort_index()
    assert set(cells.sort_index().loc["dlsrank-c (l = 8)", 125]["status"]) == {"diverged"}
    assert (risks["dlsrank", 125] > 1.5 * risks["lsrank", 1]).all()
    assert list(risks["dlsrank-cg", 125]) == pytest.approx(list(risks["lsrank", 1]), abs=5e-4)
    limits = {row["Method"]: row["Limit"] for row in found.tables["Misranking, p = 5"]}
    assert (limits["dlsrank"], limits["dlsrank-c (l = 8)"]) == ("3", "12")
    assert limits["dlsrank-cg"] == "125"

    last = pd.read_csv(tmp_path / "distances.csv").groupby(["method", "machines", "p"]).last()
    assert (last.loc["dlsrank-cg", "distance"] < last.loc["dlsrank-c", "distance"] / 100).all()
    errors = pd.read_csv(tmp_path / "sizes.csv").set_index(["rows", "series", "p"])["error"]
    assert (errors[500] < errors[125]).all()
    assert "<td>diverged</td>" in page_of(tmp_path, "figure1")


def test_table3_on_few_ratings_is_labelled_as_scaled_down(cli, tmp_path):
    ratings, out = tmp_path / "<b>$x_$.csv", tmp_path / "out"
    synth_ratings(ratings, 5000)
    answer = cli("reproduce", "table3", ratings, "--quick", "--out", out, "--json").json
    assert "scaled down" in answer["title"]
    assert "not ml-25m" in answer["notes"][0]
    results = pd.read_csv(out / "results.csv")
    assert list(results.groupby("band").size()) == [17, 17]
    fits = results[results["method"] != "film-average"]
    assert (fits.groupby("band")[["bandwidth", "regularization"]].nunique() == 1).all(axis=None)
    direct = [cell for cell in answer["cells"] if cell["series"] == "lsrank"]
    assert [cell["published_misranking"] for cell in direct] == [0.4901, 0.4970]
    measured = results.loc[results["method"] == "lsrank", "misranking"]
    assert [cell["misranking"] for cell in direct] == pytest.approx(list(measured))
    assert "&lt;b&gt;$x_$.csv" in page_of(out, "table3")


def test_bad_requests_are_refused_and_leave_nothing(cli, tmp_path):
    ratings, out = tmp_path / "few.csv", tmp_path / "out"
    ratings.write_text("user,item,rating\n1,1,5\n1,2,3\n2,1,4\n")
    outcome = cli("reproduce", "table3", ratings, "--out", out)
    assert outcome.code == 2 and "few.csv has too few active users" in outcome.err
    with pytest.raises(InputError, match="repeats must be at least 1"):
        reproduce_figure1(out, repeats=0)
    assert not out.exists()
