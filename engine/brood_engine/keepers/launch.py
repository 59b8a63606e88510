"""What the engine asks to have run, and the spec that a keeper on this machine gets for it."""

import functools
import importlib.util
import marshal
import os
import shlex
import shutil
import sys

from msgspec import Struct

from brood_common.home import AUTOSTARTED, KEEPER, SCOPE, scope_variables
from brood_engine import inherited
from brood_engine.core.model import ProcessEnv
from brood_engine.core.shells import ShellStart
from brood_engine.keepers.forks import KEEPER_ROOT
from brood_engine.settings import is_setting
from brood_engine.shell import script as shell_script
from brood_keeper.command import DEFAULT_PATH
from brood_keeper.contract import CommandSpec, Spec
from brood_keeper.platform.linux import given_environment
from brood_protocol.bodies import Body, PythonBody, ShellBody, to_bytes
from brood_protocol.errors import Conflict

_BIN = "bin"
_INTERPRETER_VARIABLES = ("LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPATH")
_FILE_ENCODING = sys.getfilesystemencoding()
_NEVER_INHERITED = {
    name.encode()
    for name in ("BROOD_TOKEN", "BROOD_URL", "BROOD_SESSION", "BROOD_OWNER", SCOPE, KEEPER)
}
# An interpreter that lacks the `brood` package borrows the engine's, and nothing else beside it.
_IMPORT_RUNNER = (
    b"import sys; sys.path.append(sys.argv.pop(1)); import brood.body; sys.path.pop(); "
)
_RUN_PYTHON_BODY = _IMPORT_RUNNER + b"brood.body.main()"
# `brood_keeper` must be the engine's, even where the interpreter has another.
_RUN_WARM_INTERPRETER = _IMPORT_RUNNER + (
    b"usual = {*sys.modules}; sys.path.insert(0, sys.argv.pop(1)); import brood_keeper; "
    b"del sys.path[0]; from brood_keeper.warm.interpreter import main; main(brood.body, usual)"
)
_LONGEST_KEEPER_NAME = 64
# The kernel's limit on one argument. A longer script, such as a large here-document, is read in.
_LONGEST_ARGUMENT = 128 << 10
_RUN_LONG_SCRIPT = b'eval "$(command -p cat <&3)" 3<&-'


class Launch(Struct, frozen=True, kw_only=True):
    """A worker to be run, in terms that hold on any machine."""

    worker: int
    session: str
    body: Body
    env: ProcessEnv
    """Whole: nothing is left to inherit."""
    merge: bool = False
    stdin: bool = False
    pty: tuple[int, int] | None = None
    memory: int | None = None
    resources: dict[str, float] | None = None
    grace: float
    deadline: float | None = None
    """On this machine's monotonic clock."""
    time_limit: float | None = None
    """For the cluster, where it counts from when the worker gets a node."""
    stream_limit: int
    report_bytes: int = 64 << 20
    """The keeper reports each time that it has stored this many more bytes."""
    announce: bool = False
    """Report as soon as the command has started."""
    shell: ShellStart | None = None
    linger: float | None = None


def engine_env(home: str) -> ProcessEnv:
    """What a worker inherits if neither its caller nor its session says otherwise."""
    # A client that starts an engine hands it every BROOD_ variable, in case it is a setting.
    autostarted = os.path.exists(os.path.join(home, AUTOSTARTED))
    own = (
        name + b"=" + value
        for name, value in given_environment().items()
        if not (name.startswith(b"BROOD_") if autostarted else is_setting(os.fsdecode(name)))
    )
    os.umask(umask := os.umask(0o077))
    return ProcessEnv(inherited.original().cwd, b"\0".join(own), umask)


def worker_spec(home: str, keeper: str, launch: Launch) -> Spec:
    ours = scope_variables(home, launch.session, launch.worker)
    ours["BROOD_HOME"], ours[KEEPER] = home, f"{keeper}:{home}"
    if launch.pty and b"\0TERM=" not in b"\0" + (launch.env.environ or b""):
        ours["TERM"] = "xterm-256color"
    variables = {k.encode(): v.encode(_FILE_ENCODING, "surrogateescape") for k, v in ours.items()}
    return Spec(
        worker=launch.worker,
        command=command_spec(home, launch.body, launch.env, variables, launch.shell),
        stream_limit=launch.stream_limit,
        report_bytes=launch.report_bytes,
        merge=launch.merge,
        stdin=launch.stdin,
        pty=launch.pty,
        memory=launch.memory,
        grace=launch.grace,
        deadline=launch.deadline,
        announce=launch.announce,
        shell=launch.shell is not None,
        linger=launch.linger,
    )


def command_spec(
    home: str,
    body: Body,
    env: ProcessEnv,
    variables: dict[bytes, bytes] | None = None,
    shell: ShellStart | None = None,
) -> CommandSpec:
    """Touches none of the caller's paths, since any of them may be on a mount that hangs.

    A worker has `variables`; a detached command has none.
    """
    program = payload = None
    environ = without_secrets(env.environ or b"")
    if isinstance(body, list):
        argv = [to_bytes(argument) for argument in body]
    elif isinstance(body, PythonBody):
        python = to_bytes(body.python) if body.python else os.fsencode(sys.executable)
        argv, payload = [python, b"-P", b"-c", _RUN_PYTHON_BODY, _client_root()], _payload(body)
    else:
        assert isinstance(body, str | ShellBody)
        script = to_bytes(body if isinstance(body, str) else body.command)
        is_long, program = len(script) >= _LONGEST_ARGUMENT, find_shell()
        if shell:
            argv, payload, environ = shell_script.build(
                shell, environ, script, is_long, not variables
            )
            variables = variables or {b"BASH_ENV": b"/proc/self/fd/3"}
        elif is_long:
            argv, payload = [b"-c", b"--", _RUN_LONG_SCRIPT], script
        else:
            argv = [b"-c", b"--", script]
        argv.insert(0, os.path.basename(program))
    return CommandSpec(
        program=program,
        argv=argv,
        payload=payload,
        cwd=env.cwd or b"/",
        environ=environ,
        variables=variables or {},
        bin=os.fsencode(f"{home}/{_BIN}"),
        umask=0o022 if env.umask is None else env.umask,
        limits=inherited.limits_to_apply(env.limits),
    )


def interpreter_spec(home: str, body: PythonBody, env: ProcessEnv) -> CommandSpec:
    """How to start a warm interpreter for bodies like this one."""
    # Each keeper writes its own name over this, for `strays` to find its bodies by.
    room = b"-" * (_LONGEST_KEEPER_NAME + len(os.fsencode(home)))
    variables = {b"BROOD_HOME": os.fsencode(home), KEEPER.encode(): room}
    no_call = PythonBody(pickle=b"", python=body.python, path=body.path, preload=body.preload)
    spec = command_spec(home, no_call, env, variables)
    spec["argv"][-2:] = _RUN_WARM_INTERPRETER, _client_root(), os.fsencode(KEEPER_ROOT)
    return spec


@functools.lru_cache(32)
def without_secrets(environ: bytes) -> bytes:
    """Less the token, and the variables that tie a process to an engine or an owner."""
    entries = environ.split(b"\0")
    return b"\0".join(e for e in entries if e.partition(b"=")[0] not in _NEVER_INHERITED)


@functools.cache
def find_shell() -> bytes:
    """The shell that runs a command given as a string: bash, or else /bin/sh."""
    bash = shutil.which("bash") or shutil.which("bash", path=os.fsdecode(DEFAULT_PATH))
    return os.fsencode(os.path.abspath(bash or "/bin/sh"))


def check_bash() -> None:
    if os.path.basename(find_shell()) != b"bash":
        raise Conflict(
            "a shell needs bash, and the engine found none on its PATH; install bash and restart "
            "the engine, or leave out `shell` to run each command afresh in /bin/sh"
        )


def _payload(body: PythonBody) -> bytes:
    call = {
        "function": body.function,
        "pickle": body.pickle,
        "preload": body.preload or [],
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


def install_command() -> None:
    """Make a folder that holds only `brood`, for workers whose PATH lacks it."""
    needed = [name for name in _INTERPRETER_VARIABLES if name in os.environ]
    exports = "".join(f"export {name}={shlex.quote(os.environ[name])}\n" for name in needed)
    run = f'exec {shlex.quote(sys.executable)} -P -m brood "$@"'
    script, path = os.fsencode(f"#!/bin/sh\n{exports}{run}\n"), os.path.join(_BIN, "brood")
    os.makedirs(_BIN, 0o700, exist_ok=True)
    with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o700), "r+b") as file:
        if file.read() != script:
            file.seek(0)
            file.write(script)
            file.truncate()
