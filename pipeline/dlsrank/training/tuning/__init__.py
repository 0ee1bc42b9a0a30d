"""Choosing the settings that were left as "auto", on a sample."""
