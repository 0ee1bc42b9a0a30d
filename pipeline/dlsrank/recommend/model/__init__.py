"""A trained recommender: what it holds, its store, and how a batch changes it."""
