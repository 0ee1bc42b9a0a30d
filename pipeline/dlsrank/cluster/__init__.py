"""Where tasks run: the cluster factory, rounds as Dask graphs, and progress."""
