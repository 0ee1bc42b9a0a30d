"""The `dlsrank` program. It parses options and prints; the work is done by the packages below."""
