"""What the Python API raises. Each refusal of the protocol has a class here."""

from typing import Any

import msgspec

from brood._api.result import Result
from brood_common.text import printable
from brood_protocol import data, errors
from brood_protocol.endings import describe


class BroodError(Exception):
    """The base of Brood's errors, except `Unreachable`, which is a `ConnectionError`."""


class WorkerFailed(BroodError, errors.Failed):
    """A worker did not end `ok`.

    `result` is its result. From `await_all` or a gather, `results` holds all that were collected.
    """

    result: Result[Any]
    results: list[Result[Any]]

    @property
    def error(self) -> data.Error | None:
        """The failure and where it arose. None if the worker exited, was stopped or was lost."""
        outcome = self.result.outcome
        return outcome.error if isinstance(outcome, data.Err) else None

    @property
    def status(self) -> int:
        """The exit status that `brood await` would give."""
        return self.result.status

    def __str__(self) -> str:
        result, error = self.result, self.error
        lines = [describe(result.id, result.title, result.outcome)]
        if error and error.worker == result.id and error.command != result.title:
            lines.append(f"command: {printable(error.command)}")
        if error and error.traceback:
            lines.append(error.traceback.rstrip("\n"))
        return "\n".join(lines)


class UnobservedFailures(BroodError):
    """A session closed with failures that nobody had looked at. `unobserved` has their rows."""

    def __init__(self, unobserved: list[data.WorkerRow]) -> None:
        super().__init__(unobserved)
        self.unobserved = unobserved

    def __str__(self) -> str:
        lines = ["the session closed with failures that nobody observed; wait for or discard each:"]
        for row in self.unobserved:
            if isinstance(row.state, data.Done):
                outcome = row.state.outcome
                lines.append(f"  {describe(row.id, row.title, outcome)}")
                if isinstance(outcome, data.Err) and outcome.error.traceback:
                    lines += [f"    {line}" for line in outcome.error.traceback.splitlines()]
        return "\n".join(lines)


class OutputLost(BroodError):
    """A worker succeeded, but `missing` bytes of its output are no longer stored."""

    def __init__(self, result: Result[Any], missing: int) -> None:
        super().__init__(result, missing)
        self.result, self.missing = result, missing

    def __str__(self) -> str:
        return (
            f"{self.missing} bytes of the output of worker {self.result.id} "
            f"({printable(self.result.title)}) are no longer stored; "
            "have it write to a file, or raise the output limits of `brood serve`"
        )


class _Sampled(BroodError, errors.Refusal):
    @property
    def sample(self) -> data.Sample | None:
        """The worker's id and its output so far, where the call was about one worker."""
        return self.data.get("sample")


class Timeout(_Sampled, errors.Timeout, TimeoutError):
    """The wait ran out. Nothing was claimed and nothing was stopped."""


class Conflict(_Sampled, errors.Conflict):
    """A write to a worker with no stdin, a worker that ended before `wait_for`, and the like."""


class Claimed(BroodError, errors.Claimed):
    """The result was already collected or cancelled."""


class UnknownWorker(BroodError, errors.UnknownWorker):
    """No worker or gather of this session has the id."""


class UnknownSession(BroodError, errors.UnknownSession):
    """The session is not open."""


class Expired(BroodError, errors.Expired):
    """Retention took it."""


class CapReached(BroodError, errors.CapReached):
    """The session or the engine has no seat left, or owners nest too deep."""


class PolicyViolated(BroodError, errors.PolicyViolated):
    """The session requires a title."""


class OwnerClosed(BroodError, errors.OwnerClosed):
    """A birth into a gather, worker or session that is ending or over."""


class Unavailable(BroodError, errors.Unavailable):
    """The engine cannot store, or is stopping for good. Nothing was done."""


class InvalidParams(BroodError, errors.InvalidParams, ValueError):
    """An argument is of the wrong type or past a limit. Nothing was done."""


class ProtocolError(BroodError, errors.Refusal):
    """Any other error of the engine's; `data["kind"]` names it."""


class WireError(msgspec.Struct):
    """A JSON-RPC error object."""

    code: int
    message: str
    data: dict[str, Any] = {}


_BY_CODE: dict[int, type[errors.Refusal]] = {
    refusal.code: refusal
    for refusal in (
        *(WorkerFailed, Timeout, Conflict, Claimed, UnknownWorker, UnknownSession, Expired),
        *(CapReached, PolicyViolated, OwnerClosed, Unavailable, InvalidParams),
    )
}
_BY_CODE[errors.InvalidRequest.code] = InvalidParams  # a request that is too large

_SHAPES: dict[str, Any] = {
    "result": data.Result,
    "results": list[data.Result],
    "sample": data.Sample,
}


def from_wire(error: WireError, encoding: str | None) -> errors.Refusal:
    """The exception for an error whose output, if it has any, was asked for in `encoding`."""
    details = {k: msgspec.convert(v, _SHAPES.get(k, Any)) for k, v in error.data.items()}
    refusal = _BY_CODE.get(error.code, ProtocolError)(error.message)
    refusal.data = details
    if isinstance(refusal, ProtocolError):
        vars(refusal).update(code=error.code, kind=details.get("kind", ""))
    if isinstance(refusal, WorkerFailed):
        refusal.result = Result.from_wire(details["result"], encoding)
        joined = [Result.from_wire(each, encoding) for each in details.get("results", ())]
        refusal.results = joined if "results" in details else [refusal.result]
    return refusal
