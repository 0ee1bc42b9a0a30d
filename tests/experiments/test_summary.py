import numpy as np
import pytest

from dlsrank.experiments.summary import fits_frame, misranking_text, summarise
from dlsrank.experiments.table3 import design_for


def test_a_cell_says_how_many_of_its_fits_failed():
    outcomes = {2: [0.1, 0.3], 4: [0.1, None, 0.2], 8: [None, None], 16: [0.25]}
    fits = [
        {"series": "a", "machines": machines, "rounds": 8, "misranking": risk}
        | {"status": "ok" if risk else "diverged"}
        for machines, risks in outcomes.items()
        for risk in risks
    ]
    cells = summarise(fits_frame(fits), [], ["misranking"]).to_dict("records")
    assert list(map(misranking_text, cells)) == [
        "0.2000 (0.1414)",
        "diverged in 1 of 3, else 0.1500 (0.0707)",
        "diverged in 2 of 2",
        "0.2500",
    ]


@pytest.mark.parametrize(
    ("users", "scaled", "bands", "references", "machines"),
    [
        ({5001: 1, 500: 600, 1499: 500}, False, [(500, 1000), (1000, 1500)], [500, 500], 60),
        ({5001: 1, 500: 600, 1499: 40}, True, [(500, 1000), (1000, 1500)], [500, 40], 60),
        ({5000: 1, 250: 70, 500: 600, 1499: 500}, True, [(250, 500), (500, 750)], [70, 500], 30),
    ],
)
def test_thresholds_are_the_papers_or_labelled_as_scaled(
    users, scaled, bands, references, machines
):
    design = design_for(np.repeat(list(users), list(users.values())), 1, 1)
    assert design.describe().startswith("Scaled down" if scaled else "At the paper's")
    assert [thresholds.band for thresholds in design.bands] == bands
    assert [thresholds.references for thresholds in design.bands] == references
    assert design.machines == (machines, 2 * machines, 4 * machines)
