"""What the journal stores, as JSON. This is its format, apart from the tables in `schema`.

A new field needs a default. Any other change needs a new `schema.VERSION` and a migration, and so
does such a change to a type that these records embed; a test compares them with the saved format.
"""

import operator
from typing import Any

import msgspec
from msgspec import Struct, structs

from brood_engine.core.interning import intern_parts
from brood_engine.core.model import AT_ONCE, NO_PLAN, Plan, Schedule, Tether
from brood_engine.core.streams import EMPTY, Layout, Source
from brood_engine.core.worker import (
    Claim,
    Fan,
    Halting,
    Joining,
    Kind,
    Processes,
    Running,
    Settled,
    State,
    Stop,
    Waiting,
    Worker,
)
from brood_protocol.bodies import Body, PythonBody
from brood_protocol.data import Outcome, Process, Usage, WaitReason


class StateRecord(Struct, omit_defaults=True, gc=False):
    name: str
    waiting: WaitReason = "cap"
    since: float = 0.0
    until: float | None = None
    stop: Outcome | None = None
    cooperative: bool = False
    last_id: int = 0
    outcome: Outcome | None = None
    elapsed: float = 0.0
    at: float = 0.0


class WorkerRecord(Struct, omit_defaults=True, gc=False):
    state: StateRecord
    id: int
    kind: Kind
    session: str
    session_serial: int
    title: str
    command: str
    born: float
    born_at: float
    owner: int | None = None
    in_gather: bool = False
    depth: int = 1
    index: int | None = None
    is_attempt: bool = False
    meta: Any = None
    announced: bool = False
    announces: bool = False
    watched: bool = False
    has_pty: bool = False
    is_service: bool = False
    shell: str | None = None
    schedule: Schedule = AT_ONCE
    plan: Plan = NO_PLAN
    deadline: float | None = None
    tether: Tether | None = None
    lender: int | None = None
    ready: bool = False
    may_change_shell: bool = False
    abandoned: bool = False
    processes: Processes | None = None
    pid: int | None = None
    host: str | None = None
    cut_off: list[Process] | None = None
    killed: bool = False
    shell_warning: str | None = None
    sizes: tuple[tuple[int, int, int], ...] = ()
    fan: Fan | None = None
    attempts: int = 0
    last_attempt: int | None = None
    waited: float = 0.0
    usage: Usage | None = None
    stdout: Layout = EMPTY
    stderr: Layout = EMPTY
    value: Layout = EMPTY
    disk: int = 0
    has_children: bool = False
    culprit: int | None = None
    claim: Claim | None = None
    observed: bool = False
    discarded: bool = False
    named: bool = False
    shared: bool = False
    expires: float | None = None
    expired: bool = False
    output_deleted: bool = False
    purge: float | None = None
    keys: tuple[str, ...] = ()


class TextRecord(Struct):
    """The part of a `WorkerRecord` that a search of the history reads."""

    title: str
    command: str


class BodiesRecord(Struct, omit_defaults=True):
    bodies: list[Body]
    titles: list[str] | None = None
    shared: list[PythonBody] | None = None


encode = msgspec.json.Encoder().encode
decode_text = msgspec.json.Decoder(TextRecord).decode
decode_layout = msgspec.json.Decoder(Layout).decode
decode_source = msgspec.json.Decoder(Source).decode
_decode_worker = msgspec.json.Decoder(WorkerRecord).decode

# Every other field has the same name in both, so these copy them without a loop in Python.
_to_record = operator.attrgetter(*WorkerRecord.__struct_fields__[1:])
_to_worker = operator.attrgetter(*Worker.__struct_fields__)


def encode_worker(worker: Worker) -> bytes:
    """Without its environment, which `environments` stores."""
    record = WorkerRecord(_state_record(worker.state), *_to_record(worker))
    if record.plan.env:
        _set_environ(record, None)
    return encode(record)


def decode_worker(text: bytes, environ: bytes | None = None) -> Worker:
    record = _decode_worker(text)
    if environ is not None:
        _set_environ(record, environ)
    worker = Worker(*_to_worker(record))
    worker.state = _state(record.state)
    if worker.has_pty and not worker.sizes:  # from the released version, which kept no sizes
        worker.sizes = ((0, *(worker.plan.pty or (24, 80))),)
    if isinstance(worker.state, Waiting):
        intern_parts(worker)
    return worker


def _set_environ(record: WorkerRecord, environ: bytes | None) -> None:
    assert record.plan.env
    env = structs.replace(record.plan.env, environ=environ)
    record.plan = structs.replace(record.plan, env=env)


def _state_record(state: State) -> StateRecord:
    if isinstance(state, Waiting):
        return StateRecord("waiting", state.reason, state.since, state.until)
    if isinstance(state, Joining):
        return StateRecord("joining")
    if isinstance(state, Running):
        record = StateRecord("running")
    elif isinstance(state, Halting):
        record = StateRecord("halting", outcome=state.ending)
    else:
        record = StateRecord("settled", outcome=state.outcome, elapsed=state.elapsed, at=state.at)
    if state.stop:
        record.stop, record.cooperative, record.last_id = structs.astuple(state.stop)
    return record


def _state(record: StateRecord) -> State:
    stop = Stop(record.stop, record.cooperative, record.last_id) if record.stop else None
    match record.name, record.outcome:
        case "waiting", _:
            return Waiting(record.waiting, record.since, record.until)
        case "running", _:
            return Running(stop)
        case "joining", _:
            return Joining()
        case "halting", ending if ending:
            return Halting(ending, stop)
        case "settled", outcome if outcome:
            return Settled(outcome, record.elapsed, record.at, stop)
    raise msgspec.ValidationError(f"a worker's state is {record}")
