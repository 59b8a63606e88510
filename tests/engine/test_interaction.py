"""Reaching a running worker: its input, its terminal, signals, and a limit on its memory."""

import base64
import hashlib
import random
import sys

from rig import FOREVER, ending, on_sigterm, sleepers, until, until_sleeping
from sandboxes import ON_GVISOR

TERMINAL = {"rows": 30, "cols": 100}


def test_a_write_says_where_its_answer_begins_and_close_ends_the_input(engine):
    worker = engine.spawn("echo ready; cat", stdin=True)
    engine.until_output(worker, "ready")

    written = engine.call("write", id=worker, data="café\n", key="k")

    assert written == engine.call("write", id=worker, data="café\n", key="k")
    assert written == {"written": 6, "next": 6}
    assert engine.call("read", id=worker, offset=6, timeout=900)["data"] == "café\n"
    engine.call("write", id=worker, data="end", close=True)
    assert engine.call("await", id=worker)["stdout"]["data"] == "ready\ncafé\nend"


def test_what_cannot_be_reached_is_a_conflict_that_says_why(engine):
    deaf, closed = engine.spawn(FOREVER), engine.spawn(FOREVER, stdin=True)
    engine.call("write", id=closed, close=True)
    ended = engine.settled("true", pty=TERMINAL)
    par = engine.spawn({"kind": "par", "bodies": [FOREVER]})

    for method, params, why in [
        ("write", {"id": deaf, "data": "x"}, "stdin"),
        ("write", {"id": closed, "data": "x"}, "closed"),
        ("write", {"id": ended, "data": "x"}, "ended"),
        ("resize", {"id": deaf, **TERMINAL}, "pty"),
        ("resize", {"id": ended, **TERMINAL}, "ended"),
        ("signal", {"id": ended, "signal": "SIGINT"}, "ended"),
        ("signal", {"id": par, "signal": "SIGINT"}, "par"),
    ]:
        refusal = engine.refusal(method, **params)
        assert (refusal.code, why in refusal.message) == (1010, True), refusal.message
    assert engine.refusal("signal", id=deaf, signal="SIGNOPE").code == -32602
    assert engine.refusal("write", id=closed, data="!", encoding="base64").code == -32602


def test_a_worker_that_does_not_read_holds_up_only_its_own_writes(engine, gate):
    data = random.Random(2).randbytes(2 << 20)
    worker = engine.spawn(f"echo up; {gate.wait}; sha256sum", stdin=True)
    socket = engine.websocket()
    large = socket.send("write", id=worker, data=base64.b64encode(data).decode(), encoding="base64")
    small = socket.send("write", id=worker, data="then this", close=True)
    engine.until_waiting(2)

    assert socket.call("run", body="echo free")["stdout"]["data"] == "free\n"
    engine.until_output(worker, "up")
    assert socket.call("signal", id=worker, signal="SIGCONT") is None

    gate.open()
    assert (socket.result(large)["written"], socket.result(small)["written"]) == (len(data), 9)
    digest = hashlib.sha256(data + b"then this").hexdigest()
    assert digest in engine.call("await", id=worker)["stdout"]["data"]


def test_a_blocked_write_ends_when_its_worker_is_cancelled(engine):
    for params in ({"stdin": True}, {"pty": TERMINAL}):
        worker = engine.spawn(FOREVER, **params)
        writing = engine.begin("write", id=worker, data="line\n" * 200_000)
        engine.until_waiting()

        engine.call("cancel", id=worker)

        assert writing.exception().kind == "conflict"


def test_a_terminal_has_the_size_asked_for_and_carries_all_output(engine):
    tty = "&1" if ON_GVISOR else "/dev/tty"  # which gVisor lets nobody open
    body = f"test -t 0 -a -t 1 -a -t 2 && stty size; echo err >&2; echo tty >{tty}; seq 20000"

    result = engine.call("run", body=body, pty=TERMINAL)

    counted = "".join(f"{n}\r\n" for n in range(1, 20001))
    assert result["stdout"]["data"] == f"30 100\r\nerr\r\ntty\r\n{counted}"
    assert result["stderr"]["size"] == 0


def test_a_resize_is_signalled_and_seen(engine):
    worker = engine.spawn(f"trap 'stty size; exit' WINCH; {FOREVER} & wait", pty=TERMINAL)
    until_sleeping()

    assert engine.call("resize", id=worker, rows=50, cols=132) is None

    assert engine.call("await", id=worker)["stdout"]["data"] == "50 132\r\n"


def test_control_c_interrupts_and_close_is_the_end_of_input_on_a_terminal(engine):
    interrupted = engine.spawn(FOREVER.split(), pty=TERMINAL)
    engine.call("write", id=interrupted, data="\x03")
    assert ending(engine.failure("await", id=interrupted)["outcome"]) == ("signal", 130)

    for writes in (["ab\n"], ["abc"], ["ab\n", ""], ["abc", ""]):
        worker = engine.spawn(["wc", "-c"], pty=TERMINAL)
        for count, data in enumerate(writes, 1):
            engine.call("write", id=worker, data=data, close=count == len(writes))
        engine.until_done(worker)
        assert engine.call("await", id=worker)["stdout"]["data"].endswith("3\r\n")


def test_the_commands_exit_hangs_up_the_rest_of_its_terminal(engine, gate):
    worker = engine.spawn(f"set -m; {FOREVER} & {gate.wait}", pty=TERMINAL)
    until_sleeping()

    gate.open()

    assert engine.call("await", id=worker)["outcome"] == {"kind": "ok"}
    until(lambda: not sleepers() and not engine.listed())


def test_a_signal_goes_to_the_foreground_job_of_an_interactive_shell(engine):
    shell = engine.spawn(["bash", "--norc", "-i"], pty=TERMINAL, env={"HISTFILE": "/dev/null"})
    engine.call("write", id=shell, data=f"{FOREVER}\n")
    until_sleeping()

    engine.call("signal", id=shell, signal="SIGKILL")

    until_sleeping(0)
    engine.call("write", id=shell, data="exit 5\n")
    assert ending(engine.failure("await", id=shell)["outcome"]) == ("status", 5)


def test_a_signal_is_not_a_cancellation(engine):
    trapping = engine.spawn(on_sigterm("exit 0"))
    plain = engine.spawn(f"{FOREVER} | cat")
    until_sleeping(2)

    for worker in (trapping, plain):
        engine.call("signal", id=worker, signal="SIGTERM")

    assert engine.call("await", id=trapping)["outcome"] == {"kind": "ok"}
    assert ending(engine.failure("await", id=plain)["outcome"]) == ("signal", 143)


def test_input_and_terminals_last_through_a_restart(engine):
    piped = engine.spawn("cat", stdin=True)
    terminal = engine.spawn("read line; stty size", pty=TERMINAL)
    before = engine.call("write", id=piped, data="before ", key="k")

    engine.restart()

    assert engine.call("write", id=piped, data="before ", key="k") == before
    engine.call("write", id=piped, data="after", close=True)
    engine.call("resize", id=terminal, rows=5, cols=6)
    engine.call("write", id=terminal, data="go\n")
    shown = [r["stdout"]["data"] for r in engine.call("await_all", ids=[piped, terminal])]
    assert shown == ["before after", "go\r\n5 6\r\n"]


def test_a_memory_limit_counts_the_whole_tree(engine):
    holder = f"{sys.executable} -c 'import time; x = b\"x\" * (40 << 20); time.sleep(900)'"

    result = engine.failure("run", body=f"{holder} & setsid {holder} & wait", memory=70 << 20)

    assert result["outcome"]["error"]["reason"] == "out_of_memory"
    assert engine.listed() == []
    assert engine.stdout("echo modest", memory=70 << 20) == "modest\n"


def test_writes_on_one_connection_arrive_in_order_among_other_changes(engine):
    worker, socket = engine.spawn("cat", stdin=True), engine.websocket()
    for number in range(600):
        socket.send("write", id=worker, data=f"{number}\n")
        if not number % 10:
            socket.send("run", body=["true"])
    socket.call("write", id=worker, close=True)

    assert engine.call("await", id=worker)["stdout"]["data"].split() == [*map(str, range(600))]


def test_a_child_worker_has_its_parents_memory_limit(engine):
    parent = engine.spawn(FOREVER, memory=64 << 20)
    hog = [sys.executable, "-c", "import time; x = b'x' * (200 << 20); time.sleep(900)"]

    refusal = engine.refusal("run", body=hog, owner=parent)

    assert refusal.data["result"]["outcome"]["error"]["reason"] == "out_of_memory"
