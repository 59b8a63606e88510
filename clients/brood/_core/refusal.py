"""The engine's errors, and how an interface puts them in its own words."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

Json = dict[str, "Any"]


class Refused(Exception):
    """A JSON-RPC error object. `cause` is its message without the method's name or any advice."""

    def __init__(self, error: Json, method: str = "") -> None:
        super().__init__(error["message"])
        self.error = error
        self.data: Json = error.get("data") or {}
        self.kind: str | None = self.data.get("kind")
        self.cause: str = self.data.get("cause") or error["message"].removeprefix(f"{method}: ")


def with_advice(cause: str, data: Json, wording: Mapping[str, str]) -> str:
    """A refusal's cause, and then its way out in the verbs and flags of one interface."""
    advice = wording.get(data.get("advice", ""))
    return f"{cause}; {advice}" if advice else cause


def result_of(reply: Json, method: str) -> Any:
    """The result in a JSON-RPC reply. Raises what `exception_for` gives."""
    if "error" in reply:
        raise exception_for(reply["error"], method)
    return reply["result"]


def exception_for(error: Json, method: str = "") -> Exception:
    """Refused, or a ConnectionError if the engine is about to be back."""
    refusal = Refused(error, method)
    return ConnectionError(refusal.cause) if refusal.data.get("retry") else refusal
