"""`spawn`, `watch` and `detach`, and the parameters that every new worker takes."""

import os

from brood._core import caller
from brood._core.caller import to_text
from brood._core.refusal import Json
from brood.cli import console
from brood.cli.arguments import Arguments, Misuse
from brood.cli.client import Client
from brood.cli.failure import Failure


def spawn(client: Client, args: Arguments) -> None:
    """Also `watch`."""
    request = client.request(args.verb, **spawn_params(client, args))
    # Without a key, nobody could find the worker of an interrupted spawn again.
    row = client.send(request) if args.key else client.or_abandon(request, client.send)
    console.show(args, row, row["id"])


def detach(client: Client, args: Arguments) -> None:
    detached = client.change("detach", **_start_params(client, args, _body(args)), shell=args.shell)
    console.show(args, detached, detached["pid"])


def spawn_params(client: Client, args: Arguments) -> Json:
    rows, cols = console.terminal_size(console.STDOUT, console.STDERR) if args.pty else (0, 0)
    ready = {"port": args.ready_port, "pattern": args.ready_pattern, "http": args.ready_http}
    ready = {name: value for name, value in ready.items() if value is not None}
    return {
        **worker_params(client, args, _body(args)),
        "shell": args.shell,
        "service": ready if args.service or ready else None,
        "discard": args.discard or None,
        "stdin": (args.stdin and not args.pty) or None,
        "pty": {"rows": rows, "cols": cols} if args.pty else None,
    }


def worker_params(client: Client, args: Arguments, body: object) -> Json:
    asked = {"cpus": args.cpus, "gpus": args.gpus, **dict(args.resource)}
    return {
        **_start_params(client, args, body),
        "owner": client.owner,
        "deadline": args.deadline,
        "tether": args.tether,
        "merge": args.merge or None,
        "memory": args.memory,
        "meta": args.meta,
        "pool": args.pool,
        "priority": args.priority,
        "after": args.after or None,
        "retries": args.retries,
        "time_limit": args.time_limit,
        "linger": args.linger,
        "resources": {name: n for name, n in asked.items() if n is not None} or None,
    }


def shell_body(command: str | bytes) -> str | Json:
    text = to_text(command)
    return text if isinstance(text, str) else {"kind": "shell", "command": text}


def command_body(words: list[str]) -> object:
    """One word is a shell command; several are an argv."""
    return shell_body(words[0]) if len(words) == 1 else [to_text(word) for word in words]


def _body(args: Arguments) -> object:
    """In a shell, several words are still run by bash, so that `cd /tmp` works unquoted."""
    if args.shell is None or len(args.command) == 1:
        return command_body(args.command)
    import shlex

    return shell_body(shlex.join(args.command))


def environment_params(args: Arguments) -> Json:
    env = {**dict.fromkeys(args.unset), **{name: to_text(value) for name, value in args.env}}
    cwd = args.cwd
    if cwd is not None and not os.path.isabs(cwd):
        cwd = os.path.join(_directory(), cwd)
    return {"cwd": cwd and to_text(cwd), "env": env or None, "umask": args.umask}


def given_variables() -> dict[str, str]:
    entries = (os.fsdecode(entry).partition("=") for entry in _given_environment().split(b"\0"))
    return {name: value for name, _, value in entries if name}


def _given_environment() -> bytes:
    """As the caller made it: in the C locale, Python adds LC_CTYPE to `os.environ`."""
    try:
        with open("/proc/self/environ", "rb", buffering=0) as file:
            return file.read().rstrip(b"\0")
    except FileNotFoundError:  # macOS
        return caller.environment()


def _start_params(client: Client, args: Arguments, body: object) -> Json:
    if args.title is None and args.verb in ("watch", "detach"):
        raise Misuse(args.verb, "it needs a title; add -t TITLE before the command")
    return {"body": body, "title": args.title, "key": args.key, **inherited_params(client, args)}


def inherited_params(client: Client, args: Arguments) -> Json:
    given = environment_params(args)
    cwd = None if given["cwd"] else _directory()
    ours = caller.describe(client.endpoint, cwd, _given_environment())
    return {"caller": ours, **given}


def _directory() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise Failure("the current directory was deleted; cd to another, or give --cwd") from None
