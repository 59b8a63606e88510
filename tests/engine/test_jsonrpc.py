"""JSON-RPC 2.0 on both transports. The first tests are the specification's examples."""

import json

import pytest
from websockets.exceptions import ConnectionClosed

from brood_protocol.methods import METHODS
from rig import FOREVER, PATIENCE, RpcError, until


def request(method, params=None, **more):
    given = {} if params is None else {"params": params}
    return {"jsonrpc": "2.0", "method": method, **given, **more}


def nested_lists(depth):
    return json.loads("[" * depth + "]" * depth)


def id_and_answer(reply):
    """The id, with the result or the error's code."""
    if isinstance(reply, list):
        return sorted(map(id_and_answer, reply), key=str)
    assert reply["jsonrpc"] == "2.0"
    assert reply.keys() in ({"jsonrpc", "id", "result"}, {"jsonrpc", "id", "error"})
    return reply["id"], reply["error"]["code"] if "error" in reply else reply["result"]


class Transport:
    def ask(self, message):
        return id_and_answer(json.loads(self.exchange(self.encode(message))))

    def encode(self, message):
        return message if isinstance(message, str | bytes) else json.dumps(message)


class OverHttp(Transport):
    def __init__(self, engine):
        self.http = engine.http

    def exchange(self, text):
        response = self.http.post("/rpc", content=text)
        assert (response.status_code, response.headers["content-type"]) == (200, "application/json")
        return response.text

    def tell(self, message):
        response = self.http.post("/rpc", content=self.encode(message))
        assert (response.status_code, response.content) == (204, b"")


class OverWebSocket(Transport):
    """A reply to a notification would be taken for the reply to the next question."""

    def __init__(self, engine):
        self.connection = engine.websocket().connection

    def exchange(self, text):
        self.connection.send(text)
        return self.connection.recv(PATIENCE)

    def tell(self, message):
        self.connection.send(self.encode(message))


@pytest.fixture(params=[OverHttp, OverWebSocket])
def rpc(request, engine):
    return request.param(engine)


def test_a_call_is_answered_with_its_own_id(rpc):
    for number in (1, 0, -7, 2.5, 2**60, "é", "", None):
        assert rpc.ask(request("workers", {"all": True}, id=number)) == (number, [])
    for nothing in (None, [], {}):
        assert rpc.ask(request("sessions", nothing, id=1)) == (1, [])
    assert rpc.ask(request("is_done", [42], id=2)) == (2, -32602)
    assert rpc.ask(request("foobar", id="1")) == ("1", -32601)
    assert rpc.ask('\ufeff{"id": 3,\r\n\r\n"method": "workers", "jsonrpc": "2.0"}\r\n') == (3, [])


def test_a_notification_is_carried_out_and_never_answered(engine, rpc):
    rpc.tell(request("foobar"))
    rpc.tell(request("await", {"id": 999}))
    rpc.tell(request("spawn", [1, 2, 3]))
    rpc.tell(request("spawn", {"body": FOREVER}))
    rpc.tell([request("spawn", {"body": FOREVER}), request("notify_hello", [7])])

    until(lambda: len(engine.listed()) == 2)
    assert rpc.ask(request("gathers", id=1)) == (1, [])


def test_what_is_not_a_request_gets_the_specifications_error(rpc):
    unparsable = [
        '{"jsonrpc": "2.0", "method": "foobar, "params": "bar", "baz]',
        '[{"jsonrpc": "2.0", "method": "workers", "id": "1"}, {"jsonrpc": "2.0", "method"]',
        "",
        "{} {}",
        b'{"jsonrpc": "2.0", "method": "\xff", "id": 1}',
    ]
    invalid = [{"jsonrpc": "2.0", "method": 1, "params": "bar"}, [], {}, "1", "null", '"text"']

    for text in unparsable:
        assert rpc.ask(text) == (None, -32700), text
    for message in (*invalid, request("workers", id=[1]), request("workers", id=True)):
        assert rpc.ask(message) == (None, -32600), message
    assert rpc.ask({"method": "workers", "id": 1}) == (1, -32600)
    assert rpc.ask(request("workers", id=1, jsonrpc="1.0")) == (1, -32600)
    assert rpc.ask(request("workers", "bar", id=1)) == (1, -32600)
    assert rpc.ask([1]) == [(None, -32600)]
    assert rpc.ask([1, 2, [request("workers", id=1)]]) == [(None, -32600)] * 3
    assert rpc.ask("[" * 100_000) in [(None, -32700), (None, -32600)]


def test_a_batch_answers_each_call_and_no_notification(rpc):
    batch = [
        request("workers", {}, id="1"),
        request("sessions"),
        request("await", {"id": 42}, id="2"),
        {"foo": "boo"},
        request("foo.get", {"name": "myself"}, id="5"),
        request("gathers", id="9"),
    ]

    assert rpc.ask(batch) == [("1", []), ("2", 1004), ("5", -32601), ("9", []), (None, -32600)]


def test_the_calls_of_a_batch_run_side_by_side(rpc, gate):
    waits, opens = {"body": gate.wait}, {"body": ["touch", str(gate.path)]}

    answers = rpc.ask([request("run", waits, id=1), request("run", opens, id=2)])

    assert [result["outcome"] for _, result in answers] == [{"kind": "ok"}] * 2


def test_bad_input_is_explained_and_changes_nothing(engine):
    socket = engine.websocket()
    cases = [
        ({}, "body"),
        ({"body": ""}, "empty"),
        ({"body": []}, "empty"),
        ({"body": ["a\0b"]}, "NUL"),
        ({"body": 7}, "body"),
        ({"body": {"kind": "perl"}}, "perl"),
        ({"body": {"kind": "python"}}, "function"),
        ({"body": [{"base64": "!"}]}, "base64"),
        ({"body": "true", "titel": "x"}, "titel"),
        ({"body": "true", "deadline": -1}, "deadline"),
        ({"body": "true", "deadline": "5m"}, "deadline"),
        ({"body": "true", "env": {"A=B": "x"}}, "env"),
        ({"body": "true", "env": {"A": 1}}, "env"),
        ({"body": "true", "cwd": "a\0"}, "cwd"),
        ({"body": "true", "umask": 0o1000}, "umask"),
        ({"body": "true", "pty": {"rows": 0}}, "rows"),
        ({"body": "true", "limit": (16 << 20) + 1}, "limit"),
        ({"body": "true", "encoding": "latin-1"}, "encoding"),
        ({"body": "true", "owner": 2**64}, "owner"),
        ({"body": "true", "title": "x" * 201}, "--max-title"),
        ({"body": "true", "meta": nested_lists(65)}, "meta"),
        ({"body": {"kind": "python", "function": "a:b", "args": nested_lists(601)}}, "600 deep"),
    ]

    for params, cause in cases:
        with pytest.raises(RpcError, match=f"^run: .*{cause}") as raised:
            socket.call("run", **params)
        assert (raised.value.code, raised.value.kind) == (-32602, "invalid_params")

    assert "title" in engine.refusal("watch", body="true").message
    assert engine.call("sessions") == engine.events() == []
    assert engine.spawn("true", title=None, env=None, deadline=None) == 1


def test_every_method_refuses_an_unknown_field(engine):
    socket = engine.websocket()

    for method in METHODS:
        with pytest.raises(RpcError, match=f"^{method}: .*surprise") as raised:
            socket.call(method, surprise=1)
        assert raised.value.code == -32602


def test_a_request_or_a_batch_past_the_limit_is_refused_whole(start_engine):
    engine = start_engine("--max-request", "4K", "--max-batch", "2")
    large = json.dumps(request("spawn", {"body": "true " + "x" * 5000}, id=1)).encode()

    for content in (large, iter([large])):
        response = engine.http.post("/rpc", content=content)
        assert response.status_code == 413
        assert "--max-request" in response.json()["error"]["message"]
    with pytest.raises(ConnectionClosed) as closed:
        OverWebSocket(engine).exchange(large)
    assert closed.value.rcvd.code == 1009
    batch = [request("spawn", {"body": "true"}, id=n) for n in range(3)]
    assert "--max-batch" in OverHttp(engine).exchange(json.dumps(batch))
    assert engine.listed(all=True) == []


def test_rpc_cancel_withdraws_one_wait_of_its_own_connection(engine, gate):
    worker = engine.spawn(f"{gate.wait}; echo kept")
    socket, other = engine.websocket(), engine.websocket()
    withdrawn, staying = socket.send("await", id=worker), socket.send("await", id=worker)
    engine.until_waiting(2)

    assert other.call("rpc.cancel", request=staying) is None
    assert socket.call("rpc.cancel", request=withdrawn) is None

    with pytest.raises(RpcError) as raised:
        socket.result(withdrawn)
    assert (raised.value.kind, raised.value.data["sample"]["kind"]) == ("timeout", "pending")
    gate.open()
    assert socket.result(staying)["stdout"]["data"] == "kept\n"
    assert socket.call("rpc.cancel", request=staying) is None


def test_rpc_cancel_ends_any_kind_of_wait_with_timeout(engine):
    worker, socket = engine.spawn(FOREVER), engine.websocket()
    waits = {
        "race": {"ids": [worker]},
        "await_all": {"ids": [worker]},
        "first_settled": {"ids": [worker]},
        "wait_for": {"id": worker, "pattern": "never"},
        "read": {"id": worker, "timeout": 900},
        "events": {"after": engine.call("events")["next"], "timeout": 900},
    }

    for method, params in waits.items():
        socket.call("rpc.cancel", request=(waiting := socket.send(method, **params)))
        with pytest.raises(RpcError) as raised:
            socket.result(waiting)
        assert raised.value.kind == "timeout"

    assert engine.call("is_done", id=worker) is False


def test_a_retry_takes_over_a_call_in_flight(engine, gate):
    worker = engine.spawn(f"{gate.wait}; echo mine")
    first = engine.begin("await", id=worker, key="k")
    engine.until_waiting()

    retry = engine.begin("await", id=worker, key="k")

    assert first.exception().kind == "timeout"
    gate.open()
    assert retry.result()["stdout"]["data"] == "mine\n"


def test_http_points_to_the_websocket_for_what_needs_one(engine):
    assert "/ws" in engine.refusal("subscribe").message
    assert engine.refusal("rpc.cancel", request=1).code == -32601
    assert engine.http.get("/rpc").status_code == 405


def test_discover_describes_every_method_and_its_references_resolve(engine):
    document = engine.call("rpc.discover")

    def references(value):
        if isinstance(value, dict):
            yield from [value["$ref"]] if "$ref" in value else []
            value = list(value.values())
        for inner in value if isinstance(value, list) else ():
            yield from references(inner)

    assert document["openrpc"].startswith("1.")
    assert document["info"]["version"] == engine.call("engine.info")["version"]
    described = {m["name"]: {p["name"] for p in m["params"]} for m in document["methods"]}
    assert described == {name: set(m.params.__struct_fields__) for name, m in METHODS.items()}
    for reference in set(references(document)):
        _, components, section, name = reference.split("/")
        assert name in document[components][section]
