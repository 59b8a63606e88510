"""A body that is forked from a warm interpreter cannot be told from one in a fresh interpreter."""

import functools
import os
import signal
import subprocess
import sys
import textwrap
import threading

import msgspec
import psutil
import pytest

import brood
from faults import kill_at_once
from rig import FOREVER, descendants, named, sleepers, until, until_sleeping

FRESH = {"stdin": True}  # such a body always gets a fresh interpreter


@pytest.fixture
def preloading(engine, tmp_path, monkeypatch):
    """Writes the module `job`, and gives a session that preloads it."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)

    def session(source="", **options):
        counted = f"open({str(tmp_path / 'imports')!r}, 'a').write('.')\n"
        (tmp_path / "job.py").write_text(counted + textwrap.dedent(source))
        return brood.session("warm", **{"preload": ["job"], **options})

    session.imports = lambda: len((tmp_path / "imports").read_text())
    return session


def is_forked(session, **options):
    def look():
        return psutil.Process().parent().parent().parent().name() == "brood-zygote"

    return session.run(brood.call(look), **options)


def test_a_preloaded_module_is_imported_once_for_bodies_in_processes_of_their_own(preloading):
    s = preloading("import os\nseen = []\ndef run(n): seen.append(n); return os.getpid(), seen")

    pids, seen = zip(*s.par([brood.call("job:run", n) for n in range(6)], jobs=0), strict=True)

    assert (len(set(pids)), list(seen), preloading.imports()) == (6, [[n] for n in range(6)], 1)


def test_with_no_preload_the_second_body_of_a_kind_is_forked(sync):
    assert [is_forked(sync, env={"SHARD": str(n)}) for n in range(3)] == [False, True, True]
    assert sync.run(brood.call(os.getenv, "SHARD"), env={"SHARD": "x"}) == "x"
    for different in ({"PYTHONOPTIMIZE": "1"}, {"TZ": "Asia/Tokyo"}, {"SHARD": None}):
        assert not is_forked(sync, env={"SHARD": "0", **different})


PROCESS = """
    import faulthandler, gc, locale, os, resource, signal, subprocess, sys, threading, time
    signal.signal(signal.SIGUSR1, lambda *_: None)
    os.environ["SET_BY_IMPORT"] = os.environ["COLOUR"]
    sys.path.insert(0, "/added")

    def describe():
        own = ("BROOD_OWNER", "BROOD_KEEPER", "BROOD_SCOPE")
        child = subprocess.check_output(["env", "-0"], text=True).split("\\0")
        status = dict(line.split(":", 1) for line in open("/proc/self/status"))
        return {
            "environ": {k: k in own or v for k, v in os.environ.items()},
            "child": sorted(e for e in child if not e.startswith(own)),
            "place": [os.getcwd(), os.umask(0), os.getpid() == os.getsid(0) == os.getpgrp()],
            "descriptors": [[n, os.path.exists(f"/proc/self/fd/{n}")] for n in range(64)],
            "streams": [
                [s.seekable(), s.isatty(), s.encoding, s.errors, os.get_blocking(s.fileno())]
                for s in (sys.stdout, sys.stderr)
            ] + [sys.stdin.read(), sys.stdout.line_buffering],
            "signals": [type(signal.getsignal(n)).__name__ for n in range(1, 32)]
            + [status.get(name) for name in ("Name", "SigBlk", "SigIgn", "SigCgt", "Threads")],
            "python": [sys.argv, sys.orig_argv, sys.path, repr(sys.flags), gc.isenabled()],
            "thread": threading.current_thread() is threading.main_thread(),
            "limits": [resource.getrlimit(resource.RLIMIT_NOFILE), os.nice(0)],
            "locale": [locale.getpreferredencoding(), time.tzname],
        }
"""


@pytest.mark.parametrize("env", [{"LC_ALL": None, "LANG": None}, {"PYTHONIOENCODING": "latin-1"}])
def test_a_forked_body_has_the_process_that_a_fresh_interpreter_has(preloading, env):
    s = preloading(PROCESS, env={"COLOUR": "blå", "TZ": "JST-9", **env}, umask=0o027)
    fresh = s.spawn(brood.call("job:describe"), **FRESH)
    fresh.write(b"", close=True)

    assert s.run(brood.call("job:describe")) == fresh.wait()
    assert is_forked(s)


def test_a_forked_body_has_its_callers_limits_and_umask(preloading, engine):
    preloading("import os, resource\nlook = lambda: [resource.getrlimit(7)[0], os.umask(0)]")
    body = {"kind": "python", "function": "job:look", "preload": ["job"]}

    for files, umask in ((99, 0o007), (77, 0o070)):
        caller = {"cwd": os.getcwd(), "limits": {"resources": {"nofile": [files, files]}}}
        result = engine.call("run", body=body, caller=caller, umask=umask)
        assert result["outcome"]["value"] == [files, umask]
    assert preloading.imports() == 1


def test_what_a_module_reads_at_import_is_what_its_body_was_given(preloading, tmp_path):
    s = preloading("import os\nAT = [os.getenv('X'), os.getcwd()]\nlook = lambda: AT")

    for value, cwd in (("1", "/"), ("2", "/"), ("2", str(tmp_path)), ("1", "/")):
        assert s.run(brood.call("job:look"), env={"X": value}, cwd=cwd) == [value, cwd]
    assert preloading.imports() == 3


def test_each_body_gets_new_random_numbers_unless_an_import_chose_the_seed(preloading):
    source = """
        import random, tempfile, uuid
        free, chosen = random.Random(), random.Random(7)
        draw = lambda: [random.random(), free.random(), tempfile.mktemp(), chosen.random()]
    """
    draws = preloading(source).par([brood.call("job:draw")] * 3)
    assert [len(set(column)) for column in zip(*draws, strict=True)] == [3, 3, 3, 1]

    s = preloading("import random\nrandom.seed(7)\ndraw = lambda: random.random()", env={"X": "1"})
    assert s.par([brood.call("job:draw")] * 2) == [draws[0][3]] * 2
    assert preloading.imports() == 2


@pytest.mark.parametrize(("seeding", "different"), [("", 3), ("r.seed(7)", 1)])
def test_numpys_generators_are_seeded_as_in_a_fresh_interpreter(preloading, seeding, different):
    s = preloading(f"""
        import numpy.random as r
        free, chosen = r.default_rng(), r.default_rng(7)
        sequence = r.SeedSequence()
        {seeding}
        each = lambda: [r, free, free.spawn(1)[0], r.default_rng(sequence.spawn(1)[0]), chosen]
        draw = lambda: [generator.random() for generator in each()]
    """)

    draws = s.par([brood.call("job:draw")] * 3)

    assert [len(set(column)) for column in zip(*draws, strict=True)] == [different, 3, 3, 3, 1]
    assert preloading.imports() == 1


@pytest.mark.parametrize(
    ("seed", "different"), [("2**127 + 1", 1), ("int.from_bytes(os.urandom(16))", 2)]
)
def test_a_large_seed_for_numpy_is_kept_or_drawn_again_as_the_import_does(
    preloading, seed, different
):
    s = preloading(f"import os, numpy.random as r\ndraw = r.default_rng({seed}).random")

    assert len({s.run(brood.call("job:draw")) for _ in range(2)}) == different


def test_an_import_sees_the_arguments_that_it_would_in_a_fresh_interpreter(preloading):
    s = preloading("import sys\nlook = [*sys.argv].copy")

    assert is_forked(s)
    assert s.run(brood.call("job:look")) == s.run(brood.call("job:look"), **FRESH)


@pytest.mark.parametrize(
    "stream", ["io.TextIOWrapper(sys.stdout.buffer)", "open(1, 'w', closefd=False)"]
)
def test_a_stream_that_an_import_put_over_stdout_is_flushed(preloading, stream):
    s = preloading(f"import io, sys\nwrite = {stream}.write")

    assert is_forked(s)
    assert s.capture(brood.call("job:write", "row")).stdout == b"row"


ENDINGS = """
    import atexit, ctypes, gzip, os, sys, threading, time
    atexit.register(print, "module's handler")
    kept = []
    class Noisy:
        def __del__(self, write=os.write): write(1, b"finalized")
    def handlers(): atexit.register(print, "body's handler")
    def thread(): threading.Thread(target=lambda: (time.sleep(0.05), print("late"))).start()
    def partial_line(): sys.stdout.write("no newline"), sys.stderr.write("nor here")
    def c_stream(): ctypes.CDLL(None).printf(b"from C")
    def reconfigured(): sys.stdout.reconfigure(encoding="utf-16-le"), print("x")
    def finalizer(): kept.append(Noisy())
    def open_file(): kept.append(open(os.dup(1), "w")), kept[0].write("unflushed")
    def forks(): os.fork() and os.wait()
    def exits(): sys.exit(3)
    def raises(): raise KeyError("k")
    def interrupted(): os.kill(os.getpid(), 2), time.sleep(9)
    def crashes(): os.abort()
    def closed_stdout(): os.close(1), sys.stdout.write("lost")
    def pool():
        import multiprocessing
        with multiprocessing.get_context("fork").Pool(1) as pool: return pool.map(abs, [-1])
"""


def test_a_forked_body_ends_as_a_fresh_interpreter_does(preloading):
    s = preloading(ENDINGS, env={"PYTHONUNBUFFERED": None})
    names = [
        line.split()[1].partition("(")[0] for line in ENDINGS.split("\n") if "    def" == line[:7]
    ]

    def ending(name, **options):
        result = s.capture(brood.call(f"job:{name}"), check=False, **options)
        outcome = msgspec.to_builtins(result.outcome)
        outcome.get("error", {}).pop("worker", None)
        return name, outcome, result.stdout, result.stderr

    forked = [ending(name) for name in names]
    assert preloading.imports() == 1
    assert forked == [ending(name, **FRESH) for name in names]


def test_an_object_that_an_import_made_is_finalized_in_each_body(preloading):
    s = preloading("import os\nclass N:\n  def __del__(s, w=os.write): w(1, b'end')\nn = N()")

    assert [s.capture(brood.call(int)).stdout for _ in range(2)] == [b"end"] * 2


def test_what_an_import_prints_is_in_each_bodys_output(preloading):
    s = preloading("import sys\nprint('o' * 200_000)\nprint('careful', file=sys.stderr)")

    for _ in range(2):
        result = s.capture(brood.call(print, "body"))
        assert (result.stdout, result.stderr) == (b"o" * 200_000 + b"\nbody\n", b"careful\n")
    assert preloading.imports() == 1


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("threading.Thread(target=time.sleep, args=[9], daemon=True).start()", "starts a thread"),
        ("log = open('log', 'w')", "leaves a file or a socket open"),
        (f"os.system('setsid {FOREVER} >/dev/null 2>&1 &')", "starts a process"),
        ("folder = tempfile.TemporaryDirectory()", "makes a temporary folder"),
        ("import multiprocessing as m; lock = m.get_context('fork').Lock()", "makes shared memory"),
        ("import mmap; counter = mmap.mmap(-1, 8)", "makes shared memory"),
        ("os.chdir('/')", "changes the directory"),
        ("signal.alarm(99)", "sets an alarm"),
    ],
)
def test_what_forks_cannot_share_is_imported_afresh_by_each_body(
    preloading, engine, source, reason
):
    s = preloading(f"import os, signal, tempfile, threading, time\n{source}")

    assert s.run(brood.call(int, "1")) == 1

    assert preloading.imports() == 2
    assert f"preload job start in fresh interpreters: an import {reason}" in engine.log()
    s.close()
    until(lambda: not sleepers(), "what the imports started to end")


@pytest.mark.parametrize(
    ("source", "kind"), [("import absent", "ModuleNotFoundError"), ("def", "SyntaxError")]
)
def test_an_import_that_fails_fails_each_body_until_it_is_mended(preloading, source, kind):
    s = preloading(source)

    with pytest.raises(brood.WorkerFailed) as raised:
        s.capture(brood.call(int))

    assert raised.value.error.type == kind and "job.py" in raised.value.error.traceback
    assert preloading("one = lambda: 1").run(brood.call("job:one")) == 1


def test_a_body_whose_import_hangs_can_be_polled_and_cancelled(preloading):
    s = preloading(f"import os\nos.system({FOREVER!r})")
    first, second = s.spawn(brood.call(int)), s.spawn(brood.call(int))
    until_sleeping(1)

    assert not second.is_done() and first.poll() and s.capture("echo x").stdout == b"x\n"
    assert first.cancel().state.outcome.error.reason == "cancelled"
    with pytest.raises(brood.WorkerFailed, match="timed out"):
        s.run(brood.call(int), time_limit=0.1)


def test_an_engine_crash_ends_an_import_and_its_body_then_runs_once(preloading, engine, gate):
    s = preloading(f"import os\nos.system({gate.wait!r})")
    worker = s.spawn(brood.call(print, "ran"))
    importing = until(lambda: named("sh"))[0].parent()

    engine.kill()
    until(lambda: not descendants(), "the import to be ended")
    gate.open()
    engine.start()

    assert not importing.is_running()
    assert worker.capture().stdout == b"ran\n"


def waits_for(gate):
    return brood.call(lambda: print("up") or os.system(gate.wait))


@pytest.mark.parametrize("victim", ["engine", "interpreter"])
def test_a_forked_body_outlives(preloading, engine, gate, victim):
    s = preloading()
    worker = s.spawn(waits_for(gate))
    worker.wait_for("up")

    if victim == "engine":
        engine.kill()
        engine.start()
    else:
        kill_at_once([psutil.Process(worker.row().pid).parent().parent()])
    assert s.run(brood.call(int, "2")) == 2
    gate.open()

    assert worker.wait() == 0


@pytest.mark.parametrize("zygotes_too", [False, True])
def test_a_forked_body_dies_with_its_keeper(preloading, zygotes_too):
    worker = preloading().spawn(brood.call(lambda: print("up") or signal.pause()))
    worker.wait_for("up")
    body = psutil.Process(worker.row().pid)

    kill_at_once([*(named("brood-zygote") if zygotes_too else ()), body.parent()])

    with pytest.raises(brood.WorkerFailed, match="keeper was killed"):
        worker.wait()
    until(lambda: body not in descendants(), "the body to die")


def test_a_fork_that_dies_before_it_has_a_body_is_replaced(preloading):
    s = preloading()
    keeper = psutil.Process(s.run(brood.call(os.getppid)))

    kill_at_once(until(keeper.children))

    assert keeper.pid in [s.run(brood.call(os.getppid)) for _ in range(3)]


def test_a_stop_that_comes_before_the_call_keeps_it_from_being_made(preloading, tmp_path):
    s = preloading()
    keeper = psutil.Process(s.run(brood.call(os.getppid)))
    [waiting] = until(keeper.children)
    until(lambda: os.getsid(waiting.pid) == waiting.pid)
    waiting.terminate()  # it stays pending until the fork has a body

    made = [tmp_path / str(number) for number in range(3)]
    bodies = [s.spawn(brood.call(os.mkdir, str(path))) for path in made]
    stopped = [body.capture(check=False).outcome.kind == "err" for body in bodies]

    assert stopped.count(True) == 1
    assert stopped == [not path.exists() for path in made]


def test_a_cancel_ends_a_forked_bodys_daemon_and_no_other_body(preloading, gate):
    s = preloading()
    other = s.spawn(waits_for(gate))
    daemon = brood.call(lambda: os.system(f"setsid {FOREVER} &") or signal.pause())
    for _ in range(10):
        s.spawn(daemon).cancel()
    worker = s.spawn(daemon)
    until_sleeping(1)

    worker.cancel()

    assert sleepers() == []
    gate.open()
    assert other.wait() == 0


@pytest.mark.parametrize("folder", [".", "site-packages"])
def test_the_next_body_runs_the_new_code_of_a_changed_module(preloading, tmp_path, folder):
    (tmp_path / folder).mkdir(exist_ok=True)
    (inner := tmp_path / folder / "inner.py").write_text("VALUE = 1")
    s = preloading(f"import sys\nsys.path.append({str(inner.parent)!r})\nfrom inner import *")
    value = brood.call(lambda: sys.modules["job"].VALUE)
    assert s.par([value] * 3, jobs=0) == [1] * 3

    inner.write_text("VALUE = 22")

    assert s.par([value] * 3, jobs=0) == [22] * 3
    assert is_forked(s) and s.run(value) == 22
    until(lambda: len(named("brood-zygote")) == 2, "the old interpreter to go")


def test_a_bodys_module_may_have_the_name_of_one_that_keepers_use(preloading, tmp_path):
    (tmp_path / "resource.py").write_text("mine = lambda: 'mine'")

    assert preloading().run(brood.call("resource:mine")) == "mine"
    assert preloading.imports() == 1


def test_an_interpreter_without_brood_is_kept_warm_too(preloading, engine, tmp_path):
    preloading("import os, sys\nlook = lambda: os.path.abspath(sys.prefix)")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "bare"], check=True)
    body = {"kind": "python", "function": "job:look", "preload": ["job"], "python": "python"}

    for _ in range(2):
        result = engine.call(
            "run", body=body, cwd=str(tmp_path), env={"PATH": f"{tmp_path}/bare/bin"}
        )
        assert result["outcome"]["value"] == str(tmp_path / "bare")
    assert preloading.imports() == 1
    missing = engine.failure("run", body={**body, "python": "/absent"})
    assert missing["outcome"]["error"]["status"] == 127


def test_warm_interpreters_are_bounded_and_retire_when_idle(start_engine, monkeypatch):
    quick = "from brood_engine.keepers import interpreters as i; i._RETIRE_AFTER = 1"
    start = "i._MOST_RUNNING = 2; from brood_engine.__main__ import main; main()"
    monkeypatch.setattr("rig.Engine.command", [sys.executable, "-c", f"{quick}; {start}"])
    start_engine()

    with brood.session(preload=["json"]) as s:
        workers = [s.spawn(brood.call(os.getenv, "N"), env={"N": n}) for n in "abcd"]
        assert s.await_all(workers) == [*"abcd"]
        assert len(named("brood-zygote")) <= 3
        until(lambda: len(named("brood-zygote")) == 1, "the interpreters to retire")
        assert is_forked(s)


def test_the_log_says_once_that_all_warm_interpreters_are_in_use(engine):
    body = {"kind": "python", "function": "os:getpid", "preload": ["json"]}
    socket = engine.websocket()

    for request in [socket.send("run", body=body, env={"N": n}) for n in "0123456789"]:
        socket.result(request)

    assert engine.log().count("all 8 warm ones are in use") == 1


def test_preload_must_be_a_list_of_module_names(engine):
    with pytest.raises(TypeError, match="list of names"):
        brood.session(preload="pandas")
    refusal = engine.refusal("run", body={"kind": "python", "function": "a:b", "preload": ["a/b"]})
    assert "no module's name" in refusal.message


@pytest.mark.parametrize("kind", ["named", "closure", "lambdas", "shared data"])
def test_a_par_sends_what_its_calls_share_once(kind):
    table, count = [str(n) for n in range(1000)], 2000

    def look_up(n):
        return table[n]

    make = {
        "named": lambda n: brood.call(abs, n),
        "closure": lambda n: brood.call(look_up, n),
        "lambdas": lambda n: brood.call(lambda: table[n]),
        "shared data": lambda n: brood.call(max, n, default=table),
    }[kind]

    par, _ = brood.Par([make(n) for n in range(count)]).encode(["json"])

    room_for_each = (16 << 20) / 100_000
    assert len(msgspec.json.encode(par)) / count < 0.9 * room_for_each


def test_calls_that_share_objects_each_get_their_own_copy(sync, engine):
    missing, log = object(), []

    class Point:
        def plus(self, n):
            return n + 1

    def check(n, given, mine):
        mine.append(n)
        return [given is missing, log]

    calls = [brood.call(check, n, missing, log) for n in range(3)]
    calls += [brood.call(lambda n=n: n * n) for n in range(3)]
    calls += [brood.call(Point().plus, 1), "true", brood.call(Point().plus, 2), brood.call(abs, -4)]
    calls += [brood.call(functools.partial(pow, 2), n) for n in (3, 4)]
    par = sync.spawn(brood.Par(calls, open=True))
    par.add([brood.call(len, b"x" * n) for n in (0, 70_000)], close=True)

    shared = [[True, [n]] for n in range(3)]
    assert par.wait() == [*shared, 0, 1, 4, 2, None, 3, 4, 8, 16, 0, 70_000]
    with pytest.raises(TypeError, match="cannot be pickled"):
        sync.par([brood.call(id, 1), brood.call(id, threading.Lock())])
    stray = {"kind": "python", "like": 0}
    assert "`like` is 0" in engine.refusal("run", body={"kind": "par", "bodies": [stray]}).message


def test_what_a_pars_calls_share_survives_an_engine_crash(sync, engine, gate):
    def add(n):
        return os.system(gate.wait) + n

    par = sync.spawn(brood.Par([brood.call(add, n) for n in range(3)], jobs=1))
    assert "python add" in par.row().command

    engine.kill()
    engine.start()
    gate.open()

    assert par.wait() == [0, 1, 2]
