"""Upgrading from the released version with work under way, as the manual says to.

The same work is also done under a released engine that is left alone. Its answers are the
expected ones, so whatever an upgrade loses or changes shows as a difference.
"""

import base64
import contextlib
import functools
import hashlib
import importlib.metadata
import os
import pickle
import signal
import subprocess
import sys

import pytest
from uv import find_uv_bin

import released
from faults import answer, result_of
from rig import (
    FOREVER,
    PATIENCE,
    ROOT,
    Engine,
    Gate,
    leaving_no_process,
    sleepers,
    until,
    until_sleeping,
)

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

VARYING = {"started", "settled", "elapsed", "retention_left", "usage", "pid"}

DIES_WHILE_MIGRATING = """\
import os, sqlite3

def connect(*arguments, real=sqlite3.connect, **options):
    connection = real(*arguments, **options)
    connection.execute("PRAGMA cache_size = 1")  # so that half-done work reaches the disk
    connection.set_trace_callback(lambda sql: "DROP TABLE" in sql and os.kill(os.getpid(), 9))
    return connection

sqlite3.connect = connect
"""


def uv(*arguments):
    subprocess.run([find_uv_bin(), "--quiet", *arguments], check=True)


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    """Of the released version, and of this one."""
    source, built = tmp_path_factory.mktemp("released"), []
    released.unpack(source)
    for project in (source, ROOT):
        folder = tmp_path_factory.mktemp("wheel")
        uv("build", "--wheel", "--python", sys.executable, "--out-dir", folder, project)
        built += folder.glob("*.whl")
    return built


class Installed(Engine):
    """An engine in a venv of its own."""

    def __init__(self, folder, wheel, *flags):
        super().__init__(folder / "home", *flags)
        self.folder, self.python = folder, folder / "venv/bin/python"
        self.env["PATH"] = f"{self.python.parent}:{os.defpath}"  # workers call their own `brood`
        self.command = [self.python, *Engine.command[1:]]
        uv("venv", "--python", sys.executable, folder / "venv")
        self.install(wheel)

    def close(self):
        if self.process:
            self.kill()
        super().close()

    def install(self, wheel):
        uv("pip", "install", "--python", self.python, "--reinstall-package", "brood-engine", wheel)

    def brood(self, *arguments):
        command = [self.python.with_name("brood"), *map(str, arguments)]
        return subprocess.Popen(command, env=self.env, stdout=subprocess.PIPE, text=True)


def python(function, *args):
    return {"kind": "python", "function": function, "args": args}


class Work:
    """Workers in every state. Their commands use relative paths, so two copies read the same."""

    def __init__(self, engine):
        self.engine, self.keyed = engine, []
        self.during, self.after = (Gate(engine.folder / name) for name in ("during", "after"))
        during, after = Gate("during").wait, Gate("after").wait
        place = {"cwd": str(engine.folder), "env": {"WORD": "kept"}}
        engine.call("session.open", session="s", policy={"grace": 600, "cap": 50}, **place)
        self._finish_some()
        self._start_commands(during, after)
        self._start_owners(during, after)

    def call(self, method, **params):
        """With a key, so that it can be made again."""
        params |= {"session": "s", "key": f"key {len(self.keyed)}"}
        self.keyed.append((method, params))
        return answer(self.engine, method, **params)

    def spawn(self, body, until=None, **params):
        worker = self.call("spawn", body=body, **params)["id"]
        if until:
            self.engine.until_output(worker, until)
        return worker

    def settled(self, body, **params):
        return self.engine.until_done(self.spawn(body, **params))["id"]

    def _finish_some(self):
        self.call("run", body="echo run >>starts; echo claimed")
        self.call("run", body="seq 5000; exit 2")
        self.call("run", body={"kind": "par", "bodies": ["echo a", python("math:gcd", 12, 18)]})
        self.settled("echo é; printf '\\377' >&2", title="small", meta={"turn": 7})
        self.settled("seq 300000; echo oops >&2; exit 3")
        self.unobserved = self.settled("kill -9 $$")
        self.settled(python("operator:mul", "é", 20_000))
        self.settled(python("math:sqrt", -1))
        self.settled({"kind": "par", "bodies": ["seq 300000", python("builtins:abs", -1)]})
        self.settled({"kind": "first_of", "bodies": [python("builtins:abs", -2), FOREVER]})
        self.leaver = self.settled(f"{FOREVER} >/dev/null 2>&1 &")

    def _start_commands(self, during, after):
        self.spawn(f"echo big >>starts; seq 300000; {after}; seq 300001 400000", until="1\n")
        self.spawn(f"echo early; {during}; echo late >&2; touch ended; exit 4", until="early")
        self.awaited = self.spawn(f"echo $WORD; {after}; echo bye", until="kept", deadline=900)
        call = functools.partial(subprocess.getoutput, f"touch python; {after}; echo value")
        self.spawn({"kind": "python", "pickle": base64.b64encode(pickle.dumps(call)).decode()})
        until((self.engine.folder / "python").exists)
        self.piped = self.spawn("cat", stdin=True)
        self.call("write", id=self.piped, data="first\n")
        script = "echo ready; read word; stty size; echo got $word"
        self.terminal = self.spawn(script, pty={"rows": 5, "cols": 50}, until="ready")
        self.endless = self.spawn(f"echo so far; setsid {FOREVER} & wait", until="so far")
        trap = f"stop() {{ {after}; echo clean; exit; }}; trap stop TERM; echo set; "
        stopping = self.spawn(trap + "(exec sleep 800) & wait", until="set")
        self.engine.call("cancel", id=stopping, keep=True, wait=False)

    def _start_owners(self, during, after):
        def until_born(count):
            until(lambda: max(self.engine.listed(session="s", all=True)) >= owner + count)

        value = functools.partial(python, "operator:mul", "v")
        bodies = [value(1), "seq 300000", f"{after}; echo slow", value(2), "echo x", after]
        bodies += [value(3), "echo last >>starts; echo $WORD"]
        owner = self.spawn({"kind": "par", "bodies": bodies, "jobs": 2})
        until_born(6)
        bodies = ["echo failing; exit 5", f"{after}; echo second", "echo third"]
        owner = self.spawn({"kind": "par", "bodies": bodies, "jobs": 1, "keep_going": True})
        until_born(2)
        owner = self.spawn({"kind": "first_of", "bodies": [FOREVER, f"{after}; echo won"]})
        until_born(2)
        self.gather = self.call("gather.open", title="open")["id"]
        self.settled("seq 2000", owner=self.gather)
        self.spawn(f"{after}; echo second", owner=self.gather)
        children = f"brood spawn 'seq 3' >/dev/null; brood spawn \"{after}; seq 2\" >/dev/null"
        self.spawn(f"{children}; echo joining", until="joining")
        self.spawn(f"echo parent; {during}; {after}; brood run 'echo $WORD'", until="parent")
        until_sleeping(3)

    def end_one(self):
        self.during.open()
        until((self.engine.folder / "ended").exists)

    def finish(self):
        """Let everything end. Gives all that a client can then find out."""
        engine, seen = self.engine, {}
        retries = [answer(engine, method, **params) for method, params in self.keyed]
        seen["retries"] = [given.get("result", given).get("id", given) for given in retries]
        seen["session"] = [row["policy"] for row in engine.call("sessions")]
        engine.call("write", id=self.piped, data="second\n", close=True)
        engine.call("resize", id=self.terminal, rows=7, cols=70)
        engine.call("write", id=self.terminal, data="it\n")
        seen["cancels"] = [engine.call("cancel", id=w) for w in (self.endless, self.leaver)]
        self.after.open()
        seen["gather"] = engine.call("gather.close", id=self.gather)
        rows = engine.call("workers", session="s", all=True)
        roots = [row["id"] for row in rows if row["owner"]["kind"] == "session"]
        until(lambda: engine.call("worker", id=self.awaited)["claimed"])
        seen["rows"] = [engine.until_done(worker) for worker in roots]
        assert sleepers() == []
        for worker in roots:
            for stream in ("stdout", "stderr"):
                data = engine.http.get(f"/workers/{worker}/{stream}").raise_for_status().content
                seen[worker, stream] = data[:200], hashlib.sha256(data).hexdigest()
        for worker in engine.listed(session="s"):
            if worker != self.unobserved:
                seen[worker] = result_of(engine, worker)
        seen["runs"] = [answer(engine, m, **params) for m, params in self.keyed if m == "run"]
        events = engine.events(session="s")
        seen["events"] = sorted((e["kind"], e["id"], e.get("tail")) for e in events)
        seen["starts"] = (engine.folder / "starts").read_text()
        return seen


def without_varying(data):
    """Also without the ids of children that were born in a race with one another."""
    if isinstance(data, dict):
        dropped = VARYING | ({"id"} if "index" in data or "outcome" in data else set())
        return {k: without_varying(v) for k, v in data.items() if k not in dropped}
    return [without_varying(item) for item in data] if isinstance(data, list) else data


def as_in(actual, expected):
    """`actual`, less the fields that a later version has added."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        return {key: as_in(actual[key], expected[key]) for key in expected if key in actual}
    if isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        return list(map(as_in, actual, expected))
    return actual


def work_through(folder, wheel, interruption):
    with leaving_no_process(), contextlib.closing(Installed(folder, wheel)) as engine:
        work = Work(engine.start())
        with engine.brood("await", work.awaited) as blocked:
            try:
                engine.until_waiting()
                interruption(engine, work)
                seen = work.finish()
                seen["blocked"] = blocked.communicate(timeout=PATIENCE)[0], blocked.returncode
            finally:
                blocked.kill()
        seen["report"] = engine.call("session.close", session="s")
        engine.stop()
        assert "Traceback" not in engine.log()
        return without_varying(seen)


@pytest.fixture(scope="module")
def expected(wheels, tmp_path_factory):
    seen = work_through(tmp_path_factory.mktemp("old"), wheels[0], lambda _, work: work.end_one())
    assert seen["blocked"] == ("kept\nbye\n", 0) and seen["starts"] == "run\nbig\nlast\n"
    return seen


def restart(engine, work):
    with engine.brood("restart") as restarting:
        assert restarting.wait(PATIENCE) == 0
    work.end_one()


def crash(engine, work):
    engine.kill()
    work.end_one()
    engine.start()


def crash_while_migrating(engine, work):
    engine.kill()
    work.end_one()
    (engine.folder / "sitecustomize.py").write_text(DIES_WHILE_MIGRATING)
    dying = subprocess.run(engine.command, env=engine.env | {"PYTHONPATH": str(engine.folder)})
    assert dying.returncode == -signal.SIGKILL
    engine.start()


@pytest.mark.parametrize("then", [restart, crash, crash_while_migrating])
def test_work_under_way_goes_on_as_if_there_had_been_no_upgrade(wheels, expected, home, then):
    def upgrade(engine, work):
        events = engine.events(session="s")
        engine.install(wheels[1])
        assert b"brood restart" in engine.cli("spawn", "true").stderr
        then(engine, work)
        assert as_in(engine.events(session="s")[: len(events)], events) == events
        assert engine.call("history", text="echo claimed")[0]["id"] == 1

    seen = work_through(home.parent, wheels[0], upgrade)

    for name in expected:
        assert as_in(seen[name], expected[name]) == expected[name], name


def test_a_relay_of_the_released_version_keeps_its_workers_and_gets_no_more(wheels, home, gate):
    installed = Installed(home.parent, wheels[0], "--ray", "local")
    with leaving_no_process(), contextlib.closing(installed) as engine:
        # The one that the other tests show to stay on loopback.
        uv("pip", "install", "--python", engine.python, f"ray=={importlib.metadata.version('ray')}")
        every_cpu = {"resources": {"cpus": len(os.sched_getaffinity(0))}}
        script = f"echo $BROOD_HOME; {gate.wait}; head -1; seq 100000"
        running = engine.start().spawn(script, stdin=True, **every_cpu)
        engine.until_output(running, "\n")
        queued = engine.spawn("echo $BROOD_HOME", **every_cpu)

        engine.install(wheels[1])
        engine.restart()

        gate.open()
        engine.call("write", id=running, data="typed\n")
        results = engine.call("await_all", ids=[running, queued], limit=1 << 20)
        (old_home, *rest), (new_home,) = (result["stdout"]["data"].split() for result in results)
        assert rest == ["typed", *map(str, range(1, 100_001))] and old_home != new_home
        engine.stop()
        assert not os.path.exists(old_home) and "Traceback" not in engine.log()
