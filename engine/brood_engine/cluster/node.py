"""A Ray node on loopback, and the process that keeps one for `--ray local`."""

import contextlib
import os
import signal
import socket
import sys
import tempfile
from typing import Any

from ray._private.node import Node
from ray._private.parameter import RayParams

from brood_engine.cluster.head import STOP
from brood_keeper.platform.linux import ProcessTitle

_OBJECT_STORE = 100 << 20  # only output passes through it, a few MiB at a time
_LOOK_AROUND = 5.0


class LoopbackNode(Node):
    """Start it in `head.environment`. Its processes die with the one that made it."""

    def __init__(self, folder: str, head: str | None = None, **options: Any) -> None:
        params = RayParams(
            node_ip_address="127.0.0.1",
            gcs_address=head,
            temp_dir=os.path.join(folder, "ray"),  # Ray opens this one to every user
            object_store_memory=_OBJECT_STORE,
            # Having found a TPU, Ray would ask the cloud's metadata service about it.
            resources={"TPU": 0, **options.pop("resources", {})},
            include_dashboard=False,
            include_log_monitor=False,  # type: ignore[arg-type]
            no_monitor=True,
            min_worker_port=0,
            max_worker_port=0,
            **options,
        )
        super().__init__(params, head=head is None)

    def start_api_server(self, **_: Any) -> None:
        """Even with the dashboard and usage statistics off, it probes cloud metadata addresses."""


def main(path: str) -> None:
    ProcessTitle(b"brood-ray-head").take()
    listener = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    listener.settimeout(_LOOK_AROUND)
    # Not in the home, whose path may be too long for Ray's sockets.
    with tempfile.TemporaryDirectory(prefix="brood-ray-", ignore_cleanup_errors=True) as folder:
        node = LoopbackNode(folder, num_cpus=len(os.sched_getaffinity(0)))
        # Ray's handler would wait half a minute for the relay, which never leaves by itself.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
        try:
            with listener:
                stopper = _serve(listener, path, node)
        finally:
            node.kill_all_processes(check_alive=False, allow_graceful=True, wait=True)
    if stopper:
        stopper.detach()  # so that it sees the end only when this process is gone


def _serve(listener: socket.socket, path: str, node: Node) -> socket.socket | None:
    """Until a caller says stop, the home is deleted, or a part of Ray dies."""
    while os.path.exists(path):
        caller = None
        with contextlib.suppress(TimeoutError):
            caller, _ = listener.accept()
        if node.dead_processes():  # type: ignore[no-untyped-call]
            break
        if caller:
            with contextlib.suppress(ConnectionError):
                caller.sendall(f"{node.gcs_address} {os.getpid()}".encode())
                if caller.recv(len(STOP)) == STOP:
                    return caller
            caller.close()
    return None


if __name__ == "__main__":
    main(sys.argv[1])
