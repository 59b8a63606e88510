"""What the engine's machine remembers of each remote worker, in `cluster/workers/NAME`.

A command goes to a relay only after its record names that relay. So an empty record proves that
the command never ran, and a record whose relay is gone means that it may have.

    sent      the relay's name, and the worker's id
    group     the name of its placement group, and then None once another worker may have it
    ending    its first report after the command ended
"""

import contextlib
import os
from typing import Any

from brood_keeper import contract

FOLDER = "cluster"
"""Relative to the state folder, which is the working directory of the engine and the driver."""


class Records:
    def __init__(self) -> None:
        self._folder = os.path.join(FOLDER, "workers")
        os.makedirs(FOLDER, 0o700, exist_ok=True)
        os.makedirs(self._folder, 0o700, exist_ok=True)

    def names(self) -> list[str]:
        return sorted(os.listdir(self._folder))

    def create(self, name: str) -> None:
        os.close(os.open(self._path(name), os.O_WRONLY | os.O_CREAT, 0o600))

    def add(self, name: str, **fields: object) -> None:
        """Raises OSError, also if the engine has deleted the record."""
        with open(os.open(self._path(name), os.O_WRONLY | os.O_APPEND), "ab") as file:
            file.write(b"".join(map(contract.pack, fields.items())))

    def read(self, name: str) -> dict[str, Any]:
        try:
            with open(self._path(name), "rb") as file:
                return dict(contract.unpack(bytearray(file.read())))
        except (FileNotFoundError, EOFError, ValueError):  # released, or torn by a power cut
            return {}

    def delete(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._path(name))

    def _path(self, name: str) -> str:
        return os.path.join(self._folder, name)
