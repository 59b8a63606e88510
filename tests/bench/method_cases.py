"""For each method: what must exist first, and how each interface spells the call."""

from collections.abc import Callable
from typing import NamedTuple

from brood_protocol.methods import METHODS
from processes import CALLER, SHELL_TRUE, TRUE


def as_agent(method, session, params):
    """Raw parameters, with the session and the caller if the method takes them."""
    usual, fields = {"session": session, "caller": CALLER}, METHODS[method].params.__struct_fields__
    return {name: value for name, value in usual.items() if name in fields} | params


class Given:
    """Makes the untimed things that a call acts on, in one session."""

    def __init__(self, engine, session):
        self.engine, self._session = engine, session

    async def call(self, method, **params):
        return await self.engine.call(method, **as_agent(method, self._session, params))

    async def nothing(self):
        return {}

    async def command(self):
        return {"body": TRUE[0], "title": "true"}

    async def settled(self):
        return {"id": (await self.call("run", body=["echo", "hello"], keep=True))["id"]}

    async def two_settled(self):
        return {"ids": [(await self.settled())["id"] for _ in range(2)]}

    async def live(self, **options):
        worker = (await self.call("spawn", body="echo ready; exec sleep 600", **options))["id"]
        await self.call("wait_for", id=worker, pattern="ready")
        return {"id": worker}

    async def terminal(self):
        return await self.live(pty={})

    async def two_live(self):
        for _ in range(2):
            await self.live()
        return {}

    async def open_par(self):
        body = {"kind": "par", "bodies": [], "open": True}
        return {"id": (await self.call("spawn", body=body))["id"]}

    async def gather(self):
        gather = (await self.call("gather.open"))["id"]
        await self.call("run", body=TRUE, owner=gather, keep=True)
        return {"id": gather}

    async def other_session(self):
        return {"session": (await self.engine.call("session.open"))["session"]}

    async def two_events(self):
        latest = (await self.engine.call("subscribe", **await self.other_session()))["next"]
        await self.settled()
        return {"after": latest}

    async def wait(self):
        request, _ = await self.engine.socket.send("await", **await self.live())
        await self.engine.empty_call()
        return {"request": request}


class Case(NamedTuple):
    """`cli`, `api` and `mcp` get the params. Without `api`, the Python APIs use `call`."""

    given: Callable
    cli: str | Callable | None = None
    api: Callable | None = None
    mcp: Callable | None = None
    params: dict | None = None
    process: tuple[str, ...] | None = None
    """If the call waits for a process to start or end: the command whose cost stands for that."""


def _on_handle(verb):
    return lambda session, id, **params: getattr(session.worker(id), verb)(**params)


def _on_handles(verb):
    return lambda session, ids: getattr(session, verb)([session.worker(id) for id in ids])


def _birth(verb, mcp=None, process=TRUE):
    def api(session, body, title):
        return getattr(session, verb)(body, title=title)

    return Case(Given.command, verb + " -t {title} {body}", api, mcp, process=process)


def _tool_run(**options):
    return lambda body, title: ("run", {"command": body, "title": title, **options})


CASES = {
    "spawn": _birth("spawn", _tool_run(timeout=0)),
    "watch": _birth("watch"),
    "run": _birth("run", _tool_run(), SHELL_TRUE),
    "detach": _birth("detach"),
    "await": Case(
        Given.settled, "await {id}", _on_handle("wait"), lambda id: ("await", {"ids": [id]})
    ),
    "await_all": Case(
        Given.two_settled,
        "await {ids[0]} {ids[1]}",
        _on_handles("await_all"),
        lambda ids: ("await", {"ids": ids}),
    ),
    "race": Case(Given.two_settled, "race {ids[0]} {ids[1]}", _on_handles("race")),
    "first_settled": Case(
        Given.two_settled,
        "first-settled {ids[0]} {ids[1]}",
        _on_handles("first_settled"),
        lambda ids: ("await", {"ids": ids, "any": True}),
    ),
    "poll": Case(Given.live, "poll {id}", _on_handle("poll")),
    "is_done": Case(Given.settled, "is-done {id}", _on_handle("is_done")),
    "cancel": Case(
        Given.live,
        "cancel {id}",
        _on_handle("cancel"),
        lambda id: ("cancel", {"ids": [id]}),
        process=TRUE,
    ),
    "discard": Case(Given.live, "discard {id}", _on_handle("discard")),
    "workers": Case(Given.two_live, "workers", lambda s: s.workers(), lambda: ("workers", {})),
    "worker": Case(Given.live, "worker {id}", _on_handle("row")),
    "read": Case(Given.live, "logs {id}", _on_handle("read"), lambda id: ("output", {"id": id})),
    "write": Case(
        Given.terminal,
        "write {id} {data}",
        lambda session, id, data: session.worker(id).write(data),
        lambda id, data: ("send", {"id": id, "text": data, "until": {"pattern": data}}),
        params={"data": "x"},
    ),
    "resize": Case(
        Given.terminal,
        "resize {id} {rows} {cols}",
        _on_handle("resize"),
        params={"rows": 50, "cols": 132},
    ),
    "screen": Case(Given.terminal, "screen {id}", _on_handle("screen")),
    "shell.reset": Case(
        Given.nothing,
        "shell reset {shell}",
        lambda session, shell: session.reset_shell(shell),
        params={"shell": "unused"},
    ),
    "shells": Case(Given.nothing, "shell list", lambda session: session.shells()),
    "signal": Case(
        Given.live, "signal {id} {signal}", _on_handle("signal"), params={"signal": "SIGCONT"}
    ),
    "wait_for": Case(
        Given.live,
        "wait-for {id} {pattern}",
        _on_handle("wait_for"),
        lambda id, pattern: ("await", {"ids": [id], "until": {"pattern": pattern}}),
        params={"pattern": "ready"},
    ),
    "attempts": Case(Given.settled),
    "par.add": Case(Given.open_par, params={"bodies": []}),
    "pool.set": Case(Given.nothing, "pool set {pool} {jobs}", params={"pool": "idle", "jobs": 1}),
    "pools": Case(Given.nothing, "pool list"),
    "history": Case(Given.nothing, "history"),
    "stats": Case(Given.two_live),
    "gather.open": Case(Given.nothing, "gather true"),  # the CLI also closes it
    "gather.close": Case(Given.gather),
    "gathers": Case(Given.nothing, "gathers", lambda session: session.gathers()),
    "session.open": Case(Given.nothing, "session open {session}", params={"session": "another"}),
    "session.close": Case(Given.other_session, "session close {session}"),
    "sessions": Case(Given.nothing, "session list"),
    "events": Case(Given.two_events, "events --after {after}"),
    "subscribe": Case(Given.other_session),
    "rpc.cancel": Case(Given.wait),
    "rpc.discover": Case(Given.nothing),
    "engine.info": Case(Given.nothing, "status"),
    "engine.restart": Case(Given.nothing, "restart"),
    "engine.stop": Case(Given.nothing, "stop", process=TRUE),
}
