"""The methods that reach a running worker: write, resize and signal."""

import binascii
import signal

from brood_engine.core import transitions
from brood_engine.core.worker import Waiting, Worker
from brood_engine.rpc.call import Call
from brood_engine.rpc.handlers import handles
from brood_protocol import params as p
from brood_protocol.data import Written
from brood_protocol.errors import Conflict, InvalidParams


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

    async def send() -> Written:
        if not (worker.body_is_over or worker.fan or worker.plan.stdin or worker.plan.pty):
            raise Conflict(f"worker {worker.id} has no input", "give_stdin")
        return Written(len(data), await _ask(call, worker, "write", data, bool(params.close)))

    return await call.once(worker.key_scope, send)


@handles("resize")
async def resize(call: Call, params: p.Resize) -> object:
    worker = call.engine.find_worker(params.id, params.session)
    if not worker.has_pty:
        raise Conflict(f"worker {worker.id} has no terminal", "give_pty")

    async def send() -> None:
        offset = await _ask(call, worker, "resize", params.rows, params.cols)
        current = call.engine.current(worker)
        offset = current.stdout.size if offset is None else offset  # an older keeper does not say
        with call.engine as registry:
            transitions.resize(registry, current, offset, params.rows, params.cols)

    return await call.once(worker.key_scope, send)


@handles("signal")
async def send_signal(call: Call, params: p.Signal) -> object:
    worker = call.engine.find_worker(params.id, params.session)

    async def send() -> None:
        await _ask(call, worker, "signal", signal.Signals[params.signal].value)

    return await call.once(worker.key_scope, send)


async def _ask(call: Call, worker: Worker, verb: str, *arguments: object) -> int:
    link = call.engine.keepers.link_of(call.engine.current(worker))
    if worker.fan:
        raise Conflict(
            f"worker {worker.id} is a {worker.kind}, with no process; name one of its bodies"
        )
    if link is None and isinstance(worker.state, Waiting):
        raise Conflict(f"worker {worker.id} is queued, and has no process; wait until it starts")
    if link is None:
        raise Conflict(f"the processes of worker {worker.id} have ended", "await_result")
    answer: int | str = await link.ask(verb, *arguments)
    if isinstance(answer, str):
        raise Conflict(f"worker {worker.id} cannot be reached: {answer}")
    return answer
