"""One worker's life in its keeper, from the start of the command to the death of the last process.

The keeper is a subreaper, so `wait4` failing with ECHILD means exactly that the tree is dead. While
it is not, the command's exit leads to one of four ends:

- Something still holds a stream. It is part of the body: waited for after success. After failure
  it is waited for while it writes or computes, up to a bound, and is then stopped as `cut_off`.
- The same, with `linger`. It is waited for while it writes or computes, up to that bound, whatever
  the status. Then the body ends, the holder is reported as `left`, and its output is still stored.
- The streams are closed. What is alive a moment later was meant to stay, and is reported as `left`.
- The tree was told to stop. The body ends when all is dead, or when SIGKILL has plainly failed.
"""

from __future__ import annotations

import os
import select
import time

from brood_keeper import command
from brood_keeper.contract import LARGEST_DUMP
from brood_keeper.platform import terminal, tree
from brood_keeper.platform.linux import signal
from brood_keeper.streams import Streams

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from brood_keeper.channel import Channel
    from brood_keeper.contract import Cause, CommandSpec, ReportFields, Spec, Stream
    from brood_keeper.platform.spawn import Redirect

NEVER = float("inf")

_IDLE = 0.25  # how long the holders of a stream may do nothing, if they are not simply waited for
_SAMPLE = 0.05
_LONGEST_FLUSH = 10.0
_MEANT_TO_STAY = 0.05
_GIVE_UP = 5.0
_RECOUNT = 0.25
_BRIEF = 0.02  # a worker that ends sooner costs one message, and no file for a little output
_FASTEST_GROWTH = 4 << 30  # bytes a second; sets how often a memory limit is checked
_LARGEST_REPLY = 17 << 20
_MOST_NAMED = 256


class Job:
    # Defaults. An object with 30 attributes of its own makes a keeper much larger.
    _sample_at = _active = 0.0
    _activity: object = None
    """What the processes had done at `_active`, when they were last seen to do anything."""
    _queries_reported = 0
    _unmeasured = False
    _cpu = 0.0

    def __init__(
        self, spec: Spec, poller: select.poll, engine: Channel, earlier: Job | None
    ) -> None:
        """`earlier` is the keeper's last job."""
        earlier_cpu = earlier.report["earlier_cpu"] + earlier._cpu if earlier else 0.0
        self.report: ReportFields = {"worker": spec["worker"], "earlier_cpu": earlier_cpu}
        self.streams = Streams(spec, poller, engine.send)
        self.alive = False
        """Whether any process of the tree is."""
        self.wake = NEVER
        """When `advance` is next due, if nothing happens before."""
        self._engine = engine
        self._grace: float = spec["grace"]
        self._memory: int | None = spec["memory"]
        self._deadline: float = spec["deadline"] or NEVER
        self._linger = spec.get("linger")
        self._in_shell = spec.get("shell", False)
        self._leader = 0
        """The command's pid, until it is reaped."""
        self._payload = -1
        self._payload_size = 0
        self._max_rss = 0
        self._exited = self._closed = NEVER
        self._kill_at = self._measure_at = self._report_at = self._recount_at = NEVER
        self._report_bytes, self._unreported = spec["report_bytes"], 0
        self._notify = False
        self._must_report: bool = spec["announce"]

    def start(self, spec: Spec, start: Callable[[CommandSpec, list[Redirect]], int]) -> None:
        try:
            redirects = self.streams.open(spec)
            if self._in_shell:
                self._payload, self._payload_size = command.attach_script(spec["command"])
            elif (payload := spec["command"]["payload"]) is not None:
                self._payload = command.attach_payload(payload, redirects)
                self._payload_size = len(payload)
            self._leader = self.report["pid"] = start(spec["command"], redirects)
        except command.CannotStart as error:
            self.report["unstartable"] = error.args
            if self._in_shell and (nearest := command.nearest_directory(spec["command"]["cwd"])):
                self.report["nearest"] = nearest
        except OSError as error:
            self.report["unstartable"] = (126, f"cannot open its streams: {error.strerror}")
        self.streams.close_command_input()
        self.alive = self._leader > 0
        now = self.report["spoke"] = time.monotonic()
        self._report_at = NEVER if self._must_report else now + _BRIEF
        if self._memory:
            self._measure_at = now

    def on_output(self, source: int, events: int) -> None:
        if not events & select.POLLIN:
            self.streams.end(source)
        else:
            self._wrote(self.streams.pull(source))

    def reap(self) -> None:
        while self.alive:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                self.alive = False
                return
            if not pid:
                return
            self._cpu += usage.ru_utime + usage.ru_stime
            self._max_rss = max(self._max_rss, usage.ru_maxrss * 1024)
            if self._unmeasured and self._max_rss > (self._memory or NEVER):
                self.stop(0, "out_of_memory")  # the peak of a hidden process is known only now
            if pid == self._leader:
                self._command_exited(os.waitstatus_to_exitcode(status))
            elif "left" in self.report:
                self._must_report = True

    def stop(self, grace: float, cause: Cause = "stopped") -> None:
        if self._kill_at != NEVER or not self.alive:
            return
        if not self.report.get("status") and "ended" not in self.report:
            self.report["cause"] = cause
            self._failed()
        self._kill_at = time.monotonic() + grace
        groups = self._groups()
        tree.signal_groups(groups, signal.SIGTERM, signal.SIGCONT)
        # A process that changed its group during the first walk would wait out the grace.
        tree.signal_groups(self._groups() - groups, signal.SIGTERM, signal.SIGCONT)

    def send_signal(self, number: int) -> None:
        master = self.streams.terminal
        if master < 0 or not terminal.signal_foreground(master, self.report.get("pid", 0), number):
            tree.signal_groups({self._leader} if self._leader else self._groups(), number)

    def resize(self, rows: int, cols: int) -> int:
        """Gives the size of what was written for the old size."""
        self._wrote(self.streams.drain())
        if self.streams.terminal >= 0:
            terminal.resize(self.streams.terminal, self.report.get("pid", 0), rows, cols)
        return self.streams.stdout.size

    def notify(self) -> None:
        self._notify = True

    def lower_limit(self, stream: Stream, limit: int) -> None:
        if not self._is_output_final():  # from then on the files are the engine's
            (self.streams.stdout if stream == "stdout" else self.streams.stderr).lower_limit(limit)
        self._must_report = True

    def look(self) -> None:
        self._wrote(self.streams.drain())
        self._engine.send(("report", self.snapshot()))

    def snapshot(self) -> ReportFields:
        report = self.report
        report["stdout"] = self.streams.stdout.state()
        report["stderr"] = self.streams.stderr.state()
        if queries := self.streams.queries:
            report["queries"], self._queries_reported = queries.waiting, queries.count
        if "ended" in report:
            report["left"] = self._name_processes() if self.alive else []
            report["alive"] = self.alive
            # No signal tells of the death of a process that is not our own child.
            has_several = len(report["left"]) > 1
            self._recount_at = time.monotonic() + _RECOUNT if has_several else NEVER
        elif "status" in report:
            report["lingering"] = self._name_processes()
        self._unreported, self._notify, self._must_report = 0, False, False
        return report

    def advance(self) -> None:
        """Do whatever has fallen due, and tell the engine if it needs to know."""
        now = time.monotonic()
        self.wake = NEVER
        if self.alive and self._kill_at == NEVER and "ended" not in self.report:
            self._watch(now)
        if self.alive and self._due(self._kill_at, now):
            tree.signal_groups(self._groups(), signal.SIGKILL)
            if self._grace and self.report.get("cause") in ("stopped", "timed_out"):
                self.report["killed"] = True
            if "stuck" not in self.report and now < self._kill_at + _GIVE_UP:
                self.wake = now + _BRIEF
            elif "stuck" not in self.report:
                self.report["stuck"] = self._must_report = True
                self._end_body(now)
        if self.report.get("holds_streams") and not (self.alive and self.streams.sources):
            self.streams.finish()
            self.report["holds_streams"], self._must_report = False, True
        if self.streams.queries and self.streams.queries.count > self._queries_reported:
            self._must_report = True
        if not self.alive:
            self._must_report = self._must_report or self.report.get("alive", True)
            self._end_body(now)
        elif self._due(self._report_at, now):
            self._report_at = NEVER
            self.streams.stdout.spill()
            self.streams.stderr.spill()
            self._must_report = True
        if now >= self._recount_at:
            self._recount_at = now + _RECOUNT
            self._must_report |= self._name_processes() != self.report["left"]
        enough = 1 if self._notify else self._report_bytes
        # While the engine is not reading, one later report stands for all that would pile up.
        if (self._must_report or self._unreported >= enough) and not self._engine.unsent:
            self._engine.send(("report", self.snapshot()))
        self.wake = min(self.wake, self._recount_at)
        if self._is_output_final():  # after the report, which somebody is waiting for
            self._close()

    def _is_output_final(self) -> bool:
        return "ended" in self.report and not self.report.get("holds_streams")

    def _close(self) -> None:
        self.streams.close()
        if self._payload >= 0:
            os.close(self._payload)
            self._payload = -1

    def _watch(self, now: float) -> None:
        """The rules for a body that runs and has not been told to stop."""
        if self._due(self._deadline, now):
            self.stop(self._grace, "timed_out")
        elif self._due(self._measure_at, now) and self._is_too_large(now):
            self.stop(0, "out_of_memory")
        elif self._leader:
            return
        elif self.streams.terminal >= 0:
            self._hang_up()
            self._watch(now)
        elif not self.streams.sources:
            self._closed = min(self._closed, now)
            if self._due(self._closed + _MEANT_TO_STAY, now):
                self._end_body(now)
        else:
            self.streams.close_command_outputs()
            if self._linger is not None:
                # A holder that has only just been forked may be about to close its copies.
                if self._has_flushed(now, max(self._linger, _MEANT_TO_STAY)):
                    self.report["holds_streams"] = True
                    self._end_body(now)
            elif self.report["status"] and self._has_flushed(now, _LONGEST_FLUSH):
                self.report["cut_off"] = self._name_processes()
                self.stop(self._grace)

    def _has_flushed(self, now: float, longest: float) -> bool:
        """Whether the tree of a command that has exited is idle, or has had its time."""
        if self._due(self._exited + longest, now):
            return True
        if not self._due(self._sample_at, now):
            return False
        members = tree.descendants(os.getpid())
        activity = self.report["spoke"], [(process.pid, process.cpu) for process in members]
        if activity != self._activity or any(p.runnable or p.hidden for p in members):
            self._activity, self._active = activity, now
        self._sample_at = now + max(_SAMPLE, 5 * (time.monotonic() - now))
        self._due(self._sample_at, now)
        return now >= self._active + _IDLE

    def _due(self, when: float, now: float) -> bool:
        if now < when < self.wake:
            self.wake = when
        return when <= now

    def _is_too_large(self, now: float) -> bool:
        members = tree.descendants(os.getpid())
        limit, used = self._memory or 0, sum(process.rss or 0 for process in members)
        self._unmeasured |= any(process.hidden for process in members)
        if used > limit:  # the cheap sum counts a shared page once for each process
            used = sum(map(tree.proportional_memory, members))
        cost = time.monotonic() - now
        self._measure_at = now + max(0.01, 5 * cost, min(0.25, (limit - used) / _FASTEST_GROWTH))
        self._due(self._measure_at, now)
        return used > limit

    def _wrote(self, count: int) -> None:
        if not count:
            return
        now = self.report["spoke"] = time.monotonic()
        self._unreported += count
        # Reporting now and then keeps the engine's count of the disk true.
        if self._report_at == NEVER:
            self._report_at = now + (_BRIEF if self._holds_output() else 1.0)

    def _holds_output(self) -> bool:
        return bool(self.streams.stdout.inline or self.streams.stderr.inline)

    def _command_exited(self, status: int) -> None:
        self._leader = 0
        self._exited = time.monotonic()
        self.report["status"] = status
        if self._payload >= 0:
            most = LARGEST_DUMP + 1 if self._in_shell else _LARGEST_REPLY
            size = min(os.fstat(self._payload).st_size - self._payload_size, most)
            self.report["reply"] = os.pread(self._payload, max(size, 0), self._payload_size)
        if status:
            self._failed()
        elif self._in_shell:  # its changes count from now, whatever holds its streams
            self._must_report = True

    def _failed(self) -> None:
        """The ending is known before the body is over, and its children need not wait for that."""
        self.report.setdefault("failed", time.monotonic())
        self._must_report = self._must_report or self.report.get("cause") != "stopped"

    def _hang_up(self) -> None:
        self.streams.finish()
        self.streams.close()
        groups = set(terminal.groups_in(self.report["pid"]))
        tree.signal_groups(groups, signal.SIGHUP, signal.SIGCONT)

    def _end_body(self, now: float) -> None:
        if "ended" in self.report:
            return
        self.streams.finish()
        self.report.pop("lingering", None)
        self.report["ended"], self.report["usage"] = now, (self._cpu, self._max_rss)
        self._report_at = NEVER
        self._must_report = True

    def _groups(self) -> set[int]:
        groups = {process.group for process in tree.descendants(os.getpid())}
        return groups | {self._leader} if self._leader else groups

    def _name_processes(self) -> list[tuple[int, str]]:
        return tree.describe(tree.descendants(os.getpid())[:_MOST_NAMED])
