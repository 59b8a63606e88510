"""What runs in the engine."""

from brood_engine.cluster.launcher.cluster import Cluster

__all__ = ["Cluster"]
