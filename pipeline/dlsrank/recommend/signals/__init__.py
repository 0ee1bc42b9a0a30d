"""One signal per file, as `recommend.signals.protocol` describes."""
