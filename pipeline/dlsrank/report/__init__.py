"""The offline page that describes a run."""
