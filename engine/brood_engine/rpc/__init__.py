"""JSON-RPC on any transport: dispatch, blocking calls and idempotency keys."""
