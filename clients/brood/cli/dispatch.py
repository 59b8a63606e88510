"""From the command line to a verb's function, and from its end to the exit status."""

from __future__ import annotations

import os
import sys

from brood.cli import console, signals
from brood.cli.arguments import parse
from brood.cli.client import Client, Refused, explain
from brood.cli.failure import Failure
from brood.endpoint import Endpoint
from brood.status import OWN_ERROR, TIMED_OUT_WAITING

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn


def run_and_exit() -> NoReturn:
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if stream is None:  # closed by the caller; our socket must not take its number
            os.open(os.devnull, os.O_RDWR)
    try:
        signals.raise_on_interrupt()
        try:
            status = _run(sys.argv[1:])
        finally:
            console.reset_terminal()
    except signals.Interrupted as interrupt:
        status = signals.end_by(interrupt.number)
    except BrokenPipeError:
        status = signals.PIPE_CLOSED
    # Nothing is buffered, threads may still be blocked, and tearing the interpreter down is slow.
    os._exit(status)


def _run(words: list[str]) -> int:
    as_json, verb = False, ""
    try:
        handler, args = parse(words)
        as_json, verb = args.json, args.verb
        module, _, name = handler.partition(":")
        function = getattr(__import__(f"brood.cli.{module}", fromlist=[name]), name)
        return function(Client(Endpoint(), args.session, as_json), args) or 0
    except Refused as refusal:
        if as_json:
            console.print_json({"error": refusal.error})
        console.tell(f"{verb}: {explain(refusal)}")
        return TIMED_OUT_WAITING if refusal.kind == "timeout" else OWN_ERROR
    except BrokenPipeError:
        raise
    except (Failure, OSError) as error:
        console.tell(str(error))
        return OWN_ERROR
