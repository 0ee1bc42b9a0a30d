"""Sparse rows of items, and the factorisations and regressions on them."""
