"""Who gets in, and what the engine never shows."""

import base64
import stat
import subprocess

import httpx
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from brood_engine import settings
from rig import FOREVER, PATIENCE, WebSocket, until

SPAWN = {"jsonrpc": "2.0", "id": 1, "method": "spawn", "params": {"body": "true"}}
ROUTES = [("POST", "/rpc"), ("GET", "/metrics"), ("GET", "/workers/1/stdout")]
ROUTES += [("GET", "/workers/1/stderr?follow=1")]


class Tcp:
    """An engine's loopback listener."""

    def __init__(self, engine, http):
        self.engine, self.http = engine, http
        self.url = engine.call("engine.info")["url"]
        self.token = (engine.home / "token").read_text().strip()
        self.bearer = {"Authorization": f"Bearer {self.token}"}

    def request(self, method, path, headers=None):
        body = SPAWN if method == "POST" else None
        return self.http.request(method, self.url + path, json=body, headers=headers)

    def websocket(self, headers, query=""):
        address = f"{self.url.replace('http', 'ws')}/ws{query}"
        return connect(address, additional_headers=headers, proxy=None)

    def websocket_refusal(self, headers, query=""):
        with pytest.raises(InvalidStatus) as refused, self.websocket(headers, query):
            pass
        return refused.value.response.status_code


@pytest.fixture
def tcp(start_engine):
    with httpx.Client(timeout=PATIENCE, trust_env=False, verify=False) as http:
        yield Tcp(start_engine("--listen", "127.0.0.1:0"), http)


def test_every_tcp_route_but_health_needs_the_token(tcp):
    token = tcp.token
    wrong = ["Bearer", f"Bearer {token[:-1]}", f"Bearer {token}0", f"Basic {token}", token]

    for headers in ({}, *({"Authorization": value} for value in wrong)):
        for method, path in ROUTES:
            response = tcp.request(method, path, headers)
            assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")
            assert token not in response.text
        assert tcp.websocket_refusal(headers) == 401
    assert tcp.websocket_refusal({}, f"?token={token}") == 401

    assert tcp.engine.listed(all=True) == []
    assert token[:-1] not in tcp.engine.log()
    assert tcp.request("GET", "/health").status_code == 200


def test_the_token_opens_every_route_also_after_a_restart(tcp):
    tcp.engine.restart()

    for method, path in ROUTES:
        assert tcp.request(method, path, tcp.bearer).status_code == 200
    with tcp.websocket(tcp.bearer) as connection:
        assert WebSocket(connection).call("await", id=1)["outcome"] == {"kind": "ok"}
    assert len(tcp.token) >= 32


def test_a_foreign_origin_is_forbidden_even_with_the_token(tcp):
    for origin in ("https://page.invalid", "null", "http://127.0.0.1", f"{tcp.url}.page.invalid"):
        headers = {**tcp.bearer, "Origin": origin}
        for method, path in ROUTES:
            assert tcp.request(method, path, headers).status_code == 403
        assert tcp.websocket_refusal(headers) == 403
        assert tcp.engine.http.post("/rpc", json=SPAWN, headers=headers).status_code == 403

    assert tcp.engine.listed(all=True) == []
    assert tcp.request("POST", "/rpc", {**tcp.bearer, "Origin": tcp.url}).status_code == 200


def test_tcp_is_off_unless_asked_for(engine):
    assert psutil.Process(engine.process.pid).net_connections("inet") == []
    assert "url" not in engine.call("engine.info")


@pytest.mark.parametrize("host", ["0.0.0.0", "[::]", "192.0.2.1", "localhost.invalid", "0"])
def test_an_address_other_than_loopback_needs_plaintext(host, monkeypatch):
    """Only the flags are parsed, so that no such address is bound even if the guard is broken."""
    with pytest.raises(settings.CannotServe, match="--plaintext"):
        settings.parse(["--listen", f"{host}:7700"])
    monkeypatch.setenv("BROOD_LISTEN", f"{host}:7700")
    with pytest.raises(settings.CannotServe, match="--plaintext"):
        settings.parse([])

    assert settings.parse(["--plaintext"]).listen == (host.strip("[]"), 7700)


@pytest.mark.parametrize("host", ["127.0.0.1", "[::1]", "localhost"])
def test_loopback_needs_no_flag(host):
    assert settings.parse(["--listen", f"{host}:7700"]).listen == (host.strip("[]"), 7700)


def test_the_state_folder_is_private_whatever_the_umask(start_engine, home):
    home.mkdir(0o755)

    start_engine(umask=0)

    modes = [stat.S_IMODE((home / name).stat().st_mode) for name in ("", "engine.sock", "token")]
    assert modes == [0o700, 0o600, 0o600]


def test_no_environment_or_token_appears_in_a_row_an_event_the_log_or_an_error(start_engine):
    engine = start_engine(env={"BROOD_TOKEN": "hush-token", "ENGINES": "hush-engine"})
    env, environ = {"GIVEN": "hush-given"}, base64.b64encode(b"CALLERS=hush-caller").decode()
    place = {"env": env, "caller": {"environ": environ}}

    shown = [
        engine.call("session.open", session="default", env=env),
        engine.call("spawn", body=FOREVER, key="k", **place),
        engine.refusal("spawn", body="true", key="k", **place),
        engine.refusal("run", body=["no-such-program"], **place),
        engine.refusal("run", body="true", env={"HUGE": "hush" * 50_000}),
        engine.refusal("run", body="true", env={"BAD": "hush\0"}),
        engine.refusal("run", body="true", env={"BAD": {"base64": "hush!"}}),
        engine.refusal("run", body="true", env=["BAD=hush"]),
        engine.refusal("detach", body=["no-such-program"], title="lost", **place),
        engine.call("workers", all=True),
        engine.call("sessions"),
        engine.call("engine.info"),
        engine.call("session.close"),
        engine.events(),
        engine.http.get("/metrics").text,
        engine.log(),
    ]

    text = str([vars(item) if isinstance(item, Exception) else item for item in shown])
    assert "hush" not in text and environ not in text


def test_control_characters_are_escaped_in_notices_and_errors(engine):
    title, program = "red\x1b[31m\x07\x9b", "no\x1b[2J\nsuch"
    gather = engine.call("gather.open")["id"]
    engine.spawn([program], owner=gather)
    engine.settled([program], title=title)

    texts = [
        engine.refusal("run", body="exit 1", title=title).message,
        engine.refusal("gather.close", id=gather).message,
        engine.refusal("detach", body=[program], title=title).message,
        engine.refusal("workers", **{title: 1}).message,
        engine.refusal(title).message,
        *(done["notice"] for done in engine.events("done")),
    ]

    assert [text for text in texts if not text.isprintable()] == []
    assert engine.call("workers")[0]["title"] == title


def test_control_characters_are_escaped_in_the_log(engine):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as harness:
        engine.call("session.open", session="default", tether=harness.pid)
        engine.settled(["no\x1b[2J\nsuch"], title="red\x1b[31m")

    until(lambda: "unobserved" in engine.log())

    [line] = [line for line in engine.log().split("\n") if "such" in line]
    assert line.isprintable() and "red" in line


def test_metrics_count_workers_endings_and_calls(engine):
    engine.spawn(FOREVER)
    engine.call("run", body="true")
    engine.failure("run", body="false")

    response = engine.http.get("/metrics")

    families = text_string_to_metric_families(response.text)
    value = {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}
    assert response.headers["content-type"].startswith("text/plain")
    assert (value["brood_workers_live",], value["brood_births_total",]) == (1, 3)
    assert value["brood_endings_total", "ok"] == value["brood_endings_total", "err"] == 1
    assert value["brood_call_seconds_count", "run"] == 2
    assert engine.http.get("/health").json() == {"status": "ok"}
