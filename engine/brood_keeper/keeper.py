"""A keeper: it serves one engine at a time, runs one job at a time, and outlives the engine."""

from __future__ import annotations

import _socket
import os
import select
import time

from brood_keeper import command, contract, streams
from brood_keeper.channel import Channel
from brood_keeper.job import NEVER, Job
from brood_keeper.platform import linux

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Protocol

    from brood_keeper.contract import CommandSpec, Request, Response, Spec
    from brood_keeper.platform.spawn import Redirect

    class Warm(Protocol):
        """The warm interpreter that a keeper is a fork of."""

        def is_current(self) -> bool: ...
        def prepare(self) -> None: ...
        def start(self, spec: CommandSpec, redirects: list[Redirect], /) -> int: ...


_LONGEST_SLEEP = 86400.0


class Keeper:
    """The zygote makes one, and each of its forks runs its own copy."""

    def __init__(
        self,
        state_dir: int,
        inherited: tuple[int, ...],
        title: linux.ProcessTitle,
        warm: Warm | None,
    ) -> None:
        """`state_dir` is the open working directory. `inherited` are the zygote's descriptors."""
        self._state_dir, self._title, self._warm = state_dir, title, warm
        self._inherited = inherited
        self._poller = select.poll()
        self._engine = Channel(self._poller)
        self._job: Job | None = None
        self._retired = False
        self._oom_score = linux.OomScore()

    def run(self, path: bytes, listener: _socket.socket) -> None:
        """`path` is relative to the state folder."""
        for descriptor in self._inherited:
            os.close(descriptor)
        linux.become_subreaper()
        self._title.take()
        self._path, self._listener = path.decode(), listener
        self._child_signals = linux.child_signals()
        self._poller.register(self._child_signals, select.POLLIN)
        self._poller.register(listener.fileno(), select.POLLIN)
        os.rename(self._path + contract.UNBORN, self._path + contract.LISTENING)
        while not self._retired:
            self.turn()
            if self._job and not (self._job.alive or self._retired):
                streams.prepare_pipes()
                if self._warm and not self._engine.unsent:
                    self._warm.prepare()

    def close(self) -> None:
        self._engine.close()
        self._oom_score.close()
        os.close(self._child_signals)
        self._listener.close()

    @property
    def is_busy(self) -> bool:
        return self._job is not None and self._job.alive

    def turn(self) -> None:
        job, engine = self._job, self._engine
        timeout = None
        if job and job.wake != NEVER:
            timeout = min(max(job.wake - time.monotonic(), 0), _LONGEST_SLEEP) * 1000
        called = False
        for descriptor, events in self._poller.poll(timeout):
            if descriptor == self._child_signals:
                os.read(descriptor, 128)
                if job:
                    job.reap()
            elif job and descriptor in job.streams.sources:
                job.on_output(descriptor, events)
            elif job and descriptor == job.streams.input:
                job.streams.push()
            elif descriptor == engine.socket or descriptor == self._listener.fileno():
                called = True
        # Last, since a message can close or open descriptors that the poll above has named.
        if called and engine.socket >= 0:
            self._serve()
        elif called:
            self._accept()
        if job := self._job:
            job.advance()
        if engine.socket < 0 and not self.is_busy:
            self._retired = self._write_record()

    def _accept(self) -> None:
        # Not listening meanwhile means that a new engine is greeted only after all that the old
        # one sent has been done.
        self._poller.unregister(self._listener.fileno())
        self._engine.open(self._listener._accept()[0])  # type: ignore[attr-defined]
        self._engine.send(self._hello())

    def _serve(self) -> None:
        if self._engine.unsent:
            self._engine.flush()
        for request in self._engine.receive():
            self._obey(request)
        if self._engine.socket < 0:
            self._poller.register(self._listener, select.POLLIN)

    def _obey(self, request: Request) -> None:
        job = self._job
        if request[0] == "start":
            self._start(request[1])
        elif request[0] == "retire":
            self._retired = True
        elif job is None:
            return
        elif request[0] == "stop":
            job.stop(request[1])
        elif request[0] == "notify":
            job.notify()
        elif request[0] == "limit":
            job.lower_limit(request[1], request[2])
        elif request[0] == "answer":
            job.streams.answer(request[1], request[2])
        elif request[0] == "resize":
            self._engine.send(("reply", request[1], job.resize(request[2], request[3])))
        elif request[0] == "write":
            job.streams.write(request[1], request[2], request[3])
            job.notify()  # an answer is likely, and whoever wrote is about to read it
        else:
            if request[0] == "look":
                job.look()
            elif request[0] == "signal":
                job.send_signal(request[2])
            self._engine.send(("reply", request[1], None))

    def _start(self, spec: Spec) -> None:
        if self._warm and not self._warm.is_current():
            self._warm = None
            self._engine.send(("outdated",))
        self._job = Job(spec, self._poller, self._engine, self._job)
        # The command inherits the score, so under memory pressure the kernel picks it before us.
        self._oom_score.set(self._oom_score.for_workers)
        self._job.start(spec, self._warm.start if self._warm else command.start)
        self._oom_score.set(self._oom_score.usual)
        os.umask(0o077)
        os.fchdir(self._state_dir)

    def _hello(self) -> Response:
        return ("hello", contract.VERSION, os.getpid(), self._job.snapshot() if self._job else None)

    def _write_record(self) -> bool:
        """Save the ending for the next engine. False if that fails, and the keeper must stay."""
        draft = self._path + contract.DRAFT
        try:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.write(contract.pack(self._hello()))
            os.rename(draft, self._path + contract.ENDED)
        except FileNotFoundError:
            pass  # the state folder is gone, so no engine will come
        except OSError:
            return False
        return True
