"""The engine's log: `engine.log` and one older file, and standard error."""

import logging
import logging.handlers
import os
from io import TextIOWrapper

from brood_common.home import LOG

LARGEST_FILE = 2 << 20

log = logging.getLogger("brood")


class _PrivateFile(logging.handlers.RotatingFileHandler):
    def _open(self) -> TextIOWrapper:
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
        return open(os.open(self.baseFilename, flags, 0o600), "a", errors="backslashreplace")


def start_log() -> None:
    """Call it in the state folder."""
    logging.raiseExceptions = False  # a full disk or a closed terminal must not matter
    file = _PrivateFile(LOG, maxBytes=LARGEST_FILE, backupCount=1)
    file.baseFilename = LOG  # it was made absolute, and that path may come to be another folder's
    terminal = logging.StreamHandler()
    terminal.addFilter(lambda record: not hasattr(record, "file_only"))
    logging.basicConfig(
        level=logging.WARNING,
        format="%(asctime)s %(levelname)s %(message)s",
        handlers=[file, terminal],
    )
    log.setLevel(logging.INFO)
