"""Signalling whatever is in the foreground of a terminal."""

import os
import termios

from brood_keeper.platform import tree
from brood_keeper.platform.linux import signal

_KEYS: dict[int, int] = {
    signal.SIGINT: termios.VINTR,
    signal.SIGQUIT: termios.VQUIT,
    signal.SIGTSTP: termios.VSUSP,
}


def signal_foreground(master: int, number: int) -> bool:
    """False if the terminal has no foreground group, or there is no way to reach it."""
    try:
        group = os.tcgetpgrp(master)
    except OSError:  # gVisor tells only those whose controlling terminal it is
        return _press_key(master, number)
    tree.signal_groups({group}, number)
    return group > 0


def _press_key(master: int, number: int) -> bool:
    try:
        _, _, _, modes, _, _, keys = termios.tcgetattr(master)
        key = keys[_KEYS[number]] if number in _KEYS and modes & termios.ISIG else b"\0"
        return key != b"\0" and os.write(master, key) > 0
    except (OSError, termios.error):
        return False
