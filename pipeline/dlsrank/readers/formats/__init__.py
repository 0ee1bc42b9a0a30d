"""A parser for each format. All give blocks of raw cells."""
