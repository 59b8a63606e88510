"""A result is claimed once, and looking changes nothing (I1, I2, I9)."""

import base64
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from brood_common.text import format_duration
from rig import FOREVER, RpcError, ending, on_sigterm, sleepers, until, until_sleeping

ALREADY = "this worker's result was already claimed"


def printing(path, data):
    path.write_bytes(data)
    return ["cat", str(path)]


def test_await_delivers_both_streams_and_the_status_once(engine):
    command = "echo out; echo err >&2; exit 7"
    worker = engine.spawn(command)

    result = engine.failure("await", id=worker)

    assert (result["stdout"]["data"], result["stderr"]["data"]) == ("out\n", "err\n")
    assert ending(result["outcome"]) == ("status", 7)
    error = result["outcome"]["error"]
    assert (error["worker"], error["command"]) == (worker, command)
    for verb in ("await", "poll", "is_done"):
        again = engine.refusal(verb, id=worker)
        assert (again.code, again.message) == (1002, f"{verb}: {ALREADY}")
        assert "result" not in again.data
    assert engine.listed() == []
    assert engine.listed(all=True) == [worker]


@pytest.mark.portable
def test_the_earliest_of_twenty_claimers_wins(engine, gate):
    worker = engine.spawn(f"{gate.wait}; echo prize")
    first = engine.begin("await", id=worker)
    engine.until_waiting(1)
    others = [engine.begin("await", id=worker) for _ in range(19)]
    engine.until_waiting(20)

    gate.open()

    assert first.result()["stdout"]["data"] == "prize\n"
    assert {other.exception().kind for other in others} == {"claimed"}


def test_cancel_wakes_a_blocked_await_with_claimed(engine):
    worker = engine.spawn(FOREVER)
    waiting = engine.begin("await", id=worker)
    engine.until_waiting()

    row = engine.call("cancel", id=worker)

    assert waiting.exception().message == f"await: {ALREADY}"
    assert row["claimed"]
    assert ending(row["state"]["outcome"]) == ("cancelled", 143)


def test_a_wait_that_times_out_or_drops_claims_and_stops_nothing(engine, gate):
    worker = engine.spawn(f"echo early; {gate.wait}; echo late")
    engine.until_output(worker, "early")

    timeout = engine.refusal("await", id=worker, timeout=0.01)
    assert (timeout.code, timeout.data["sample"]["kind"]) == (1003, "pending")
    assert timeout.data["sample"]["stdout"]["data"] == "early\n"

    engine.websocket().send("await", id=worker)
    body = b'{"jsonrpc":"2.0","id":1,"method":"await","params":{"id":%d}}' % worker
    head = b"POST /rpc HTTP/1.1\r\nHost: brood\r\nContent-Length: %d\r\n\r\n" % len(body)
    engine.connect().sendall(head + body)
    engine.until_waiting(2)
    engine.hang_up()
    engine.until_waiting(0)

    gate.open()
    assert not engine.until_done(worker)["claimed"]
    assert engine.call("await", id=worker, timeout=0)["stdout"]["data"] == "early\nlate\n"


@pytest.mark.portable
def test_a_run_that_times_out_waits_on_the_same_worker_when_repeated(engine, gate):
    body = f"{gate.wait}; echo once"
    worker = engine.refusal("run", body=body, key="k", timeout=0).data["sample"]["id"]

    gate.open()

    result = engine.call("run", body=body, key="k")
    assert (result["id"], result["stdout"]["data"]) == (worker, "once\n")
    assert engine.call("run", body=body, key="k") == result
    assert engine.refusal("run", body="true", key="k").kind == "conflict"


@pytest.mark.portable
def test_looking_neither_claims_nor_observes(engine):
    worker = engine.settled("echo out; exit 2")

    sample = engine.call("poll", id=worker)
    assert engine.call("poll", id=worker) == sample
    assert engine.call("is_done", id=worker) is True
    assert engine.call("first_settled", ids=[worker]) == 0
    assert engine.call("read", id=worker)["data"] == "out\n"
    assert engine.http.get(f"/workers/{worker}/stdout").text == "out\n"

    assert (sample["kind"], ending(sample["outcome"])) == ("settled", ("status", 2))
    [row] = engine.call("workers")
    assert (row["claimed"], row["observed"]) == (False, False)
    assert engine.failure("await", id=worker)["stdout"] == sample["stdout"]


@pytest.mark.portable
def test_poll_and_is_done_raise_for_what_is_not_an_ok_or_an_err(engine):
    exited = engine.settled({"kind": "python", "function": "sys:exit", "args": [3]})
    engine.call("session.open", session="other")
    stopped = engine.spawn(FOREVER, session="other")
    engine.call("session.close", session="other")

    for verb in ("poll", "is_done"):
        assert engine.failure(verb, id=exited)["outcome"] == {"kind": "exited", "status": 3}
        assert engine.failure(verb, id=stopped)["outcome"]["cause"] == "session_closed"
        unknown = engine.refusal(verb, id=999)
        assert (unknown.code, "workers" in unknown.message) == (1004, True)
    assert not engine.call("worker", id=exited)["observed"]


def test_elapsed_grows_then_freezes_and_is_the_same_everywhere(engine, gate):
    worker = engine.spawn(gate.wait)
    early = engine.call("poll", id=worker)["elapsed"]
    later = until(lambda: (now := engine.call("poll", id=worker)["elapsed"]) > early and now)
    assert engine.call("is_done", id=worker) is False

    gate.open()

    row = engine.until_done(worker)
    [done] = engine.events("done")
    assert row["elapsed"] >= later
    assert row["settled"] > row["started"]
    for shown in (done, *(engine.call(verb, id=worker) for verb in ("poll", "worker", "await"))):
        assert shown["elapsed"] == row["elapsed"]
    assert f"after {format_duration(row['elapsed'])};" in done["notice"]


@pytest.mark.portable
def test_cancelling_a_claimed_worker_does_nothing(engine, gate):
    awaited = engine.call("run", body="true")["id"]
    assert engine.call("cancel", id=awaited)["state"]["outcome"] == {"kind": "ok"}

    engine.call("session.open", session="default", policy={"grace": 900})
    worker = engine.spawn(f"{on_sigterm('echo term')}; {gate.wait}")
    until_sleeping()
    assert engine.call("cancel", id=worker, wait=False)["state"] == {"kind": "stopping"}
    engine.until_output(worker, "term")
    engine.call("cancel", id=worker, wait=False)
    gate.open()
    engine.call("cancel", id=worker)

    assert engine.call("read", id=worker)["data"] == "term\n"
    assert [done["id"] for done in engine.events("done")] == [awaited, worker]


@pytest.mark.portable
def test_keep_observes_a_result_and_leaves_it_claimable(engine, gate):
    worker = engine.spawn(f"{gate.wait}; echo kept; exit 1")
    socket = engine.websocket()
    keeping = [socket.send("await", id=worker, keep=True) for _ in range(2)]
    engine.until_waiting(2)

    gate.open()

    for request in keeping:
        with pytest.raises(RpcError) as raised:
            socket.result(request)
        assert raised.value.data["result"]["stdout"]["data"] == "kept\n"
    [row] = engine.call("workers")
    assert (row["claimed"], row["observed"]) == (False, True)
    assert engine.failure("await_all", ids=[worker], keep=True) == raised.value.data["result"]
    assert engine.failure("await", id=worker) == raised.value.data["result"]
    assert engine.refusal("await", id=worker, keep=True).kind == "claimed"


def test_forty_mebibytes_of_random_bytes_come_back_unchanged(engine, tmp_path):
    data = random.Random(1).randbytes(40 << 20)
    worker = engine.spawn(printing(tmp_path / "data", data))

    result = engine.call("await", id=worker, encoding="base64")["stdout"]

    assert base64.b64decode(result["data"]) == data[: 1 << 19]
    assert base64.b64decode(result["tail"]) == data[-(1 << 19) :]
    assert (result["size"], result["omitted"]) == (40 << 20, 39 << 20)
    assert engine.http.get(f"/workers/{worker}/stdout").content == data


@pytest.mark.portable
def test_a_small_limit_gives_the_head_the_tail_and_exact_counts(engine):
    whole = "".join(f"{n}\n" for n in range(1, 2_000_001))

    shown = engine.call("run", body="seq 2000000", limit=100)["stdout"]

    assert (shown["data"], shown["tail"]) == (whole[:50], whole[-50:])
    assert (shown["size"], shown["omitted"]) == (len(whole), len(whole) - 100)
    nothing = engine.call("run", body="echo hi", limit=0)["stdout"]
    assert nothing == {"data": "", "size": 3, "omitted": 3, "tail": ""}


def test_read_goes_on_from_next_and_can_wait_for_more(engine, gate):
    worker = engine.spawn(f"printf abcdef; printf oops >&2; {gate.wait}; printf ghi")
    engine.until_output(worker, "oops", "stderr")

    def read(**params):
        chunk = engine.call("read", id=worker, **params)
        return chunk["data"], chunk["next"], chunk["size"], chunk["eof"]

    assert read(limit=4) == ("abcd", 4, 6, False)
    assert read(offset=-2) == read(offset=4) == ("ef", 6, 6, False)
    assert read(offset=-99) == ("abcdef", 6, 6, False)
    assert read(offset=6) == read(offset=6, timeout=0.01) == ("", 6, 6, False)
    more = engine.begin("read", id=worker, offset=6, timeout=900)
    end = engine.begin("read", id=worker, stream="stderr", offset=4, timeout=900)
    engine.until_waiting(2)
    gate.open()
    assert more.result()["data"] == "ghi"
    assert (end.result()["data"], end.result()["eof"]) == ("", True)
    engine.call("await", id=worker)
    assert read(offset=3) == ("defghi", 9, 9, True)
    assert read(limit=3) == ("abc", 3, 9, False)


def test_the_raw_routes_give_bytes_from_an_offset_and_follow_to_the_end(engine, gate):
    worker = engine.spawn(rf"printf 'ab\377'; printf oops >&2; {gate.wait}; printf cd")
    engine.until_output(worker, "oops", "stderr")
    route = f"/workers/{worker}/stdout"

    assert engine.http.get(route).content == b"ab\xff"
    assert engine.http.get(f"/workers/{worker}/stderr?offset=2").content == b"ps"
    assert engine.http.get(f"{route}?offset=99").content == b""
    with engine.http.stream("GET", f"{route}?offset=1&follow=1") as response:
        pieces = response.iter_bytes()
        assert (response.headers["brood-offset"], next(pieces)) == ("1", b"b\xff")
        gate.open()
        assert b"".join(pieces) == b"cd"
    engine.call("await", id=worker)
    assert engine.http.get(f"{route}?follow=1").content == b"ab\xffcd"

    for path, status, kind in [
        ("/workers/999/stdout", 404, "unknown_worker"),
        (f"{route}?offset=soon", 400, "invalid_params"),
        (f"{route}?folow=1", 400, "invalid_params"),
    ]:
        response = engine.http.get(path)
        assert (response.status_code, response.json()["data"]["kind"]) == (status, kind)


@pytest.mark.portable
def test_a_character_that_is_half_written_is_held_back(engine, gate):
    worker = engine.spawn(rf"printf 'a\342\202'; {gate.wait}; printf '\254\377'")
    until(lambda: engine.call("read", id=worker)["size"] == 3)

    assert engine.call("poll", id=worker)["stdout"]["data"] == "a"
    chunk = engine.call("read", id=worker)
    assert (chunk["data"], chunk["next"]) == ("a", 1)

    gate.open()
    assert engine.call("await", id=worker)["stdout"]["data"] == "a€\ufffd"


@pytest.mark.portable
def test_no_view_splits_a_character_or_miscounts(engine, tmp_path):
    socket = engine.websocket()

    @settings(max_examples=60)
    @given(st.text("a\né€😀", max_size=30), st.integers(0, 40), st.integers(1, 60))
    def check(text, limit, back):
        data = text.encode()
        result = socket.call("run", body=printing(tmp_path / "text", data), limit=limit)
        worker, shown = result["id"], result["stdout"]
        kept = len((shown["data"] + shown["tail"]).encode())
        assert text.startswith(shown["data"]) and text.endswith(shown["tail"])
        assert kept + shown["omitted"] == shown["size"] == len(data)
        assert kept == len(data) if len(data) <= limit else limit - 6 <= kept <= limit

        pieces, chunk = [], {"next": 0, "eof": False}
        while not chunk["eof"]:
            chunk = socket.call("read", id=worker, offset=chunk["next"], limit=limit + 1)
            assert chunk["data"] or chunk["eof"]
            pieces.append(chunk["data"])
        assert "".join(pieces) == text
        end = socket.call("read", id=worker, offset=-back)["data"]
        assert end == data[-back:].decode(errors="ignore")

    check()


@pytest.mark.portable
def test_a_clean_view_shows_what_a_terminal_would_wherever_it_is_cut(engine):
    result = engine.call("run", body=r"printf '\033[31mred\033[0m\n10%%\r99%%\n'", encoding="clean")

    assert result["stdout"]["data"] == "red\n99%\n"
    assert engine.call("read", id=result["id"], offset=2, encoding="clean")["data"] == "red\n99%\n"


@pytest.mark.portable
def test_an_unclaimed_result_expires_but_its_failure_is_still_reported(engine):
    engine.call("session.open", session="default", policy={"retention": 0.05})
    running = engine.spawn(FOREVER)
    worker = engine.spawn("echo lost; exit 4", title="brief")

    [reaped] = until(lambda: engine.events("reaped"))

    assert (reaped["id"], reaped["title"]) == (worker, "brief")
    assert ending(reaped["outcome"]) == ("status", 4)
    for verb in ("await", "poll", "is_done", "read"):
        assert engine.refusal(verb, id=worker).code == 1006
    assert engine.http.get(f"/workers/{worker}/stdout").status_code == 410
    assert engine.listed() == [running]
    assert [row["id"] for row in engine.call("session.close")["unobserved"]] == [worker]


@pytest.mark.portable
def test_retention_counts_down_from_the_end_until_the_claim(engine):
    assert "retention_left" not in engine.call("spawn", body=FOREVER)
    worker = engine.settled("true")

    left = engine.call("worker", id=worker)["retention_left"]

    assert 86000 < left <= 86400
    until(lambda: engine.call("worker", id=worker)["retention_left"] < left)
    engine.call("await", id=worker)
    assert "retention_left" not in engine.call("worker", id=worker)


@pytest.mark.portable
def test_a_result_does_not_expire_while_its_owner_will_join_it(engine):
    engine.call("session.open", session="default", policy={"retention": 0})
    gather = engine.call("gather.open")["id"]
    engine.settled("echo safe", owner=gather)
    engine.spawn("true")
    until(lambda: engine.events("reaped"))

    [result] = engine.call("gather.close", id=gather)

    assert result["stdout"]["data"] == "safe\n"
    assert engine.stdout("echo awaited") == "awaited\n"


@pytest.mark.portable
def test_a_claimed_result_is_forgotten_in_time_and_its_id_is_not_reused(start_engine, home):
    engine = start_engine("--claimed-retention", "0.2")
    worker = engine.call("run", body="head -c 1000000 /dev/zero", limit=0)["id"]

    until(lambda: engine.listed(all=True) == [] and not any((home / "output").iterdir()))

    assert engine.refusal("read", id=worker).kind == "expired"
    assert engine.call("engine.info")["output_bytes"] == 0
    engine.restart()
    assert engine.spawn("true") > worker


def test_a_cancelled_workers_last_words_can_be_read(engine):
    engine.call("session.open", session="default", policy={"grace": 900})
    worker = engine.spawn(on_sigterm("echo goodbye; exit 0"))
    until_sleeping()

    engine.call("cancel", id=worker)

    assert sleepers() == []
    assert engine.call("read", id=worker)["data"] == "goodbye\n"
