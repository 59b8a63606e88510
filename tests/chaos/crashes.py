"""A mixed tree of work over raw HTTP, while the engine is killed at random moments."""

import contextlib
import http.client
import json
import random
import shlex
import signal
import socket
import statistics
import subprocess
import sys
import threading
import time
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

from faults import gist
from rig import (
    PATIENCE,
    Gate,
    RpcError,
    until,
    unwrap,
)
from work import Maker, check_ledger, in_order

CLIENTS = 4
WHOLE = 16 << 20
LONGEST_UPTIME = 2.0


class Caller:
    """Calls in one session, repeated until they are answered."""

    def __init__(self, engine, session, abandoned):
        self.engine, self.session, self._abandoned = engine, session, abandoned
        self.calls = self.retries = 0

    def keyed(self, method, **params):
        return self.call(method, key=f"k{self.calls}", **params)

    def call(self, method, **params):
        self.calls += 1
        params["session"] = self.session
        request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        while True:
            assert not self._abandoned.is_set(), "the run was abandoned"
            try:
                return unwrap(self._post(request))
            except ConnectionRefusedError:
                time.sleep(0.02)
            except (ConnectionError, FileNotFoundError, http.client.HTTPException):
                self.retries += 1
            except RpcError as error:
                if error.kind != "unavailable" or not error.data["retry"]:
                    raise
                self.retries += 1
            except TimeoutError:
                raise AssertionError(f"no answer to {request[:500]}") from None

    def _post(self, request):
        with contextlib.closing(http.client.HTTPConnection("brood")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(PATIENCE)
            connection.sock.connect(self.engine.socket)
            connection.request("POST", "/rpc", request)
            return json.load(connection.getresponse())


class Client(Caller, Maker):
    """Makes up work, runs it, and checks each result as it arrives."""

    def __init__(self, engine, session, abandoned, folder, seed):
        Caller.__init__(self, engine, session, abandoned)
        Maker.__init__(self, session, folder, seed)
        self.announced, self.unobserved = [], []
        self.results = self.bytes = 0

    def work_until(self, enough):
        self.keyed("session.open", policy={"grace": 0.1, "cap": 256})
        jobs = [self.run, self.await_one, self.await_all, self.gather, self.race, self.cancel]
        jobs += [self.parent, self.script, self.neglect, self.chain]
        while not enough.is_set():
            self.random.choices(jobs, [4, 4, 2, 3, 2, 2, 2, 0.5, 1, 2])[0]()

    def run(self):
        work = self.tree()
        self.announced.append(self.check(self.collect("run", body=work.body), work))

    def await_one(self):
        work = self.tree()
        worker = self.spawn(work.body)
        self.check(self.collect("await", id=worker), work)
        self.check_claimed(worker)

    def await_all(self):
        parts = [self.tree() for _ in range(3)]
        ids = [self.spawn(part.body) for part in parts]
        for result, part in zip(self.collect("await_all", ids=ids), parts, strict=True):
            self.check(result, part)
        self.check_claimed(ids[-1])

    def gather(self):
        gather, parts = self.keyed("gather.open")["id"], self.siblings()
        self.spawn(self.endless(), owner=gather, discard=True)
        for part in parts:
            self.spawn(part.body, owner=gather)
        for result, part in zip(self.collect("gather.close", id=gather), parts, strict=True):
            self.check(result, part)

    def race(self):
        work = self.tree()
        ids = [self.spawn(body) for body in (self.endless(), work.body, self.endless())]
        result = self.collect("race", ids=ids)
        assert self.check(result, work) == ids[1]
        endings = {child["id"]: gist(child["outcome"]) for child in result["children"]}
        assert endings[ids[0]] == endings[ids[2]] == "cancelled", endings

    def cancel(self):
        worker = self.spawn(self.endless())
        self.spawn({"kind": "par", "bodies": [self.endless(), self.endless()]}, owner=worker)
        row = self.keyed("cancel", id=worker)
        assert gist(row["state"]["outcome"]) == "cancelled" and "left" not in row, row

    def parent(self):
        gate = Gate(self.folder / next(self.names))
        own = self.leaf(first=gate.wait)
        worker = self.spawn(own.body)
        parts = [] if own.status else self.siblings()
        for body in [part.body for part in parts] or [self.endless()]:
            self.spawn(body, owner=worker)
        gate.open()
        self.check(self.collect("await", id=worker), in_order(None, [own, *parts]))

    def script(self):
        """The bundled client, inside a worker, does its own retrying."""
        child = self.leaf()
        own = self.leaf(False, first=f"brood spawn {shlex.quote(child.body)} >/dev/null || exit")
        self.check(self.collect("await", id=self.spawn(own.body)), in_order(None, [own, child]))

    def chain(self):
        """In a pool that all the clients share, each after the last, with retries."""
        parts, ids = [self.flaky(self.random.choice([0, 0, 1, 2])) for _ in range(3)], []
        for part in parts:
            ids.append(self.spawn(part.body, pool="shared", after=ids[-1:], retries=2))
        for result, part in zip(self.collect("await_all", ids=ids), parts, strict=True):
            self.check(result, part)

    def neglect(self):
        work = self.tree()
        worker = self.spawn(work.body)
        if work.status:
            self.unobserved.append(worker)

    def spawn(self, body, **params):
        worker = self.keyed("spawn", body=body, **params)["id"]
        if "owner" not in params:
            self.announced.append(worker)
        return worker

    def collect(self, method, **params):
        try:
            return self.keyed(method, limit=WHOLE, **params)
        except RpcError as error:
            assert error.kind == "failed", f"{error} ({self.session}, {params})"
            return error.data.get("results", error.data["result"])

    def check(self, result, work):
        about = f"worker {result['id']} ({result['title']})"
        assert gist(result["outcome"]) == (work.status or "ok"), f"{about}: {result['outcome']}"
        for stream in ("stdout", "stderr"):
            given, due = result[stream]["data"], getattr(work, stream)
            assert given == due, f"{about}: {stream} has {len(given)} bytes, not those {len(due)}"
            self.bytes += len(given)
        self.results += 1
        return result["id"]

    def check_claimed(self, worker):
        try:
            self.keyed("await", id=worker)
        except RpcError as error:
            assert error.kind == "claimed", error
        else:
            raise AssertionError(f"the result of worker {worker} was given twice")

    def close(self, events):
        """Check this session's books, and count its workers."""
        until(lambda: all(row["state"]["kind"] == "done" for row in self.call("workers")))
        rows = self.call("workers", all=True)
        assert not [row for row in rows if row["state"]["outcome"]["kind"] == "panic"]
        report = self.keyed("session.close")
        assert [row["id"] for row in report["unobserved"]] == self.unobserved
        assert report["cancelled"] == []
        heard = events.result(PATIENCE)
        for kind in ("born", "done"):
            ids = sorted(event["id"] for event in heard if event["kind"] == kind)
            assert ids == self.announced, f"{kind} events: {set(ids) ^ set(self.announced)}"
        return len(rows)


def follow(caller):
    """A session's events, fetched as they come, until it closes."""
    events, after = [], 0
    while not events or events[-1]["kind"] != "closed":
        try:
            page = caller.call("events", after=after, timeout=1)
        except RpcError as error:
            assert error.kind == "unknown_session" and not events, error
            continue
        assert not page["gap"]
        events, after = events + page["events"], page["next"]
    return events


def kill_repeatedly(engine, clients, options, abandoned):
    """Spreads the kills over the work. Gives how long each recovery took."""
    dice, recoveries, kills = random.Random(options.seed), [], 0

    def progress():
        return sum(client.commands for client in clients)

    while (kills < options.kills or progress() < options.workers) and not abandoned.is_set():
        share = (options.workers - progress()) / max(options.kills - kills, 1)
        goal, limit = progress() + dice.uniform(0, 2 * share), time.monotonic() + LONGEST_UPTIME
        while progress() < goal and time.monotonic() < limit:
            time.sleep(0.002)
        time.sleep(dice.uniform(0, 0.03))
        if kills == options.kills:
            continue
        assert engine.process.poll() is None, "the engine exited by itself"
        if dice.random() < 0.1:  # so that the kill lands in a restart, or just after one
            engine.process.send_signal(signal.SIGHUP)
            time.sleep(dice.uniform(0, 0.5) ** 2 * 2)
        engine.kill()
        kills += 1
        if recoveries and kills < options.kills and dice.random() < 0.15:  # while it recovers
            command = [sys.executable, "-P", "-m", "brood_engine"]
            engine.process = subprocess.Popen(command, env=engine.env, stderr=subprocess.DEVNULL)
            time.sleep(dice.uniform(0.7, 1) * recoveries[-1])
            engine.kill()
            kills += 1
        began = time.monotonic()
        engine.start(stderr=subprocess.DEVNULL)
        recoveries.append(time.monotonic() - began)
    return recoveries


def crashes(engine, folder, options):
    engine.start(stderr=subprocess.DEVNULL)
    enough, abandoned = threading.Event(), threading.Event()
    sessions = [f"c{number}" for number in range(CLIENTS)]
    clients = [Client(engine, name, abandoned, folder, options.seed) for name in sessions]
    with ThreadPoolExecutor(2 * CLIENTS + 1) as threads:
        try:
            events = [threads.submit(follow, Caller(engine, name, abandoned)) for name in sessions]
            working = [threads.submit(client.work_until, enough) for client in clients]
            killing = threads.submit(kill_repeatedly, engine, clients, options, abandoned)
            killing.add_done_callback(lambda _: enough.set())
            for finished in wait([killing, *working], return_when=FIRST_EXCEPTION).done:
                finished.result()
            workers = sum(map(Client.close, clients, events))
        finally:
            abandoned.set()

    return {
        "kills": options.kills,
        "workers": workers,
        "commands run, each once": check_ledger(folder, clients),
        "results checked": sum(client.results for client in clients),
        "bytes checked": sum(client.bytes for client in clients),
        "done events, each once": sum(len(client.announced) for client in clients),
        "calls": sum(client.calls for client in clients),
        "calls cut short and repeated": sum(client.retries for client in clients),
        "median seconds to recover": round(statistics.median(killing.result()), 2),
    }
