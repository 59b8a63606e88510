"""A small, complete harness. docs/harness.md walks through it.

    python harness.py STATE_FILE COMMAND...    run these commands, as a model would ask for them
    python harness.py STATE_FILE               go on from where the last run was stopped or killed

A command that outlasts HARNESS_PATIENCE seconds (default 3) goes on in the background, and the
harness wakes once when it ends. What a model would be told goes into the state's transcript.
"""

import json
import os
import sys
import uuid
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import brood
from brood_protocol.data import Result
from brood_protocol.endings import describe
from brood_protocol.events import DoneEvent

PATIENCE = float(os.environ.get("HARNESS_PATIENCE", 3))
FOR_A_MODEL = {"limit": 16_000, "encoding": "clean"}


@dataclass
class State:
    """All that the harness knows. It is saved whole, so each step has happened or has not."""

    session: str = field(default_factory=lambda: f"harness-{uuid.uuid4().hex}")
    todo: list[dict[str, str]] = field(default_factory=list)
    background: list[int] = field(default_factory=list)
    after: int = 0
    transcript: list[str] = field(default_factory=list)


class Harness:
    def __init__(self, path: Path, commands: list[str]) -> None:
        self.path = path
        self.state = State(**json.loads(path.read_text())) if path.exists() else State()
        # Each key is saved before it is used, so no crash can start a command twice.
        self.state.todo += [{"body": command, "key": uuid.uuid4().hex} for command in commands]
        self.save()
        self.session = brood.session(self.state.session)

    def work(self) -> None:
        with self.session:
            while self.state.todo:
                self.run_next()
            while self.state.background:
                self.sleep_until_woken()
            self.session.close()

    def run_next(self) -> None:
        call = self.state.todo.pop(0)
        try:
            self.tell(self.collect("run", **call, merge=True, timeout=PATIENCE))
        except brood.Timeout as timeout:
            worker = timeout.data["sample"].id
            self.state.background.append(worker)
            self.tell(f"worker {worker} goes on in the background")

    def sleep_until_woken(self) -> None:
        page = self.session.call("events", after=self.state.after, timeout=3600)
        for event in page.events:
            # Our list decides, not `wake`, which is false if we claimed it and were then killed.
            if isinstance(event, DoneEvent) and event.id in self.state.background:
                report = self.collect("await", id=event.id, key=f"result-{event.id}")
                self.state.background.remove(event.id)
                self.tell(f"woken: {report}")
        self.state.after = page.next
        self.save()

    def collect(self, method: str, **params: Any) -> str:
        """A worker's failure is an error of the call, but to a model it is one more result."""
        try:
            return report_on(self.session.call(method, **params, **FOR_A_MODEL))
        except brood.WorkerFailed as failure:
            return report_on(failure.data["result"])
        except (brood.Claimed, brood.Expired) as gone:  # somebody took it, or we came too late
            return f"there is no result: {gone}"

    def tell(self, message: str) -> None:
        """A real harness would give its model a turn here."""
        self.state.transcript.append(message)
        self.save()
        print(message, flush=True)

    def save(self) -> None:
        draft = Path(f"{self.path}.draft")
        draft.write_text(json.dumps(asdict(self.state), indent=2))
        draft.replace(self.path)


def report_on(result: Result) -> str:
    output = result.stdout
    gap = f"\n[{output.omitted} bytes left out]\n" if output.omitted else ""
    ending = describe(result.id, result.title, result.outcome)
    return f"{ending}\n{output.data}{gap}{output.tail}".rstrip()


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    Harness(Path(sys.argv[1]), sys.argv[2:]).work()
