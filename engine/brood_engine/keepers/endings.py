"""What a keeper's report means for its worker's ending."""

import signal
from typing import Any

import msgspec

from brood_common.text import format_size
from brood_engine.core.model import Node
from brood_engine.core.transitions import failure, timing_out
from brood_engine.keepers.link import Report
from brood_protocol.bodies import PythonBody
from brood_protocol.data import Exited, Ok, Outcome

# A value must still encode and decode inside a result, a par's list and a deeper stack.
_SPARE_DEPTH = 400


class _Returned(msgspec.Struct, tag_field="kind", tag="ok"):
    value: Any = None


class _Raised(msgspec.Struct, tag_field="kind", tag="exception"):
    type: str
    message: str
    traceback: str


class _Exited(msgspec.Struct, tag_field="kind", tag="exited"):
    status: int


_REPLY = msgspec.json.Decoder(_Returned | _Raised | _Exited)
_OK = Ok()


def verdict(node: Node, report: Report) -> Outcome | None:
    """Why the keeper stopped it unasked, if it did."""
    if report.cause == "timed_out":
        return timing_out(node)
    if report.cause == "out_of_memory":
        limit = format_size(node.plan.memory or 0) if node.plan else "its limit"
        message = f"worker used more than {limit} of memory; give it a larger `memory`"
        return failure(node, "out_of_memory", 137, message)
    return None


def ending(node: Node, report: Report) -> Outcome:
    if report.unstartable:
        return failure(node, "spawn", *report.unstartable)
    status = -signal.SIGKILL if report.status is None else report.status
    if status < 0:
        name = _signal_name(-status)
        return failure(node, "signal", 128 - status, f"worker was killed by {name}", signal=name)
    if report.reply and node.plan and isinstance(node.plan.body, PythonBody):
        replied = _replied(node, report.reply)
        if not (status and isinstance(replied, Ok)):
            return replied
    return failure(node, "status", status, f"worker failed with status {status}") if status else _OK


def _replied(node: Node, text: bytes) -> Outcome:
    try:
        msgspec.json.decode(b"[" * _SPARE_DEPTH + text + b"]" * _SPARE_DEPTH, type=msgspec.Raw)
        reply = _REPLY.decode(text)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        message = f"the body's value did not come back as JSON ({error})"
        return failure(node, "exception", 1, message, type="ValueError")
    if isinstance(reply, _Raised):
        return failure(
            node, "exception", 1, reply.message, type=reply.type, traceback=reply.traceback
        )
    return Exited(reply.status) if isinstance(reply, _Exited) else Ok(reply.value)


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"SIG{number}"
