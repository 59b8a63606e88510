"""JSON-RPC on any transport: dispatch, blocking calls, idempotency keys and subscriptions."""
