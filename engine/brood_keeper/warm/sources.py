"""Whether the files that a warm interpreter has imported are still as they were.

Before each body, the project's own files are looked at one by one, which holds on any file system.
Installed ones number thousands, so the kernel watches their folders instead, where it can.
"""

from __future__ import annotations

import os
import select
import site
import sys
import time

from brood_keeper.platform import inotify
from brood_keeper.warm.imports import CannotShare

_INSTALLED = ("/site-packages/", "/dist-packages/")


class Sources:
    def __init__(self, preloaded: list[str], program: bytes, since: int) -> None:
        """`since` is when the imports began, in nanoseconds of the wall clock."""
        files = {name: file for name in [*sys.modules] if (file := _file_of(name))}
        standard = os.path.dirname(os.__file__) + "/"
        installed = {
            file
            for file in files.values()
            if file.startswith(standard) or any(part in file for part in _INSTALLED)
        }
        site_folders = {*site.getsitepackages(), site.getusersitepackages()}
        self._watcher = select.poll()
        try:
            folders = {*map(os.path.dirname, installed), *site_folders}
            self._watcher.register(inotify.watch_contents(folders), select.POLLIN)
        except OSError:  # the user's watches are spent, or the sandbox has none
            installed.clear()
        stamps = {file: _stamp(file) for file in files.values()}
        if any(stamp and since < stamp[0] <= time.time_ns() for stamp in stamps.values()):
            raise CannotShare("a module's file changed while it was imported")
        checked = {
            *(stamps.keys() - installed),
            *(files[name] for name in preloaded if name in files),
            *filter(os.path.isfile, sys.path),  # archives
            *site_folders,
            *_candidates(os.fsdecode(program)),
        }
        self._stamps = [(path, stamps.get(path) or _stamp(path)) for path in checked]

    def are_unchanged(self) -> bool:
        return not self._watcher.poll(0) and all(_stamp(p) == was for p, was in self._stamps)


def _file_of(name: str) -> str | None:
    """None for Brood's own. It asks the module nothing, since a lazy one would load itself."""
    module = sys.modules[name]
    if name.partition(".")[0] in ("brood", "brood_keeper"):
        return None
    if not issubclass(type(module), type(sys)):
        return None
    file = object.__getattribute__(module, "__dict__").get("__file__")
    return os.path.abspath(file) if isinstance(file, str) else None


def _candidates(program: str) -> list[str]:
    """Where the interpreter is, or where another would be found first."""
    folders = [""] if "/" in program else os.get_exec_path()
    return [os.path.abspath(os.path.join(folder, program)) for folder in folders]


def _stamp(path: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino
