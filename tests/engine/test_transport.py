"""What every connection is promised: the right journal, its own order, and no harm from others."""

import json
import signal
import socket
from pathlib import Path

import pytest
from websockets.exceptions import InvalidStatus

from rig import FOREVER, PATIENCE, RpcError, free_port, until
from test_connections import HTTP_2_OFFER, Http, call, masked, post


def test_every_response_names_the_journal_and_a_restart_keeps_it(engine, start_engine, home):
    journal = engine.http.get("/health").headers["Brood-Journal"]
    worker = engine.settled("echo hi")
    engine.restart()

    responses = [
        engine.http.post("/rpc", content=call("workers"), headers={"Brood-Journal": journal}),
        *map(engine.http.get, ("/metrics", "/nowhere", f"/workers/{worker}/stdout")),
        engine.websocket(additional_headers={"Brood-Journal": journal}).connection.response,
    ]

    assert [response.status_code for response in responses] == [200, 200, 404, 200, 101]
    assert {response.headers["Brood-Journal"] for response in responses} == {journal}
    other = start_engine(home=home.with_name("other"))
    assert other.http.get("/health").headers["Brood-Journal"] != journal


def test_a_request_for_another_journal_is_refused_before_anything_is_done(engine):
    worker, stale = engine.settled("echo mine"), {"Brood-Journal": "another"}
    batch = b"[%b,%b]" % (call("await", id=worker), call("spawn", body=FOREVER))

    posted = engine.http.post("/rpc", content=batch, headers=stale)
    raw = engine.http.get(f"/workers/{worker}/stdout", headers=stale)
    with pytest.raises(InvalidStatus) as handshake:
        engine.websocket(additional_headers=stale)

    refused = handshake.value.response
    assert (posted.status_code, raw.status_code, refused.status_code) == (409, 409, 409)
    expected = {"kind": "conflict", "journal": posted.headers["Brood-Journal"]}
    for body in (posted.content, raw.content, refused.body):
        assert json.loads(body)["data"] == expected
    assert engine.listed() == [worker]


def test_calls_on_a_websocket_begin_in_the_order_sent_also_in_batches(engine):
    connection, messages, titles = engine.websocket().connection, [], []
    for size in [1, 3, 1, 1, 200, 1, 2] * 4:
        calls = [call("gather.open", title=str(len(titles) + n)) for n in range(size)]
        titles += [str(len(titles) + n) for n in range(size)]
        messages.append(calls[0] if size == 1 else b"[%b]" % b",".join(calls))

    connection.socket.sendall(b"".join(map(masked, messages)))

    for _ in messages:
        connection.recv(PATIENCE)
    assert [row["title"] for row in engine.call("gathers")] == titles


def test_another_client_is_served_in_the_middle_of_a_long_batch(engine):
    for _ in range(150):
        engine.call("gather.open")
    other, busy = engine.websocket(), engine.websocket().connection

    engine.process.send_signal(signal.SIGSTOP)  # so that it finds both, however slow this test is
    busy.send(b"[%b]" % b",".join([*[call("gathers")] * 999, call("session.open", session="last")]))
    listing = other.send("sessions")
    engine.process.send_signal(signal.SIGCONT)

    assert [row["session"] for row in other.result(listing)] == ["default"]
    assert all("result" in reply for reply in json.loads(busy.recv(PATIENCE)))


def test_a_batch_whose_answers_grow_too_large_does_not_make_its_later_calls(start_engine):
    engine = start_engine("--max-batch", "5000")
    calls = [*[call("rpc.discover")] * 4000, call("spawn", body=FOREVER)]

    body = engine.http.post("/rpc", content=b"[%b]" % b",".join(calls)).content

    last = json.loads(body[body.rindex(b'{"jsonrpc"') : -1])
    assert "was not made" in last["error"]["message"]
    assert engine.listed() == []


def test_large_answers_that_nobody_reads_shrink_later_ones_but_not_default_ones(engine):
    worker = engine.call("run", body="head -c 16M /dev/zero | tr '\\0' x", limit=0)["id"]
    for _ in range(20):
        (stalled := engine.connect()).sendall(post(call("read", id=worker, limit=16 << 20)))
        stalled.recv(1)

    assert 1 << 20 <= engine.call("read", id=worker, limit=16 << 20)["next"] < 4 << 20
    assert engine.call("read", id=worker)["next"] == 1 << 20


def test_a_body_that_quotes_an_offer_of_http_2_arrives_unchanged(engine):
    text, client = f"\r\n{HTTP_2_OFFER}\r\n", Http(engine)

    with client.file:
        for byte in b"\r\n\r\n" + post(call("run", body=["printf", text]), HTTP_2_OFFER):
            client.send(bytes([byte]))

        assert client.reply()["result"]["stdout"]["data"] == text


def test_a_request_whose_head_never_ends_is_cut_off(engine):
    client = engine.connect()
    client.settimeout(PATIENCE)

    with pytest.raises(ConnectionError):
        client.sendall(b"GET /health HTTP/1.1\r\nCookie: " + b"x" * (8 << 20))


def test_the_kernel_probes_a_silent_tcp_client(start_engine):
    port = free_port()
    start_engine("--listen", f"127.0.0.1:{port}")

    with socket.create_connection(("127.0.0.1", port)) as client:
        ends = [f"0100007F:{number:04X}" for number in (port, client.getsockname()[1])]

        def keep_alive_timer():
            rows = map(str.split, Path("/proc/net/tcp").read_text().splitlines())
            return next((row[5] for row in rows if row[1:3] == ends and row[5][:2] == "02"), None)

        hundredths = int(until(keep_alive_timer)[3:], 16)
    assert hundredths <= 1000


@pytest.mark.parametrize("method", ["events", "subscribe"])
def test_events_after_one_that_never_was_are_refused(engine, method):
    engine.settled("true")
    websocket = engine.websocket()

    with pytest.raises(RpcError, match=r"no event 99999 .* the newest is 2"):
        websocket.call(method, after=99999)
