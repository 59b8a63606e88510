"""The methods that only look (I2)."""

import asyncio
import contextlib
import itertools

import msgspec

from brood_engine.core import rows
from brood_engine.core.registry import OpenSession
from brood_engine.core.waits import unclaimable
from brood_engine.core.worker import Worker
from brood_engine.methods import results
from brood_engine.output import views
from brood_engine.rpc.call import Call
from brood_engine.rpc.handlers import handles
from brood_protocol import params as p
from brood_protocol.data import Chunk, Err, GatherRow, Ok, Sample, WorkerRow

_ROWS_AT_A_TIME = 256
_MOST_ATTEMPTS = 100
_JUST_NOW = 0.002


@handles("poll")
async def poll(call: Call, params: p.Poll) -> Sample:
    worker = _find_claimable(call, params)
    sample = await results.sample(call, worker, params)
    await _raise_unless_data(call, worker, params)
    return sample


@handles("is_done")
async def is_done(call: Call, params: p.Look) -> bool:
    worker = _find_claimable(call, params)
    await _raise_unless_data(call, worker, p.Poll(id=worker.id))
    return worker.outcome is not None


def _find_claimable(call: Call, params: p.Look) -> Worker:
    worker = call.engine.find_worker(params.id, params.session)
    if refusal := unclaimable(worker):
        raise refusal
    return worker


async def _raise_unless_data(call: Call, worker: Worker, view: p.Poll) -> None:
    """The outcomes `ok` and `err` are given as data, and the others raise (I2)."""
    if worker.outcome and not isinstance(worker.outcome, Ok | Err):
        results.raise_if_failed(await results.result(call, worker, view))


@handles("worker")
async def describe_worker(call: Call, params: p.Look) -> WorkerRow:
    worker = call.engine.find_worker(params.id, params.session)
    if not (worker.is_listed or worker.claim) and (refusal := unclaimable(worker)):
        raise refusal
    return results.row(call, worker)


@handles("attempts")
async def attempts(call: Call, params: p.Look) -> list[WorkerRow]:
    engine = call.engine
    worker = engine.find_worker(params.id, params.session)
    if worker.last_attempt is None:
        return []
    engine.flush()
    ids = sorted({*engine.journal.last_children(worker.id, _MOST_ATTEMPTS), worker.last_attempt})
    stored = filter(None, map(engine.lookup, ids[-_MOST_ATTEMPTS:]))
    return [results.row(call, attempt) for attempt in stored]


@handles("workers")
async def workers(call: Call, params: p.Workers) -> object:
    engine, chosen = call.engine, chosen_sessions(call, params)
    held = [worker for session in chosen for worker in session.workers.values()]
    if not (params.all or len(chosen) > 1) and len(held) <= 8 * _ROWS_AT_A_TIME:
        return [results.row(call, w) for w in held if w.kind != "gather" and w.is_listed]
    # A long listing is made in steps, between which other calls are served.
    engine.flush()
    steps = (held[at : at + _ROWS_AT_A_TIME] for at in range(0, len(held), _ROWS_AT_A_TIME))
    serials = {session.session.serial for session in chosen}
    serial = next(iter(serials)) if len(serials) == 1 else None
    past = engine.journal.retained_workers(serial, _ROWS_AT_A_TIME) if params.all and chosen else ()
    encoded: dict[int, bytes] = {}
    for some in itertools.chain(steps, past):
        for w in some:
            is_shown = w.is_listed or (params.all and w.claim)
            if is_shown and w.kind != "gather" and w.session_serial in serials:
                encoded[w.id] = msgspec.json.encode(results.row(call, w))
        await asyncio.sleep(0)
        call.check()
    listing = bytearray(b"[")
    for count, number in enumerate(sorted(encoded), 1):
        listing += b"," if count > 1 else b""
        listing += encoded.pop(number)
        if not count % (8 * _ROWS_AT_A_TIME):
            await asyncio.sleep(0)
    listing += b"]"
    return msgspec.Raw(listing)


@handles("history")
async def history(call: Call, params: p.History) -> list[WorkerRow]:
    engine, limit = call.engine, params.limit or 100
    engine.flush()
    with contextlib.suppress(engine.journal.connection.OperationalError):
        engine.journal.catch_up()  # on a full disk, the newest rows are missing
    found: list[WorkerRow] = []
    for ids in engine.journal.history.find(params):
        some = filter(None, map(engine.lookup, ids[: limit - len(found)]))
        found += (results.row(call, worker) for worker in some)
        if len(found) == limit:
            break
        await asyncio.sleep(0)
        call.check()
    return found


@handles("gathers")
async def gathers(call: Call, params: p.InSessions) -> list[GatherRow]:
    registry, chosen = call.engine.registry, set(chosen_sessions(call, params))
    every = (registry.workers[number] for number in sorted(registry.gathers))
    return [rows.gather_row(gather) for gather in every if registry.session_of(gather) in chosen]


def chosen_sessions(call: Call, params: p.InSessions) -> list[OpenSession]:
    name, registry = params.session or p.DEFAULT_SESSION, call.engine.registry
    if name == p.ALL_SESSIONS:
        return list(registry.sessions.values())
    if name == p.DEFAULT_SESSION and name not in registry.sessions:
        return []
    return [registry.session(name)]


@handles("read")
async def read(call: Call, params: p.Read) -> Chunk:
    engine, stream, offset = call.engine, params.stream or "stdout", params.offset or 0
    worker = engine.find_worker(params.id, params.session)
    holder = engine.check_stored(worker)

    async def look() -> Chunk:
        source = engine.current(worker).source(stream)
        size, final = source.layout.size, worker.output_is_final
        wanted = min(size, -offset) if offset < 0 else max(size - offset, 0)
        limit = call.allow(params.limit, wanted)
        chunk = await views.chunk(
            engine.outputs, source, final, offset, limit, params.encoding, worker.has_pty
        )
        if offset >= 0:
            engine.outputs.note_fetch(holder.id, source, chunk.next)
        return chunk

    with engine.outputs.reading([worker.id]):
        # A caller that waits for more will call again, and is better served by what has just come.
        await engine.keepers.refresh(
            engine.current(worker), slack=_JUST_NOW if params.timeout else 0
        )
        chunk = await look()
        if params.timeout:
            offset = chunk.next if offset < 0 and not chunk.data else offset
            with call.for_at_most(params.timeout):
                while not (chunk.data or chunk.eof or chunk.next > offset or params.limit == 0):
                    await call.until_activity(worker)
                    chunk = await look()
    return chunk
