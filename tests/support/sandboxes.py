"""Making this machine look like a less capable one, for a process and all that it starts.

Each function serves as a `preexec_fn`. `python sandboxes.py COMMAND...` runs one without pidfds.
"""

import ctypes
import errno
import os
import struct
import subprocess
import sys
from pathlib import Path

import pytest

ON_GVISOR = "\nSigIgn:" not in Path("/proc/self/status").read_text()

_libc = ctypes.CDLL(None, use_errno=True)
_CLONE_NEWNS, _MS_BIND, _MS_REC, _MS_PRIVATE = 0x20000, 0x1000, 0x4000, 0x40000
_PR_SET_SECCOMP, _PR_CAPBSET_DROP, _PR_SET_NO_NEW_PRIVS, _CAP_SYS_PTRACE = 22, 24, 38, 19
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _FAIL_WITH = 0x7FFF0000, 0x00050000
_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434
_PRCTL, _CONNECT = {"x86_64": 157, "aarch64": 167}, {"x86_64": 42, "aarch64": 203}
_PR_SET_CHILD_SUBREAPER = 36


def _check(result):
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _filter(*instructions):
    """A seccomp program, of (operation, skip if true, skip if false, operand)."""
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *i) for i in instructions))
    _check(_libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    program = struct.pack("HP", len(instructions), ctypes.addressof(code))
    _check(_libc.prctl(_PR_SET_SECCOMP, 2, program, 0, 0))


def without_pidfds():
    _filter(
        (_LOAD, 0, 0, 0),
        (_JUMP_IF_EQUAL, 1, 0, _PIDFD_OPEN),
        (_JUMP_IF_EQUAL, 0, 1, _PIDFD_SEND_SIGNAL),
        (_RETURN, 0, 0, _FAIL_WITH | errno.ENOSYS),
        (_RETURN, 0, 0, _ALLOW),
    )


def forbidding_connect():
    """As the sandboxes do in which some agents run their commands."""
    _filter(
        (_LOAD, 0, 0, 0),
        (_JUMP_IF_EQUAL, 0, 1, _CONNECT[os.uname().machine]),
        (_RETURN, 0, 0, _FAIL_WITH | errno.EPERM),
        (_RETURN, 0, 0, _ALLOW),
    )


def ignoring_subreapers():
    """The call succeeds and does nothing, as under Debian 12's runsc."""
    _filter(
        (_LOAD, 0, 0, 0),
        (_JUMP_IF_EQUAL, 0, 3, _PRCTL[os.uname().machine]),
        (_LOAD, 0, 0, 16),  # the first argument
        (_JUMP_IF_EQUAL, 0, 1, _PR_SET_CHILD_SUBREAPER),
        (_RETURN, 0, 0, _FAIL_WITH | 0),
        (_RETURN, 0, 0, _ALLOW),
    )


def _mount(source, target, kind="", flags=0, options=""):
    """In a mount namespace of this process's own."""
    _check(_libc.unshare(_CLONE_NEWNS))
    _check(_libc.mount(None, b"/", None, _MS_REC | _MS_PRIVATE, None))
    _check(_libc.mount(*map(os.fsencode, (source, target, kind)), flags, options.encode()))


def without_ptrace():
    """Root then sees no more of an undumpable process than any user sees of their own."""
    if os.geteuid() == 0:
        _check(_libc.prctl(_PR_CAPBSET_DROP, _CAP_SYS_PTRACE, 0, 0, 0))


def with_hidepid():
    _mount("proc", "/proc", "proc", options="hidepid=2,gid=54321")  # a group that nobody is in
    without_ptrace()


def without_proc():
    _mount("tmpfs", "/proc", "tmpfs")


def without_a_boot_id():
    """As under Debian 12's runsc."""
    _mount("tmpfs", "/proc/sys/kernel/random", "tmpfs")


def without_bash():
    for folder in os.get_exec_path():
        if os.path.isfile(bash := os.path.join(folder, "bash")):
            _mount(os.devnull, bash, flags=_MS_BIND)


def with_hung_mount(folder, fuse):
    """`fuse` is an open /dev/fuse that nobody reads. Closing it ends the hang."""
    options = f"fd={fuse.fileno()},rootmode=40000,user_id=0,group_id=0"
    return lambda: _mount("hung", folder, "fuse", options=options)


def usable(prepare):
    """`prepare`, or a skipped test if this user or machine may not do that. In CI it fails."""
    try:
        subprocess.run(["true"], preexec_fn=prepare, check=True)
    except subprocess.SubprocessError:
        if os.environ.get("CI") == "true":
            raise
        pytest.skip("this needs root, and a kernel that allows it")
    return prepare


if __name__ == "__main__":
    without_pidfds()
    os.execvp(sys.argv[1], sys.argv[1:])
