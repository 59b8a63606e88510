"""A keeper: it serves one engine at a time, runs one job at a time, and outlives the engine."""

from __future__ import annotations

import _socket
import os
import select
import time

from brood_keeper import contract, streams
from brood_keeper.job import NEVER, Job
from brood_keeper.platform import tree

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from brood_keeper.contract import Message, Spec

_LONGEST_SLEEP = 86400.0
_OWN_OOM_SCORE = tree.read_proc(os.getpid(), "oom_score_adj")
_WORKER_OOM_SCORE = b"%d" % min(1000, max(int(_OWN_OOM_SCORE), 0) + 500)


class Keeper:
    def __init__(self, path: str, listener: _socket.socket, child_signals: int) -> None:
        self._path, self._listener, self._child_signals = path, listener, child_signals
        self._poller = select.poll()
        self._engine = -1
        self._received = bytearray()
        self._job: Job | None = None
        self._retired = False
        self._oom_score = os.open("/proc/self/oom_score_adj", os.O_WRONLY)
        self._poller.register(child_signals, select.POLLIN)
        self._poller.register(listener.fileno(), select.POLLIN)
        os.rename(path + contract.UNBORN, path + contract.LISTENING)

    def run(self) -> None:
        while not self._retired:
            self.turn()
            if self._job and not (self._job.alive or self._retired):
                streams.prepare_pipes()

    def close(self) -> None:
        os.close(self._engine)
        os.close(self._oom_score)
        self._listener.close()

    @property
    def is_busy(self) -> bool:
        return self._job is not None and self._job.alive

    def turn(self) -> None:
        job = self._job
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
            elif descriptor == self._engine or descriptor == self._listener.fileno():
                called = True
        # Last, since a message can close or open descriptors that the poll above has named.
        if called and self._engine >= 0:
            self._receive()
        elif called:
            self._accept()
        if job := self._job:
            job.advance()
        if self._engine < 0 and not self.is_busy:
            self._retired = self._leave_record()

    def _accept(self) -> None:
        # Not listening meanwhile means that a new engine is greeted only after all that the old
        # one sent has been done.
        self._engine, _ = self._listener._accept()  # type: ignore[attr-defined]
        self._poller.unregister(self._listener.fileno())
        self._poller.register(self._engine, select.POLLIN)
        self._send(self._hello())

    def _receive(self) -> None:
        try:
            data = os.read(self._engine, 65536)
        except ConnectionError:
            data = b""
        self._received += data
        for message in contract.unpack(self._received):
            self._obey(*message)
        if not data:
            self._poller.unregister(self._engine)
            self._poller.register(self._listener, select.POLLIN)
            os.close(self._engine)
            self._engine = -1
            self._received.clear()

    def _obey(self, verb: str, *arguments: Any) -> None:
        job = self._job
        if verb == "start":
            self._start(*arguments)
        elif verb == "retire":
            self._retired = True
        elif job is None:
            return
        elif verb == "stop":
            job.stop(*arguments)
        elif verb == "notify":
            job.notify()
        elif verb == "write":
            job.streams.write(*arguments)
            job.notify()  # an answer is likely, and whoever wrote is about to read it
        else:
            if verb == "look":
                job.look()
            elif verb == "signal":
                job.send_signal(arguments[1])
            elif verb == "resize" and job.streams.terminal >= 0:
                job.streams.resize(*arguments[1:])
            self._send(("reply", arguments[0], None))

    def _start(self, spec: Spec) -> None:
        self._job = Job(spec, self._poller, self._send)
        # The command inherits the score, so under memory pressure the kernel picks it before us.
        self._set_oom_score(_WORKER_OOM_SCORE)
        self._job.start(spec)
        self._set_oom_score(_OWN_OOM_SCORE)

    def _set_oom_score(self, score: bytes) -> None:
        try:
            os.write(self._oom_score, score)
        except PermissionError:
            pass  # some sandboxes forbid it, and the worker should run all the same

    def _send(self, message: Message) -> None:
        if self._engine >= 0:
            try:
                os.write(self._engine, contract.pack(message))
            except ConnectionError:
                pass  # the next engine gets the whole state in the greeting

    def _hello(self) -> Message:
        return ("hello", contract.VERSION, os.getpid(), self._job and self._job.snapshot())

    def _leave_record(self) -> bool:
        """Write down the ending for the next engine. False if it must be told in person."""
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
