"""Recommending to everyone: signals, candidates and the shared rankers."""
