"""What a keeper's report means for its worker."""

import functools
import signal
from collections.abc import Callable

import msgspec
from msgspec import structs

from brood_common.text import format_size
from brood_engine.core import claims, shells, streams, transitions
from brood_engine.core.model import round_seconds
from brood_engine.core.registry import Registry
from brood_engine.core.transitions import OK, failure
from brood_engine.core.worker import Waiting, Worker
from brood_engine.keepers.link import Report
from brood_engine.shell import dump
from brood_engine.store import Store
from brood_protocol.bodies import PythonBody
from brood_protocol.data import STREAMS, Err, Exited, Ok, Outcome, Process, Usage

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
            if worker.holds_streams:
                take_late_output(store, worker, report.stdout, report.stderr)
            _note_left(registry, worker, report)
        return []
    claims.set_output(store.registry, worker, "stdout", report.stdout)
    claims.set_output(store.registry, worker, "stderr", report.stderr)
    if report.queued:
        with store as registry:
            transitions.wait_for_cluster(registry, worker)
    elif report.host and (report.host != worker.host or isinstance(worker.state, Waiting)):
        with store as registry:
            transitions.place_on_node(registry, worker, report.host)
    worker.pid = report.pid
    store.note_activity(worker)
    if worker.shell and report.status is not None and report.status >= 0 and not report.cause:
        with store as registry:
            if state := shells.finish(registry, worker, bool(report.status) or worker.is_service):
                shells.change(registry, worker, *dump.apply(state, report.reply))
    steps: list[Step] = []
    if report.failed is not None and not worker.body_is_over:
        steps.append((report.failed, functools.partial(_note_failure, store, worker, report)))
    if report.ended is not None:
        steps.append((report.ended, functools.partial(_note_end, store, worker, report)))
    return steps


def take_late_output(store: Store, worker: Worker, *both: streams.Stored) -> None:
    """From what a body with `linger` has left. A retried worker has its last attempt's."""
    assert worker.processes
    registry, holder = store.registry, store.holder(worker) or worker
    writer = store.lookup(worker.processes.started_as) or worker
    for stream, stored in zip(STREAMS, both, strict=True):
        if stored != writer.layout(stream).own:
            claims.set_late_output(registry, writer, holder, stream, stored)
            if writer is not worker:  # joined afresh, in place of what was joined before
                setattr(worker, stream, streams.EMPTY)
                claims.append(registry, worker, stream, writer.source(stream))
    store.note_activity(worker)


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
    worker.killed = report.killed
    _end_body(store, worker, report)
    _note_left(store.registry, worker, report)


def _note_left(registry: Registry, worker: Worker, report: Report) -> None:
    left = [Process(*process) for process in report.left] if report.alive else None
    is_stuck = report.stuck and report.alive
    transitions.end_processes(registry, worker, left, is_stuck, report.holds_streams)


def _end_body(store: Store, worker: Worker, report: Report) -> None:
    if worker.body_is_over:
        return
    if report.unstartable:
        status, message = report.unstartable
        if report.nearest and _move_shell(store.registry, worker, report.nearest):
            message += "; the command was not run, and the shell has moved to "
            message += report.nearest.decode(errors="backslashreplace")
        ending: Outcome = failure(worker, "spawn", status, message)
    else:
        ending = _ending(store, worker, report)
        if worker.is_service and worker.stop is None:
            ending = _service_ended(store, worker, ending)
    transitions.end_body(store.registry, worker, ending)


def _move_shell(registry: Registry, worker: Worker, cwd: bytes) -> bool:
    """Not if the directory that is gone was the call's own."""
    call = worker.plan.shell
    if not call or (call.own and call.own.cwd is not None):
        return False
    if state := shells.finish(registry, worker, may_be_retried=False):
        moved = structs.replace(state, env=structs.replace(state.env, cwd=cwd))
        shells.change(registry, worker, moved, None)
    return state is not None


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
    status, name = 0, None
    if isinstance(ending, Err):
        status, name = ending.error.status, ending.error.signal
    elif isinstance(ending, Exited):
        status = ending.status
    how = f"by {name}" if name else f"with status {status}"
    last = store.outputs.tail(worker).rstrip()
    message = f"the service ended {how}" + (f"; its last output:\n{last}" if last else "")
    return failure(worker, "service_ended", status or 1, message, signal=name, exit_status=status)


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
