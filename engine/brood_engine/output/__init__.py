"""Workers' output: its files, and the views and searches that callers ask for."""
