"""Where the input lies: its files, and their bytes as lines of text."""
