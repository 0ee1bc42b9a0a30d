"""Additions to a plain fit, each kept only if it lowers the held-out error."""
