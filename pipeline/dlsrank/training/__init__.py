"""From a table to a model: preprocessing, automatic settings and fitting."""
