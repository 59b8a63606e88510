"""The state folder, its lock and the listeners: what an engine holds before it does anything else.

The folder becomes the working directory, and its files are named by relative paths. So the engine
never touches another folder that has come to have the same path.

The lock and the listeners pass through a restart as open descriptors, so no rival can take the lock
and no client is turned away meanwhile.
"""

import contextlib
import errno
import fcntl
import os
import resource
import secrets
import signal
import socket
import stat
import time

from brood_common import process_limits
from brood_common.home import AUTOSTARTED, LOG, SOCKET, TOKEN, boot_id, pid_namespace
from brood_common.process_limits import ENGINE_INFO
from brood_engine.settings import CannotServe, Settings

HANDOVER = "BROOD_HANDOVER"
JOURNAL = "journal.db"
BACKLOG = 4096
MAKE_WAY = signal.SIGUSR1
"""From an engine with higher limits: exit, and leave the workers running."""
HANDLED_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, MAKE_WAY)

_LOCK = "engine.lock"
_HARMLESS = {"lost+found", SOCKET, LOG, ENGINE_INFO}
_LONGEST_PATH = 480  # SQLite allows 512 bytes, with the longest name of the journal's files
_REPLACE_TIMEOUT = 20.0
_TIME_TO_SIGN = 1.0
_ADVICE = {
    errno.ENOSPC: "free some space on its disk",
    errno.EDQUOT: "free some space on its disk",
    errno.EMFILE: "raise ulimit -n",
    errno.ENFILE: "close some programs",
    errno.ENOMEM: "free some memory, or raise ulimit -v",
    errno.EAGAIN: "end some processes, or raise ulimit -u",
    errno.EPERM: "if this is a sandbox, start the engine outside it with: brood serve",
}


class AlreadyRunning(CannotServe):
    pass


def cannot_use(home: str, error: OSError) -> CannotServe:
    advice = _ADVICE.get(error.errno or 0, "set BROOD_HOME to a local folder that you can write")
    return CannotServe(f"cannot use {home} ({error}); {advice}")


class StateDir:
    def __init__(self, given: Settings) -> None:
        self.home = given.home
        self.descriptor_limit, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        """The soft limit that the engine was given, and that keepers get."""
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        handover = [int(number) for number in os.environ.pop(HANDOVER, "").split()]
        self.restarted = bool(handover)
        if not (handover or given.after_crash):
            _make_folder(self.home)
        os.chdir(self.home)
        self._folder = os.open(".", os.O_RDONLY)
        self._lock = handover[0] if handover else os.open(_LOCK, os.O_RDWR | os.O_CREAT, 0o600)
        os.set_inheritable(self._lock, False)
        if not self._try_lock() and not handover:
            self._wait_for_lock(given.replace)
        if given.after_crash and not (handover or os.path.exists(AUTOSTARTED)):
            raise AlreadyRunning("another engine took over, and has been stopped")

        # A deliberate stop deletes this file, so these are of an engine that was meant to go on.
        _, namespace, _, _, saved = _last_engine()
        continues = given.background and namespace == pid_namespace()
        self.settings = given.restored(saved) if continues else given
        if handover:
            self.listeners = [*map(_reopen, handover[1:])]
        else:
            _delete(ENGINE_INFO)  # if its settings cannot be served, the next client's may be
            tcp = [_listen_on_tcp(*self.settings.listen)] if self.settings.listen else []
            self.listeners = [_listen_on_socket(), *tcp]
            _delete(AUTOSTARTED)
        if given.background:
            os.close(os.open(AUTOSTARTED, os.O_WRONLY | os.O_CREAT, 0o600))
        self.token = _load_token(keep=continues)

    @property
    def url(self) -> str | None:
        if not (address := self._tcp_address()):
            return None
        host, port = address
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def sign(self) -> None:
        """Write down who holds the lock. A full disk must not keep the engine from starting."""
        ceiling = process_limits.ceiling(process_limits.current())
        lines = [
            str(os.getpid()),
            pid_namespace(),
            socket.gethostname(),
            " ".join(map(str, ceiling)) if self.settings.background else "",
            self.settings._replace(listen=self._tcp_address()).saved(),
        ]
        with contextlib.suppress(OSError):
            os.pwrite(self._lock, b"%-10d\n" % os.getpid(), 0)
            with open(os.open(ENGINE_INFO, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.write(os.fsencode("\n".join(lines)))
                file.truncate()

    def listen_again(self) -> socket.socket:
        """After the socket's file was deleted."""
        old, self.listeners[0] = self.listeners[0], _listen_on_socket()
        old.close()
        return self.listeners[0]

    def stop_listening(self) -> None:
        for listener in self.listeners:
            listener.close()

    def vacate(self) -> None:
        """From here on clients find no engine, and nothing replaces this one."""
        for name in (AUTOSTARTED, ENGINE_INFO, SOCKET):
            with contextlib.suppress(OSError):
                os.unlink(name)
        self.stop_listening()

    def hand_over(self) -> str:
        """The value of HANDOVER for the program that this process is about to exec."""
        held = [self._lock, *(listener.fileno() for listener in self.listeners)]
        for descriptor in held:
            os.set_inheritable(descriptor, True)
        return " ".join(map(str, held))

    def _tcp_address(self) -> tuple[str, int] | None:
        return self.listeners[1].getsockname()[:2] if self.listeners[1:] else None

    def _try_lock(self) -> bool:
        """The folder is locked too, in case the lock's file is deleted under a running engine."""
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            try:
                fcntl.flock(self._folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                return not isinstance(error, BlockingIOError)  # NFS cannot lock a folder
        except BlockingIOError:
            return False
        return True

    def _wait_for_lock(self, replace: bool) -> None:
        began, asked = time.monotonic(), None
        while not self._try_lock():
            waited, (pid, namespace, host, _, _) = time.monotonic() - began, _last_engine()
            if namespace and not namespace.startswith(boot_id()):
                if waited > _TIME_TO_SIGN:  # until then, it may be from before a reboot
                    raise CannotServe(
                        f"an engine on another machine ({host}) is using {self.home}; "
                        "set BROOD_HOME to a folder on a local disk"
                    )
            elif not (replace and process_limits.is_too_limited(".", process_limits.current())):
                pid = os.pread(self._lock, 16, 0).decode(errors="replace").strip()
                raise AlreadyRunning(
                    f"an engine is already running in {self.home} (pid {pid or 'unknown'}); "
                    "use it, stop it with: brood stop, or set another BROOD_HOME"
                )
            elif waited > _REPLACE_TIMEOUT:
                raise CannotServe(
                    f"the running engine (pid {pid}) has lower limits than this process, and does "
                    f"not make way; end it with: kill -9 {pid} (its workers go on)"
                )
            elif pid != asked:
                with contextlib.suppress(OSError):
                    if os.path.samefile(f"/proc/{pid}/cwd", "."):  # or the pid has been reused
                        os.kill(int(asked := pid), MAKE_WAY)
            time.sleep(0.002)


def _make_folder(home: str) -> None:
    """Refuses, and changes nothing, unless the folder is new, empty or Brood's."""
    length = len(os.fsencode(os.path.realpath(home)))
    if length > _LONGEST_PATH and not _has_journal(home):
        raise CannotServe(
            f"the state folder's path has {length} bytes, and at most {_LONGEST_PATH} fit; "
            "set BROOD_HOME to a shorter one"
        )
    os.makedirs(home, 0o700, exist_ok=True)
    status, entries = os.stat(home), set(os.listdir(home)) - _HARMLESS
    if status.st_uid != os.geteuid() or status.st_mode & stat.S_ISVTX:
        problem = "is shared or belongs to another user"
    elif entries and not (os.path.exists(f"{home}/{_LOCK}") or _has_journal(home)):
        problem = f"has files that are not Brood's, such as {min(entries)!r}"
    else:
        os.chmod(home, 0o700)
        return
    raise CannotServe(f"{home} {problem}; set BROOD_HOME to a new folder, such as {home}/brood")


def _has_journal(home: str) -> bool:
    with contextlib.suppress(OSError), open(f"{home}/{JOURNAL}", "rb") as file:
        return file.read(72)[68:] == b"BROD"  # the application id in SQLite's header
    return False


def _last_engine() -> list[str]:
    with contextlib.suppress(FileNotFoundError), open(ENGINE_INFO, "rb") as file:
        if len(lines := os.fsdecode(file.read()).split("\n")) == 5:
            return lines
    return [""] * 5


def _delete(name: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(name)


def _load_token(keep: bool) -> str:
    with open(os.open(TOKEN, os.O_RDWR | os.O_CREAT, 0o600), "r+") as file:
        os.fchmod(file.fileno(), 0o600)
        stored, given = file.read().strip(), os.environ.get("BROOD_TOKEN", "").strip()
        token = (stored if keep else "") or given or stored or secrets.token_hex(32)
        if token != stored:
            file.seek(0)
            file.truncate()
            file.write(token)
    return token


def _reopen(descriptor: int) -> socket.socket:
    os.set_inheritable(descriptor, False)
    return socket.socket(fileno=descriptor)


def _listen_on_socket() -> socket.socket:
    _delete(SOCKET)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(SOCKET)
    os.chmod(SOCKET, 0o600)
    listener.listen(BACKLOG)
    return listener


def _listen_on_tcp(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        raise CannotServe(
            f"cannot listen on {host}:{port} ({error.strerror}); give --listen another address"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
