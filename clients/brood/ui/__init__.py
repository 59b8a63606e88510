"""`brood ui`: a web page that shows the engine's work, and the small server behind it.

The server is a client like any other. The page, in `static`, is plain JavaScript with its types in
comments, so that it runs as it is written and nothing has to be built.
"""

import socket
import threading
import webbrowser
from collections.abc import Callable

import uvicorn

from brood.endpoint import Endpoint
from brood.ui.app import application
from brood.ui.guard import Guard

HOST = "127.0.0.1"


def serve(
    endpoint: Endpoint,
    listener: socket.socket,
    by: str,
    announce: Callable[[str], None],
    open_browser: bool,
) -> None:
    """Serve until a signal comes. Cancels are made in the name `by`."""
    endpoint.autostart = False  # an open page must not undo `brood stop`
    guard = Guard(application(endpoint, by))
    origin = f"http://{HOST}:{listener.getsockname()[1]}"
    announce(origin + guard.path)
    if open_browser:  # on a thread, since some browsers return only when they are closed
        address = origin + guard.single_use_path()
        threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
    config = uvicorn.Config(
        guard,
        ws="none",
        lifespan="off",
        log_level="error",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=1,
    )
    uvicorn.Server(config).run([listener])
