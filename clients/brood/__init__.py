"""Brood for Python: start work, go on with something else, and collect the result.

    with brood.session() as s:
        build = s.spawn("make -j8", title="build")
        build.wait()

`brood.aio` is the same for asyncio. The CLI and every Python body import this module, so it loads
each name at its first use.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from brood import aio
    from brood._api.blocking import Events, Gather, Handle, Session, current, session
    from brood._api.bodies import Body, Call, FirstOf, Par, call
    from brood._result import Piece, Result
    from brood.body import Cancelled, cancelled
    from brood.endpoint import Unreachable
    from brood.errors import (
        BroodError,
        CapReached,
        Claimed,
        Conflict,
        Expired,
        InvalidParams,
        OutputLost,
        OwnerClosed,
        PolicyViolated,
        Timeout,
        Unavailable,
        UnknownSession,
        UnknownWorker,
        UnobservedFailures,
        WorkerFailed,
    )
    from brood_protocol import __version__ as __version__
else:
    _MODULES = {
        "brood._api.blocking": ("Events", "Gather", "Handle", "Session", "current", "session"),
        "brood._api.bodies": ("Body", "Call", "FirstOf", "Par", "call"),
        "brood._result": ("Piece", "Result"),
        "brood.body": ("Cancelled", "cancelled"),
        "brood.endpoint": ("Unreachable",),
        "brood_protocol": ("__version__",),
    }

    def __getattr__(name):
        if name not in __all__ and name != "__version__":
            raise AttributeError(f"module 'brood' has no attribute {name!r}")
        if name == "aio":
            return __import__("brood.aio").aio
        module = next((m for m, names in _MODULES.items() if name in names), "brood.errors")
        globals()[name] = getattr(__import__(module, fromlist=[name]), name)
        return globals()[name]

    def __dir__():
        return sorted({*globals(), *__all__})


__all__ = [
    "Body", "BroodError", "Call", "Cancelled", "CapReached", "Claimed", "Conflict", "Events",
    "Expired", "FirstOf", "Gather", "Handle", "InvalidParams", "OutputLost", "OwnerClosed", "Par",
    "Piece", "PolicyViolated", "Result", "Session", "Timeout", "Unavailable", "UnknownSession",
    "UnknownWorker", "UnobservedFailures", "Unreachable", "WorkerFailed", "aio", "call",
    "cancelled", "current", "session",
]  # fmt: skip
