"""From a log's rows to a ratings store, and further batches for it."""
