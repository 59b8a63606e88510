"""`run` and `first-of`: a worker in the foreground."""

from __future__ import annotations

import os

from brood._core.client import Request
from brood._core.output import OutputReader
from brood._core.refusal import Json
from brood._core.transport import run_sync
from brood.cli import console
from brood.cli.arguments import Arguments
from brood.cli.client import Client, Refused
from brood.cli.results import conclude, copy, replay, view
from brood.cli.spawn import shell_body, spawn_params, worker_params
from brood.status import status_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


def run(client: Client, args: Arguments) -> int:
    attached = args.pty and os.isatty(console.STDIN) and not args.json
    kind = _WithTerminal if attached else _WithStdin if args.stdin else Foreground
    return kind(client, args).run(spawn_params(client, args))


def first_of(client: Client, args: Arguments) -> int:
    body = {"kind": "first_of", "bodies": [shell_body(command) for command in args.commands]}
    return Foreground(client, args).run(worker_params(client, args, body))


class Foreground:
    """Starts a worker, shows its output as it comes, and does not leave it behind."""

    quick = 0.05
    """A command that ends this soon costs one round trip; a slower one's output is streamed."""

    def __init__(self, client: Client, args: Arguments) -> None:
        self.client, self._args = client, args
        self.write: Callable[[int, bytes], None] = console.write_output
        self.is_retried = bool(args.retries)

    def run(self, params: Json) -> int:
        # With a key, the caller means to come back for the result, so the worker outlives a kill.
        if not (params["key"] or params["tether"]):
            params["tether"] = self.client.tether()
        quick = 0 if self.is_retried else self.quick
        self._request = self.client.request("run", **params, **view(self._args), timeout=quick)
        result, missing = self.client.or_abandon(self._request, self._collect)
        if self._args.json:
            console.print_json(result)
            return status_of(result["outcome"])
        return self.conclude(result, replay(self.client, result) if missing is None else missing)

    def stream(self, worker: int, *background: Callable[[], object]) -> tuple[Json, int]:
        """The result, and the count of bytes that were lost on the way."""
        from functools import partial

        from brood.cli.threads import in_threads

        streams = [] if self._args.json else list(console.STREAMS)
        # A file or a pipe gets only the last attempt's stdout, so that is held back until the end.
        if is_held := bool(streams and self.is_retried and not os.isatty(console.STDOUT)):
            streams.remove("stdout")
        readers = {name: OutputReader(self.client.transport, worker, name) for name in streams}

        if self.is_retried and (attempts := self.client.ask("attempts", id=worker)):
            for reader in readers.values():  # by now, the first may no longer be the latest
                reader.attempt = attempts[0]["id"]

        def claim() -> Json | Refused:
            params = {**self._request.params, "timeout": None} | ({"limit": 0} if readers else {})
            try:
                [result] = self.client.claim(Request("run", params))
            except Refused as refusal:
                if refusal.kind != "claimed":
                    raise
                return refusal  # someone cancelled it, and its last output is still to be shown
            for name, reader in readers.items():  # so that they end even if the engine has stopped
                reader.size = None if result.get("attempts") else result[name]["size"]
            return result

        copies = [partial(copy, reader, name, self.write) for name, reader in readers.items()]
        answer, *missing = in_threads(claim, *copies, background=background)
        if isinstance(answer, Refused):
            raise answer
        for name, reader in readers.items():
            run_sync(reader.release(answer[name]["size"]))
        if is_held:
            last = OutputReader(
                self.client.transport, worker, "stdout", 0, answer["stdout"]["size"]
            )
            missing.append(copy(last, "stdout"))
        return answer, sum(missing)

    def conclude(self, result: Json, missing: int) -> int:
        return conclude(result, missing)

    def _collect(self, request: Request) -> tuple[Json, int | None]:
        try:
            return self.client.claim(request)[0], None
        except Refused as refusal:
            if refusal.kind != "timeout":
                raise
            worker = refusal.data["sample"]["id"]
        if (self._args.pool or self._args.after) and os.isatty(console.STDERR):
            self._tell_if_queued(worker)
        return self.stream(worker)

    def _tell_if_queued(self, worker: int) -> None:
        from brood.cli.listings import waits_for

        if what := waits_for(self.client.ask("worker", id=worker)):
            console.tell(f"worker {worker} waits for {what}")


class _WithStdin(Foreground):
    quick = 0

    def stream(self, worker: int, *background: Callable[[], object]) -> tuple[Json, int]:
        from brood.cli.stdin import feed

        return super().stream(worker, lambda: feed(self.client, worker, self.is_retried))


class _WithTerminal(Foreground):
    quick = 0

    def stream(self, worker: int, *background: Callable[[], object]) -> tuple[Json, int]:
        from brood.cli.attach import Keyboard
        from brood.cli.stdin import wait_for_start

        wait_for_start(self.client, worker)  # until then, Ctrl-C is ours and typing is kept
        with Keyboard(self.client, worker) as keyboard:
            return super().stream(worker, keyboard.listen, keyboard.send)
