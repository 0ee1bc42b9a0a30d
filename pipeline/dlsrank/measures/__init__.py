"""The mathematics of the ranking metrics. `dlsrank.metrics` is its public face."""
