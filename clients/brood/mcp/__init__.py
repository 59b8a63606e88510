"""Brood's MCP server: `brood.tools` on stdio. Only `server.py` imports the SDK, which is slow."""
