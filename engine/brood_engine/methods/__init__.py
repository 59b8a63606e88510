"""The handler of each method in the protocol's table. Importing this package registers them."""

from brood_engine.methods import admin, input, inspect, spawn, wait, wait_for

__all__ = ["admin", "input", "inspect", "spawn", "wait", "wait_for"]
