"""Exit statuses, and the parts of an outcome that decide them."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from brood_protocol.data import Outcome

TIMED_OUT_WAITING = 75
DEADLINE_PASSED = 124
OWN_ERROR = 125
CANNOT_START = 126
NOT_FOUND = 127


def details_of(outcome: dict[str, Any]) -> dict[str, Any]:
    """Where an outcome keeps its status, its message and the worker in which it arose."""
    details: dict[str, Any] = outcome.get("error", outcome)
    return details


def reason_of(outcome: dict[str, Any]) -> str:
    """An error's reason, or the kind of any other outcome."""
    return str(details_of(outcome).get("reason", outcome["kind"]))


def status_of(outcome: dict[str, Any] | Outcome) -> int:
    """The status with which a command that stands in for the worker exits."""
    kind = outcome["kind"]
    if kind not in ("err", "exited"):
        return 0 if kind == "ok" else OWN_ERROR
    status: int = (outcome["error"] if kind == "err" else outcome)["status"]
    return status % 256 or 1  # a shell sees only the low byte, and 0 would pass for success
