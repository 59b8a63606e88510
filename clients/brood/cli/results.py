"""Ending as a worker did: its bytes on our streams, and then its exit status."""

from __future__ import annotations

from brood._core import output
from brood._core.refusal import Json
from brood._core.transport import run_sync
from brood.cli import console
from brood.cli.arguments import Arguments
from brood.cli.client import Client
from brood.status import OWN_ERROR, details_of, reason_of, status_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


LARGEST_VIEW = 16 << 20
_SELF_EVIDENT = ("ok", "status", "exited", "exception")


def view(args: Arguments) -> Json:
    """How to ask for output that will be replayed, or else printed as JSON."""
    return {"limit": LARGEST_VIEW} if args.json else output.REPLAY_VIEW


def deliver(client: Client, args: Arguments, results: list[Json], several: bool = False) -> int:
    """Replay each result; give the first status that is not 0."""
    if args.json:
        console.print_json(results if several else results[0])
        statuses = [status_of(result["outcome"]) for result in results]
    else:
        statuses = [conclude(result, replay(client, result)) for result in results]
    return next(filter(None, statuses), 0)


def replay(client: Client, result: Json) -> int:
    """Write all of stdout, then all of stderr. Gives the count of bytes that are lost."""

    def one(stream: str) -> int:
        return run_sync(output.replay(client.transport, result, stream, _writer(stream)))

    return sum(map(one, console.STREAMS))


def copy(
    reader: output.OutputReader,
    stream: str,
    write: Callable[[int, bytes], None] = console.write_output,
) -> int:
    """The rest of a worker's stream to our own. Gives the count of bytes that are lost."""
    return run_sync(reader.copy(_writer(stream, write)))


def _writer(
    stream: str, write: Callable[[int, bytes], None] = console.write_output
) -> Callable[[bytes], None]:
    return lambda data: write(console.STREAMS[stream], data)


def conclude(result: Json, missing: int, explained: bool = False) -> int:
    """Explain an outcome that the worker's own output does not, and give the exit status."""
    outcome = result["outcome"]
    details = details_of(outcome)
    if traceback := details.get("traceback"):  # a Python body leaves it to its caller to print
        console.write(console.STDERR, traceback.rstrip("\n").encode() + b"\n")
    its_own = details.get("worker", result["id"]) == result["id"]
    if not (explained or (its_own and reason_of(outcome) in _SELF_EVIDENT)):
        console.tell(describe_end(result))
    if not its_own and reason_of(outcome) == "service_ended":
        tell_how_service_ended(outcome)
    incomplete = report_incomplete(result, missing)
    return status_of(outcome) or incomplete


def tell_how_service_ended(outcome: Json) -> None:
    """For a service whose own output is not replayed. Its message has the last of that."""
    for line in details_of(outcome)["message"].splitlines():
        console.tell(line)


def report_incomplete(result: Json, missing: int) -> int:
    if warning := output.cut_off_warning(result):
        console.tell(warning)
    if warning := result.get("shell_warning"):
        console.tell(warning)
    return report_missing(result["id"], missing)


def report_missing(worker: int, missing: int) -> int:
    if not missing:
        return 0
    console.tell(
        f"the output of worker {worker} is incomplete: {missing} bytes are no longer stored; "
        "send output this large to a file, or raise the limits of `brood serve`"
    )
    return OWN_ERROR


def describe_end(ended: Json, what: str = "worker") -> str:
    """Such as `worker 7 (building) timed out`, from a result, a child or a settled row.

    The words are the protocol's own, at the price of importing msgspec once something has failed.
    """
    from msgspec import convert

    from brood_protocol.data import Child
    from brood_protocol.endings import describe

    child = convert({**ended.get("state", {}), **ended}, Child)
    return describe(child.id, child.title, child.outcome, what)
