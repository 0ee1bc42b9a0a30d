"""Where tasks run: the partitioned dataset, local clusters, and the checks on workers."""
