"""`par`: items from stdin, through a template, into one `par` worker."""

from __future__ import annotations

import os

from brood._core.refusal import Json
from brood.cli import codec, console
from brood.cli.arguments import Arguments
from brood.cli.client import Client, Refused, explain
from brood.cli.failure import Failure
from brood.cli.items import Items
from brood.cli.progress import ProgressBar
from brood.cli.results import conclude, describe_end
from brood.cli.run import Foreground
from brood.cli.spawn import worker_params
from brood.cli.template import Template
from brood.status import OWN_ERROR, details_of, reason_of
from brood_common.text import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_LARGEST_BATCH = 8 << 20  # bytes of JSON: half of what a request may hold
_TITLE_LENGTH = 200


def par(client: Client, args: Arguments) -> int:
    return _Par(client, args).start()


class _Par(Foreground):
    """Starts with the first items, and adds the others to the open par as they arrive."""

    def __init__(self, client: Client, args: Arguments) -> None:
        super().__init__(client, args)
        self._template, self._items = Template(args.template), Items(args.null)
        self._unsent: list[Json] = []
        self._is_open = self._has_bad_input = False
        self._bar = ProgressBar()
        self.write, self.is_retried = self._bar.write, False  # only its bodies are

    def start(self) -> int:
        args = self._args
        if os.isatty(console.STDIN):
            console.tell("par: reading items from the terminal, one a line; Ctrl-D ends them")
        # A repeat under the same key must be the same request, however the lines arrive.
        first, *self._unsent = self._batches(self._items.read(whole=bool(args.key)))
        if args.key and self._unsent:
            raise Failure("par: with --key the commands must fit in 8 MiB; split the input")
        body = {"kind": "par", **first, "jobs": args.jobs, "keep_going": args.keep_going}
        if self._unsent or not self._items.ended:
            body["open"], self._is_open, self.quick = True, True, 0
        status = self.run(worker_params(self.client, args, body))
        return status or (OWN_ERROR if self._has_bad_input else 0)

    def stream(self, worker: int, *background: Callable[[], object]) -> tuple[Json, int]:
        if self._is_open:
            background += (lambda: self._feed(worker),)
        can_draw = os.isatty(console.STDERR) and not os.isatty(console.STDIN)
        if can_draw and os.environ.get("TERM") != "dumb":
            background += (lambda: self._bar.follow(self.client, worker),)
        try:
            return super().stream(worker, *background)
        finally:
            self._bar.close()

    def conclude(self, result: Json, missing: int) -> int:
        named = self._name_unfinished(result.get("children") or [])
        origin = details_of(result["outcome"]).get("worker", result["id"])
        return conclude(result, missing, explained=named and origin != result["id"])

    def _batches(self, items: list[bytes]) -> list[Json]:
        """The `bodies` and `titles` of each of the requests that the items need."""
        batch: Json = {"bodies": [self._template.body(item) for item in items]}
        if self._args.template:
            batch["titles"] = [_name(item)[:_TITLE_LENGTH] for item in items]
        if len(items) < 2 or len(codec.encode(batch)) <= _LARGEST_BATCH:
            return [batch]
        half = len(items) // 2
        return self._batches(items[:half]) + self._batches(items[half:])

    def _feed(self, worker: int) -> None:
        """After bad input, the items that came before it still run to their end."""
        try:
            while self._unsent or not self._items.ended:
                self._unsent = self._unsent or self._batches(self._items.read())
                if (batch := self._unsent.pop(0))["bodies"]:
                    self.client.change("par.add", id=worker, **batch)
        except (Failure, Refused) as error:
            if isinstance(error, Refused) and error.kind == "owner_closed":
                return  # it has ended, and its result says why
            self._has_bad_input = True
            console.tell(f"par: {explain(error)}" if isinstance(error, Refused) else str(error))
        try:
            self.client.change("par.add", id=worker, close=True)
        except Refused as refusal:
            if refusal.kind != "owner_closed":
                raise

    def _name_unfinished(self, children: list[Json]) -> bool:
        """Name each item that did not succeed, the failed ones last. True if any failed."""
        items, ran = self._items.seen[:], {child["index"]: child for child in children}
        never_ran = [
            f"never ran: {_name(it)}" for index, it in enumerate(items) if index not in ran
        ]
        stopped: list[str] = []
        failed: list[str] = []
        for index, child in sorted(ran.items()):
            if (reason := reason_of(child["outcome"])) != "ok":
                line = describe_end({**child, "title": _name(items[index])})
                (stopped if reason in ("stopped", "cancelled") else failed).append(line)
        for line in (*never_ran, *stopped, *failed):
            console.tell(line)
        counts = {"failed": len(failed), "cancelled": len(stopped), "never ran": len(never_ran)}
        if sum(counts.values()) > 1:
            (what, count), *others = ((what, count) for what, count in counts.items() if count)
            rest = "".join(f", {count} {what}" for what, count in others)
            console.tell(f"{count} of {len(items)} items {what}{rest}")
        if not self._items.ended:
            console.tell("par: the input had not ended, so any further items never ran")
        return bool(failed)


def _name(item: bytes) -> str:
    name = printable(item.decode(errors="backslashreplace"))
    return name if name[:_TITLE_LENGTH].strip() else repr(name)
