"""The I/O under the client core: one transport that blocks, and one for asyncio."""
