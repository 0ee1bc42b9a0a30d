"""How good the lists are on held-out events, beside simple baselines."""
