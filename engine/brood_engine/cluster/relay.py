"""The names that Ray looks up when a driver attaches to a relay of Brood 0.1.0.

Ray has pickled that relay's class, with the name of each method and of each type in a signature.
"""

from brood_engine.cluster.node import relay
from brood_engine.core import model

vars(model).setdefault("Node", object)


class Relay(relay.Relay):
    def _removed(self, *arguments: object) -> None:
        """Never called: the old relay runs its own code."""

    deliver = collect = _stir = _localised = _removed
