"""The journal: the core's state in SQLite."""
