"""`cancel`, `discard`, `write`, `signal` and `resize`. They print nothing unless asked for JSON."""

import os

from brood._core.caller import to_base64
from brood._core.cleanup import cancel_all
from brood._core.refusal import Json
from brood._core.transport import run_sync
from brood.cli import console
from brood.cli.arguments import Arguments, Misuse
from brood.cli.client import Client, Refused, explain
from brood.cli.listings import has_failed
from brood.cli.results import describe_end
from brood.status import OWN_ERROR


def cancel(client: Client, args: Arguments) -> int:
    if args.all == bool(args.ids):
        raise Misuse(args.verb, "give either the ids of workers or --all")
    if args.all:
        chosen = _topmost(client)
        ids = [row["id"] for row in chosen]
        for row in chosen:
            if has_failed(row) and not (args.keep or row["observed"] or row["discarded"]):
                console.tell(describe_end(row))  # cancelling claims it, so say it now
    else:
        ids = list(dict.fromkeys(args.ids))
    rows = _cancel_each(client, ids, args)
    console.show(args, rows[0] if rows and len(args.ids) == 1 else rows)
    return 0 if len(rows) == len(ids) else OWN_ERROR


def _cancel_each(client: Client, ids: list[int], args: Arguments) -> list[Json]:
    queued: set[int] = set()

    def params_for(worker: int) -> Json:
        def look(session: str | None, by: str | None) -> Json:
            """Refused if the worker is not of this session."""
            if client.call("worker", id=worker, session=session)["state"]["kind"] == "queued":
                queued.add(worker)
            return {"id": worker, "session": session, "by": by, "keep": args.keep or None}

        return client.as_owner_or_outsider(args.by, look)

    def report(refusal: Refused) -> None:
        console.tell(f"cancel: {explain(refusal)}")

    calls = []
    for worker in ids:
        try:
            calls.append(params_for(worker))
        except Refused as refusal:
            report(refusal)
    # Queued ones go first, newest first, so that none starts or fails because another has ended.
    calls.sort(key=lambda call: -call["id"] if call["id"] in queued else 0)
    rows = {row["id"]: row for row in run_sync(cancel_all(client.core, calls, report))}
    return [rows[worker] for worker in ids if worker in rows]


def discard(client: Client, args: Arguments) -> None:
    console.show(args, client.change("discard", id=args.id))


def signal(client: Client, args: Arguments) -> None:
    console.show(args, client.change("signal", id=args.id, signal=args.signal))


def resize(client: Client, args: Arguments) -> None:
    console.show(args, client.change("resize", id=args.id, rows=args.rows, cols=args.cols))


def write(client: Client, args: Arguments) -> None:
    if args.press:
        typed = {"data": to_base64(os.fsencode(" ".join(args.text))), "encoding": "base64"}
        params = {"id": args.id, **typed, "keys": args.press, "close": args.close or None}
        console.show(args, client.change("write", **params))
    elif args.text:
        data = os.fsencode(" ".join(args.text))
        ending = b"" if args.no_newline or data.endswith(b"\n") else b"\n"
        console.show(args, send(client, args.id, data + ending, args.close))
    elif args.close and os.isatty(console.STDIN):
        console.show(args, send(client, args.id, b"", close=True))
    else:
        console.show(args, send_stdin(client, args.id, args.close))


def send(client: Client, worker: int, data: bytes, close: bool = False) -> Json:
    written: Json = client.change(
        "write", id=worker, data=to_base64(data), encoding="base64", close=close or None
    )
    return written


def send_stdin(client: Client, worker: int, close: bool) -> Json:
    """Pass on our input as it comes. The answer is that of one write of it all."""
    total = send(client, worker, b"")  # a worker that takes no input is refused before we read
    while data := console.read():
        total["written"] += send(client, worker, data)["written"]
    if close:
        send(client, worker, b"", close=True)
    return total


def _topmost(client: Client) -> list[Json]:
    """The workers whose cancellation reaches all in this scope, and spares the caller."""
    rows = client.ask("workers")
    if client.owner is not None:
        return [row for row in rows if row["owner"].get("id") == client.owner]
    listed = {row["id"] for row in rows}
    return [row for row in rows if row["owner"].get("id") not in listed]
