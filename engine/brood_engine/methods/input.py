"""The methods that reach a running worker: write, screen, resize and signal."""

import asyncio
import binascii
import signal
from typing import Any
from weakref import WeakValueDictionary

from brood_engine.core import transitions
from brood_engine.core.worker import Waiting, Worker
from brood_engine.rpc.call import Call
from brood_engine.rpc.handlers import handles
from brood_engine.terminal import keys
from brood_protocol import params as p
from brood_protocol.data import Screen, Written
from brood_protocol.errors import Conflict, InvalidParams

# Many programs take bytes that arrive together for one key, or for pasted text.
_KEY_PAUSE, _ESCAPE_PAUSE, _MOST_PAUSES = 0.01, 0.06, 100

_typing: WeakValueDictionary[int, asyncio.Lock] = WeakValueDictionary()
"""By worker: held while keys are pressed, so that a later write cannot come between them."""


@handles("write")
async def write(call: Call, params: p.Write) -> object:
    worker = call.engine.find_worker(params.id, params.session)
    try:
        text = params.data or ""
        is_text = params.encoding != "base64"
        data = (
            text.encode()
            if is_text
            else binascii.a2b_base64("".join(text.split()), strict_mode=True)
        )
    except ValueError as error:
        raise InvalidParams(f"`data` is not base64 ({error}); fix it, or send it as text") from None
    pressed = [keys.parse(name) for name in params.keys or ()]
    if pressed:
        _check_terminal(worker)

    async def send() -> Written:
        if not (worker.body_is_over or worker.fan or worker.plan.stdin or worker.plan.pty):
            raise Conflict(f"worker {worker.id} has no input", "give_stdin")
        async with _typing.setdefault(worker.id, asyncio.Lock()):
            pieces = await _with_keys(call, worker, data, pressed)
            answers = []
            for count, piece in enumerate(pieces, 1):
                is_last = count == len(pieces)
                answers.append(_ask(call, worker, "write", piece, is_last and bool(params.close)))
                if not is_last and count <= _MOST_PAUSES:
                    await asyncio.sleep(_ESCAPE_PAUSE if piece == b"\x1b" else _KEY_PAUSE)
                if call.engine.keepers.link_of(call.engine.current(worker)) is None:
                    break  # an earlier key has ended it
        size = await _reply(worker, answers[0])
        replies = [await answer for answer in answers]
        taken = (p for p, reply in zip(pieces, replies, strict=False) if not isinstance(reply, str))
        return Written(sum(map(len, taken)), size)

    return await call.once(worker.key_scope, send)


async def _with_keys(
    call: Call, worker: Worker, data: bytes, pressed: list[keys.Key]
) -> list[bytes]:
    """The writes to make: `data`, and then each key as the program's mode has it."""
    depends = any(key.application for key in pressed)
    engine = call.engine
    is_switched = depends and await engine.terminals.wants_application_keys(engine.current(worker))
    strokes = [(is_switched and key.application) or key.normal for key in pressed]
    return [data, *strokes] if data or not strokes else strokes


@handles("screen")
async def screen(call: Call, params: p.Look) -> Screen:
    engine = call.engine
    worker = engine.find_worker(params.id, params.session)
    _check_terminal(worker)
    engine.check_stored(worker)
    with engine.outputs.reading([worker.id]):
        task = asyncio.create_task(engine.terminals.screen(engine.current(worker)))
        # Fetching the exception keeps asyncio from logging it if the caller has gone.
        task.add_done_callback(lambda _: task.cancelled() or task.exception())
        return await call.follow(task)


def _check_terminal(worker: Worker) -> None:
    if not worker.has_pty:
        raise Conflict(f"worker {worker.id} has no terminal", "give_pty")


@handles("resize")
async def resize(call: Call, params: p.Resize) -> object:
    worker = call.engine.find_worker(params.id, params.session)
    _check_terminal(worker)

    async def send() -> None:
        offset = await _reply(worker, _ask(call, worker, "resize", params.rows, params.cols))
        current = call.engine.current(worker)
        offset = current.stdout.size if offset is None else offset  # an older keeper does not say
        with call.engine as registry:
            transitions.resize(registry, current, offset, params.rows, params.cols)

    return await call.once(worker.key_scope, send)


@handles("signal")
async def send_signal(call: Call, params: p.Signal) -> object:
    worker = call.engine.find_worker(params.id, params.session)

    async def send() -> None:
        await _reply(worker, _ask(call, worker, "signal", signal.Signals[params.signal].value))

    return await call.once(worker.key_scope, send)


def _ask(call: Call, worker: Worker, verb: str, *arguments: object) -> asyncio.Future[Any]:
    link = call.engine.keepers.link_of(call.engine.current(worker))
    if worker.fan:
        raise Conflict(
            f"worker {worker.id} is a {worker.kind}, with no process; name one of its bodies"
        )
    if link is None and isinstance(worker.state, Waiting):
        raise Conflict(f"worker {worker.id} is queued, and has no process; wait until it starts")
    if link is None:
        raise Conflict(f"the processes of worker {worker.id} have ended", "await_result")
    return link.ask(verb, *arguments)


async def _reply(worker: Worker, asked: asyncio.Future[Any]) -> int:
    answer: int | str = await asked
    if isinstance(answer, str):
        raise Conflict(f"worker {worker.id} cannot be reached: {answer}")
    return answer
