"""One signal per file, as `recommend.signal` describes."""
