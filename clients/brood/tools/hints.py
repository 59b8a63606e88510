"""A sentence for each known trap whose way out the output does not show."""

import re

from brood.tools import wording
from brood_protocol.data import Done, Err, WorkerRow

BUFFERED = "Many programs hold output back unless they have a terminal: try interactive=true."
KILLED = "It outlasted SIGTERM and was killed, so any clean-up of its own was cut short."
STUCK = "It waits for a terminal: cancel it, and run it with interactive=true."

_END = 600  # characters at the end of the output in which a complaint is sought
_EDITOR = re.compile(r"""editor ['"]false['"]|['"]false['"] exited|false: Editing failed""")
_TERMINAL = re.compile(
    r"not (a|to a|from a|an interactive) (tty|terminal)|no (tty|terminal)\b|/dev/tty"
    r"|(terminal|tty) (is required|prompts disabled)|requires? (a|an interactive) (tty|terminal)"
    r"|Inappropriate ioctl|EOF when reading a line|\by/n\b|yes/no\b|Error opening terminal",
    re.IGNORECASE,
)
_WATCHER = re.compile(r"\s--watch\b|\brun watch\b")
_STUCK = re.compile(r"^Vim: Warning: Input is not from a terminal", re.MULTILINE)
_PROMPT = re.compile(r"([>›»$#:?)\]] ?|(\?|\by/n\W*|yes/no\W*)\n)\Z", re.IGNORECASE)  # noqa: RUF001


def is_stuck(output: str) -> bool:
    """Other programs quit when they have no terminal. Vim warns, and then waits for ever."""
    return bool(_STUCK.search(output))


def ends_in_prompt(output: str) -> bool:
    return bool(_PROMPT.search(output[-_END:]))


def for_command(row: WorkerRow, output: str, unmet: bool) -> str:
    """`output` is what the reply shows. `unmet`: the model waited in vain for something."""
    if row.pty:
        return ""
    if _EDITOR.search(output[-_END:]):
        return (
            "An editor needs interactive=true; or pass the text, as in git commit -m; "
            "or keep it as it is with GIT_EDITOR=true."
        )
    if wording.failed(row) and _TERMINAL.search(output[-_END:]):
        return "It seems to need a terminal: interactive=true gives it one."
    if _quit_cleanly(row) and not row.left and (unmet or _WATCHER.search(row.command)):
        return "Some programs quit when stdin is empty; interactive=true keeps it open."
    return ""


def _quit_cleanly(row: WorkerRow) -> bool:
    if not isinstance(row.state, Done):
        return False
    outcome = row.state.outcome
    if isinstance(outcome, Err) and outcome.error.reason == "service_ended":
        return outcome.error.exit_status == 0
    return not wording.failed(row)
