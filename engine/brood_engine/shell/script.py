"""How bash is started for a command in a shell: its arguments, environment and start-up script."""

import functools
import re
from importlib import resources

from brood_engine.core.shells import ShellStart

_FILE = b"\0"  # the keeper puts the path here; no script can hold a NUL of its own
_SAVE = rb"{ \__brood_save && \: ; } >/dev/null 2>&1"
# No trap runs at `exec`. Looking at every command is slow, so this is only for a script with one.
_HAS_EXEC = re.compile(rb"(?:^|[;&|{)]|\b(?:then|else|do)\s)[ \t]*+exec\s", re.MULTILINE)
_SAVE_AT_EXEC = b'{ [[ $BASH_COMMAND != "exec "* ]] || %b; } 2>/dev/null' % _SAVE
# One word and its arguments, with no expansion that could assign to a variable.
_SIMPLE_COMMAND = re.compile(
    rb"""\s*+(?!(?:time|coproc)\s)([\w./+-]++)(?:[ \t]"""
    rb"""(?:[^'"\\$`;&|(){}\n]|\$\w|\\.|'[^']*+'|"(?:[^"\\$`]|\$\w|\\.)*+")*+)?\s*+"""
)
# Each of these keeps bash from reading our script, or sets options such as errexit.
_WITHHELD = (b"BASH_ENV", b"POSIXLY_CORRECT", b"POSIX_PEDANTIC", b"SHELLOPTS")
_ORDER = {"variable": 0, "function": 1, "option": 2, "alias": 3, "directories": 4}


def quote(text: bytes) -> bytes:
    return b"'" + text.replace(b"'", b"'\\''") + b"'"


@functools.cache
def source(name: str) -> bytes:
    """One of the .bash files, without its comments."""
    text = resources.files("brood_engine.shell").joinpath(f"{name}.bash").read_bytes()
    return re.sub(rb"(?m)^ *(?:# .*\n)?|  # .*", b"", text)


def build(
    start: ShellStart, withheld: dict[bytes, bytes], command: bytes, is_long: bool, saves: bool
) -> tuple[list[bytes], bytes]:
    """Bash's arguments and its start-up script. `is_long`: too long to be an argument.

    A command that does not save is a detached one, whose script comes on descriptor 3.
    """
    script = _startup(start, withheld, command if saves else None)
    if not saves:
        script = b"exec 3<&-\n" + script
    if is_long:
        script += b"__brood_command=%b\n" % quote(b"unset -v __brood_command; " + command)
        command = b'eval -- "$__brood_command"'
    # Without `--norc`, a bash under sshd may read ~/.bashrc instead of BASH_ENV.
    if start.login:  # an interactive bash ignores BASH_ENV
        return [b"--norc", b"-i", b"-c", b'. "$BASH_ENV"\n' + command], script
    return [b"--norc", b"-c", b"--", command], script


@functools.lru_cache(32)
def split_environ(environ: bytes) -> tuple[bytes, dict[bytes, bytes]]:
    """What bash may inherit, and the variables that the script must give it instead."""
    entries = [entry.partition(b"=") for entry in environ.split(b"\0") if entry]
    kept = [b"".join(entry) for entry in entries if entry[0] not in _WITHHELD]
    if not any(name == b"PWD" for name, _, _ in entries):
        kept.append(b"PWD=")  # the keeper makes it true, so bash keeps the path's symbolic links
    return b"\0".join(kept), {name: value for name, _, value in entries if name in _WITHHELD}


def _startup(start: ShellStart, withheld: dict[bytes, bytes], command: bytes | None) -> bytes:
    """With no `command` it only restores. Being one group, it is parsed before any alias exists."""
    lines = [b"unset -v BASH_ENV"]
    if b"BASH_ENV" in withheld:
        lines.append(b"export BASH_ENV=" + quote(withheld[b"BASH_ENV"]))
        lines.append(b'[[ ! -r $BASH_ENV ]] || . "$BASH_ENV"')
    lines.append(b"{ shopt -s expand_aliases")
    if command is not None:
        lines.append(_saving_functions())
    lines += _restore(start.settings)
    if b"POSIXLY_CORRECT" in withheld:
        lines.append(b"export POSIXLY_CORRECT=" + quote(withheld[b"POSIXLY_CORRECT"]))
    if command is not None:
        lines.append(_set_traps(command))
    return b"\n".join([*lines, b"builtin true; } >/dev/null 2>&1\n"])


@functools.cache
def _saving_functions() -> bytes:
    return source("save").replace(b"@SAVE@", _SAVE).replace(b"@FILE@", _FILE)


def _restore(settings: dict[str, bytes]) -> list[bytes]:
    groups: list[list[bytes]] = [[] for _ in _ORDER]
    for key, line in settings.items():
        groups[_ORDER[key.partition(" ")[0]]].append(line)
    variables, functions, *rest = groups
    if functions:  # one that uses extended patterns cannot be parsed without the option
        functions = [b"shopt -s extglob", *functions, b"builtin shopt -u extglob"]
    return [line for group in (variables, functions, *rest) for line in group]


def _set_traps(command: bytes) -> bytes:
    traps = b"%b; builtin trap %b EXIT" % (_SAVE, quote(_SAVE))
    if simple := _SIMPLE_COMMAND.fullmatch(command):
        # A program cannot change the state. With no trap, bash replaces itself with the program,
        # which then gets signals, and reports its own death, as it would with no shell.
        word = simple[1]
        checks = (b"builtin %b -- %b" % (c, word) for c in (b"declare -F", b"alias", b"enable"))
        traps = b"if %b; then %b; fi" % (b" || ".join(checks), traps)
    if _HAS_EXEC.search(command):
        traps += b"; builtin trap %b DEBUG" % quote(_SAVE_AT_EXEC)
    return traps
