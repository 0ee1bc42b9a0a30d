"""The local machines of each method: what one round asks of the partitions of a dataset."""
