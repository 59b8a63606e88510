"""Hands claimed results to the caller: every byte, and then the outcome."""

import codecs
import io
import sys
from collections.abc import Callable
from typing import Any, TextIO

from brood._api.channel import Channel
from brood._core import output
from brood._core.cleanup import or_abandon
from brood._core.refusal import Json
from brood._result import Result
from brood.errors import OutputLost, WorkerFailed, from_refusal, translated
from brood_common.text import printable


async def claim(
    channel: Channel, method: str, params: Json, *, capture: bool = False, check: bool = True
) -> list[Result[Any]]:
    """Make a claiming call, and write the output of its results to this process's streams.

    With `capture`, put the whole output in the results instead.
    """
    client, request = channel.client, await channel.prepare(method, params | output.REPLAY_VIEW)
    with translated("base64"):
        answers, refusal = await or_abandon(client, request, client.claim(request))
        failure = refusal and from_refusal(refusal, "base64")
        if isinstance(failure, WorkerFailed):
            results = failure.results
        else:
            results = [Result.from_wire(answer, "base64") for answer in answers]
        losses = []
        for answer, result in zip(answers, results, strict=True):
            if missing := await (_capture if capture else _replay)(channel, answer, result):
                losses.append(OutputLost(result, missing))
    if failure and check:
        for loss in losses:
            failure.add_note(str(loss))
        raise failure
    if losses:
        raise losses[0]
    return results


async def _replay(channel: Channel, answer: Json, result: Result[Any]) -> int:
    missing = 0
    for stream in output.STREAMS:
        if answer[stream]["size"] and (target := getattr(sys, stream)) is not None:
            write, end = _writer(target)
            missing += await output.replay(channel.transport, answer, stream, write)
            end()
    if (warning := output.cut_off_warning(answer)) and sys.stderr is not None:
        print(f"brood: {printable(warning)}", file=sys.stderr)
    return missing


async def _capture(channel: Channel, answer: Json, result: Result[Any]) -> int:
    if result.omitted:
        result.omitted = 0
        for stream in output.STREAMS:
            whole = io.BytesIO()
            result.omitted += await output.replay(channel.transport, answer, stream, whole.write)
            setattr(result, stream, whole.getvalue())
    return result.omitted


def _writer(target: TextIO) -> tuple[Callable[[bytes], object], Callable[[], object]]:
    """How to write bytes to `target`, and how to end. A notebook's stream takes only text."""
    binary = getattr(target, "buffer", None)
    if binary is None:
        decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        return (
            lambda piece: target.write(decode(piece)),
            lambda: print(decode(b"", True), end="", file=target, flush=hasattr(target, "flush")),
        )

    def write(piece: bytes) -> None:
        while piece:  # under `python -u` the stream is raw, and may take only a part
            written = binary.write(piece)
            piece = piece[written:] if written is not None else b""

    target.flush()
    return write, binary.flush
