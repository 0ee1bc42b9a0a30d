"""Bradley-Terry scores from comparisons alone, with their intervals."""
