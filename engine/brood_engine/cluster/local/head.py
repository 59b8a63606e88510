"""A Ray node on loopback, and the process that runs one for `--ray local`."""

import contextlib
import os
import signal
import socket
import sys
import tempfile
from typing import Any

import ray
from ray._private.node import Node
from ray._private.parameter import RayParams

from brood_engine.cluster.local.control import STOP
from brood_keeper.platform.linux import ProcessTitle

_OBJECT_STORE = 100 << 20  # only output passes through it, a few MiB at a time
_CHECK_INTERVAL = 5.0


def check_ray() -> None:
    """Ray has no public way to turn its metadata probe off, so a private method is overridden."""
    start = getattr(Node, "start_head_processes", None)
    if start is None or "start_api_server" not in start.__code__.co_names:
        raise RuntimeError(
            f"Brood cannot keep Ray {ray.__version__} from probing cloud metadata addresses; "
            "in Brood's source folder, install the Ray that it supports: pip install '.[ray]'"
        )


class LoopbackNode(Node):
    """Start it in `control.environment`. Its processes die with the one that made it."""

    def __init__(self, folder: str, head: str | None = None, **options: Any) -> None:
        check_ray()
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
        """Skipped: it probes cloud metadata even with the dashboard and statistics off."""


def main(path: str) -> None:
    ProcessTitle(b"brood-ray-head").take()
    listener = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    listener.settimeout(_CHECK_INTERVAL)
    # Not in the state folder, whose path may be too long for Ray's sockets.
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
        stopper.detach()  # the caller must see the socket close only when this process exits


def _serve(listener: socket.socket, path: str, node: Node) -> socket.socket | None:
    """Until a caller says stop, the state folder is deleted or replaced, or a part of Ray dies."""
    inode = _inode(path)
    while inode and _inode(path) == inode:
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


def _inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except OSError:
        return None


if __name__ == "__main__":
    main(sys.argv[1])
