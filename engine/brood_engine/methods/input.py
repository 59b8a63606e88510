"""The methods that reach a running worker: write, resize and signal."""

import binascii
import signal

from brood_engine.core.model import Node
from brood_engine.rpc.call import Call
from brood_engine.rpc.handlers import handles
from brood_protocol import params as p
from brood_protocol.data import Written
from brood_protocol.errors import Conflict, InvalidParams


@handles("write")
async def write(call: Call, params: p.Write) -> object:
    node = call.engine.registry.find_worker(params.id, params.session)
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
        if node.busy and node.plan and not (node.plan.stdin or node.plan.pty):
            raise Conflict(f"worker {node.id} has no input; spawn it with `stdin: true` or a `pty`")
        return Written(len(data), await _ask(call, node, "write", data, bool(params.close)))

    return await call.once(node.serial, send)


@handles("resize")
async def resize(call: Call, params: p.Resize) -> object:
    node = call.engine.registry.find_worker(params.id, params.session)
    if not node.has_pty:
        raise Conflict(f"worker {node.id} has no terminal; spawn it with a `pty`")

    async def send() -> None:
        await _ask(call, node, "resize", params.rows, params.cols)

    return await call.once(node.serial, send)


@handles("signal")
async def send_signal(call: Call, params: p.Signal) -> object:
    node = call.engine.registry.find_worker(params.id, params.session)

    async def send() -> None:
        await _ask(call, node, "signal", signal.Signals[params.signal].value)

    return await call.once(node.serial, send)


async def _ask(call: Call, node: Node, verb: str, *arguments: object) -> int:
    link = call.engine.keepers.link_of(node)
    if node.fan:
        raise Conflict(
            f"worker {node.id} is a {node.kind}, with no process; name one of its bodies"
        )
    if link is None:
        raise Conflict(f"the processes of worker {node.id} have ended; await gives its result")
    answer: int | str = await link.ask(verb, *arguments)
    if isinstance(answer, str):
        raise Conflict(f"worker {node.id} cannot be reached: {answer}; poll shows how it is")
    return answer
