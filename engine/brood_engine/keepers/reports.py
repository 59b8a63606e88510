"""What a keeper's report means for its worker."""

import functools
import signal
from collections.abc import Callable

import msgspec

from brood_common.text import format_size
from brood_engine.core import claims, transitions
from brood_engine.core.model import round_seconds
from brood_engine.core.registry import Registry
from brood_engine.core.transitions import OK, failure
from brood_engine.core.worker import Worker
from brood_engine.keepers.link import Report
from brood_engine.store import Store
from brood_protocol.bodies import PythonBody
from brood_protocol.data import Err, Exited, Ok, Outcome, Process, Usage

Step = tuple[float, Callable[[], None]]
"""A transition, and the instant on the keeper's clock at which it happened."""

# A value must still decode inside a result, a par's list and a deeper stack.
_SPARE_DEPTH = 400
_LONGEST_TEXT = 32 << 10  # of an exception, which goes into rows and events
_NULL = msgspec.Raw(b"null")


class _Returned(msgspec.Struct, tag_field="kind", tag="ok"):
    value: msgspec.Raw = _NULL


class _Raised(msgspec.Struct, tag_field="kind", tag="exception"):
    type: str
    message: str
    traceback: str


class _Exited(msgspec.Struct, tag_field="kind", tag="exited"):
    status: int


_REPLY = msgspec.json.Decoder(_Returned | _Raised | _Exited)


def take_in(store: Store, worker: Worker, report: Report) -> list[Step]:
    """Note its output and its pid now, and give the transitions that remain to be made."""
    if not worker.has_body_processes:
        with store as registry:
            _note_left(registry, worker, report)
        return []
    claims.set_output(store.registry, worker, "stdout", report.stdout)
    claims.set_output(store.registry, worker, "stderr", report.stderr)
    if report.queued:
        with store as registry:
            transitions.wait_for_cluster(registry, worker)
    elif report.host and report.pid and worker.host is None:
        with store as registry:
            transitions.place_on_node(registry, worker, report.host)
    worker.pid = report.pid
    store.note_activity(worker)
    steps: list[Step] = []
    if report.failed is not None and not worker.body_is_over:
        steps.append((report.failed, functools.partial(_note_failure, store, worker, report)))
    if report.ended is not None:
        steps.append((report.ended, functools.partial(_note_end, store, worker, report)))
    return steps


def _note_failure(store: Store, worker: Worker, report: Report) -> None:
    if report.cause == "timed_out":
        transitions.stop(store.registry, worker, transitions.timing_out(worker))
    elif report.cause == "out_of_memory":
        limit = format_size(worker.plan.memory or 0)
        message = f"worker used more than {limit} of memory; give it a larger `memory`"
        transitions.stop(store.registry, worker, failure(worker, "out_of_memory", 137, message))
    elif report.status:
        _end_body(store, worker, report)


def _note_end(store: Store, worker: Worker, report: Report) -> None:
    worker.usage = report.usage and Usage(round_seconds(report.usage[0]), report.usage[1])
    worker.cut_off = [Process(*process) for process in report.cut_off] or None
    _end_body(store, worker, report)
    _note_left(store.registry, worker, report)


def _note_left(registry: Registry, worker: Worker, report: Report) -> None:
    left = [Process(*process) for process in report.left] if report.alive else None
    transitions.end_processes(registry, worker, left, report.stuck and report.alive)


def _end_body(store: Store, worker: Worker, report: Report) -> None:
    if worker.body_is_over:
        return
    if report.unstartable:
        ending: Outcome = failure(worker, "spawn", *report.unstartable)
    else:
        ending = _ending(store, worker, report)
        if worker.is_service and worker.stop is None:
            ending = _service_ended(store, worker, ending)
    transitions.end_body(store.registry, worker, ending)


def _ending(store: Store, worker: Worker, report: Report) -> Outcome:
    status = -signal.SIGKILL if report.status is None else report.status
    if status < 0:
        name = _signal_name(-status)
        return failure(worker, "signal", 128 - status, f"worker was killed by {name}", signal=name)
    if report.reply and isinstance(worker.plan.body, PythonBody):
        replied = _replied(store, worker, report.reply)
        if not (status and isinstance(replied, Ok)):
            return replied
    if status:
        return failure(worker, "status", status, f"worker failed with status {status}")
    return OK


def _service_ended(store: Store, worker: Worker, ending: Outcome) -> Err:
    status, how, name = 1, "with status 0", None
    if isinstance(ending, Err):
        status, name = ending.error.status, ending.error.signal
        how = f"by {name}" if name else f"with status {status}"
    elif isinstance(ending, Exited):
        status, how = ending.status, f"with status {ending.status}"
    last = store.outputs.tail(worker).rstrip()
    message = f"the service ended {how}" + (f"; its last output:\n{last}" if last else "")
    return failure(worker, "service_ended", status, message, signal=name)


def _replied(store: Store, worker: Worker, text: bytes) -> Outcome:
    try:
        # The value is checked but never built, which would take many times its size.
        msgspec.json.decode(
            f"{'[' * _SPARE_DEPTH}{text.decode()}{']' * _SPARE_DEPTH}", type=msgspec.Raw
        )
        reply = _REPLY.decode(text)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        message = f"the body's value did not come back as JSON ({error})"
        return failure(worker, "exception", 1, message, type="ValueError")
    if isinstance(reply, _Raised):
        message, traceback = _shorten(reply.message), _shorten(reply.traceback)
        return failure(worker, "exception", 1, message, type=reply.type[:256], traceback=traceback)
    if isinstance(reply, _Exited):
        return Exited(reply.status)
    if reply.value != _NULL:
        stored = store.outputs.store_value(worker.id, bytes(reply.value))
        claims.set_output(store.registry, worker, "value", stored)
    return OK


def _shorten(text: str) -> str:
    if (excess := len(text) - _LONGEST_TEXT) <= 0:
        return text
    half = _LONGEST_TEXT // 2
    return f"{text[:half]} [{excess} characters left out] {text[-half:]}"


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"SIG{number}"
