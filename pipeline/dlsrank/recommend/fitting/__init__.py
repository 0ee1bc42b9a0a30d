"""From events to signals and rankers."""
