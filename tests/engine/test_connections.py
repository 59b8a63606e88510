"""HTTP and WebSocket as clients really speak them, below JSON-RPC."""

import http.client
import itertools
import json
import random
import threading
from socket import SHUT_WR

import psutil
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.frames import Frame, Opcode
from websockets.sync.client import unix_connect

from rig import FOREVER, PATIENCE, until, until_sleeping

pytestmark = pytest.mark.slow

HTTP_2_OFFER = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n"
WEBSOCKET = (
    "Connection: Upgrade\r\nUpgrade: websocket\r\n"
    "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n"
)


def call(method, id=1, /, **params):
    return json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params}).encode()


def head(body, headers="", line="POST /rpc HTTP/1.1"):
    return f"{line}\r\nHost: brood\r\nContent-Length: {len(body)}\r\n{headers}\r\n".encode()


def post(body, headers="", line="POST /rpc HTTP/1.1"):
    return head(body, headers, line) + body


def chunked(body, size):
    pieces = [body[at : at + size] for at in range(0, len(body), size)] + [b""]
    start = b"POST /rpc HTTP/1.1\r\nHost: brood\r\nTransfer-Encoding: chunked\r\n\r\n"
    return start + b"".join(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in pieces)


def get(path, headers=""):
    return post(b"", headers, f"GET {path} HTTP/1.1")


def masked(data, opcode=Opcode.TEXT):
    return Frame(opcode, data).serialize(mask=True)


class Http:
    def __init__(self, engine):
        self.socket = engine.connect()
        self.socket.settimeout(PATIENCE)
        self.send, self.file = self.socket.sendall, self.socket.makefile("rb")

    def send_meanwhile(self, pieces):
        sender = threading.Thread(target=lambda: [self.send(piece) for piece in pieces])
        sender.start()
        return sender

    def response(self):
        status = int(self.file.readline().split()[1])
        self.headers = http.client.parse_headers(self.file)
        return status, self.file.read(int(self.headers.get("content-length", 0)))

    def reply(self):
        status, body = self.response()
        assert status == 200
        return json.loads(body)


@pytest.fixture
def client(engine):
    client = Http(engine)
    with client.file:
        yield client


@pytest.mark.parametrize("seed", range(5))
def test_requests_sent_ahead_are_answered_in_order_however_they_are_cut(engine, client, seed):
    chance, stream, expected = random.Random(seed), b"", []
    for id in range(60):
        padding = b" " * chance.choice([0, 0, 0, 100_000])
        body = chance.choice([call("run", id, body=["true"]), call("gathers", id)]) + padding
        request, answer = chance.choice(
            [
                (post(body), id),
                (post(body, line="POST /rpc?from=here HTTP/1.1"), id),
                (post(body, HTTP_2_OFFER), id),
                (chunked(body, chance.randrange(20, 9000)), id),
                (post(body, "Origin: https://page.invalid\r\n"), 403),
                (post(b'{"jsonrpc": "2.0", "method": "gathers"}'), 204),
                (get("/health", chance.choice(["", HTTP_2_OFFER])), {"status": "ok"}),
                (get("/rpc"), 405),
            ]
        )
        stream += request
        expected.append(answer)
    cuts = [0, *sorted(chance.sample(range(len(stream)), 200)), len(stream)]

    sender = client.send_meanwhile(stream[a:b] for a, b in itertools.pairwise(cuts))

    def gist(status, body):
        return json.loads(body).get("id", json.loads(body)) if status == 200 else status

    assert [gist(*client.response()) for _ in expected] == expected
    sender.join()


def test_thousands_of_requests_in_one_write_are_all_answered(client):
    sender = client.send_meanwhile([b"".join(post(call("gathers", id)) for id in range(5000))])

    assert [client.reply()["id"] for _ in range(5000)] == list(range(5000))
    sender.join()


def test_a_client_that_reads_no_answers_is_given_no_more(engine, client):
    requests = [post(call("rpc.discover", id)) for id in range(200)]

    client.send(b"".join(requests) + post(call("session.open", session="last")))

    for _ in range(250):  # each is at least a turn of the engine's loop
        assert engine.call("sessions") == []
    assert [client.reply()["id"] for _ in requests] == list(range(200))
    assert client.reply()["result"]["session"] == "last"


def test_a_client_that_asks_before_it_sends_is_told_to_go_on(client):
    body = call("run", body="echo sent")

    client.send(head(body, "Expect: 100-continue\r\n"))

    assert client.response() == (100, b"")
    client.send(body)
    assert client.reply()["result"]["stdout"]["data"] == "sent\n"


def test_a_request_past_the_limit_is_refused_unread_and_the_next_is_served(client):
    large = call("spawn", body="true") + b" " * (16 << 20)

    client.send(head(large, "Expect: 100-continue\r\n"))

    assert client.response()[0] == 413
    client.send(large + post(call("workers", all=True)))
    assert client.reply()["result"] == []


@pytest.mark.parametrize(
    "how", [{"headers": "Connection: close\r\n"}, {"line": "POST /rpc HTTP/1.0"}]
)
def test_a_connection_that_is_not_to_be_kept_closes_after_the_answer(client, how):
    client.send(post(call("run", body="echo once"), **how))

    assert client.reply()["result"]["stdout"]["data"] == "once\n"
    assert (client.headers["connection"], client.file.read()) == ("close", b"")


@pytest.mark.parametrize("request_", [b"hello\r\n\r\n", b"CONNECT brood:1 HTTP/1.1\r\n\r\n"])
def test_what_is_not_a_request_for_this_server_gets_400(client, request_):
    client.send(request_)

    assert (client.response()[0], client.file.read()) == (400, b"")


def test_a_wrong_way_to_a_route_is_told_the_right_one(engine):
    assert "POST" in engine.http.get("/rpc").json()["message"]
    assert "WebSocket" in engine.http.get("/ws").json()["message"]
    with pytest.raises(InvalidStatus) as refused, unix_connect(engine.socket, "ws://brood/rpc"):
        pass
    assert b"/ws" in refused.value.response.body


def test_replies_of_every_size_around_a_frames_limits_arrive_whole(engine):
    connection = engine.websocket().connection
    connection.send(call("gathers", ""))
    least = len(connection.recv(PATIENCE))

    for size in (*range(124, 129), *range(65534, 65538), 1 << 20):
        connection.send(call("gathers", "x" * (size - least)))
        reply = connection.recv(PATIENCE)
        assert (len(reply), json.loads(reply)["result"]) == (size, [])


def test_a_message_may_come_in_fragments_and_a_ping_is_answered(engine):
    connection, text = (
        engine.websocket().connection,
        call("gathers", "@").replace(b"@", "é".encode()),
    )

    connection.send([text[at : at + 1] for at in range(len(text))], text=True)

    assert json.loads(connection.recv(PATIENCE))["id"] == "é"
    assert connection.ping().wait(PATIENCE)


def test_a_websocket_is_closed_with_the_code_that_says_why(engine):
    garbled, idle = engine.websocket().connection, engine.websocket().connection

    garbled.send(b'"\xff"', text=True)
    with pytest.raises(ConnectionClosed) as refused:
        garbled.recv(PATIENCE)
    engine.restart()
    with pytest.raises(ConnectionClosed) as restarted:
        idle.recv(PATIENCE)

    assert (refused.value.rcvd.code, restarted.value.rcvd.code) == (1007, 1012)


def test_a_websocket_with_too_many_calls_in_flight_waits_and_loses_none(engine):
    worker, socket = engine.spawn(FOREVER), engine.websocket()
    requests = []

    def send_all():
        requests.extend(socket.send("await", id=worker, keep=True) for _ in range(24_000))

    (sender := threading.Thread(target=send_all)).start()

    until(lambda: engine.call("engine.info")["waits"] >= 16384, "the calls to pile up")
    for _ in range(100):
        assert engine.call("engine.info")["waits"] == 16384
    engine.call("signal", id=worker, signal="SIGKILL")
    answered = {json.loads(socket.connection.recv(PATIENCE))["id"] for _ in range(24_000)}
    sender.join()
    assert answered == set(requests)


@pytest.mark.parametrize("method", ["read", "rpc.discover"])
def test_answers_that_a_websocket_does_not_read_cost_bounded_memory(engine, method):
    worker = engine.call("run", body="head -c 4M /dev/zero | tr '\\0' x", limit=0)["id"]
    socket = engine.websocket(max_queue=1).connection
    memory = psutil.Process(engine.process.pid).memory_info
    before = memory().rss
    params, count = ({"id": worker, "limit": 4 << 20}, 200) if method == "read" else ({}, 6000)
    requests = b"".join(masked(call(method, id, **params)) for id in range(count))

    (sender := threading.Thread(target=socket.socket.sendall, args=[requests])).start()

    for _ in range(100):  # each is at least a turn of the engine's loop
        engine.call("sessions")
        assert memory().rss - before < 200 << 20
    replies = (socket.recv(PATIENCE, decode=False) for _ in range(count))
    assert all(b'"result"' in reply[:40] for reply in replies)
    sender.join()


def test_a_wait_that_comes_with_the_close_claims_nothing_and_a_birth_happens(engine):
    settled, socket = engine.settled("echo kept"), engine.websocket().connection
    calls = masked(call("await", id=settled)) + masked(call("spawn", body=FOREVER))

    socket.socket.sendall(calls + masked(b"\x03\xe8", Opcode.CLOSE))

    until_sleeping()
    assert engine.call("await", id=settled)["stdout"]["data"] == "kept\n"


def test_a_websocket_that_ends_with_answers_unread_stops_waiting(engine):
    worker, bare = engine.spawn(FOREVER), engine.connect()
    bare.sendall(get("/ws", WEBSOCKET))
    assert b" 101 " in bare.recv(4096)
    bare.sendall(masked(call("await", id=worker)) + masked(call("rpc.discover")) * 100)
    engine.until_waiting()

    bare.shutdown(SHUT_WR)

    engine.until_waiting(0)


@pytest.mark.parametrize("ahead", [post(call("gathers")), get("/health"), get("/ws", WEBSOCKET)])
def test_a_request_sent_ahead_does_not_hide_that_a_waiter_has_gone(engine, ahead):
    worker, bare = engine.spawn(FOREVER), engine.connect()
    bare.sendall(post(call("await", id=worker)))
    engine.until_waiting()
    bare.sendall(ahead)
    engine.call("sessions")

    bare.close()

    engine.until_waiting(0)


def test_requests_sent_ahead_faster_than_they_are_answered_cost_bounded_memory(engine, client):
    memory = psutil.Process(engine.process.pid).memory_info
    before, count = memory().rss, 60_000

    sender = client.send_meanwhile([post(call("gathers") + b" " * 500) * count])

    for number in range(count):
        while client.file.readline() != b"\r\n":
            pass
        assert client.file.read(36) == b'{"jsonrpc":"2.0","id":1,"result":[]}'
        assert number % 1000 or memory().rss - before < 15 << 20
    sender.join()


def test_a_restart_answers_a_batch_that_has_claimed_something(engine):
    settled, running = engine.settled("echo claimed"), engine.spawn(FOREVER)
    socket = engine.websocket().connection
    socket.send(b"[%b,%b]" % (call("await", id=settled), call("await", id=running)))
    engine.until_waiting()

    engine.restart()

    first, second = json.loads(socket.recv(PATIENCE))
    assert first["result"]["stdout"]["data"] == "claimed\n"
    assert second["error"]["data"]["kind"] == "unavailable"
