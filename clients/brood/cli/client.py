"""The client core as the CLI uses it: blocking, with plain JSON."""

from __future__ import annotations

from brood._core import client as core
from brood._core.client import Request, new_key
from brood._core.refusal import Json, with_advice
from brood._core.refusal import Refused as Refused
from brood._core.transport import run_sync
from brood._transport.blocking import BlockingTransport
from brood.cli import codec
from brood.cli.failure import Failure
from brood.endpoint import Endpoint

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    T = TypeVar("T")

_MAKE_ROOM = "await or cancel one first (`brood workers` lists them), or"
ADVICE = {
    "list_workers": "`brood workers` lists those there are",
    "list_gathers": "`brood gathers` lists those that are open",
    "close_gather": "it ends with its `brood gather` command, and `brood workers` lists workers",
    "open_session": "`brood session open NAME` opens one, and `brood session list` lists them",
    "wait_for_close": "`brood session close` waits for that to finish",
    "raise_cap": f"{_MAKE_ROOM} raise the cap with: brood session open NAME --cap N",
    "raise_max_workers": f"{_MAKE_ROOM} raise `brood serve --max-workers` and `ulimit -n`",
    "raise_max_output": f"{_MAKE_ROOM} raise `brood serve --max-output`",
    "raise_retention": "await sooner, or keep results longer: brood session open --retention D",
    "give_title": "add -t TITLE, to say what the worker is for",
    "give_stdin": "spawn it with --stdin or --pty",
    "give_pty": "spawn it with --pty",
    "await_result": "`brood await` gives its result",
    "force_stop": "await or cancel them (`brood top` shows them), or use: brood stop --force",
}


def explain(refusal: Refused) -> str:
    return with_advice(refusal.cause, refusal.data, ADVICE)


def user_name() -> str:
    """For a call's `by`."""
    from getpass import getuser

    try:
        return getuser()[:60]
    except (KeyError, OSError):  # a user id with no name
        return "somebody"


class Client:
    """Threads may share one. `session` and `owner` are where this process's workers belong."""

    def __init__(self, endpoint: Endpoint, session: str | None, as_json: bool = False) -> None:
        try:
            self.session, self.owner = endpoint.scope(session)
        except ValueError as error:
            raise Failure(error) from None
        self.endpoint = endpoint
        self.transport = BlockingTransport(endpoint, codec, codec.load_decoder)
        self.core = core.Client(
            self.transport, self.session, long_lived=False, wants_values=as_json
        )

    def ask(self, method: str, /, **params: Any) -> Any:
        """A call in this session that changes nothing."""
        return self.call(method, **{"session": self.session, **params})

    def change(self, method: str, /, **params: Any) -> Any:
        """A call in this session that must happen once, however often it is sent."""
        return self.send(self.request(method, **params))

    def call(self, method: str, /, **params: Any) -> Any:
        return self.send(Request(method, params))

    def call_once(self, method: str, /, **params: Any) -> Any:
        """With no retry, and no engine started. Raises OSError if there is no answer."""
        return run_sync(Request(method, params, core.SLACK).attempt(self.transport))

    def request(self, method: str, /, key: str | None = None, **params: Any) -> Request:
        return Request(method, {"session": self.session, "key": key or new_key(), **params})

    def send(self, request: Request) -> Any:
        return run_sync(self.core.send(request))

    def claim(self, request: Request) -> list[Json]:
        """The results of a claiming call, whether the workers succeeded or not."""
        return run_sync(self.core.claim(request))[0]

    def tether(self) -> int | None:
        return run_sync(self.core.tether())

    def or_abandon(self, request: Request, work: Callable[[Request], T]) -> T:
        """Do `work`, which sends `request`. If it is interrupted, undo that call."""
        from brood._core.cleanup import or_abandon

        async def working() -> T:
            return work(request)

        return run_sync(or_abandon(self.core, request, working()))

    def as_owner_or_outsider(self, by: str | None, act: Callable[..., T]) -> T:
        """Call `act` in our session or, for another's worker, with `by` so as not to claim it."""
        if by or self.session:
            return act(session=self.session, by=by)
        try:
            return act(session="default", by=None)
        except Refused as refusal:
            if refusal.kind not in ("unknown_worker", "unknown_session"):
                raise
        return act(session=None, by=f"{user_name()} at the command line")
