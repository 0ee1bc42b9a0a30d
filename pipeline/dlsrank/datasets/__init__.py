"""Ratings and tables in bulk: ingest, filter, split, fetch and synthesise."""
