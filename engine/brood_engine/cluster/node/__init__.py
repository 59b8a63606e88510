"""What runs on each node of the cluster: the relay, and the clean-up after it."""
