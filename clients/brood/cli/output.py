"""`poll`, `screen`, `is-done` and `logs`. None of them claims anything."""

from __future__ import annotations

from binascii import a2b_base64

from brood._core.output import OutputReader, name_processes
from brood.cli import console
from brood.cli.arguments import Arguments
from brood.cli.client import Client
from brood.cli.listings import state_of, waits_for
from brood.cli.results import LARGEST_VIEW, copy, replay, report_missing, view
from brood_common.text import format_duration

_LONG_POLL = 60


def poll(client: Client, args: Arguments) -> int:
    shown = {"limit": LARGEST_VIEW, "encoding": "clean"} if args.clean else view(args)
    sample = client.ask("poll", id=args.id, **shown)
    if args.json:
        console.print_json(sample)
        return 0
    missing = 0 if args.clean else replay(client, sample)
    for stream, own in console.STREAMS.items() if args.clean else ():
        output = sample[stream]
        gap = f"\n[{output['omitted']} bytes left out]\n" if output["omitted"] else ""
        console.write_output(own, f"{output['data']}{gap}{output['tail']}".encode())
    row = {"state": sample["outcome"]} if "outcome" in sample else client.ask("worker", id=args.id)
    state, awaited = state_of(row["state"]), waits_for(row)
    held = name_processes(sample.get("lingering"))
    console.tell(
        f"worker {args.id}: {state} after {format_duration(sample['elapsed'])}"
        + (f"; it waits for {awaited}" if awaited else "")
        + (f"; the command has exited, and its output is held open by {held}" if held else "")
    )
    return report_missing(args.id, missing)


def screen(client: Client, args: Arguments) -> None:
    shown = client.ask("screen", id=args.id)
    console.show(args, shown, "\n".join(shown["lines"]).rstrip("\n"))


def is_done(client: Client, args: Arguments) -> int:
    done = client.ask("is_done", id=args.id)
    console.print_json(done)
    return 0 if done or args.json else 1


def logs(client: Client, args: Arguments) -> int:
    streams = [args.stream] if args.stream else list(console.STREAMS)
    if not args.follow:
        return report_missing(args.id, sum(_show(client, args, stream) for stream in streams))
    from functools import partial

    from brood.cli.threads import in_threads

    missing = in_threads(*(partial(_show, client, args, stream) for stream in streams))
    return report_missing(args.id, sum(missing))


def _show(client: Client, args: Arguments, stream: str) -> int:
    """One stream; gives the count of bytes that are lost."""
    where = {"id": args.id, "stream": stream}
    size = client.ask("read", **where, limit=0)["size"]
    offset = 0 if args.tail is None else max(size - args.tail, 0)
    missing, encoding = 0, "clean" if args.clean else "text"
    if not (args.json or args.clean):
        end = None if args.follow else size
        reader = OutputReader(client.transport, args.id, stream, offset, end)
        missing = copy(reader, stream)
        if not (args.follow and client.ask("worker", id=args.id).get("left")):
            return missing
        offset, encoding = reader.offset, "base64"  # with --linger, what is left may write more
    while args.follow or offset < size:
        timeout = _LONG_POLL if args.follow else None
        chunk = client.ask("read", **where, offset=offset, encoding=encoding, timeout=timeout)
        moved = chunk["next"] > offset
        if not args.json:
            data = a2b_base64(chunk["data"]) if encoding == "base64" else chunk["data"].encode()
            console.write_output(console.STREAMS[stream], data)
        elif moved:
            console.print_json({"stream": stream, **chunk})
        missing, offset = missing + chunk["dropped"], chunk["next"]
        if chunk["eof"] or not (moved or args.follow):  # half a character waits for its rest
            break
    return missing
