"""`await`, `race`, `first-settled` and `wait-for`."""

from brood.cli import console
from brood.cli.arguments import Arguments, Misuse
from brood.cli.client import Client
from brood.cli.results import collect, deliver, view
from brood.cli.signals import Interrupted
from brood_common.text import printable


def await_(client: Client, args: Arguments) -> int:
    wait = {"timeout": args.timeout, "keep": args.keep or None, "key": args.key, **view(args)}
    if len(args.ids) == 1:
        return deliver(client, args, collect(client, "await", id=args.ids[0], **wait))
    return deliver(client, args, collect(client, "await_all", ids=args.ids, **wait))


def race(client: Client, args: Arguments) -> int:
    wait = {"timeout": args.timeout, "deadline": args.deadline, "key": args.key, **view(args)}
    try:
        winner = collect(client, "race", ids=args.ids, **wait)
    except Interrupted:
        from brood.cli.steering import cancel_each

        cancel_each(client, args.ids)
        raise
    return deliver(client, args, winner)


def first_settled(client: Client, args: Arguments) -> None:
    index = client.ask("first_settled", ids=args.ids, timeout=args.timeout)
    console.print_line(args.ids[index] if args.id else index)


def wait_for(client: Client, args: Arguments) -> None:
    if [args.regex, args.pattern, args.port, args.idle].count(None) != 3:
        raise Misuse(args.verb, "give exactly one of PATTERN, --port and --idle")
    found = client.ask(
        "wait_for",
        id=args.id,
        pattern=args.pattern if args.regex is None else args.regex,
        offset=args.offset,
        port=args.port,
        idle=args.idle,
        timeout=args.timeout,
    )
    if args.json:
        console.print_json(found)
    elif found.get("match") is not None:
        console.print_line("\n".join(map(printable, found["match"].splitlines())))
