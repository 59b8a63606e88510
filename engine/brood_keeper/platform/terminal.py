"""Resizing a terminal, and signalling whatever is in its foreground.

gVisor names the foreground group only to processes on the terminal, and sends no SIGWINCH.
"""

from __future__ import annotations

import os
import termios

from brood_keeper.platform import tree
from brood_keeper.platform.linux import signal

_KEYS: dict[int, int] = {
    signal.SIGINT: termios.VINTR,
    signal.SIGQUIT: termios.VQUIT,
    signal.SIGTSTP: termios.VSUSP,
}


def resize(master: int, session: int, rows: int, cols: int) -> None:
    termios.tcsetwinsize(master, (rows, cols))
    if _foreground(master) is None:
        tree.signal_groups(set(groups_in(session)), signal.SIGWINCH)


def signal_foreground(master: int, session: int, number: int) -> bool:
    """False if the terminal has no foreground group."""
    group = _foreground(master)
    if group is None:
        if _press_key(master, number):
            return True
        group = (groups_in(session) or [0])[-1]  # a shell gives the terminal to its newest job
    tree.signal_groups({group}, number)
    return group > 0


def groups_in(session: int) -> list[int]:
    """The process groups of a session under this process, oldest first."""
    members = [p for p in tree.descendants(os.getpid()) if p.session == session]
    members.sort(key=lambda process: process.started or 0)
    return list(dict.fromkeys(process.group for process in members))


def _foreground(master: int) -> int | None:
    try:
        return os.tcgetpgrp(master)
    except OSError:
        return None


def _press_key(master: int, number: int) -> bool:
    try:
        _, _, _, modes, _, _, keys = termios.tcgetattr(master)
        key = keys[_KEYS[number]] if number in _KEYS and modes & termios.ISIG else b"\0"
        return key != b"\0" and os.write(master, key) > 0
    except (OSError, termios.error):
        return False
