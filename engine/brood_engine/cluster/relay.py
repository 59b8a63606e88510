"""Ray loads the class by this name when a driver attaches to a relay of Brood 0.1.0."""

from brood_engine.cluster.node.relay import Relay

__all__ = ["Relay"]
