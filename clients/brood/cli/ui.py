"""`ui`: the web view."""

import os
import socket

from brood import ui
from brood.cli import console, signals
from brood.cli.arguments import Arguments
from brood.cli.client import Client, user_name
from brood.cli.failure import Failure


def serve(client: Client, args: Arguments) -> None:
    port = args.port or 0
    client.call("engine.info")  # start an engine, or say why there is none
    try:
        listener = socket.create_server((ui.HOST, port))
    except OSError as error:
        cause = f"cannot listen on port {port} ({os.strerror(error.errno or 0)})"
        raise Failure(f"ui: {cause}; give another --port, or none") from None

    def announce(address: str) -> None:
        address += f"#session={args.session}" if args.session else ""
        console.show(args, {"url": address}, address)
        if os.isatty(console.STDERR):
            console.tell("the web view is at this address; Ctrl-C ends it, and no worker")

    # With no display, `webbrowser` would start a text browser on this terminal.
    has_display = os.uname().sysname == "Darwin" or any(
        map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))
    )
    signals.restore_defaults()
    try:
        by = f"{user_name()} in the web view"
        ui.serve(client.endpoint, listener, by, announce, has_display and not args.no_open)
    except KeyboardInterrupt:
        return
