"""`events`."""

from __future__ import annotations

from brood.cli import console
from brood.cli.arguments import Arguments
from brood.cli.client import Client
from brood_common.text import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from brood.cli.codec import Json


def events(client: Client, args: Arguments) -> None:
    after = args.after or 0
    while True:
        page = client.ask("events", after=after)
        if page["gap"] and after:
            _report_gap()
        for event in page["events"]:
            _show(args, event)
        after = page["next"]
        if not page["events"]:
            break
    if args.follow:
        from brood.cli.subscription import subscribe

        for event in subscribe(client, after, on_gap=_report_gap):
            _show(args, event)


def _report_gap() -> None:
    console.tell("some events have expired; `brood workers` shows how things stand")


def _show(args: Arguments, event: Json) -> None:
    if args.json:
        console.print_json(event)
    else:
        console.print_line(f"{event.get('seq', ''):<6} {event['kind']:<7} {printable(_say(event))}")


def _say(event: Json) -> str:
    if event["kind"] == "done":
        return str(event["notice"])
    if event["kind"] == "closed":
        unseen = ", ".join(str(row["id"]) for row in event["unobserved"])
        return f"session {event['session']}" + (unseen and f", with unseen failures: {unseen}")
    worker = f"worker {event['id']} ({event['title']})"
    return f"{worker}: {event['line']}" if event["kind"] == "line" else worker
