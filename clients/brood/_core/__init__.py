"""The client logic that the CLI, both Python APIs and the MCP server share.

It is written as coroutines over a `Transport`, which does all the I/O. Under asyncio they are
awaited. Over the blocking transport they never suspend, so `run_sync` runs them with no event loop.
Requests and answers are plain JSON here; the Python API gives them their types.

The CLI imports this package at every start, so it imports nothing slow, `typing` included.
"""
