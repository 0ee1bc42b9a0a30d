"""Losses on pairs and lists: their terms, from comparisons or from labels."""
