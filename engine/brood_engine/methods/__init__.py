"""The handler of each method in the protocol's table. Importing this package registers them."""

from brood_engine.methods import (
    admin,
    events,
    input,
    inspect,
    sessions,
    shells,
    spawn,
    stats,
    wait,
    wait_for,
)

__all__ = [
    "admin",
    "events",
    "input",
    "inspect",
    "sessions",
    "shells",
    "spawn",
    "stats",
    "wait",
    "wait_for",
]
