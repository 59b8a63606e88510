"""`gather` and `session`: what owns workers."""

from __future__ import annotations

import os

from brood.cli import console
from brood.cli.arguments import Arguments
from brood.cli.births import given_variables, place_params
from brood.cli.client import Client, Refused
from brood.cli.codec import to_text
from brood.cli.failure import Failure
from brood.cli.grammar import text
from brood.cli.results import conclude, in_words, replay, report_missing, view
from brood.cli.signals import Interrupted
from brood.status import DEADLINE_PASSED, ending_of, status_of
from brood_common.home import pid_namespace, scope_variables
from brood_common.text import format_duration, printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from brood.cli.codec import Json

_TITLE_LENGTH = 200


def gather(client: Client, args: Arguments) -> int:
    from brood.cli.local import DeadlinePassed, run_here

    command = printable(text(" ".join(args.command)).strip())[:_TITLE_LENGTH]
    row = client.change(
        "gather.open",
        owner=client.owner,
        title=command or None if args.title is None else args.title,
        deadline=args.deadline,
        announce=args.announce or None,
        tether=_tether(client),
    )
    variables = scope_variables(client.endpoint.address, row["session"], row["id"])
    try:
        grace = 0 if args.deadline is None else _grace(client, row["session"])
        status = run_here(args.command, variables, args.deadline, grace)
        if not status:
            return _join(client, args, row["id"])
    except DeadlinePassed:
        console.tell(f"gather {row['id']} timed out after {format_duration(args.deadline)}")
        status = DEADLINE_PASSED
    except Interrupted:
        _halt(client, row["id"])
        raise
    _halt(client, row["id"])
    return status


def session_run(client: Client, args: Arguments) -> int:
    from brood.cli.local import run_here

    if args.session in [row["session"] for row in client.call("sessions")]:
        raise Failure(
            f"session run: {args.session!r} is open already, and would be closed afterwards; "
            "leave --session out, or close it first"
        )
    name = _open(client, args, args.session, _tether(client))["session"]
    try:
        status = run_here(args.command, scope_variables(client.endpoint.address, name, None))
        unseen = _close(client, args, name, wait=not status)
    except Interrupted:
        _close(client, args, name, wait=False)
        raise
    return status or unseen


def session_open(client: Client, args: Arguments) -> None:
    row = _open(client, args, args.name or client.session)
    if args.json:
        console.print_json(row)
    else:
        console.print_line(row["session"])


def session_close(client: Client, args: Arguments) -> int:
    return _close(client, args, args.name or client.session, args.wait)


def _tether(client: Client) -> int | None:
    return os.getpid() if client.call("engine.info")["pid_namespace"] == pid_namespace() else None


def _grace(client: Client, session: str) -> float:
    rows = client.call("sessions")
    return next((row["policy"]["grace"] for row in rows if row["session"] == session), 0)


def _join(client: Client, args: Arguments, gather: int) -> int:
    failure = None
    try:
        results = client.change("gather.close", id=gather, **view(args))
    except Refused as refusal:
        if refusal.kind != "failed":
            raise
        results, failure = refusal.data["results"], refusal.data["result"]
    status = 0
    if args.json:
        console.print_json(results)
    else:
        for result in results:
            status = report_missing(result["id"], replay(client, result)) or status
    if failure is None:
        return status
    words = in_words(failure, "gather" if failure["id"] == gather else "worker")
    ending = ending_of(failure["outcome"])
    if ending.get("worker") == failure["id"] != gather and ending["command"] != failure["title"]:
        words += f"; its command: {ending['command'][:_TITLE_LENGTH]}"
    console.tell(words)
    return conclude(failure, 0, explained=True)


def _halt(client: Client, gather: int) -> None:
    try:
        client.change("gather.close", id=gather, halt=True, limit=0)
    except Refused as refusal:
        if refusal.kind != "failed":  # it had timed out or been stopped, so all is dead already
            console.tell(str(refusal))


def _open(client: Client, args: Arguments, name: str | None, tether: int | None = None) -> Json:
    rules = {rule: getattr(args, rule) for rule in ("cap", "grace", "retention", "titles")}
    policy = {rule: value for rule, value in rules.items() if value is not None}
    place = place_params(args)
    if args.engine_env:
        place["inherit_env"] = True
    elif place["env"]:
        ours = {text(name): to_text(value) for name, value in given_variables().items()}
        place.update(env={**ours, **place["env"]}, inherit_env=False)
    row: Json = client.change(
        "session.open", session=name, policy=policy or None, tether=tether, **place
    )
    return row


def _close(client: Client, args: Arguments, name: str | None, wait: bool) -> int:
    """The status of the first failure that nobody saw."""
    report = client.change("session.close", session=name, running="wait" if wait else "cancel")
    if args.json:
        console.print_json(report)
    for row in report["unobserved"]:
        console.tell(f"{in_words(row)}, and nobody awaited it; see: brood logs {row['id']}")
    return next((status_of(row["state"]["outcome"]) for row in report["unobserved"]), 0)
