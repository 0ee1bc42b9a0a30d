"""The page that a run leaves beside its lists."""
