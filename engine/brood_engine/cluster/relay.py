"""The names that Ray looks up when a driver attaches to a relay of Brood 0.1.0."""

from brood_engine.cluster.node import relay


class Relay(relay.Relay):
    def _removed(self) -> None:
        """Never called: the old relay runs its own code."""

    deliver = collect = _stir = _localised = _removed
