"""The methods of fitting: each joins a solver to its local machines."""
