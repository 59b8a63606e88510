"""How bash is started for a command in a shell: its arguments, environment and start-up script."""

import functools
import re
from pathlib import Path

from brood_engine.core.shells import ShellStart

_FILE = b"\0"  # the keeper puts the path here; no script can hold a NUL of its own
_SAVE = rb"{ \__brood_save && \: ; } >/dev/null 2>&1"
_COMMAND_START = rb"(?:^|[;&|{)'!]|\b(?:if|then|else|do|builtin)\s)[ \t]*+"
# No trap runs at `exec`. Looking at every command is slow, so this is only for a script with one.
_HAS_EXEC = re.compile(_COMMAND_START + rb"exec\s", re.MULTILINE)
_SAVE_AT_EXEC = b'{ [[ $BASH_COMMAND != "exec "* ]] || %b; } 2>/dev/null' % _SAVE
# Most commands are spared reading traps_and_locals.bash, and printing it twice.
_MAY_TRAP_OR_DECLARE = re.compile(
    rb"\b(?:trap|local|declare|typeset|source|eval)\s|%b\.\s" % _COMMAND_START, re.MULTILINE
)
# A word and its arguments, with no expansion that could assign, and what joins it to the next.
_PLAIN_COMMAND = re.compile(
    rb"""\s*+(?:\w++=[\w./:,+-]*+[ \t]++)*+([\w./+-]++)(?:[ \t](?:[^'"\\$`;&|(){}<>#\n]++|[<>]&|>"""
    rb"""|<(?!<)|\$\w|\\.|'[^']*+'|"(?:[^"\\$`]++|\$\w|\\.)*+")*+)?(?:&&|\|\||[;|\n]|\Z)\s*+"""
)
# Bash's keywords and builtins, but for those that change nothing, such as `echo`.
_MAY_CHANGE_STATE = set(
    b". alias bind builtin case cd command compgen coproc declare do done elif else enable esac "
    b"eval exec export fc fi for function getopts hash if let local mapfile popd printf pushd read "
    b"readarray readonly select set shopt source then time trap typeset umask unalias unset until "
    b"wait while".split()
)
# Each of these keeps bash from reading our script, or sets options such as errexit.
_WITHHELD = (b"BASH_ENV", b"POSIXLY_CORRECT", b"POSIX_PEDANTIC", b"SHELLOPTS")
_ORDER = {"variable": 0, "function": 1, "option": 2, "alias": 3, "directories": 4}


def quote(text: bytes) -> bytes:
    return b"'" + text.replace(b"'", b"'\\''") + b"'"


@functools.cache
def source(name: str) -> bytes:
    """One of the .bash files, without its comments."""
    text = Path(__file__).with_name(f"{name}.bash").read_bytes()
    return re.sub(rb"(?m)^ *(?:# .*\n)?|  # .*", b"", text)


def build(
    start: ShellStart, environ: bytes, command: bytes, is_long: bool, is_detached: bool
) -> tuple[list[bytes], bytes, bytes]:
    """Bash's arguments, start-up script and environment. `is_long`: too long to be an argument."""
    environ, withheld = _split_environ(environ)
    has_unseen_code = b"BASH_ENV" in withheld or b"BASH_FUNC_" in environ
    saving = []
    if not is_detached and (
        has_unseen_code or is_long or not _only_runs_programs(command, start.settings)
    ):
        saving.append(_functions("save"))
        if has_unseen_code or is_long or _may_trap_or_declare(command, start.settings):
            saving.append(_functions("traps_and_locals"))
    script = _startup(start, withheld, saving, _set_traps(command) if saving else b"")
    if is_detached:  # no keeper holds the file, so it comes as a descriptor
        script = b"exec 3<&-\n" + script
    if is_long:
        script += b"__brood_command=%b\n" % quote(b"unset -v __brood_command; " + command)
        command = b'eval -- "$__brood_command"'
    # Without `--norc`, a bash under sshd may read ~/.bashrc instead of BASH_ENV.
    if start.login:  # an interactive bash ignores BASH_ENV
        return [b"--norc", b"-i", b"-c", b'. "$BASH_ENV"\n' + command], script, environ
    return [b"--norc", b"-c", b"--", command], script, environ


@functools.lru_cache(32)
def _split_environ(environ: bytes) -> tuple[bytes, dict[bytes, bytes]]:
    """What bash may inherit, and the variables that the script must give it instead."""
    entries = [entry.partition(b"=") for entry in environ.split(b"\0") if entry]
    kept = [b"".join(entry) for entry in entries if entry[0] not in _WITHHELD]
    if not any(name == b"PWD" for name, _, _ in entries):
        kept.append(b"PWD=")  # the keeper makes it true, so bash keeps the path's symbolic links
    return b"\0".join(kept), {name: value for name, _, value in entries if name in _WITHHELD}


def _startup(
    start: ShellStart, withheld: dict[bytes, bytes], functions: list[bytes], traps: bytes
) -> bytes:
    """Being one group, it is all parsed before any alias exists."""
    lines = [b"unset -v BASH_ENV"]
    if b"BASH_ENV" in withheld:
        lines.append(b"export BASH_ENV=" + quote(withheld[b"BASH_ENV"]))
        lines.append(b'[[ ! -r $BASH_ENV ]] || . "$BASH_ENV"')
    lines += [b"{ shopt -s expand_aliases", *functions, *_restore(start.settings)]
    if b"POSIXLY_CORRECT" in withheld:
        lines.append(b"export POSIXLY_CORRECT=" + quote(withheld[b"POSIXLY_CORRECT"]))
    return b"\n".join([*lines, traps, b"builtin true; } >/dev/null 2>&1\n"])


@functools.cache
def _functions(name: str) -> bytes:
    return source(name).replace(b"@SAVE@", _SAVE).replace(b"@FILE@", _FILE)


def _may_trap_or_declare(command: bytes, settings: dict[str, bytes]) -> bool:
    code = (line for key, line in settings.items() if key.startswith(("function", "alias")))
    texts = command, *(line.removeprefix(b"builtin eval") for line in code)
    return any(map(_MAY_TRAP_OR_DECLARE.search, texts))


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
    if _HAS_EXEC.search(command):
        traps += b"; builtin trap %b DEBUG" % quote(_SAVE_AT_EXEC)
    return traps


def _only_runs_programs(command: bytes, settings: dict[str, bytes]) -> bool:
    """Such a command cannot change the state, so it needs no dumps and no trap.

    With no trap, bash also replaces itself with the last program, which then gets signals and
    reports its own death, as it would with no shell.
    """
    at = 0
    while plain := _PLAIN_COMMAND.match(command, at):
        word, at = plain[1].decode(), plain.end()
        if plain[1] in _MAY_CHANGE_STATE or settings.keys() & {f"function {word}", f"alias {word}"}:
            return False
    return at == len(command)
