import re
import shutil
from html.parser import HTMLParser

import pytest

from dlsrank.report.backtest import render_backtest
from dlsrank.report.baselines import verdict
from dlsrank.report.charts import bars, lines, log_lines
from dlsrank.report.page import render_report

MARKUP = '<script>document.title="ran"</script><img src=x>'
BROWSER = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
DATA = {"source": "ratings.csv", "ratings": 100_836, "users": 610, "items": 9724}


def figure(mean, margin=0.02):
    return {"mean": mean, "low": mean - margin, "high": mean + margin, "groups": 598}


def compared(metric, ours, theirs):
    methods = {"dlsrank": {metric: figure(ours)}, "popularity": {metric: figure(theirs)}}
    return {"methods": methods, "differences": {"popularity": {metric: figure(ours - theirs)}}}


RUN = {
    "data": DATA
    | {
        "histogram": [[0.5, 1370], [1, 2811], [2, 2, 7551], [3, 4, 60_000], [5, 29_104]],
        "ratings_per_user": {"lower_quartile": 35, "median": 70, "upper_quartile": 168},
        "ratings_per_item": {"lower_quartile": 1, "median": 3, "upper_quartile": 9},
        "columns": {"user": MARKUP},
        "dropped": {"bad row": 2},
    },
    "holdout": {"by": "time", "share": 0.2, "ratings": 20_167, "relevant": 4.1},
    "methods": {
        "dlsrank": {
            "misranking": figure(0.35),
            "ndcg@10": figure(0.333),
            "recall@10": figure(0.2),
            "coverage@10": {"mean": 0.07},
        },
        "popularity": {
            "misranking": figure(0.4),
            "ndcg@10": figure(0.171),
            "recall@10": figure(0.19),
            "coverage@10": {"mean": None},
        },
        "item_average": {"misranking": figure(0.3), "ndcg@10": figure(0.05)},
    },
    "differences": {
        "popularity": {
            "misranking": figure(-0.05),
            "ndcg@10": figure(0.162),
            "recall@10": figure(0.01),
        },
        "item_average": {"misranking": figure(0.05), "ndcg@10": figure(0.283)},
    },
    "date": "2024-03-02T01:30:00+00:00",
    "by_activity": [
        {"least": None, "most": 19} | compared("ndcg@10", 0.2, 0.25),
        {"least": 20, "most": None} | compared("ndcg@10", 0.4, 0.15),
    ],
    "by_popularity": [
        {"band": "head", "items": 300, "share_of_lists": 0.9} | compared("recall@10", 0.4, 0.39)
    ],
    "signals": {"taste": {"ndcg@10": figure(0.1)}, "next_one": {"ndcg@10": figure(0.05)}},
    "most_recommended": [
        {"item": "3", "title": "Heat (1995)", "share_of_lists": 0.25, "share_of_users": 0.5},
        {"item": "2", "title": MARKUP, "share_of_lists": 0.1, "share_of_users": 0.02},
    ],
    "previous": {
        "date": None,
        "data": {"ratings": 100_000, "events": None, "users": 600, "items": 9724},
        "holdout": {"by": "time", "share": 0.2, "ratings": 20_000, "relevant": 4.1},
        "figures": {"ndcg@10": figure(0.35)},
        "most_recommended": ["3"],
    },
    "unmet": ["ndcg@10>=0.5: ndcg@10 is 0.333, against 0.5"],
    "convergence": {"lists": [1, 0.1, 0.02, 4e-4], "ratings": [1, 0.3, 0.01, 0.002, 8e-5, 0]},
    "seconds": {"Ingest": 0.4, "Signals": 3.2, "Lists for all users": 1.5},
    "examples": [
        {"favourites": [{"item": "3", "title": "Heat (1995)"}], "recommended": [{"item": "4"}]},
        {
            "user": MARKUP,
            "ratings": 232,
            "favourites": [{"item": "1", "title": "Amélie (2001)", "rating": 5.0}],
            "recommended": [
                {"item": "007", "title": None},
                {"item": "2", "title": MARKUP},
                {"item": "x" * 200},
            ],
        },
    ],
}


def replayed(leads):
    """A fortnight with two trainings. Weekends are easier, and `leads` are by days since one."""
    days = [(0.2 + 0.1 * (day > 4), lead) for day, lead in enumerate(leads)]
    return compared("ndcg@10", 0.3, 0.2) | {
        "data": DATA,
        "replay": {"start": "2016-10-03T00:00:00+00:00", "periods": 14, "every": "1d"}
        | {"train_every": "7d", "users": 598, "lists": 2000, "half_life": "3h"},
        "visitors": {"users": 40} | compared("ndcg@10", 0.25, 0.125),
        "by_period": [
            {"start": f"2016-10-{3 + day:02}T00:00:00+00:00", "users": 9, "trained": day % 7 == 0}
            | {"methods": {"dlsrank": {"ndcg@10": base + lead}, MARKUP: {"ndcg@10": None}}}
            for day, (base, lead) in enumerate(days * 2)
        ],
        "by_age": [
            {"periods": day, "users": 100} | compared("ndcg@10", base + lead, base)
            for day, (base, lead) in enumerate(days)
        ],
    }


def with_method(run, name, mean):
    lead = {"ndcg@10": figure(run["methods"]["dlsrank"]["ndcg@10"]["mean"] - mean)}
    methods = run["methods"] | {name: {"ndcg@10": figure(mean)}}
    return run | {"methods": methods, "differences": run["differences"] | {name: lead}}


STEADY = replayed([0.1] * 7)


class Page(HTMLParser):
    def __init__(self, run, render=render_report):
        super().__init__()
        self.tags, self.words = set(), []
        self.feed(render(run).partition("<body>")[2])
        self.text = " ".join(self.words)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.words += data.split()


TEXT = Page(RUN).text


def test_the_page_opens_with_a_verdict_the_date_and_one_table():
    assert TEXT.startswith(
        "Recommendations from ratings.csv The lists beat every baseline. NDCG@10 is 0.333, against "
        "0.171 for popularity (+95%). Run on 2024-03-02 at 01:30 UTC"
    )
    assert (
        "NDCG@10 Recall@10 Coverage@10 Misranking dlsrank 0.333 0.200 0.070 0.350 "
        "popularity 0.171 0.190 – 0.400 item average 0.050 – – 0.300 "
        "Lead over the best baseline ▲ +0.162 ± 0.020 +0.010 ± 0.020 ▼ +0.050 ± 0.020"
    ) in TEXT
    assert "the latest 20% of each user's. Liked means rated 5 or more. Lists are" in TEXT


@pytest.mark.parametrize(
    "part",
    [
        "Up to 19 598 users 0.200 0.250 popularity ▼ -0.050",
        "20 or more 598 users 0.400 0.150 popularity ▲ +0.250",
        "Most popular 300 items, 90% of lists 0.400 0.390 popularity +0.010",
        "The user's taste +0.100 next one +0.050",
        f"Heat (1995) 25.0% 50.0% {MARKUP} not here last time 10.0% 2.0%",
        "Ratings 100,000 100,836 +836 Users 600 610 +10",
        "NDCG@10 0.350 0.333 -0.017 That run",
        "Made-up user 1 Likes Heat (1995) Recommended 4",
        "3 to 4 60,000",
        "Items per user 35 70 168",
        "Rows dropped: 2 (bad row)",
    ],
)
def test_the_page_says(part):
    assert part in TEXT


def test_the_verdict_goes_by_the_baseline_that_is_hardest_to_beat():
    run = compared("ndcg@10", 0.3, 0.2)
    run["methods"]["most_bought"] = {"ndcg@10": figure(0.19)}
    run["differences"]["most_bought"] = {"ndcg@10": figure(0.11, margin=0.2)}
    assert "not clearly better" in verdict(run) and "most bought" in verdict(run)
    assert "are worse than" in verdict(compared("ndcg@10", 0.1, 0.2))
    assert verdict(compared("ndcg@10", 0.1, 0.0)).endswith("against 0.000 for popularity.")
    assert "Too few users" in verdict(compared("ndcg@10", float("nan"), float("nan")))


def test_a_lead_over_a_baseline_that_ties_everything_is_no_lead_over_chance():
    for ours, lead in (0.9, "▼ +0.400"), (0.4, "▲ -0.100"):
        run = {"data": DATA, "holdout": RUN["holdout"]} | compared("misranking", ours, 1.0)
        assert f"{lead} ± 0.020 against chance" in Page(run).text
        assert ('class="best"' in render_report(run)) == (ours < 0.5)


def test_a_summed_log_is_worded_as_events():
    text = Page(RUN | {"data": RUN["data"] | {"summed": True, "events": 200_000}}).text
    assert "200,000 events by 610 users" in text
    assert not re.findall(r"\b(?:[Rr]atings|rated)\b(?!\.csv)", text.partition("The run")[0])


def test_figures_of_another_aim_are_flagged():
    assert "do not compare" not in TEXT and "rules" not in TEXT
    ruled = Page(RUN | {"holdout": RUN["holdout"] | {"rules": {"only_items": 12}}}).text
    assert "They hold only 12 chosen items." in ruled and "under other rules" in ruled
    assert "do not compare" in Page(RUN | {"holdout": RUN["holdout"] | {"include_seen": True}}).text


def test_a_backtest_says_what_was_replayed_and_how_often_to_train():
    page = Page(STEADY, render_backtest)
    for part in (
        "(+50%). The difference is +0.100, with a 95% interval from +0.080 to +0.120",
        "14 days from 2016-10-03. The model was trained every 7 days and updated every day.",
        "6 days 100 users 0.400 0.300 ▲ +0.100",
        "no clear fall, so it seems enough to train every 7 days.",
        "Visitors 40 users",
        "dlsrank 0.250 popularity 0.125",
        MARKUP,
    ):
        assert part in page.text
    assert not page.tags & {"script", "img"}
    fading = Page(replayed([0.1] * 3 + [0.04] * 4), render_backtest).text  # hidden by the weekend
    assert "+0.100 within 3 days of a training, and +0.040 later" in fading
    assert "so train every 3 days" in fading


def test_a_rival_counts_in_the_verdict_and_the_previous_model_does_not():
    assert "worse than a rival" in verdict(with_method(STEADY, "ours_today", 0.4))
    assert "for ours_today" in verdict(with_method(STEADY, "ours_today", 0.4))
    assert "every baseline and rival" in verdict(with_method(STEADY, "ours_today", 0.1))
    text = Page(RUN | with_method(STEADY, "previous", 0.4)).text
    assert "beat every baseline. " in text and "Lead over previous ▼ -0.100" in text
    assert "Measured on a replay" in text and "no method saw" not in text
    assert "Users 600 610 +10" in text and "NDCG@10 0.350" not in text  # from other days


def test_users_text_stays_text():
    page = Page(RUN)
    assert page.text.count(MARKUP) == 4
    assert not page.tags & {"script", "img", "link", "a"}


def test_a_run_that_measured_nothing():
    text = Page({"data": DATA, "holdout": None, "methods": None, "convergence": {"lists": []}}).text
    assert "not measured" in text
    assert "Convergence" not in text


def test_marks_are_to_scale():
    first, second = bars({"a": 0.4, "b": float("nan")}, {"a": (-0.1, 0.8), "b": (None, None)})
    assert (first.length, first.whisker, second.value) == (50, (0, 100), None)
    logs = log_lines({"a": [1, 0.1, 1e-4, 0]})
    assert logs.series["a"] == [(0, 0), (50, 25), (100, 100)]
    assert logs.y_ticks[1] == (25, "0.1")
    plot = lines({"a": [0.1, None, 0.35]}, ["Mon", "Tue", "Wed"], [1])
    assert (plot.series["a"], plot.marks) == ([(0, 75), (100, 12.5)], [50])
    assert plot.y_ticks[-1] == (0, "0.4")
    assert log_lines({"a": [1]}).series["a"] == [(0, 0)]


@pytest.mark.skipif(BROWSER is None, reason="no browser on PATH")
def test_in_a_browser_the_page_fits_and_fetches_nothing(tmp_path):
    from playwright.sync_api import sync_playwright

    path = tmp_path / "report.html"
    path.write_text(render_report(RUN | STEADY), encoding="utf-8")
    requests, complaints = [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=BROWSER).new_page(offline=True)
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(path.as_uri())
        for width, media in (320, "screen"), (1280, "screen"), (700, "print"):
            page.set_viewport_size({"width": width, "height": 800})
            page.emulate_media(media=media)
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            first, second = (page.locator("rect").nth(i).bounding_box()["width"] for i in (0, 1))
            assert first > 40
            assert second / first == pytest.approx(0.5, abs=0.01)
        assert page.title() == "Recommendations from ratings.csv"
        assert page.get_by_text("Amélie (2001)").is_visible()
    assert (requests, complaints) == ([path.as_uri()], [])
