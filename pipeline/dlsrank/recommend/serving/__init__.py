"""From a model and a user's history to a list."""
