"""Offline pages: of a run, and of an evaluation."""
