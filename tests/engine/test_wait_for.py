"""`wait_for`: a pattern, a port or silence."""

import shlex
import socket
import sys

import pytest

from brood_engine.output.search import OVERLAP, WINDOW, Search, compile_pattern
from rig import FOREVER, RpcError, until


def listener(gate, host="127.0.0.1"):
    """A command that binds a port and prints it, and listens only once the gate opens."""
    code = f"""
import os, socket, time
s = socket.socket(socket.AF_INET6 if ":" in {host!r} else socket.AF_INET)
s.bind(({host!r}, 0))
print("port", s.getsockname()[1], "bound", flush=True)
while not os.path.exists({str(gate.path)!r}):
    time.sleep(0.01)
s.listen()
s.accept()
"""
    return shlex.join([sys.executable, "-S", "-c", code])


def bound_port(engine, worker):
    return int(engine.call("wait_for", id=worker, pattern=r"(?<=port )\d+(?= bound)")["match"])


def test_a_match_that_spans_two_writes_is_found(engine, gate):
    worker = engine.spawn(rf"printf 'ser\e[3'; {gate.wait}; printf '2mver\e[0m up\n'; sleep 900")
    engine.until_output(worker, "ser")
    waiting = engine.begin("wait_for", id=worker, pattern="^server up$")
    engine.until_waiting()

    gate.open()

    assert waiting.result()["match"] == "server up"


def test_a_prompt_on_stderr_with_no_newline_is_found(engine):
    worker = engine.spawn("echo out; printf 'Café? [y/n] ' >&2; sleep 900")
    assert engine.call("wait_for", id=worker, pattern=r"Café\? \S+ $") == {
        "match": "Café? [y/n] ",
        "next": 4,
    }


def test_next_leads_from_one_match_to_the_following(engine):
    worker = engine.spawn(r"printf '\e[1mé1\e[0m\r\n\xff é2 é3\n'; echo é4 >&2")
    engine.until_done(worker)
    found, offset = [], 0
    for _ in range(3):
        match = engine.call("wait_for", id=worker, pattern=r"é\d", offset=offset)
        found, offset = [*found, match["match"]], match["next"]

    assert found == ["é1", "é2", "é3"]
    assert engine.refusal("wait_for", id=worker, pattern=r"é\d", offset=offset).kind == "conflict"


def test_all_output_is_searched_before_the_ending_is_reported(engine):
    worker = engine.spawn("seq 1000000; echo last words; exit 3")
    engine.until_done(worker)

    assert engine.call("wait_for", id=worker, pattern="^last.*", timeout=0)["match"] == "last words"
    error = engine.refusal("wait_for", id=worker, pattern="never")
    assert error.kind == "conflict"
    assert "status 3" in error.message
    assert error.data["sample"]["outcome"]["error"]["status"] == 3
    assert not engine.call("worker", id=worker)["observed"]


@pytest.mark.parametrize("condition", [{"pattern": "never"}, {"port": 1}, {"idle": 600}])
def test_a_wait_ends_with_its_timeout_or_its_worker(engine, gate, condition):
    worker = engine.spawn(f"echo hi; {gate.wait}")
    assert engine.refusal("wait_for", id=worker, timeout=0.02, **condition).kind == "timeout"
    waiting = engine.begin("wait_for", id=worker, **condition)
    engine.until_waiting()

    gate.open()

    assert waiting.exception().kind == "conflict"
    assert waiting.exception().data["sample"]["stdout"]["data"] == "hi\n"


def test_a_wait_can_be_withdrawn(engine):
    worker, websocket = engine.spawn(FOREVER), engine.websocket()
    requests = [
        websocket.send("wait_for", id=worker, **condition)
        for condition in ({"pattern": "never"}, {"port": 1}, {"idle": 600})
    ]
    engine.until_waiting(3)
    for request in requests:
        websocket.call("rpc.cancel", request=request)
        with pytest.raises(RpcError) as caught:
            websocket.result(request)
        assert caught.value.kind == "timeout"
    engine.until_waiting(0)


def test_a_pattern_finds_the_output_of_a_joined_child(engine):
    worker = engine.spawn({"kind": "par", "bodies": ["echo one", FOREVER], "jobs": 2})
    assert engine.call("wait_for", id=worker, pattern="one")["next"] == 3


def test_a_pattern_passes_over_output_that_is_no_longer_stored(start_engine):
    engine = start_engine("--max-stream", "32M")
    worker = engine.spawn("yes | head -c 80M; echo the end")
    engine.until_done(worker)
    assert engine.call("wait_for", id=worker, pattern="the end")["next"] == (80 << 20) + 7


def test_a_pattern_that_backtracks_without_end_stalls_no_other_call(engine):
    worker = engine.spawn(f"echo {'a' * 80}b; sleep 900")
    engine.until_output(worker, "b")
    websocket = engine.websocket()
    runaway = websocket.send("wait_for", id=worker, pattern="(a|aa)+$")

    assert websocket.call("wait_for", id=worker, pattern="ab")["match"] == "ab"
    with pytest.raises(RpcError, match="backtracks too much") as caught:
        websocket.result(runaway)
    assert caught.value.kind == "invalid_params"
    assert engine.call("worker", id=worker)["state"]["kind"] == "running"


@pytest.mark.parametrize("pattern", [r"\S+ on \d+", r"(?i)(?P<what>\w+) on (\d+)|[^ ]*FAILED"])
def test_one_long_line_does_not_make_an_ordinary_pattern_a_runaway(engine, pattern):
    worker = engine.settled("head -c 200K /dev/zero | tr '\\0' x; echo; echo up on 80")

    assert engine.call("wait_for", id=worker, pattern=pattern)["match"] == "up on 80"


def test_a_bad_pattern_is_refused_with_its_cause(engine):
    worker = engine.spawn(FOREVER)
    for pattern, cause in {
        "(ready": "missing )",
        "(?au)a": "not a regex",
        "(" * 1000 + ")" * 1000: "nests too deeply",
        "((a{1000}){1000}){1000}": "too large",
        "(?x)( ( a {999} ) {999} ) {999}": "too large",
        "(([)]{999}){999}){999}": "too large",
        "(" * 40 + "a" + ")+" * 40: "too large",
    }.items():
        error = engine.refusal("wait_for", id=worker, pattern=pattern)
        assert error.kind == "invalid_params"
        assert cause in error.message


def test_many_repeats_side_by_side_are_not_taken_for_a_bomb():
    assert compile_pattern(r"([0-9a-f]{64}-)+(\d{4}){100}.{0,99999}" * 10)


def search_all(pattern, data):
    """The result, and how many bytes were scanned for it."""
    search, scanned = Search(compile_pattern(pattern), 0), 0
    while search.searched < len(data):
        window = data[search.start : search.start + WINDOW]
        scanned += len(window)
        if found := search.scan(window, more=search.start + WINDOW < len(data)):
            return found, scanned
    return None, scanned


@pytest.mark.parametrize("filler", ["line\n", "é", "\x1b[1mx"])
def test_the_edges_of_a_window_neither_hide_nor_make_a_match(filler):
    wanted = b"\nport 12345\nup\n"
    for short in range(len(wanted) + 1):
        head = (filler.encode() * WINDOW)[: WINDOW - short].decode(errors="ignore").encode()
        data = head.removesuffix(b"\x1b") + wanted + b"more\n" * 10
        end = data.index(b"12345") + 5

        assert search_all(r"^port \d+$", data)[0] == ("port 12345", end)
        assert search_all(r"5\nup", data)[0] == ("5\nup", end + 3)


def test_a_window_does_not_begin_a_line_or_the_text():
    data = b"start" + "\x1b[31mé".encode() * WINDOW + b"\n" + b"line\n" * WINDOW
    assert search_all(r"^é|\Aline|[\[m\ufffd]", data)[0] is None


@pytest.mark.parametrize(
    "write", [b"a line\n" * 150, b"no newline" * 100, b"\r50% of the way there" * 50]
)
def test_the_cost_of_a_write_does_not_grow_with_what_was_searched(write):
    search, data = Search(compile_pattern("never"), 0), b""
    for _ in range(150):
        data += write
        assert len(data) - search.start <= 2 * OVERLAP + len(write)
        assert search.scan(data[search.start :], more=False) is None


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@pytest.mark.parametrize(
    "host",
    ["127.0.0.1", pytest.param("::1", marks=pytest.mark.skipif(not has_ipv6(), reason="no IPv6"))],
)
def test_a_port_counts_once_a_hidden_descendant_listens_on_it(engine, gate, host):
    worker = engine.spawn(f"(setsid {listener(gate, host)} &); sleep 900")
    port = bound_port(engine, worker)
    assert engine.refusal("wait_for", id=worker, port=port, timeout=0).kind == "timeout"

    gate.open()

    engine.call("wait_for", id=worker, port=port)
    # The server ends at its first connection, so this shows that none was made.
    engine.call("wait_for", id=worker, port=port, timeout=0)


def test_a_child_workers_port_counts_for_its_owner_but_not_for_a_stranger(engine, gate):
    owner, stranger = engine.spawn(FOREVER), engine.spawn(FOREVER)
    port = bound_port(engine, engine.spawn(listener(gate), owner=owner))
    gate.open()

    engine.call("wait_for", id=owner, port=port)

    assert engine.refusal("wait_for", id=stranger, port=port, timeout=0.05).kind == "timeout"


def test_the_port_of_a_server_that_a_command_left_running_counts(engine, gate, tmp_path):
    log = tmp_path / "log"
    worker = engine.spawn(f"nohup {listener(gate)} >{log} 2>&1 &")
    assert engine.until_done(worker)["left"]
    port = int(until(lambda: "bound" in log.read_text() and log.read_text()).split()[1])
    waiting = engine.begin("wait_for", id=worker, port=port)
    engine.until_waiting()

    gate.open()

    assert waiting.result() == {"next": 0, "port": port}


def test_idle_waits_until_the_output_stops(engine, gate):
    chatter = f"until [ -e '{gate.path}' ]; do echo busy >&2; sleep 0.01; done"
    worker = engine.spawn(f"echo hi; {chatter}; sleep 900")
    engine.until_output(worker, "busy", "stderr")
    assert engine.refusal("wait_for", id=worker, idle=5, timeout=5.2).kind == "timeout"

    gate.open()

    assert engine.call("wait_for", id=worker, idle=0.1) == {"next": 3}
