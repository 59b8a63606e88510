"""The engine's side of the keepers: starting them, talking to them, and applying their reports."""
