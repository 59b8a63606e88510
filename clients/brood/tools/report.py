"""A reply about some workers: for each, its status and the output that the model has not seen."""

import contextlib

from brood.errors import BroodError
from brood.tools import unseen, wording
from brood.tools.lines import Lines
from brood.tools.session import EngineSession
from brood.tools.tracker import ROOM, Draft, ReplyTracker
from brood_protocol.data import Done, Pending, WorkerRow

_LEAST_OUTPUT = 300  # bytes that each worker in a reply is sure of
_LAST_LINE = 300


async def report(
    engine: EngineSession, tracker: ReplyTracker, lines: Lines, remarks: dict[int, str]
) -> Draft:
    """`remarks` has the workers, each with a sentence to follow its status, or with none."""
    # Rows are read before output, so that "finished" never comes with output still missing.
    rows = [await engine.row(worker) for worker in remarks]
    rows.sort(key=lambda row: (not wording.failed(row), not isinstance(row.state, Done)))
    headings: list[str] = []
    room = ROOM - _LAST_LINE
    for row in rows:
        heading = await _heading(engine, row, remarks[row.id], alone=len(rows) == 1)
        cost = len(heading.encode()) + 32
        if room - cost < _LEAST_OUTPUT * (len(headings) + 1):
            break
        headings.append(heading)
        room -= cost
    rows, held = rows[: len(headings)], rows[len(headings) :]
    starts = [0 if row.id in tracker.collected else tracker.seen[row.id] for row in rows]
    outputs = [await unseen.fetch(engine, r.id, s) for r, s in zip(rows, starts, strict=True)]
    shares = unseen.share([output.need for output in outputs], room)
    parts = []
    for heading, output, share in zip(headings, outputs, shares, strict=True):
        text = (await unseen.fit(lines, output, share)).removesuffix("\n")
        parts.append(f"{heading}\n{text or ('(no new output)' if output.start else '(no output)')}")
    if held:
        ids = wording.clip(", ".join(str(row.id) for row in held), _LAST_LINE - 100)
        parts.append(f"There was no room for {len(held)} more; await them again: {ids}")
    return Draft(
        "\n\n".join(parts),
        failed=any(map(wording.failed, rows)),
        seen={output.worker: output.end for output in outputs},
        ended=[row.id for row in rows if isinstance(row.state, Done)],
    )


async def _heading(engine: EngineSession, row: WorkerRow, remark: str, alone: bool) -> str:
    if not isinstance(row.state, Done):
        with contextlib.suppress(BroodError):  # it has just been cancelled, or has ended badly
            sample = await engine.call("poll", id=row.id, limit=0)
            if isinstance(sample, Pending) and sample.lingering:
                remark = f"{remark} {wording.lingering(row.id, sample.lingering)}"
        if alone and not remark:
            remark = wording.goes_on(row)
    return f"{wording.status(row)} {remark.strip()}".rstrip()
