"""`events`."""

from brood._core.events import EventReader
from brood._core.refusal import Json
from brood._core.transport import run_sync
from brood.cli import console
from brood.cli.arguments import Arguments
from brood.cli.client import Client
from brood_common.text import printable


def events(client: Client, args: Arguments) -> None:
    reader = EventReader(client.core, args.after or 0, "*" if args.all_sessions else None)
    pushed = False
    while True:
        found = run_sync(reader.receive(None) if pushed else reader.poll(0))
        if reader.gap:
            reader.gap = False
            console.tell("some events have expired; `brood workers` shows how things stand")
        for event in found:
            _show(args, event)
        if not (found or args.follow):
            return
        pushed = pushed or not found


def _show(args: Arguments, event: Json) -> None:
    where = f"[{event['session']}] " if args.all_sessions else ""
    line = f"{event.get('seq', ''):<6} {event['kind']:<7} {where}{printable(_say(event))}"
    console.show(args, event, line)


def _say(event: Json) -> str:
    if event["kind"] == "done":
        return str(event["notice"])
    if event["kind"] == "closed":
        unseen = ", ".join(str(row["id"]) for row in event["unobserved"])
        return f"session {event['session']}" + (unseen and f", with unseen failures: {unseen}")
    worker = f"worker {event['id']} ({event['title']})"
    return f"{worker}: {event['line']}" if event["kind"] == "line" else worker
