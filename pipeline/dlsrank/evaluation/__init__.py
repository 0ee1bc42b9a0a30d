"""Ranking metrics out of core: `tables.evaluate` for scored rows, and `lists.evaluate_lists`."""
