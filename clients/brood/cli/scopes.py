"""`gather` and `session`: what owns workers."""

from brood._core.caller import to_text
from brood._core.cleanup import clean_up, halt_gather
from brood._core.client import Request
from brood._core.refusal import Json
from brood._core.transport import run_sync
from brood.cli import console
from brood.cli.arguments import Arguments
from brood.cli.client import Client, Refused
from brood.cli.failure import Failure
from brood.cli.grammar import text
from brood.cli.results import (
    conclude,
    describe_end,
    replay,
    report_incomplete,
    tell_how_service_ended,
    view,
)
from brood.cli.signals import Interrupted
from brood.cli.spawn import environment_params, given_variables
from brood.status import DEADLINE_PASSED, details_of, status_of
from brood_common.home import scope_variables
from brood_common.text import format_duration, printable

_TITLE_LENGTH = 200


def gather(client: Client, args: Arguments) -> int:
    from brood.cli.local import CommandStopped, run_here

    command = printable(text(" ".join(args.command)).strip())[:_TITLE_LENGTH]
    request = client.request(
        "gather.open",
        owner=client.owner,
        title=command or None if args.title is None else args.title,
        deadline=args.deadline,
        announce=args.announce or None,
        tether=client.tether(),
    )

    def run(request: Request) -> int:
        row = client.send(request)
        variables = scope_variables(client.endpoint.address, row["session"], row["id"])
        closing = client.request("gather.close", id=row["id"], **view(args))
        watch, grace = lambda: _has_lost_a_service(client, closing), _grace(client, row["session"])
        try:
            status = run_here(args.command, variables, args.deadline, watch, grace)
        except CommandStopped:
            status = None
        if status == 0:
            return _join(client, args, closing)
        services: list[Json] = []
        run_sync(clean_up(client.core, halt_gather(client.core, row["id"], services.append)))
        for service in services:
            console.tell(f"gather {row['id']} was stopped because {describe_end(service)}")
            tell_how_service_ended(service["outcome"])
            return status_of(service["outcome"])
        if status is None and args.deadline is not None:
            console.tell(f"gather {row['id']} timed out after {format_duration(args.deadline)}")
        return status or DEADLINE_PASSED

    return client.or_abandon(request, run)


def session_run(client: Client, args: Arguments) -> int:
    from brood.cli.local import run_here

    if args.session in [row["session"] for row in client.call("sessions")]:
        raise Failure(
            f"session run: {args.session!r} is open already, and would be closed afterwards; "
            "leave --session out, or close it first"
        )
    opening = _opening(client, args, args.session, client.tether())
    name = client.or_abandon(opening, client.send)["session"]
    try:
        status = run_here(args.command, scope_variables(client.endpoint.address, name, None))
        unseen = _close(client, args, name, wait=not status)
    except Interrupted:
        _close(client, args, name, wait=False)
        raise
    return status or unseen


def session_open(client: Client, args: Arguments) -> None:
    row = client.send(_opening(client, args, args.name or client.session, None))
    console.show(args, row, row["session"])


def session_close(client: Client, args: Arguments) -> int:
    return _close(client, args, args.name or client.session, args.wait)


def _has_lost_a_service(client: Client, closing: Request) -> bool:
    """Wait until the gather has ended. While its command runs, only a service can fail it."""
    gather = closing.params["id"]
    try:
        client.ask("first_settled", ids=[gather])
        # Under the same key, so that `_join` gets the same answer.
        _, refusal = run_sync(client.core.claim(Request(closing.method, closing.params)))
    except (Refused, OSError):
        return False  # whatever is wrong will be reported once the command has ended
    outcome = refusal.data["result"]["outcome"] if refusal else {}
    return bool(details_of(outcome).get("worker", gather) != gather)


def _grace(client: Client, session: str) -> float:
    rows = client.call("sessions")
    return next((row["policy"]["grace"] for row in rows if row["session"] == session), 0)


def _join(client: Client, args: Arguments, closing: Request) -> int:
    gather = closing.params["id"]
    results, refusal = run_sync(client.core.claim(closing))
    console.show(args, results)
    status = 0
    for result in () if args.json else results:
        status = report_incomplete(result, replay(client, result)) or status
    if refusal is None:
        return status
    failure = refusal.data["result"]
    words = describe_end(failure, "gather" if failure["id"] == gather else "worker")
    details = details_of(failure["outcome"])
    if details.get("worker") == failure["id"] != gather and details["command"] != failure["title"]:
        words += f"; its command: {details['command'][:_TITLE_LENGTH]}"
    console.tell(words)
    return conclude({**failure, "cut_off": None}, 0, explained=True)


def _opening(client: Client, args: Arguments, name: str | None, tether: int | None) -> Request:
    rules = {rule: getattr(args, rule) for rule in ("cap", "grace", "retention", "titles")}
    policy = {rule: value for rule, value in rules.items() if value is not None}
    given = environment_params(args)
    if args.engine_env:
        given["inherit_env"] = True
    elif given["env"]:
        ours = {text(name): to_text(value) for name, value in given_variables().items()}
        given.update(env={**ours, **given["env"]}, inherit_env=False)
    return client.request(
        "session.open", session=name, policy=policy or None, tether=tether, **given
    )


def _close(client: Client, args: Arguments, name: str | None, wait: bool) -> int:
    """The status of the first failure that nobody saw."""
    report = client.change("session.close", session=name, running="wait" if wait else "cancel")
    console.show(args, report)
    for row in report["unobserved"]:
        console.tell(f"{describe_end(row)}, and nobody awaited it; see: brood logs {row['id']}")
    return next((status_of(row["state"]["outcome"]) for row in report["unobserved"]), 0)
