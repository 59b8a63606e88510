"""What each of the six tools does."""

import asyncio
import contextlib
import os

from brood._core.client import new_key
from brood.errors import InvalidParams
from brood.tools import arguments, waits, wording
from brood.tools.arguments import BadCall, Until
from brood.tools.keys import keystrokes
from brood.tools.lines import Lines
from brood.tools.report import report
from brood.tools.selection import select
from brood.tools.session import EngineSession, reason
from brood.tools.tracker import ROOM, Draft, Reply, ReplyTracker
from brood_common.text import printable
from brood_protocol.data import Done, WorkerRow

_PLAIN: dict[str, str | None] = {
    **dict.fromkeys(("PAGER", "GIT_PAGER", "GH_PAGER", "MANPAGER", "SYSTEMD_PAGER"), "cat"),
    **dict.fromkeys(("FORCE_COLOR", "CLICOLOR_FORCE", "COLORTERM", "COLUMNS", "LINES")),
    "AWS_PAGER": "",
    "NO_COLOR": "1",
    "CLICOLOR": "0",
    "PYTHONUNBUFFERED": "1",  # or a server's "ready" would sit in its buffer
    "PYTHON_BASIC_REPL": "1",  # the new one indents what is typed, and redraws at each key
}
_TERMINAL = {"rows": 24, "cols": 200}
_ANSWERED = Until(idle=0.5)
_LEAST_WRITE_WAIT = 3


class _Unusable(str):
    """A remark that `until` was refused, which makes the reply an error."""


class Actions:
    def __init__(self, engine: EngineSession, tracker: ReplyTracker) -> None:
        self._engine, self._tracker, self._lines = engine, tracker, Lines(engine)
        self._starting: set[asyncio.Task[WorkerRow]] = set()

    async def run(self, given: arguments.Run, key: str | None) -> Reply:
        title, command, cwd, timeout, until, interactive, deadline = (
            given.title,
            given.command,
            given.cwd,
            given.timeout,
            given.until,
            given.interactive,
            given.deadline,
        )
        spawn = self._engine.call(
            "spawn",
            body=command,
            title=title,
            key=key or new_key(),
            owner=None,
            cwd=os.path.join(self._engine.cwd or "", os.path.expanduser(cwd or "")) or None,
            deadline=deadline,
            merge=True,
            pty=_TERMINAL if interactive else None,
            env={**_PLAIN, "TERM": "xterm" if interactive else "dumb"},
        )
        spawned: asyncio.Task[WorkerRow] = asyncio.create_task(spawn)
        try:
            worker = (await asyncio.shield(spawned)).id
            with self._tracker.holding_notices([worker]):
                if until or not interactive:
                    remark = await self._wait(worker, until, timeout, 0)
                elif await waits.for_prompt(self._engine, worker, timeout):
                    remark = f"It seems to wait for input; answer with send(id={worker}, text=…)."
                else:
                    remark = ""
                return await self._tell({worker: remark})
        except asyncio.CancelledError:
            self._starting.add(spawned)
            spawned.add_done_callback(self._note_interrupted)
            raise

    async def await_(self, given: arguments.Await) -> Reply:
        ids, any, until, timeout = given.ids, given.any, given.until, given.timeout
        workers = list(dict.fromkeys(ids or [])) or await self._uncollected()
        if not workers:
            return await self._tracker.deliver(Draft("There is nothing to await."))
        for worker in workers:
            await self._engine.row(worker)  # a wrong id is refused before the wait, not after it
        if any:
            workers = [w for w in workers if w not in self._tracker.collected] or workers
        with self._tracker.holding_notices(workers):
            tasks = {w: asyncio.create_task(self._wait(w, until, timeout)) for w in workers}
            try:
                when = asyncio.FIRST_COMPLETED if any else asyncio.ALL_COMPLETED
                await asyncio.wait(tasks.values(), return_when=when)
                remarks = {w: task.result() if task.done() else "" for w, task in tasks.items()}
            finally:
                for task in tasks.values():
                    task.cancel()
            return await self._tell(remarks)

    async def output(self, given: arguments.Output) -> Reply:
        id, grep, tail, from_line = given.id, given.grep, given.tail, given.from_line
        row = await self._engine.row(id)
        if grep is None and tail is None and from_line is None:
            with self._tracker.holding_notices([id]):
                return await self._tell({id: ""})
        status = wording.status(row)
        room = ROOM - len(status.encode()) - 1
        lines = await select(self._lines, id, grep, tail, from_line or 1, room)
        return await self._tracker.deliver(Draft(f"{status} {lines}"))

    async def send(self, given: arguments.Send) -> Reply:
        id, text, keys, until, timeout = (
            given.id,
            given.text,
            given.keys,
            given.until,
            given.timeout,
        )
        if not (typed := keystrokes(text, keys or [])):
            raise BadCall("give `text` or `keys`; to wait without typing, use await")
        row = await self._engine.row(id)
        with self._tracker.holding_notices([id]):
            if isinstance(row.state, Done):
                return await self._tell({id: "It had ended, so nothing was sent."}, failed=True)
            offset = await self._type(row, typed, max(timeout, _LEAST_WRITE_WAIT))
            return await self._tell({id: await self._wait(id, until or _ANSWERED, timeout, offset)})

    async def cancel(self, given: arguments.Cancel) -> Reply:
        ids, all = given.ids, given.all
        if all == bool(ids):
            raise BadCall("give either `ids` or all=true")
        if ids:
            rows = [await self._engine.row(worker) for worker in dict.fromkeys(ids)]
        else:
            rows = [
                row
                for row in await self._tracker.own_rows()
                if row.left or not isinstance(row.state, Done)
            ]
        if not rows:
            return await self._tracker.deliver(Draft("Nothing is running."))
        with self._tracker.holding_notices([row.id for row in rows]):
            await asyncio.gather(*(self._engine.call("cancel", id=row.id) for row in rows))
            return await self._tell({row.id: _cancel_remark(row) for row in rows}, failed=False)

    async def workers(self, given: arguments.Workers) -> Reply:
        rows = await self._tracker.own_rows()
        lines = [f"{len(rows)} running or not collected:" if rows else "Nothing is running."]
        room = ROOM - 100
        for row in rows:
            line = f"{wording.status(row)} $ {wording.clip(printable(row.command), 100)}"
            if (room := room - len(line.encode()) - 1) < 0:
                lines.append(f"and {len(rows) - len(lines) + 1} more")
                break
            lines.append(line)
        return await self._tracker.deliver(Draft("\n".join(lines)))

    async def _uncollected(self) -> list[int]:
        return [
            row.id for row in await self._tracker.own_rows() if not (row.claimed or row.discarded)
        ]

    async def _wait(
        self, worker: int, until: Until | None, timeout: float, offset: int | None = None
    ) -> str:
        """What to say of `until`. By default a pattern is sought in lines not yet seen whole."""
        if until is None:
            await waits.for_end(self._engine, worker, timeout)
            return ""
        if offset is None:
            offset = await waits.line_start(self._engine, worker, self._tracker.seen[worker])
        try:
            return waits.report(
                until, await waits.for_condition(self._engine, worker, until, timeout, offset)
            )
        except InvalidParams as refusal:  # the command runs all the same, so its id must be told
            return _Unusable(f"`until` could not be used: {wording.clip(reason(refusal), 300)}.")

    async def _type(self, row: WorkerRow, typed: str, patience: float) -> int:
        """Where the answer will start in the output."""
        if row.pty:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(patience):
                    return int((await self._engine.call("write", id=row.id, data=typed)).next)
            raise BadCall(
                f"worker {row.id} is not reading its input, and only part of it may have arrived; "
                "await it before sending more, or cancel it"
            )
        if typed != "\x03":
            raise BadCall(
                f"worker {row.id} has no terminal, so it takes only C-c; "
                "cancel it, and run it again with interactive=true"
            )
        await self._engine.call("signal", id=row.id, signal="SIGINT")
        return self._tracker.seen[row.id]

    async def _tell(self, remarks: dict[int, str], failed: bool | None = None) -> Reply:
        reply = await report(self._engine, self._tracker, self._lines, remarks)
        unusable = any(isinstance(remark, _Unusable) for remark in remarks.values())
        reply.failed = (reply.failed or unusable) if failed is None else failed
        return await self._tracker.deliver(reply)

    def _note_interrupted(self, spawned: asyncio.Task[WorkerRow]) -> None:
        self._starting.discard(spawned)
        if not spawned.cancelled() and not spawned.exception():
            self._tracker.note(spawned.result().id, wording.interrupted(spawned.result()))


def _cancel_remark(before: WorkerRow) -> str:
    if not isinstance(before.state, Done):
        return ""
    return "What it had left running was stopped." if before.left else "It had already ended."
