"""The benchmarks' simulation of more cores, against graphs that are worked out on paper."""

from importlib import import_module
from pathlib import Path

import pytest


@pytest.fixture
def record_of(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    simulation = import_module("simulation")

    def record_of(start, stop, *tasks):
        """Each task is its key, inputs, start, stop, processor seconds and when it was sent."""
        record = simulation.Record()
        record.start, record.stop = start, stop
        record.tasks = [simulation.Task(*own) for own in tasks]
        return record

    return record_of


def test_a_task_waits_for_its_inputs_and_for_a_core(record_of):
    record = record_of(
        -1,
        9,
        ("split", [], 0, 1, 1, 0),
        ("a", ["split"], 1, 3, 2, 0),
        ("b", ["split"], 3, 5, 2, 0),
        ("c", ["split"], 5, 8, 3, 0),
        ("join", ["a", "b", "c"], 8, 9, 1, 0),
    )
    assert record.layout(2) == {0: (0, 1), 1: (1, 3), 2: (1, 3), 3: (3, 6), 4: (6, 7)}
    assert [record.duration(cores) for cores in (1, 2, 3, 64)] == [9, 7, 5, 5]
    assert record.speed_up(3) == 9 / 5


def test_a_graph_waits_for_what_had_ended_when_it_was_sent(record_of):
    """The caller thinks for 1 s before the first graph, 2 s between them and 3 s at the end."""
    record = record_of(
        0,
        14,
        ("a", [], 1, 3, 2, 1),
        ("b", [], 3, 5, 2, 1),
        ("c", [], 7, 9, 2, 7),
        ("d", [], 9, 11, 2, 7),
    )
    assert [record.duration(cores) for cores in (1, 4)] == [8, 4]
    assert [record.duration(cores, with_caller=True) for cores in (1, 4)] == [14, 10]


def test_a_graph_does_not_wait_for_a_task_that_was_still_running(record_of):
    record = record_of(-1, 6, ("held", [], 0, 4, 4, 0), ("later", [], 4, 6, 2, 1))
    assert record.duration(2) == 4
