"""Variables that keep a command from waiting for a person, or using the agent's terminal."""

import os
import re
from typing import TypeAlias

Changes: TypeAlias = dict[str, str | None]
"""None removes a variable."""

_EDITORS = ("EDITOR", "VISUAL", "GIT_EDITOR")
_NO_PROMPTS = {"GIT_TERMINAL_PROMPT": "0", "GCM_INTERACTIVE": "never"}
_OWN_WINDOW = re.compile(r"\s(--wait|-w)\b|emacsclient|gvim")

FOR_SHELL: Changes = {
    **dict.fromkeys(("PAGER", "GIT_PAGER", "GH_PAGER", "MANPAGER", "SYSTEMD_PAGER"), "cat"),
    **dict.fromkeys(("FORCE_COLOR", "CLICOLOR_FORCE", "COLORTERM", "COLUMNS", "LINES")),
    # Not `true`, which would accept a commit message or a rebase plan that the model has not seen.
    **dict.fromkeys(_EDITORS, "false"),
    **dict.fromkeys(("GIT_SEQUENCE_EDITOR", "GH_EDITOR", "KUBE_EDITOR", "SUDO_EDITOR")),
    # These lead to the terminal, or the desktop, of whoever started the agent.
    **dict.fromkeys(("GPG_TTY", "SSH_TTY", "TMUX_PANE")),
    "SSH_ASKPASS_REQUIRE": "never",
    **_NO_PROMPTS,
    "TERM": "dumb",
    "AWS_PAGER": "",
    "NO_COLOR": "1",
    "CLICOLOR": "0",
    "PYTHONUNBUFFERED": "1",  # or a server's "ready" would sit in its buffer
    "PYTHON_BASIC_REPL": "1",  # the new one indents what is typed, and redraws at each key
}
"""Set once, when the shell starts, so that the model can change any of them."""


def of_shell() -> bytes:
    """The whole environment, as `caller` takes it. A shell that is reset starts again from this."""
    variables = {**os.environ, **FOR_SHELL}.items()
    return os.fsencode(
        "\0".join(f"{name}={value}" for name, value in variables if value is not None)
    )


def for_terminal() -> Changes:
    """What differs for an interactive command: editors and prompts work, on its own terminal."""
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR")
    if editor and _OWN_WINDOW.search(editor):
        editor = "vi"
    return {"TERM": "xterm", **dict.fromkeys(_EDITORS, editor), **dict.fromkeys(_NO_PROMPTS)}
