"""Results and samples: a worker's output and ending, as the caller's view asks for them."""

import asyncio
from typing import Any, Protocol

import msgspec
from msgspec import structs

from brood_engine.core import rows, shells
from brood_engine.core.model import is_failure
from brood_engine.core.streams import Source
from brood_engine.core.worker import Settled, Worker
from brood_engine.journal.journal import decode_child
from brood_engine.output import views
from brood_engine.rpc.call import Call
from brood_protocol import data
from brood_protocol.data import STREAMS, Child, Ok, Outcome, Output, Result
from brood_protocol.endings import describe
from brood_protocol.errors import Failed
from brood_protocol.params import Encoding

_VALUE_PIECE = 1 << 20
_LONG_TEXT = 1024
_TIME_SLICE = 0.005


class View(Protocol):
    """The parameters with which a caller says how much output it wants, and in what form."""

    @property
    def limit(self) -> int | None: ...

    @property
    def encoding(self) -> Encoding | None: ...


def row(call: Call, worker: Worker) -> data.WorkerRow:
    engine = call.engine
    attempt = engine.registry.workers.get(worker.last_attempt or 0)
    made = rows.worker_row(worker, engine.clock.now(), attempt if worker.has_started else None)
    return structs.replace(made, cwd=_shell_directory(call, worker)) if worker.shell else made


def _shell_directory(call: Call, worker: Worker) -> str | None:
    state = shells.state_of(call.engine.registry, worker)
    return state.directory if state else None


async def _streams(call: Call, worker: Worker, view: View) -> tuple[Output, Output]:
    limit = call.allow(view.limit, worker.stdout.size, worker.stderr.size)
    outputs, final = call.engine.outputs, worker.output_is_final
    how = final, limit, view.encoding, worker.has_pty
    stdout = await views.output(outputs, worker.source("stdout"), *how)
    stderr = await views.output(outputs, worker.source("stderr"), *how)
    return _encoded(call, stdout), _encoded(call, stderr)


def _encoded(call: Call, output: Output) -> Output:
    """Escapes can make text six times as long. Encoding it now spreads that work and counts it."""
    if len(output.data) < _LONG_TEXT:
        return output
    text = msgspec.json.encode(output.data)
    call.reserve(len(text) - len(output.data))
    return structs.replace(output, data=msgspec.Raw(text))


async def _with_value(call: Call, outcome: Outcome, source: Source) -> Outcome:
    """The value goes from its file into the reply as it is, and is never decoded."""
    size = source.layout.size
    if not (size and isinstance(outcome, Ok)):
        return outcome
    value = bytearray()
    while len(value) < size and (value or call.allow_value(size)):
        start, piece = call.engine.outputs.read(source, len(value), _VALUE_PIECE)
        if start != len(value) or not piece:
            break
        value += piece
        if len(value) < size:
            await asyncio.sleep(0)
    if len(value) < size:
        return Ok(partial=outcome.partial, omitted=size)
    return Ok(msgspec.Raw(value), outcome.partial)


async def sample(call: Call, worker: Worker, view: View) -> data.Sample:
    engine = call.engine
    report = await engine.keepers.refresh(engine.current(worker), thorough=True)
    current = engine.current(worker)
    outcome, elapsed = worker.outcome, rows.elapsed(worker, engine.clock.now())
    with engine.outputs.reading([current.id]):
        if outcome:
            outcome = await _with_value(call, outcome, worker.source("value"))
        streams = await _streams(call, current, view)
    if outcome:
        return data.Settled(worker.id, elapsed, *streams, outcome)
    lingering = [data.Process(*process) for process in report.lingering] if report else None
    return data.Pending(worker.id, elapsed, *streams, lingering or None)


async def result(
    call: Call, worker: Worker, view: View, losers: list[Worker] | None = None
) -> Result:
    return (await results(call, [worker], view, losers))[0]


async def results(
    call: Call, workers: list[Worker], view: View, losers: list[Worker] | None = None
) -> list[Result]:
    """What a view leaves out is kept from deletion until the caller has fetched it."""
    engine, found = call.engine, []
    unfetched: dict[int, set[tuple[int, str]]] = {}
    pause_at = engine.loop.time() + _TIME_SLICE
    for worker in workers:
        holder = engine.check_stored(worker)
        found.append(made := await _result(call, worker, view, losers or []))
        if holder.disk:
            partly: set[str] = {s for s in STREAMS if made[s].omitted > made[s].dropped}
            partly |= {"value"} if isinstance(made.outcome, Ok) and made.outcome.omitted else set()
            unfetched.setdefault(holder.id, set()).update((worker.id, s) for s in partly)
        if engine.loop.time() > pause_at:
            await asyncio.sleep(0)
            pause_at = engine.loop.time() + _TIME_SLICE
    for number, streams in unfetched.items():
        engine.outputs.expect_fetch(number, streams)
    return found


async def _result(call: Call, worker: Worker, view: View, losers: list[Worker]) -> Result:
    state = worker.state
    assert isinstance(state, Settled)
    outcome = await _with_value(call, state.outcome, worker.source("value"))
    streams = await _streams(call, worker, view)
    children: Any = await _children(call, worker) if worker.has_children else []
    for loser in losers:
        assert loser.outcome
        ending = await _with_value(call, loser.outcome, loser.source("value"))
        children.append(Child(loser.id, loser.title, ending))
    return Result(
        worker.id,
        worker.title,
        state.elapsed,
        *streams,
        outcome,
        worker.waited,
        worker.usage,
        worker.left or None,
        children or None,
        worker.cut_off,
        worker.attempts,
        _shell_directory(call, worker),
        worker.shell_warning,
        worker.killed,
    )


async def _children(call: Call, owner: Worker) -> list[object]:
    """The last attempt's result is the owner's own, so its children are listed instead of it."""
    engine = call.engine
    await engine.committed()
    last = engine.lookup(owner.last_attempt) if owner.last_attempt else None
    last = last if last and last.shared else None
    children: list[object] = []
    for page in engine.journal.children(owner.id):
        if children:
            await asyncio.sleep(0)
        for number, record, value in page:
            if last and number == last.id:
                continue
            if value.size:
                child = decode_child(record)
                outcome = await _with_value(call, child.outcome, Source(number, "value", value))
                children.append(structs.replace(child, outcome=outcome))
            else:
                children.append(msgspec.Raw(record))
    return children + await _children(call, last) if last and last.has_children else children


def raise_if_failed(result: Result, what: str = "worker", **more: list[Result]) -> None:
    if is_failure(result.outcome):
        raise Failed(describe(result.id, result.title, result.outcome, what), result=result, **more)
