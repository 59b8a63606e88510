"""The engine's background work: deleting old data, and watching tethers, services and terminals."""
