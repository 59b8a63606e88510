"""The names that the engine and its clients share.

This module imports nothing, so the CLI can afford it.
"""

__version__ = "0.1.0"

PROTOCOL = 1
"""Goes up when a call that used to work stops working."""
