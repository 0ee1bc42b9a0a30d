"""Users' files, as Arrow record batches."""
