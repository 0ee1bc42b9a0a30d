"""Metrics of data larger than memory."""
