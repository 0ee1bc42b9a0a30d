"""Fitting by Newton's method: losses on pairs, and the same losses on single rows."""
