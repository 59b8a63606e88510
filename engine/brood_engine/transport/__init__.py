"""HTTP and WebSocket: the routes, and who may use them."""
