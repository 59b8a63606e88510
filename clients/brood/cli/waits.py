"""`await`, `race`, `first-settled` and `wait-for`."""

from brood.cli import console
from brood.cli.arguments import Arguments, Misuse
from brood.cli.client import Client
from brood.cli.results import deliver, view
from brood_common.text import printable


def await_(client: Client, args: Arguments) -> int:
    wait = {"timeout": args.timeout, "keep": args.keep or None, "key": args.key, **view(args)}
    several = len(args.ids) > 1
    method, workers = (
        ("await_all", {"ids": args.ids}) if several else ("await", {"id": args.ids[0]})
    )
    results = client.as_owner_or_outsider(
        args.by, lambda **who: client.claim(client.request(method, **workers, **wait, **who))
    )
    return deliver(client, args, results, several)


def race(client: Client, args: Arguments) -> int:
    wait = {"timeout": args.timeout, "deadline": args.deadline, "key": args.key, **view(args)}
    request = client.request("race", ids=args.ids, **wait)
    return deliver(client, args, client.or_abandon(request, client.claim))


def first_settled(client: Client, args: Arguments) -> None:
    index = client.ask("first_settled", ids=args.ids, timeout=args.timeout)
    console.print_line(args.ids[index] if args.id else index)


def wait_for(client: Client, args: Arguments) -> None:
    if [args.regex, args.pattern, args.http or args.port, args.idle].count(None) != 3:
        raise Misuse(args.verb, "give exactly one of PATTERN, --port, --http and --idle")
    found = client.ask(
        "wait_for",
        id=args.id,
        pattern=args.pattern if args.regex is None else args.regex,
        offset=args.offset,
        port=args.port,
        http=args.http,
        fail_on=args.fail_on,
        idle=args.idle,
        timeout=args.timeout,
    )
    if (match := found.get("match")) is not None:
        console.show(args, found, "\n".join(map(printable, match.splitlines())))
    else:
        console.show(args, found, None if args.port else found.get("port"))
