"""A reply about some workers: for each, its status and the output that the model has not seen."""

from dataclasses import dataclass

from brood.tools import hints, unseen, wording
from brood.tools.lines import Lines
from brood.tools.session import EngineSession
from brood.tools.tracker import Draft, Notice, ReplyTracker
from brood.tools.unseen import Unseen
from brood.tools.waits import Finding
from brood_protocol.data import Done, Err, WorkerRow

_ROOM = 14_000  # bytes of a reply before its notices, unless the call gives `max_output`
_LARGEST_ROOM = 100_000
_BRIEF = 1_000  # bytes of output that the model did not wait for
_PER_WORKER = 500  # bytes that each worker in a reply is sure of, for remarks and output
_MOST_IDS = 200  # bytes


def room_for(max_output: int | None) -> int:
    return _ROOM if max_output is None else min(max_output, _LARGEST_ROOM)


@dataclass
class _Part:
    row: WorkerRow
    finding: Finding
    heading: str
    output: Unseen
    brief: bool
    is_screen: bool


class Reporter:
    def __init__(self, engine: EngineSession, tracker: ReplyTracker, lines: Lines) -> None:
        self._engine, self._tracker, self._lines = engine, tracker, lines

    async def write(
        self,
        draft: Draft,
        findings: dict[int, Finding],
        max_output: int | None,
        titled: bool = True,
        again: bool = False,
    ) -> None:
        """Fill in `draft`. `again`: show the whole output of a result that was collected before."""
        # Rows are read before output, so that "finished" never comes with output still missing.
        rows = await self._engine.rows(findings)
        rows.sort(key=lambda row: (not wording.failed(row), not isinstance(row.state, Done)))
        count = len(wording.fitting([wording.status(r) + " " * _PER_WORKER for r in rows], _ROOM))
        parts = [await self._part(r, findings[r.id], draft, titled, again) for r in rows[:count]]
        room, needs = room_for(max_output), [part.output.need for part in parts]
        if max_output is None:
            room -= sum(len(part.heading.encode()) for part in parts) + _MOST_IDS
            needs = [min(p.output.need, _BRIEF) if p.brief else p.output.need for p in parts]
        shares = unseen.share(needs, room)
        texts = [await self._text(part, share) for part, share in zip(parts, shares, strict=True)]
        if held := rows[count:]:
            ids = wording.clip(", ".join(str(row.id) for row in held), _MOST_IDS)
            texts.append(f"There was no room for {len(held)} more; await them again: {ids}")
        draft.text = "\n\n".join(texts)
        for part in parts:
            row = part.row
            draft.failed |= wording.failed(row) or part.finding.failed
            draft.seen[row.id] = part.output.end
            if row.pty and (part.output.end > part.output.start or part.is_screen):
                at_prompt = part.is_screen or hints.ends_in_prompt(part.output.head)
                draft.asking[row.id] = at_prompt and part.finding.answered
            if isinstance(row.state, Done):
                draft.ended.append(
                    Notice.of_ending(row.id, row.title, row.state.outcome, row.elapsed)
                )

    async def _part(
        self, row: WorkerRow, finding: Finding, draft: Draft, titled: bool, again: bool
    ) -> _Part:
        tracker, state = self._tracker, row.state
        start = 0 if again and row.id in tracker.collected else tracker.seen.get(row.id, 0)
        remarks = [wording.status(row, titled), finding.remark]
        if isinstance(state, Done):
            remarks += [hints.KILLED * row.killed, *self._about_shell(row, draft)]
            brief = isinstance(state.outcome, Err) and state.outcome.error.reason == "cancelled"
        else:
            brief = not finding.answered
        brief |= row.id not in tracker.seen  # an earlier toolbox may have shown the rest
        output = screen = None
        if row.pty and not isinstance(state, Done):
            screen = await self._engine.call("screen", id=row.id)
            if screen.full_screen and (screen.next > start or finding.answered):
                at = screen.cursor
                remarks.append(
                    f"Its screen, with the cursor at line {at.row + 1}, column {at.col + 1}:"
                )
                text = "\n".join(line.rstrip() for line in screen.lines).rstrip()
                output = Unseen(row.id, start, screen.next, text or "(blank)")
        is_screen = output is not None
        if output is None:
            output = await unseen.fetch(self._engine, row.id, start)
        if row.pty and not is_screen:  # leaving a full screen, a program moves down past it
            output = output._replace(head=output.head.removeprefix(finding.echo).lstrip("\n"))
        heading = " ".join(filter(None, remarks))
        return _Part(row, finding, heading, output, brief and not is_screen, is_screen)

    def _about_shell(self, row: WorkerRow, draft: Draft) -> list[str]:
        remarks = [row.shell_warning or ""]
        if row.cwd and row.cwd != (draft.cwd or self._tracker.cwd):
            draft.cwd = row.cwd
            remarks.append(f"The shell is in {wording.quoted(row.cwd, 500)}.")
        return remarks

    async def _text(self, part: _Part, room: int) -> str:
        if part.is_screen:
            return f"{part.heading}\n{wording.clip(part.output.head, max(room, 3))}"
        text = await unseen.fit(self._engine, self._lines, part.output, room, part.brief)
        text = text.removesuffix("\n")
        hint = hints.for_command(part.row, text, part.finding.unmet)
        nothing = "" if text else "No new output." if part.output.start else "No output."
        return "\n".join(
            filter(None, [" ".join(filter(None, [part.heading, nothing, hint])), text])
        )
