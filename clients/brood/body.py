"""Runs a Python body, inside its worker.

Descriptor 3 holds the call, marshalled. The reply is appended to it, as JSON. Every Python worker
pays for what this module imports, and its interpreter may have only the standard library.
"""

import _signal  # type: ignore[import-not-found]
import marshal
import os
import sys

from brood._runner import Cancelled as Cancelled
from brood._runner import values

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

_CALL_FD = 3
_LONGEST_TEXT = 1 << 16
_RUNNER = (__file__, os.path.dirname(values.__file__) + os.sep)


class _Stop:
    """Whether SIGTERM has come, and how to interrupt the body, unless it polls `cancelled`."""

    asked = False
    interrupt: "Callable[[], object] | None" = None


def cancelled() -> bool:
    """Whether this body has been told to stop. A body that asks is never sent `Cancelled`."""
    _Stop.interrupt = None
    return _Stop.asked


def _raise_cancelled() -> "NoReturn":
    raise Cancelled("this worker was told to stop")


def _on_sigterm(*_: object) -> None:
    interrupt, _Stop.interrupt, _Stop.asked = _Stop.interrupt, None, True
    if interrupt:
        interrupt()


def _restore_sigterm() -> None:
    """In a forked child, such as a pool's, SIGTERM means what it usually does."""
    if _signal.getsignal(_signal.SIGTERM) is _on_sigterm:
        _signal.signal(_signal.SIGTERM, _signal.SIG_DFL)


def find_function(name: str) -> "Any":
    """What `package.module:name` names."""
    module, _, path = name.partition(":")
    __import__(module)
    found = sys.modules[module]
    for attribute in path.split("."):
        found = getattr(found, attribute)
    return found


def call_named(name: str, args: "list[Any]", kwargs: "dict[str, Any]") -> "Any":
    return find_function(name)(*args, **kwargs)


def prepare(path: "list[bytes]", preload: "list[str]") -> None:
    """The part of a body's start that a warm interpreter does once, for all its forks."""
    sys.path[:] = dict.fromkeys([*map(os.fsdecode, path), os.getcwd(), *sys.path])
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    os.register_at_fork(after_in_child=_restore_sigterm)
    for module in preload:
        __import__(module)


def import_unpicklers() -> None:
    __import__("pickle")
    try:
        __import__("cloudpickle")
    except ImportError:
        pass  # only a body that needs it fails


def main() -> "NoReturn":
    sys.exit(answer(_CALL_FD, prepared=False))


def answer(descriptor: int, prepared: bool) -> int:
    """Make the call that is in this file, append the reply and close it. Gives the exit status."""
    os.set_inheritable(descriptor, False)
    with open(descriptor, "rb", closefd=False) as file:
        call = marshal.loads(file.read())
    runner = os.getpid()
    try:
        if not prepared:
            prepare(call["path"], call["preload"])
        value = _run(call)
        if os.getpid() != runner:
            sys.exit(0)
        status, reply = 0, b'{"kind":"ok","value":%b}' % values.encode(value)
    except BaseException as error:
        if os.getpid() != runner:
            raise
        status, reply = _exit(error.code) if isinstance(error, SystemExit) else _exception(error)
    with open(descriptor, "ab") as file:
        file.write(reply)
    return status


def _run(call: "dict[str, Any]") -> object:
    try:
        _Stop.interrupt = _raise_cancelled
        _signal.signal(_signal.SIGTERM, _on_sigterm)
        if call["pickle"] is None:
            value = call_named(call["function"], call["args"], call["kwargs"])
        else:
            value = _unpickle(call["pickle"])(*call["args"], **call["kwargs"])
        if type(value).__name__ != "coroutine":
            return value
        from brood._runner.coroutines import Runner

        coroutine = Runner(value)
        if _Stop.interrupt is _raise_cancelled:
            _Stop.interrupt = coroutine.cancel
        return coroutine.run()
    finally:
        _Stop.interrupt = None


def _unpickle(data: bytes) -> "Any":
    """The last of the pickles in `data`. One may refer to the objects of those before it."""
    import io
    import pickle

    unpickler = pickle.Unpickler(file := io.BytesIO(data))
    while True:
        value = unpickler.load()
        if file.tell() == len(data):
            return value


def _exit(code: object) -> "tuple[int, bytes]":
    if code is None or (isinstance(code, int) and code == 0):
        return 0, b'{"kind":"ok","value":null}'
    if not isinstance(code, int):
        print(code, file=sys.stderr)
    status = (code % 256 if isinstance(code, int) else 0) or 1  # 256 must not pass for success
    return status, values.encode({"kind": "exited", "status": status})


def _exception(error: BaseException) -> "tuple[int, bytes]":
    import traceback

    report = traceback.TracebackException.from_exception(error)
    frames = report.stack
    while frames and frames[-1].filename.startswith(_RUNNER):  # the SIGTERM handler, for one
        frames.pop()
    ours = [index for index, frame in enumerate(frames) if frame.filename.startswith(_RUNNER)]
    del frames[: max(ours, default=-1) + 1]
    reply = {"type": type(error).__name__, "message": str(report)}
    reply["traceback"] = "".join(report.format())
    return 1, values.encode({"kind": "exception"} | {k: _fit(v) for k, v in reply.items()})


def _fit(text: str) -> str:
    """`text` with no lone surrogate, and short enough for a row."""
    if len(text) > _LONGEST_TEXT:
        half, cut = _LONGEST_TEXT // 2, len(text) - _LONGEST_TEXT
        text = f"{text[:half]} [{cut} characters left out] {text[-half:]}"
    return text.encode(errors="backslashreplace").decode()
