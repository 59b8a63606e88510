"""What the engine and its clients share beside the protocol. It needs only the standard library."""
