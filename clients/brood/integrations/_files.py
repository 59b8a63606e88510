"""Reading and writing files through commands, so that they are those of the engine's machine."""

import contextlib
from collections.abc import AsyncIterator

from brood._api.handle import Handle
from brood._api.restore import as_is
from brood._core.cleanup import cancel_all, clean_up
from brood._result import Result
from brood.errors import Conflict
from brood.integrations._commands import NO_POOL, Commands
from brood_protocol.endings import describe

_PIECE = 512 << 10
_TIME_LIMIT = 600

_ERRORS = {101: FileNotFoundError, 102: IsADirectoryError, 103: PermissionError, 104: ValueError}
_READ = """
[ -e "$1" ] || exit 101
[ -d "$1" ] && exit 102
[ -r "$1" ] || exit 103
[ -f "$1" ] || exit 104
exec cat -- "$1"
"""
_WRITE = """
[ -d "$1" ] && exit 102
[ -e "$1" ] && [ ! -f "$1" ] && exit 104
nearest=$1
until [ -e "${nearest:-/}" ]; do nearest=${nearest%/*}; done
[ "$nearest" = "$1" ] || [ -d "$nearest/" ] || exit 104
[ -w "${nearest:-/}" ] || exit 103
mkdir -p -- "${1%/*}/" && exec cat > "$1"
"""


async def read(commands: Commands, path: str) -> bytes:
    """Raises an OSError, or ValueError if `path` is relative or not that of a regular file."""
    async with _worker(commands, "read", _READ, path) as worker:
        return _checked(await worker.capture(check=False), path).stdout


async def write(commands: Commands, path: str, content: bytes) -> None:
    """Makes missing directories. Raises as `read` does."""
    async with _worker(commands, "write", _WRITE, path) as worker:
        with contextlib.suppress(Conflict):  # it has refused the path, and its status says why
            for start in range(0, len(content) or 1, _PIECE):
                end = start + _PIECE
                await worker.write(content[start:end], close=end >= len(content))
        _checked(await worker.capture(check=False), path)


@contextlib.asynccontextmanager
async def _worker(
    commands: Commands, verb: str, script: str, path: str
) -> AsyncIterator[Handle[None]]:
    if not path.startswith("/") or "\0" in path:
        raise ValueError(f"{path!r} is not an absolute path")
    argv = ["/bin/sh", "-c", script, verb, path]
    params = commands.describe(argv, _TIME_LIMIT, title=f"{verb} {path}") | NO_POOL
    row = await commands.call("spawn", **params, cwd="/", stdin=verb == "write")
    channel = commands.channel()
    try:
        yield Handle(channel, row.id, as_is)
    except BaseException:
        await clean_up(channel.client, cancel_all(channel.client, [{"id": row.id}]))
        raise


def _checked(result: Result[None], path: str) -> Result[None]:
    if result.ok:
        return result
    if result.status in _ERRORS:
        raise _ERRORS[result.status](path)
    reason = result.stderr.decode(errors="replace").strip()
    raise OSError(reason or describe(result.id, result.title, result.outcome))
