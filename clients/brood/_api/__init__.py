"""The Python API, on the client core.

Each call is written once, as a coroutine. `brood.aio` offers those coroutines as they are.
`blocking` runs them over a transport that never suspends, so it needs no event loop.
"""
