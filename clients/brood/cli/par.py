"""`par`: items from stdin, through a template, into one `par` worker."""

from __future__ import annotations

import os
from codecs import BOM_UTF8

from brood._core.refusal import Json
from brood.cli import console
from brood.cli.arguments import Arguments
from brood.cli.client import Client
from brood.cli.failure import Failure
from brood.cli.progress import ProgressBar
from brood.cli.results import conclude, describe_end
from brood.cli.run import Foreground
from brood.cli.spawn import worker_params
from brood.cli.template import Template
from brood.status import details_of, reason_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


def par(client: Client, args: Arguments) -> int:
    template = Template(args.template)
    if os.isatty(console.STDIN):
        console.tell("par: reading items from the terminal, one a line; Ctrl-D ends them")
    items = _items(b"".join(iter(console.read, b"")), args.null)
    body = {
        "kind": "par",
        "bodies": [template.body(item) for item in items],
        "jobs": args.jobs,
        "keep_going": args.keep_going,
    }
    return _Par(client, args, items).run(worker_params(client, args, body))


def _items(data: bytes, null: bool) -> list[bytes]:
    if null:
        return [item for item in data.split(b"\0") if item]
    if b"\0" in data:
        raise Failure(
            "par: the input holds NUL bytes; add -0 if they end the items, "
            "or, if it is UTF-16, convert it with: iconv -f UTF-16 -t UTF-8"
        )
    return [line for line in data.removeprefix(BOM_UTF8).splitlines() if line.strip()]


class _Par(Foreground):
    def __init__(self, client: Client, args: Arguments, items: list[bytes]) -> None:
        super().__init__(client, args)
        self._items = items
        self._bar = ProgressBar()
        self.write = self._bar.write

    def stream(self, worker: int, *background: Callable[[], object]) -> tuple[Json, int]:
        if not os.isatty(console.STDERR) or os.environ.get("TERM") == "dumb":
            return super().stream(worker)
        try:
            return super().stream(worker, lambda: self._bar.follow(self.client, worker))
        finally:
            self._bar.close()

    def conclude(self, result: Json, missing: int) -> int:
        failed = sorted(filter(_failed, result.get("children") or ()), key=lambda c: c["index"])
        for child in failed:
            item = self._items[child["index"]].decode(errors="backslashreplace")
            console.tell(describe_end({**child, "title": item}))
        if len(failed) > 1:
            console.tell(f"{len(failed)} of {len(self._items)} items failed")
        origin = details_of(result["outcome"]).get("worker", result["id"])
        return conclude(result, missing, explained=bool(failed) and origin != result["id"])


def _failed(child: Json) -> bool:
    """By its own doing, and not because the par ended."""
    return reason_of(child["outcome"]) not in ("ok", "stopped", "cancelled", "timed_out")
