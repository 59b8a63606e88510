"""The socket on which the server gives its notices to `brood notices`."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator

from brood.mcp.monitor import agent_pid, socket_path
from brood.tools import Toolbox
from brood_common.home import SocketAddress


@contextlib.asynccontextmanager
async def offering(toolbox: Toolbox, folder: str) -> AsyncIterator[None]:
    """While nobody is connected, notices go at the end of replies as usual."""

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async def forward() -> None:
            async for notice in toolbox.notices():
                writer.write(f"{notice.text}\n".encode())

        forwarding = asyncio.create_task(forward())
        # The monitor sends nothing, so reading ends when it does.
        with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.closing(writer):
            await reader.read()
        forwarding.cancel()

    os.makedirs(folder, 0o700, exist_ok=True)
    path = socket_path(folder, agent_pid())
    with SocketAddress(path) as address:
        listener = await asyncio.start_unix_server(serve, address, start_serving=False)
    os.chmod(path, 0o600)
    made = os.stat(path)
    await listener.start_serving()
    try:
        yield
    finally:
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(made, os.stat(path)):  # a successor may have taken the name
                os.unlink(path)
        listener.close()
