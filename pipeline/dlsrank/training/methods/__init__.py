"""The methods of fitting, each with its local machines."""
