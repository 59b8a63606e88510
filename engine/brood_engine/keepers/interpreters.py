"""The engine's side of warm interpreters: which bodies can share one, and asking it for keepers."""

import asyncio
import contextlib
import functools
import marshal
import os
import socket
import time
from collections.abc import Callable, Hashable

from brood_common.text import printable
from brood_engine.core.model import ProcessEnv
from brood_engine.keepers.forks import Requests
from brood_engine.keepers.launch import Launch, interpreter_spec, without_secrets
from brood_engine.log import log
from brood_keeper import contract
from brood_keeper.contract import CommandSpec
from brood_keeper.platform.linux import parse_environ
from brood_protocol.bodies import PythonBody

_LONGEST_IMPORT = 30.0
_TRY_AGAIN_AFTER = 60.0
_RETIRE_AFTER = 60.0
_MOST_RUNNING = 8
_IN_USE = 5.0  # one that has served this lately does not make way for another
_MOST_REMEMBERED = 256
_BETWEEN_WARNINGS = 60.0
_ALL_IN_USE = (
    "some Python bodies start in fresh interpreters: all %d warm ones are in use. "
    "Bodies can share one only if their directory, `preload` and environment match"
)
# What the loader, libc, Python and the hooks of common packages read as an interpreter starts.
_READ_AT_START = (
    *(b"LD_", b"GLIBC_", b"MALLOC_", b"LANG", b"LC_", b"LOCPATH", b"TZ", b"HOME", b"PATH", b"PWD"),
    *(b"PYTHON", b"__PYVENV", b"PYENV", b"COV", b"SETUPTOOLS_"),
)


def _key(body: PythonBody, env: ProcessEnv) -> Hashable:
    """Equal for the bodies that one warm interpreter can serve."""
    # There is no telling which variables an import reads, least of all in C.
    variables = (without_secrets if body.preload else _read_at_start)(env.environ or b"")
    return body.python, (*(body.path or ()),), (*(body.preload or ()),), env.cwd, variables


@functools.lru_cache(32)
def _read_at_start(environ: bytes) -> Hashable:
    """Every name, and the values that matter at an interpreter's start."""
    entries = parse_environ(without_secrets(environ)).items()
    return frozenset((name, name.startswith(_READ_AT_START) and value) for name, value in entries)


class Interpreter(Requests):
    """Requests wait until it has imported its modules. Any that it cannot serve go to `zygote`."""

    def __init__(
        self, spec: CommandSpec, preload: list[str], zygote: Requests, ended: Callable[[], None]
    ) -> None:
        """Raises OSError."""
        super().__init__()
        self.last_used = time.monotonic()
        self.has_failed = False
        self.keepers = 0
        """How many it has been asked for."""
        self._preload, self._zygote, self._ended = preload, zygote, ended
        self._is_ready = False
        self._loop = asyncio.get_running_loop()
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with contextlib.ExitStack() as undo:
            undo.enter_context(ours).setblocking(False)
            undo.enter_context(theirs)
            ours.send(marshal.dumps({**spec}, 4))
            undo.pop_all()
        zygote.request(contract.INTERPRETER, theirs)
        self._control = ours
        self._loop.add_reader(ours.fileno(), self._read)
        late = f"its imports took more than {_LONGEST_IMPORT:g} s"
        self._timer = self._loop.call_later(_LONGEST_IMPORT, self._give_up, late)

    @property
    def is_open(self) -> bool:
        return self._control is not None

    @property
    def is_preloading(self) -> bool:
        return bool(self._preload) and self.is_open and not self._is_ready

    def withdraw(self, name: str) -> bool:
        """Pass this request on to the plain zygote. False if it no longer waits here."""
        for request in self._queue:
            if request[0] == name:
                self._queue.remove(request)
                self._zygote.request(*request)
                return True
        return False

    def close(self) -> None:
        """It exits once its keepers have, or at once if it is still importing."""
        if self._control:
            self._timer.cancel()
            self._loop.remove_reader(self._control.fileno())
            super().close()
            while self._queue:
                self._zygote.request(*self._queue.popleft())
            self._ended()

    def _send_requests(self) -> None:
        if self._is_ready:
            super()._send_requests()

    def _read(self) -> None:
        assert self._control
        try:
            answer = self._control.recv(4096)
        except BlockingIOError:
            return
        except ConnectionError:
            answer = b""
        if answer == contract.READY:
            self._is_ready, self.last_used = True, time.monotonic()
            self._timer.cancel()
            self._retire_if_idle()
            self._send_requests()
        elif self._is_ready:
            self.close()
        else:
            self._give_up(printable(os.fsdecode(answer)) or "it ended, or could not be started")

    def _retire_if_idle(self) -> None:
        if (left := self.last_used + _RETIRE_AFTER - time.monotonic()) > 0:
            self._timer = self._loop.call_later(left + 0.01, self._retire_if_idle)
        else:
            self.close()

    def _give_up(self, reason: str) -> None:
        what = f"that preload {', '.join(self._preload)} " if self._preload else ""
        log.warning("Python bodies %sstart in fresh interpreters: %s", what, reason)
        self.has_failed = True
        self.close()


class Interpreters:
    """All the warm interpreters of a pool. `ended` is told of each one's end."""

    def __init__(self, home: str, zygote: Requests, ended: Callable[[Interpreter], None]) -> None:
        self._home, self._zygote, self._ended = home, zygote, ended
        self._running: dict[Hashable, Interpreter] = {}
        self._not_before: dict[Hashable, float] = {}
        """For the keys that have been seen, when an interpreter may be started."""
        self._next_warning = 0.0

    def find(self, launch: Launch) -> Interpreter | None:
        """The one for this body, started if that is worthwhile. None: it needs a fresh one."""
        body = launch.body
        # Python and many modules note at their start what kind of files their streams are.
        if not isinstance(body, PythonBody) or launch.pty or launch.stdin:
            return None
        key, now = _key(body, launch.env), time.monotonic()
        if interpreter := self._running.get(key):
            interpreter.last_used = now
            return interpreter
        if key not in self._not_before and not body.preload:
            self._put_off(key, 0)  # one body alone starts sooner in a fresh interpreter
        elif now >= self._not_before.get(key, 0) and self._make_room(now):
            with contextlib.suppress(OSError):
                spec = interpreter_spec(self._home, body, launch.env)
                ended = functools.partial(self._forget, key)
                self._running[key] = Interpreter(spec, body.preload or [], self._zygote, ended)
        return self._running.get(key)

    def close(self) -> None:
        for interpreter in list(self._running.values()):
            interpreter.close()

    def _make_room(self, now: float) -> bool:
        if len(self._running) >= _MOST_RUNNING:
            oldest = min(self._running.values(), key=lambda each: each.last_used)
            if now > oldest.last_used + _IN_USE:
                oldest.close()
            elif now >= self._next_warning:
                self._next_warning = now + _BETWEEN_WARNINGS
                log.warning(_ALL_IN_USE, _MOST_RUNNING)
        return len(self._running) < _MOST_RUNNING

    def _put_off(self, key: Hashable, seconds: float) -> None:
        if len(self._not_before) >= _MOST_REMEMBERED:
            del self._not_before[next(iter(self._not_before))]
        self._not_before[key] = time.monotonic() + seconds

    def _forget(self, key: Hashable) -> None:
        interpreter = self._running.pop(key)
        if interpreter.has_failed:
            self._put_off(key, _TRY_AGAIN_AFTER)
        self._ended(interpreter)
