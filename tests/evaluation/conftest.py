import pytest

from dlsrank.evaluation import pieces


@pytest.fixture
def small_pieces(monkeypatch):
    """Make a few hundred rows count as larger than memory, and fail if a task loads them."""
    concatenate = pieces.read_all

    def read_all(own):
        assert pieces.count_rows(own) <= 200
        return concatenate(own)

    monkeypatch.setattr(pieces, "PIECE_ROWS", 100)
    for module in ("scored", "whole", "lists"):
        monkeypatch.setattr(f"dlsrank.evaluation.{module}.read_all", read_all)
