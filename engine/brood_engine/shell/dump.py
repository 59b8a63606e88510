"""From what bash printed before and after a command to the shell's next state."""

import re
from typing import NamedTuple

from msgspec import structs

from brood_common.text import format_size
from brood_engine.core.model import ShellState
from brood_engine.shell.script import quote
from brood_keeper.contract import LARGEST_DUMP

LARGEST_STATE = 1 << 20

_END = b"\0end\0"
_TO_END_OF_LINE = (
    rb"""(?:[^"'\\$\n]++|"(?:[^"\\]++|\\.)*+"|\$'(?:[^'\\]++|\\.)*+'|'[^']*+'|\\.|\$)*+"""
)
_VARIABLE = re.compile(rb"(declare -\S++ ([^=\n]++)%b)\n" % _TO_END_OF_LINE, re.DOTALL)
_ALIAS = re.compile(rb"(alias (?:-- )?([^=\n]++)%b)\n" % _TO_END_OF_LINE, re.DOTALL)
_NEVER_CARRIED = re.compile(
    rb"_|BASH(?:OPTS|PID|_(?:ALIASES|ARG\w+|CMDS|COMMAND|EXECUTION_STRING|LINENO|MONOSECONDS"
    rb"|REMATCH|SOURCE|SUBSHELL|TRAPSIG|XTRACEFD))|COMP_WORDBREAKS|COPROC(?:_PID)?|DIRSTACK"
    rb"|EPOCH(?:REALTIME|SECONDS)|FUNCNAME|GROUPS|HISTCMD|LINENO|OPT(?:ARG|IND)|PIPESTATUS"
    rb"|POSIXLY_CORRECT|PWD|S?RANDOM|SECONDS|SHELLOPTS|SHLVL|E?UID|PPID|__brood_\w+"
    rb"|BROOD_(?:HOME|KEEPER|OWNER|SCOPE|SESSION|TOKEN|URL)"
)
_SET_BY_TERMINAL = (b"declare -- COLUMNS=", b"declare -- LINES=")
# Of `set -o`, only pipefail is carried. Of `shopt`, all but extdebug, which would start a debugger.
_OPTIONS_NEVER_CARRIED = {
    *b"allexport braceexpand emacs errexit errtrace functrace hashall histexpand history ignoreeof "
    b"interactive-comments keyword monitor noclobber noexec noglob nolog notify nounset onecmd "
    b"physical posix privileged verbose vi xtrace extdebug".split()
}
_SKIPPED = (
    "bash ended without saving its state, so the shell is as it was before this command; "
    "`exec` in a function, `builtin trap` and `ulimit` can cause that"
)

Changes = dict[str, bytes | None]
"""For each setting, the line that restores it, or None if it is back to how it was at first."""


class _Dump(NamedTuple):
    """What `__brood_dump` prints."""

    variables: bytes
    function_names: bytes
    functions: bytes
    aliases: bytes
    directories: bytes
    cwd: bytes
    umask: bytes
    options: bytes


def apply(state: ShellState, reply: bytes) -> tuple[ShellState, str | None]:
    """The next state, and a warning if that lacks some of the command's changes."""
    if len(reply) > LARGEST_DUMP:
        return state, f"the command's changes were not kept, {_over_the_limit()}"
    *whole, _ = reply.split(_END)
    try:
        before, after = (_Dump(*text.split(b"\0")) for text in (whole[0], whole[1:][-1]))
        env = state.env
        if after.cwd != before.cwd and after.cwd.startswith(b"/"):
            env = structs.replace(env, cwd=after.cwd[:-1])
        if after.umask != before.umask:
            env = structs.replace(env, umask=int(after.umask, 8))
    except (IndexError, TypeError, ValueError):
        return state, _SKIPPED if reply else None
    inherited = b"\0" + (env.environ or b"")
    changes = _variables(before, after, inherited) | _functions(before, after, inherited)
    changes |= _aliases(before, after) | _options(before, after) | _directories(before, after)
    if not changes:
        return ShellState(env, state.settings), None
    settings, dropped = _fit(state.settings, changes)
    warning = f"not kept: {', '.join(dropped[:5])}{', …' * (len(dropped) > 5)}, {_over_the_limit()}"
    return ShellState(env, settings), warning if dropped else None


def _over_the_limit() -> str:
    return f"since a shell holds at most {format_size(LARGEST_STATE)}; keep large values in files"


def _fit(old: dict[str, bytes], changes: Changes) -> tuple[dict[str, bytes], list[str]]:
    """The settings with the changes, and the largest of those, which had to be left out."""
    settings = {key: line for key, line in (old | changes).items() if line is not None}
    excess, dropped = sum(map(len, settings.values())) - LARGEST_STATE, []
    largest_last = sorted(changes, key=lambda key: len(changes[key] or b"")) if excess > 0 else []
    while excess > 0:
        dropped.append(key := largest_last.pop())
        excess -= len(settings.pop(key))
    return settings, dropped


def _differences(before: dict[bytes, bytes], after: dict[bytes, bytes]) -> dict[bytes, bytes]:
    """What is new or changed, and with an empty text what is gone."""
    return dict.fromkeys(before.keys() - after.keys(), b"") | dict(after.items() - before.items())


def _key(kind: str, name: bytes) -> str:
    return f"{kind} {name.decode(errors='backslashreplace')}"


def _by_name(pattern: re.Pattern[bytes], text: bytes) -> dict[bytes, bytes]:
    return {name: line for line, name in pattern.findall(text)}


def _variables(before: _Dump, after: _Dump, inherited: bytes) -> Changes:
    changes: Changes = {}
    old, new = _by_name(_VARIABLE, before.variables), _by_name(_VARIABLE, after.variables)
    for name, line in _differences(old, new).items():
        if not (_NEVER_CARRIED.fullmatch(name) or line.startswith(_SET_BY_TERMINAL)):
            # `declare` would add to an inherited variable's attributes, instead of setting them.
            unset = b"unset -v %b\n" % name if b"\0%b=" % name in inherited else b""
            changes[_key("variable", name)] = unset + line or None
    return changes


def _functions(before: _Dump, after: _Dump, inherited: bytes) -> Changes:
    if before.functions == after.functions:
        return {}
    changes: Changes = {}
    for name, text in _differences(_split_functions(before), _split_functions(after)).items():
        # With `eval`, one that bash cannot read back spoils nothing else. With `function`, a name
        # such as `time` is no syntax error.
        line = b"builtin eval " + quote(b"function " + text) if text else None
        if not text and b"\0BASH_FUNC_%b%%%%=" % name in inherited:
            line = b"builtin unset -f " + quote(name)
        changes[_key("function", name)] = line
    return changes


def _split_functions(dump: _Dump) -> dict[bytes, bytes]:
    """`declare -f` prints them in the order of `declare -F`."""
    names = [line.split(b" ", 2)[-1] for line in dump.function_names.splitlines()]
    text, starts = b"\n" + dump.functions, [0]
    for name in names:
        at = text.find(b"\n%b () \n" % name, starts[-1])
        starts.append(at if at >= 0 else text.find(b"\nfunction %b () \n" % name, starts[-1]))
    spans = zip(names, starts[1:], [*starts[2:], len(text) - 1], strict=False)
    return {name: text[start + 1 : end].removeprefix(b"function ") for name, start, end in spans}


def _aliases(before: _Dump, after: _Dump) -> Changes:
    if before.aliases == after.aliases:
        return {}
    changed = _differences(_by_name(_ALIAS, before.aliases), _by_name(_ALIAS, after.aliases))
    return {_key("alias", n): b"builtin " + line if line else None for n, line in changed.items()}


def _options(before: _Dump, after: _Dump) -> Changes:
    old, new = set(before.options.split(b":")), set(after.options.split(b":"))
    changes: Changes = {}
    for name in (old ^ new) - _OPTIONS_NEVER_CARRIED:
        flags = (b"-s" if name in new else b"-u") + b" -o" * (name == b"pipefail")
        changes[_key("option", name)] = b"builtin shopt %b %b" % (flags, quote(name))
    return changes


def _directories(before: _Dump, after: _Dump) -> Changes:
    """The stack of `pushd`, below the current directory."""
    old, new = (d.directories.removeprefix(d.cwd).splitlines() for d in (before, after))
    lines = [b"builtin pushd -n -- " + quote(folder) for folder in reversed(new)]
    return {} if old == new else {"directories": b"\n".join(lines) or None}
