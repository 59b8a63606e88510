"""Every way a call can be refused. `error.data.kind` holds the name."""

from typing import Any, ClassVar, Literal, TypeAlias

REFUSALS: dict[int, type["Refusal"]] = {}
"""By JSON-RPC code."""

Advice: TypeAlias = Literal[
    "list_workers",
    "list_gathers",
    "close_gather",
    "open_session",
    "wait_for_close",
    "raise_cap",
    "raise_max_workers",
    "raise_max_output",
    "raise_retention",
    "give_title",
    "give_stdin",
    "give_pty",
    "await_result",
    "force_stop",
]

ADVICE: dict[Advice, str] = {
    "list_workers": "workers lists those there are",
    "list_gathers": "gathers lists those that are open",
    "close_gather": "gather.close ends it, and workers lists the workers",
    "open_session": "session.open opens one, and sessions lists them",
    "wait_for_close": "session.close waits for that to finish",
    "raise_cap": "await or cancel one first (workers lists them), "
    "or raise policy.cap with session.open",
    "raise_max_workers": "await or cancel one first (workers lists them), "
    "or raise --max-workers and the limit on open files",
    "raise_max_output": "await or cancel some workers (workers lists them), or raise --max-output",
    "raise_retention": "await sooner, or raise policy.retention with session.open",
    "give_title": "give a `title` that says what the worker is for",
    "give_stdin": "spawn it with `stdin: true` or a `pty`",
    "give_pty": "spawn it with a `pty`",
    "await_result": "await gives its result",
    "force_stop": "await or cancel them first, or leave out `if_idle` to stop them too",
}
"""Each way out that names a method or a parameter. Other interfaces have their own wording."""


class Refusal(Exception):
    """An error of a call. The message says what was wrong and what to do next.

    With advice, the data also gives the two halves apart, as `cause` and `advice`.
    """

    code: ClassVar[int]
    kind: ClassVar[str]

    def __init_subclass__(cls, code: int | None = None, kind: str = "") -> None:
        if code is not None:
            cls.code, cls.kind = code, kind
            REFUSALS[code] = cls

    def __init__(self, message: str, way_out: Advice | None = None, /, **data: Any) -> None:
        if way_out:
            data.update(cause=message, advice=way_out)
            message = f"{message}; {ADVICE[way_out]}"
        super().__init__(message)
        self.message = message
        self.data = data


class ParseError(Refusal, code=-32700, kind="parse_error"):
    """The request is not JSON."""


class InvalidRequest(Refusal, code=-32600, kind="invalid_request"):
    """The JSON is not a JSON-RPC 2.0 request, or is too large."""


class MethodNotFound(Refusal, code=-32601, kind="method_not_found"):
    """There is no such method on this transport."""


class InvalidParams(Refusal, code=-32602, kind="invalid_params"):
    """A parameter is missing, unknown, of the wrong type or past a limit."""


class InternalError(Refusal, code=-32603, kind="internal_error"):
    """A fault in Brood. The engine's log has the traceback."""


class Failed(Refusal, code=1001, kind="failed"):
    """The outcome is not `ok`. Has `result`; from `await_all` and `gather.close`, `results` too."""


class Claimed(Refusal, code=1002, kind="claimed"):
    """The result was already claimed."""


class Timeout(Refusal, code=1003, kind="timeout"):
    """The wait ran out or was withdrawn. From `await` and `run`, has `sample`."""


class UnknownWorker(Refusal, code=1004, kind="unknown_worker"):
    """No worker or gather has this id, or it is another session's."""


class UnknownSession(Refusal, code=1005, kind="unknown_session"):
    """No open session has this name."""


class Expired(Refusal, code=1006, kind="expired"):
    """It is no longer stored."""


class CapReached(Refusal, code=1007, kind="cap"):
    """Too many workers run or wait, too much else is open, or owners nest too deep."""


class PolicyViolated(Refusal, code=1008, kind="policy"):
    """The session requires a title."""


class OwnerClosed(Refusal, code=1009, kind="owner_closed"):
    """The gather, worker or session that would own the new worker is ending or has ended."""


class Conflict(Refusal, code=1010, kind="conflict"):
    """A key reused for another call, a write with no stdin, and the like."""


class Unavailable(Refusal, code=1011, kind="unavailable"):
    """The engine is stopping or cannot write. `retry` is true if an engine may soon be back."""
