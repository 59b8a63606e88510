"""An outcome in words, as notices and errors give it."""

from brood_common.text import printable
from brood_protocol.data import Err, Exited, Ok, Outcome, Stopped

_CAUSES = {"session_closed": "its session closed", "engine_stopped": "the engine stopped"}


def describe(worker: int, title: str, outcome: Outcome, what: str = "worker") -> str:
    """Such as `worker 7 (building) failed with status 2`."""
    return f"{what} {worker} ({printable(title)}) {printable(_predicate(worker, outcome))}"


def _predicate(worker: int, outcome: Outcome) -> str:
    if isinstance(outcome, Ok):
        return "finished early" if outcome.partial else "finished"
    if isinstance(outcome, Exited):
        what = f"exited with status {outcome.status}"
        return _blame(worker, outcome.worker or worker, outcome.command or "", what)
    if isinstance(outcome, Stopped):
        return f"was stopped because {_CAUSES[outcome.cause]}"
    if not isinstance(outcome, Err):
        return f"was lost ({outcome.message})"
    error = outcome.error
    if error.reason == "dependency":
        return f"failed because {error.message}"
    how = f"by {error.signal}" if error.signal else f"with status {error.exit_status}"
    what = {
        "status": f"failed with status {error.status}",
        "signal": f"was killed by {error.signal}",
        "spawn": f"could not start ({error.message})",
        "exception": f"raised {error.type} ({error.message[:200]})",
        "cancelled": f"was cancelled by {error.by}" if error.by else "was cancelled",
        "timed_out": "timed out",
        "out_of_memory": "ran out of memory",
        "service_ended": f"is a service, and ended {how}",
    }[error.reason]
    return _blame(worker, error.worker, error.command, what)


def _blame(worker: int, origin: int, command: str, what: str) -> str:
    return what if origin == worker else f"failed because worker {origin} ({command[:200]}) {what}"
