"""A real engine in a home of its own, and the means to watch it from outside."""

import contextlib
import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
from websockets.sync.client import unix_connect

from brood.autostart import ENGINE_COMMAND

ROOT = Path(__file__).resolve().parents[2]
BROOD = str(Path(sys.executable).with_name("brood"))
PATIENCE = 40
FOREVER = "sleep 900"
CANCELLED = ("cancelled", 143)


def until(condition, what="the condition"):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.005)
    return value


def descendants():
    """Live processes under this one. It is a subreaper, so none can get away."""
    live = []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                live.append(process)
    return live


def named(name):
    """Live descendants with this process name, such as `sleep` or `brood-keeper`."""
    found = []
    for process in descendants():
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.name() == name:
                found.append(process)
    return found


def sleepers():
    """Live descendants that run FOREVER."""
    found = []
    for process in named("sleep"):
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.cmdline() == FOREVER.split():
                found.append(process)
    return found


def until_sleeping(count=1):
    until(lambda: len(sleepers()) == count, f"{count} sleepers")


def on_sigterm(clean_up):
    """A shell command that runs FOREVER. Its trap is set once it counts among the `sleepers`."""
    return f"clean_up() {{ {clean_up}; }}; trap clean_up TERM; {FOREVER} & wait"


def ending(outcome):
    """`ok`, or an error's reason and status, or another kind."""
    if outcome["kind"] == "err":
        return outcome["error"]["reason"], outcome["error"]["status"]
    return outcome["kind"]


def kill_descendants():
    def all_gone():
        for process in (live := descendants()):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        return not live

    until(all_gone, "descendants to die")
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


@contextlib.contextmanager
def leaving_no_process():
    """For a block that starts processes with no engine fixture to watch them."""
    try:
        yield
        until(lambda: not descendants(), "leaked processes to end")
    finally:
        kill_descendants()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Gate:
    """`wait` is a shell command that returns once the test calls `open`."""

    def __init__(self, path):
        self.path = path
        self.wait = f"until [ -e '{path}' ]; do sleep 0.01; done"

    def open(self):
        self.path.touch()


class RpcError(Exception):
    def __init__(self, error):
        super().__init__(error["message"])
        self.code, self.message, self.data = error["code"], error["message"], error["data"]
        self.kind = self.data["kind"]


def unwrap(reply):
    if "error" in reply:
        raise RpcError(reply["error"])
    return reply["result"]


class WebSocket:
    """JSON-RPC on one connection. The engine begins calls in the order in which they are sent."""

    def __init__(self, connection):
        self.connection = connection
        self._ids = itertools.count(1)
        self._replies = {}
        self._events = []

    def send(self, method, /, **params):
        request = {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}
        self.connection.send(json.dumps(request))
        return request["id"]

    def result(self, request):
        while request not in self._replies:
            self._receive()
        return unwrap(self._replies.pop(request))

    def call(self, method, /, **params):
        return self.result(self.send(method, **params))

    def event(self, kind=None):
        """The next notification, or the next of this kind."""
        while True:
            while not self._events:
                self._receive()
            event = self._events.pop(0)
            if kind in (None, event["kind"]):
                return event

    def _receive(self):
        message = json.loads(self.connection.recv(PATIENCE))
        if "id" in message:
            self._replies[message["id"]] = message
        else:
            assert message["method"] == message["params"]["kind"]
            self._events.append(message["params"])


class Engine:
    """`brood serve` in `home`. `env` leads a client to it."""

    command = ENGINE_COMMAND

    def __init__(self, home, *flags, env=None):
        self.home, self.flags = Path(home), flags
        self.socket = str(self.home / "engine.sock")
        clean = {k: v for k, v in os.environ.items() if not k.startswith("BROOD_")}
        self.env = {**clean, "BROOD_HOME": str(home), "BROOD_AUTOSTART": "0", **(env or {})}
        self.process = None
        self.http = httpx.Client(
            transport=httpx.HTTPTransport(
                uds=self.socket, verify=False, limits=httpx.Limits(max_keepalive_connections=0)
            ),
            base_url="http://brood",
            timeout=PATIENCE,
            trust_env=False,
        )
        self._threads = ThreadPoolExecutor(64)
        self._opened = contextlib.ExitStack()

    def start(self, **popen):
        command = [*self.command, *self.flags]
        self.process = subprocess.Popen(command, env=self.env, stdin=subprocess.DEVNULL, **popen)
        until(self._is_up, "the engine to start")
        return self

    def _is_up(self):
        assert self.process.poll() is None, "the engine exited"
        with contextlib.suppress(OSError, httpx.TransportError):
            with socket.socket(socket.AF_UNIX) as probe:  # httpx leaks one that fails to connect
                probe.connect(self.socket)
            return self.http.get("/health").status_code == 200

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        """SIGHUP; returns once the new code serves."""
        before = self.call("engine.info")["started"]
        self.process.send_signal(signal.SIGHUP)

        def is_back():
            with contextlib.suppress(httpx.TransportError, RpcError):
                return self.call("engine.info")["started"] != before

        until(is_back, "the engine to restart")

    def stop(self):
        self.process.terminate()
        assert self.process.wait(PATIENCE) == 0

    def hang_up(self):
        """Close every connection that this object opened."""
        self._opened.close()

    def close_sessions(self):
        """One whose tether or connection has just ended may close by itself meanwhile."""
        for row in self.call("sessions"):
            try:
                self.call("session.close", session=row["session"])
            except RpcError as error:
                assert error.kind == "unknown_session", error.message

    def close(self):
        self.hang_up()
        self._threads.shutdown(cancel_futures=True)
        self.http.close()

    def call(self, method, /, **params):
        """The result, over HTTP on the socket. Raises RpcError."""
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return unwrap(self.http.post("/rpc", json=request).raise_for_status().json())

    def refusal(self, method, /, **params):
        """The RpcError of a call that must not succeed."""
        try:
            result = self.call(method, **params)
        except RpcError as error:
            return error
        raise AssertionError(f"{method} succeeded: {result}")

    def failure(self, method, /, **params):
        """The Result that a call must raise with."""
        error = self.refusal(method, **params)
        assert (error.code, error.kind) == (1001, "failed"), error.message
        return error.data["result"]

    def stdout(self, body, **params):
        """What a worker that must succeed prints."""
        return self.call("run", body=body, **params)["stdout"]["data"]

    def listed(self, **params):
        return [row["id"] for row in self.call("workers", **params)]

    def settled(self, body, **params):
        """The id of a new worker, once it has settled."""
        return self.until_done(self.spawn(body, **params))["id"]

    def gather_with_a_sleeper(self, deadline):
        """On a slow machine the deadline can pass before the birth; then it opens another."""

        def attempt():
            gather = self.call("gather.open", deadline=deadline)["id"]
            try:
                self.spawn(FOREVER, owner=gather)
            except RpcError as error:
                assert error.kind == "owner_closed", error.message
                self.failure("gather.close", id=gather)
                return None
            return gather

        return until(attempt, "a birth before the deadline")

    def begin(self, method, /, **params):
        """A future of `call`."""
        return self._threads.submit(self.call, method, **params)

    def until_waiting(self, count=1):
        """Return once exactly this many calls are blocked in the engine."""
        until(lambda: self.call("engine.info")["waits"] == count, f"{count} blocked calls")

    def spawn(self, body, **params):
        return self.call("spawn", body=body, **params)["id"]

    def until_output(self, worker, text, stream="stdout"):
        until(lambda: text in self.call("read", id=worker, stream=stream)["data"], repr(text))

    def until_done(self, worker):
        """The row, once it has settled. Claims nothing."""

        def settled():
            row = self.call("worker", id=worker)
            return row["state"]["kind"] == "done" and row

        return until(settled, f"worker {worker} to settle")

    def events(self, kind=None, **params):
        """All of a session's events so far, or those of one kind."""
        found, after = [], params.pop("after", 0)
        while (page := self.call("events", after=after, **params))["events"]:
            found, after = found + page["events"], page["next"]
        return [event for event in found if kind in (None, event["kind"])]

    def websocket(self, **options):
        """It sends no pings: their thread would use `random`, which Hypothesis forbids."""
        connection = unix_connect(
            self.socket, "ws://brood/ws", max_size=None, ping_interval=None, **options
        )
        return WebSocket(self._opened.enter_context(connection))

    def connect(self):
        """A bare connection to the socket."""
        connection = self._opened.enter_context(socket.socket(socket.AF_UNIX))
        connection.connect(self.socket)
        return connection

    def cli(self, *args, env=None, **options):
        """Run `brood` to its end, capturing bytes."""
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        return subprocess.run(
            [BROOD, *map(str, args)],
            env={**self.env, **(env or {})},
            capture_output=True,
            timeout=PATIENCE * 2,
            **options,
        )

    def log(self):
        path = self.home / "engine.log"
        return path.read_text() if path.exists() else ""
