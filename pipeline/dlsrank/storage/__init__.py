"""The zarr stores, and outputs that appear whole or not at all."""
