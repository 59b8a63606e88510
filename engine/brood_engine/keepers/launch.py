"""Turning a worker's plan into what a keeper needs: an argv, an environment and limits."""

import functools
import importlib.util
import marshal
import os
import shlex
import shutil
import sys
from typing import Any

from brood_common.home import AUTOSTARTED, KEEPER, SCOPE, scope_variables
from brood_engine.core import places
from brood_engine.core.model import Limits, Node, Place, Plan
from brood_engine.core.registry import Registry
from brood_engine.output.files import Outputs
from brood_engine.settings import is_setting
from brood_keeper.command import DEFAULT_PATH
from brood_keeper.platform.linux import given_environment, parse_environ
from brood_protocol.bodies import Body, PythonBody, ShellBody, to_bytes

_FILE_ENCODING = sys.getfilesystemencoding()
_NEVER_INHERITED = {
    name.encode()
    for name in ("BROOD_TOKEN", "BROOD_URL", "BROOD_SESSION", "BROOD_OWNER", SCOPE, KEEPER)
}
# An interpreter that lacks the `brood` package borrows the engine's, and nothing else beside it.
_RUN_PYTHON_BODY = (
    b"import sys; sys.path.append(sys.argv.pop()); import brood.body; sys.path.pop(); "
    b"brood.body.main()"
)
# The kernel's limit on one argument. A longer script, such as a large here-document, is read in.
_LONGEST_ARGUMENT = 128 << 10
_RUN_LONG_SCRIPT = b'eval "$(command -p cat <&3)" 3<&-'


class Orders:
    def __init__(self, home: str, limits: Limits, outputs: Outputs) -> None:
        self._home, self._limits, self._outputs = home, limits, outputs
        self._bin = os.fsencode(_install_command(home))
        bash = shutil.which("bash") or shutil.which("bash", path=os.fsdecode(DEFAULT_PATH))
        self._shell = os.fsencode(os.path.abspath(bash or "/bin/sh"))
        # A client that starts an engine hands it every BROOD_ variable, in case it is a setting.
        autostarted = os.path.exists(os.path.join(home, AUTOSTARTED))
        own = (
            name + b"=" + value
            for name, value in given_environment().items()
            if not (name.startswith(b"BROOD_") if autostarted else is_setting(os.fsdecode(name)))
        )
        os.umask(umask := os.umask(0o077))
        self.place = Place(os.readlink(b"/proc/self/cwd"), b"\0".join(own), umask)
        """The engine's own."""

    def start_order(self, registry: Registry, node: Node, offset: float) -> dict[str, Any]:
        """`offset` is the clock's: a keeper's deadline is on the kernel's monotonic clock."""
        session, plan = registry.rolls[node.session].session, node.plan or Plan()
        order = self.command(plan.body or "", places.place_of(registry, session, node, self.place))
        variables = order["variables"]
        ours = scope_variables(self._home, node.session, node.id)
        ours["BROOD_HOME"], ours[KEEPER] = self._home, f"{node.keeper}:{self._home}"
        for name, value in ours.items():
            variables[name.encode()] = value.encode(_FILE_ENCODING, "surrogateescape")
        if plan.pty and b"\0TERM=" not in b"\0" + order["environ"]:
            variables[b"TERM"] = b"xterm-256color"
        deadline = _earliest_deadline(registry, node)
        order.update(
            worker=node.id,
            folder=self._outputs.folder(node.id),
            stream_limit=self._limits.max_stream,
            merge=plan.merge,
            stdin=plan.stdin,
            pty=plan.pty,
            memory=plan.memory,
            grace=session.policy.grace,
            deadline=deadline and deadline - offset,
        )
        return order

    def command(self, body: Body, place: Place) -> dict[str, Any]:
        """The part of an order that `command.Command` reads."""
        program = payload = None
        if isinstance(body, list):
            argv = [to_bytes(argument) for argument in body]
        elif isinstance(body, PythonBody):
            python = to_bytes(body.python) if body.python else os.fsencode(sys.executable)
            argv, payload = [python, b"-P", b"-c", _RUN_PYTHON_BODY, _client_root()], _payload(body)
        else:
            assert isinstance(body, str | ShellBody)
            script = to_bytes(body if isinstance(body, str) else body.command)
            if len(script) >= _LONGEST_ARGUMENT:
                payload, script = script, _RUN_LONG_SCRIPT
            program, argv = self._shell, [os.path.basename(self._shell), b"-c", b"--", script]
        cwd = place.cwd or b"/"
        return {
            "program": program,
            "argv": argv,
            "payload": payload,
            "cwd": cwd,
            "environ": _environ(place.environ or b"", cwd, self._bin),
            "variables": {},
            "umask": place.umask,
        }


@functools.lru_cache(32)
def _environ(inherited: bytes, cwd: bytes, own_bin: bytes) -> bytes:
    """Without our secrets, with a true PWD, and with a PATH on which `brood` is found."""
    given = parse_environ(inherited)
    env = {name: value for name, value in given.items() if name not in _NEVER_INHERITED}
    if b"PWD" in env and os.path.realpath(env[b"PWD"]) != os.path.realpath(cwd):
        env[b"PWD"] = os.path.normpath(cwd)
    path = env.get(b"PATH", DEFAULT_PATH)
    if not any(f[:1] == b"/" and os.access(f + b"/brood", os.X_OK) for f in path.split(b":")):
        env[b"PATH"] = path + b":" + own_bin
    return b"\0".join(name + b"=" + value for name, value in env.items())


def _earliest_deadline(registry: Registry, node: Node) -> float | None:
    """A worker born in a clean-up trap is not bound by the deadline that sprang the trap."""
    earliest = None
    above: Node | None = node
    while above and above.verdict is None:
        if above.deadline is not None and (earliest is None or above.deadline < earliest):
            earliest = above.deadline
        above = registry.owner_of(above)
    return earliest


def _payload(body: PythonBody) -> bytes:
    call = {
        "function": body.function,
        "pickle": body.pickle,
        "args": body.args or [],
        "kwargs": body.kwargs or {},
        "path": [to_bytes(entry) for entry in body.path or ()],
    }
    return marshal.dumps(call, 4)


@functools.cache
def _client_root() -> bytes:
    spec = importlib.util.find_spec("brood")
    return os.fsencode(
        os.path.dirname(os.path.dirname(spec.origin)) if spec and spec.origin else ""
    )


def _install_command(home: str) -> str:
    """A folder that holds only `brood`, for workers whose PATH lacks it."""
    folder = os.path.join(home, "bin")
    script = os.fsencode(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -P -m brood "$@"\n')
    os.makedirs(folder, 0o700, exist_ok=True)
    path = os.path.join(folder, "brood")
    with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o700), "r+b") as file:
        if file.read() != script:
            file.seek(0)
            file.write(script)
            file.truncate()
    return folder
