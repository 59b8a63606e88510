"""Undoing an interrupted call, so that it starts nothing more and leaves nothing behind."""

from __future__ import annotations

from brood._core.client import Client, Request, new_key
from brood._core.refusal import Json, Refused
from brood.endpoint import Unreachable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable
    from typing import Any, TypeVar

    T = TypeVar("T")


async def or_abandon(client: Client, request: Request, work: Awaitable[T]) -> T:
    """Await `work`, which sends `request`. If it is interrupted, undo that call."""
    try:
        return await work
    except BaseException as error:
        if not isinstance(error, Refused | Unreachable | GeneratorExit):
            await clean_up(client, _abandon(client, request))
        raise


async def clean_up(client: Client, cleanup: Awaitable[object]) -> None:
    """Run `cleanup` while an exception propagates. Its own errors do not replace that one."""

    async def quietly() -> None:
        try:
            await cleanup
        except (Refused, Unreachable):
            return  # it is over already, or there is no engine to tell

    await client.transport.finish(quietly())


async def _abandon(client: Client, request: Request) -> None:
    """Undo a call. To learn what it started, repeat it under its key. A wait needs nothing."""
    method, params = request.method, request.params
    if method == "race":
        await cancel_all(client, [{"id": worker} for worker in params["ids"]])
    elif method == "gather.close":
        await halt_gather(client, params["id"])
    elif not request.sent:
        return
    elif method == "gather.open":
        await halt_gather(client, (await _send(client, method, params))["id"])
    elif method == "session.open":
        await close_session(client, (await _send(client, method, params))["session"])
    elif method in ("spawn", "watch", "run") and await _has_arrived(client, params):
        try:
            at_once = {"timeout": 0, "limit": 0} if method == "run" else {}
            worker = (await _send(client, method, params | at_once))["id"]
        except Refused as refusal:
            if refusal.kind != "timeout":
                raise
            worker = refusal.data["sample"]["id"]
        await _change(client, "cancel", id=worker)


async def _has_arrived(client: Client, params: Json) -> bool:
    """Whether the engine has had this spawn. Repeating one that it has not would start the command.

    To find out, this opens a gather under the spawn's key. A conflict means that the spawn arrived.
    Otherwise the key is now used up, so the spawn will be refused if it arrives later.
    """
    probe = {name: params.get(name) for name in ("session", "owner", "key")}
    try:
        gather = await _send(client, "gather.open", {**probe, "title": "an interrupted spawn"})
    except Refused as refusal:
        return refusal.kind == "conflict"
    await halt_gather(client, gather["id"])
    return False


async def close_session(client: Client, name: str | None) -> Any:
    return await _change(client, "session.close", session=name)


async def halt_gather(
    client: Client, gather: int, on_failed_service: Callable[[Json], object] = lambda _: None
) -> None:
    """If a service's failure had already stopped it, pass that service's result on."""
    for result in await _change(client, "gather.close", id=gather, halt=True, limit=0):
        on_failed_service(result)


async def cancel_all(
    client: Client, calls: list[Json], on_refusal: Callable[[Refused], object] = lambda _: None
) -> list[Json]:
    """Make each `cancel` call, and give the rows. One refusal does not spare the other workers."""
    rows: dict[int, Json] = {}
    refused = set()
    # All are told before any is waited for, so that they share one grace period.
    for wait in (False, None) if len(calls) > 1 else (None,):
        for call in calls:
            if call["id"] not in refused and not (call.get("keep") and call["id"] in rows):
                try:
                    rows[call["id"]] = await _change(client, "cancel", **call, wait=wait)
                except Refused as refusal:
                    refused.add(call["id"])
                    on_refusal(refusal)
    return list(rows.values())


async def _change(client: Client, method: str, **params: Any) -> Any:
    return await _send(client, method, {"session": client.session, "key": new_key(), **params})


async def _send(client: Client, method: str, params: Json) -> Any:
    return await client.send(Request(method, params), cleanup=True)
