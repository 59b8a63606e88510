"""What the Python API raises. Each refusal of the protocol has a class here."""

import contextlib
from collections.abc import Iterator
from typing import Any

import msgspec

from brood._core.refusal import Refused, with_advice
from brood._result import Result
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
        if error and error.reason == "service_ended":
            lines.append("\n".join(map(printable, error.message.splitlines())))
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
    """It was kept for as long as the retention settings say, and has been deleted."""


class CapReached(BroodError, errors.CapReached):
    """The session or the engine has as many workers as it may, or owners nest too deep."""


class PolicyViolated(BroodError, errors.PolicyViolated):
    """The session requires a title."""


class OwnerClosed(BroodError, errors.OwnerClosed):
    """A spawn into a gather, worker or session that is ending or over."""


class Unavailable(BroodError, errors.Unavailable):
    """The engine cannot store, or is stopping for good. Nothing was done."""


class InvalidParams(BroodError, errors.InvalidParams, ValueError):
    """An argument is of the wrong type or past a limit. Nothing was done."""


class ProtocolError(BroodError, errors.Refusal):
    """Any other error of the engine's; `data["kind"]` names it."""


_MAKE_ROOM = "wait for or cancel one first (workers() lists them), or"
ADVICE = {
    "list_workers": "the session's workers() lists those there are",
    "list_gathers": "the session's gathers() lists those that are open",
    "close_gather": "it ends with its `with` block, and workers() lists the workers",
    "open_session": "brood.session(name) opens one",
    "wait_for_close": "the session's close() waits for that to finish",
    "raise_cap": f"{_MAKE_ROOM} raise the cap, as in brood.session(cap=200)",
    "raise_max_workers": f"{_MAKE_ROOM} raise `brood serve --max-workers` and `ulimit -n`",
    "raise_max_output": f"{_MAKE_ROOM} raise `brood serve --max-output`",
    "raise_retention": "wait sooner, or keep results longer with brood.session(retention=...)",
    "give_title": "give a title=... that says what the worker is for",
    "give_stdin": "spawn it with stdin=True or pty=True",
    "give_pty": "spawn it with pty=True",
    "await_result": "wait() or capture() gives its result",
    "force_stop": "wait for or cancel them first, or leave out if_idle to stop them too",
}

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


def from_refusal(refused: Refused, encoding: str | None) -> errors.Refusal:
    """The exception for a refusal whose output, if it has any, was asked for in `encoding`."""
    code, given = refused.error["code"], refused.data
    error = _BY_CODE.get(code, ProtocolError)(with_advice(refused.cause, given, ADVICE))
    error.data = {k: msgspec.convert(v, _SHAPES.get(k, Any)) for k, v in given.items()}
    if isinstance(error, ProtocolError):
        vars(error).update(code=code, kind=refused.kind or "")
    if isinstance(error, WorkerFailed):
        error.result = Result.from_wire(given["result"], encoding)
        joined = [Result.from_wire(each, encoding) for each in given.get("results", ())]
        error.results = joined if "results" in given else [error.result]
    return error


@contextlib.contextmanager
def translated(encoding: str | None = None) -> Iterator[None]:
    """Turns the core's refusals into the exceptions of this module."""
    try:
        yield
    except Refused as refused:
        raise from_refusal(refused, encoding) from None
