"""The one-node cluster of `--ray local`."""
