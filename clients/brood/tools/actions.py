"""What each of the six tools does. Each fills in the Draft of its reply."""

import asyncio
import contextlib
import os
from typing import Any

from brood._core.client import new_key
from brood.tools import arguments, environment, waits, wording
from brood.tools.arguments import BadCall
from brood.tools.lines import Lines
from brood.tools.listing import listing
from brood.tools.report import Reporter, room_for
from brood.tools.selection import select
from brood.tools.session import SHELL, EngineSession, own, reason
from brood.tools.tracker import NOT_YET_KNOWN, Draft, ReplyTracker
from brood.tools.waits import Finding
from brood_protocol.data import Done, WorkerRow
from brood_protocol.errors import Refusal

_TERMINAL = {"rows": 24, "cols": 200}
_LINGER = 2  # seconds for which a busy background process can delay the reply to `server &`
_LEAST_WRITE_WAIT = 3
_INTERRUPT = ("c-c", "ctrl-c", "ctrl+c", "^c", "\x03")


class Actions:
    def __init__(self, engine: EngineSession, tracker: ReplyTracker) -> None:
        self._engine, self._tracker = engine, tracker
        self._lines, self._raw_lines = Lines(engine, raw=False), Lines(engine, raw=True)
        self._reporter = Reporter(engine, tracker, self._lines)
        self._starting: set[asyncio.Task[WorkerRow]] = set()

    async def run(self, given: arguments.Run, draft: Draft) -> None:
        env = {**(environment.for_terminal() if given.interactive else {}), **(given.env or {})}
        params = {
            "body": given.command,
            "title": " ".join(given.title.split()) or None,
            "shell": SHELL,
            "cwd": os.path.expanduser(given.cwd) if given.cwd else None,
            "env": env or None,
            "caller": self._engine.caller,
            "key": draft.key or new_key(),
        }
        if given.detach:
            draft.text = await self._detach(given, params)
            return
        draft.about = {NOT_YET_KNOWN}
        spawned = asyncio.create_task(self._spawn(given, params, draft))
        try:
            worker = (await asyncio.shield(spawned)).id
            if given.until:
                wait = waits.for_condition(self._engine, worker, given.until, given.seconds, 0)
            elif given.service:
                wait = waits.for_service(self._engine, worker, given.seconds)
            elif given.interactive:
                wait = waits.for_prompt(self._engine, worker, given.seconds)
            else:
                wait = waits.for_command(self._engine, worker, given.seconds)
            await self._reporter.write(draft, {worker: await wait}, given.max_output, titled=False)
        except BaseException:
            self._starting.add(spawned)
            spawned.add_done_callback(self._note_interrupted)
            raise

    async def await_(self, given: arguments.Await, draft: Draft) -> None:
        if workers := list(dict.fromkeys(given.ids or [])):
            await self._engine.rows(workers)  # a wrong id is refused before the wait
        else:
            rows = await self._own_rows()
            due = [row for row in rows if not (row.claimed or row.discarded)]
            ending = [r for r in due if isinstance(r.state, Done) or self._tracker.will_end(r)]
            workers = [row.id for row in ending or (due if given.until else [])]
            if not workers:
                lines = await listing(self._engine, rows, room_for(given.max_output))
                draft.text = "\n".join(["There is nothing to await.", *lines])
                return
        if given.any:
            workers = [w for w in workers if w not in self._tracker.collected] or workers
        draft.about = set(workers)
        tasks = {worker: asyncio.create_task(self._wait(worker, given)) for worker in workers}
        try:
            when = asyncio.FIRST_COMPLETED if given.any else asyncio.ALL_COMPLETED
            await asyncio.wait(tasks.values(), return_when=when)
            findings = {w: task.result() if task.done() else Finding() for w, task in tasks.items()}
        finally:
            for task in tasks.values():
                task.cancel()
        await self._reporter.write(draft, findings, given.max_output, again=not given.until)

    async def output(self, given: arguments.Output, draft: Draft) -> None:
        row = await self._engine.row(given.id)
        if given.grep or given.tail or given.raw or given.column or given.from_line is not None:
            lines = self._raw_lines if given.raw else self._lines
            chosen = await select(lines, given, room_for(given.max_output))
            draft.text = f"{wording.status(row, titled=False)} {chosen}"
        else:
            draft.about = {row.id}
            findings = {row.id: Finding(answered=True)}
            await self._reporter.write(draft, findings, given.max_output, again=not row.left)

    async def send(self, given: arguments.Send, draft: Draft) -> None:
        if given.text is None and not given.keys:
            raise BadCall("give `text` or `keys`; to wait without typing, use await")
        engine, row = self._engine, await self._engine.row(given.id)
        draft.about = {row.id}
        if isinstance(row.state, Done):
            finding = Finding("It had ended, so nothing was sent.", failed=True)
        else:
            prompt = await waits.last_line(engine, row.id)
            offset = await (self._type(row, given) if row.pty else self._interrupt(row, given))
            if given.until:
                wait = waits.for_condition(engine, row.id, given.until, given.seconds, offset)
            else:
                wait = waits.for_answer(engine, row.id, given.seconds, prompt)
            finding = await wait
            finding.echo = given.text.splitlines()[0] + "\n" if given.text else ""
        await self._reporter.write(draft, {row.id: finding}, given.max_output, titled=False)

    async def cancel(self, given: arguments.Cancel, draft: Draft) -> None:
        if given.all == bool(given.ids):
            raise BadCall("give either `ids` or all=true")
        if given.ids:
            try:
                rows = await self._engine.rows(dict.fromkeys(given.ids))
            except Refusal as refusal:
                raise BadCall(f"nothing was cancelled: {reason(refusal)}") from None
        else:
            rows = [r for r in await self._own_rows() if r.left or not isinstance(r.state, Done)]
        if not rows:
            draft.text = "Nothing is running."
            return
        draft.about = {row.id for row in rows}
        await asyncio.gather(*(self._engine.call("cancel", id=row.id) for row in rows))
        findings = {row.id: Finding(_cancel_remark(row)) for row in rows}
        await self._reporter.write(draft, findings, given.max_output)
        draft.failed = False

    async def workers(self, given: arguments.Workers, draft: Draft) -> None:
        rows = await self._own_rows()
        lines = await listing(self._engine, rows, room_for(given.max_output))
        draft.text = "\n".join(lines if rows else ["Nothing is running.", *lines])

    async def _own_rows(self) -> list[WorkerRow]:
        await self._tracker.flush()
        return own(await self._engine.call("workers"))

    async def _spawn(self, given: arguments.Run, params: dict[str, Any], draft: Draft) -> WorkerRow:
        ready = given.until.condition if given.until else {}
        ready.pop("idle", None)
        row: WorkerRow = await self._engine.call(
            "spawn",
            **params,
            owner=None,
            merge=True,
            linger=_LINGER,
            deadline=given.deadline or None,
            pool=given.pool or None,
            pty=_TERMINAL if given.interactive else None,
            service=ready if given.service else None,
            meta={"server": True} if given.until and given.until.means_server else None,
        )
        self._tracker.started(row.id)
        draft.about = {row.id}
        return row

    async def _detach(self, given: arguments.Run, params: dict[str, Any]) -> str:
        for name in ("until", "interactive", "service", "deadline", "pool"):
            if getattr(given, name):
                raise BadCall(
                    f"nothing follows a detached command, so leave out `{name}` or `detach`"
                )
        detached = await self._engine.call("detach", **params)
        return f"Detached as pid {detached.pid}, which leads its own process group."

    async def _wait(self, worker: int, given: arguments.Await) -> Finding:
        """A pattern is sought in the lines that the model has not seen whole."""
        if given.until is None:
            return await waits.for_end(self._engine, worker, given.seconds)
        offset = await waits.line_start(self._engine, worker, self._tracker.seen.get(worker, 0))
        return await waits.for_condition(self._engine, worker, given.until, given.seconds, offset)

    async def _type(self, row: WorkerRow, given: arguments.Send) -> int:
        """Where the answer will start in the output. Text with no keys after it is a whole line."""
        text = (given.text or "").replace("\r\n", "\r").replace("\n", "\r")
        keys = given.keys or ([] if text.endswith("\r") else ["Enter"])
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(max(given.seconds, _LEAST_WRITE_WAIT)):
                return int((await self._engine.call("write", id=row.id, data=text, keys=keys)).next)
        raise BadCall(
            f"worker {row.id} is not reading its input, and only part of it may have arrived; "
            "await it before sending more, or cancel it"
        )

    async def _interrupt(self, row: WorkerRow, given: arguments.Send) -> int:
        if "".join([given.text or "", *(given.keys or [])]).lower() not in _INTERRUPT:
            raise BadCall(
                f"worker {row.id} has no terminal, so it takes only C-c; "
                "cancel it, and run it again with interactive=true"
            )
        await self._engine.call("signal", id=row.id, signal="SIGINT")
        return self._tracker.seen.get(row.id, 0)

    def _note_interrupted(self, spawned: asyncio.Task[WorkerRow]) -> None:
        self._starting.discard(spawned)
        if not spawned.cancelled() and not spawned.exception():
            self._tracker.note(spawned.result().id, wording.interrupted(spawned.result()))


def _cancel_remark(before: WorkerRow) -> str:
    if not isinstance(before.state, Done):
        return ""
    return "What it had left running was stopped." if before.left else "It had already ended."
