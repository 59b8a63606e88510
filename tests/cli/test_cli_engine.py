"""Finding, starting, losing and stopping the engine."""

import contextlib
import http.server
import json
import os
import shutil
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from brood import endpoint
from brood._core import retry
from brood.cli.client import Client
from cli_rig import effects, finish, running
from rig import FOREVER, named, until

pytestmark = pytest.mark.slow


def engine_pid(engine):
    return json.loads(engine.cli("status", "--json").stdout)["pid"]


def test_twenty_clients_at_once_start_one_engine_in_a_home_of_any_length(unstarted, home):
    unstarted.env["BROOD_HOME"] = str(home / "x").ljust(150, "x")
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(running(unstarted.env, "spawn", "true")) for _ in range(20)]
        endings = [finish(client) for client in clients]

    assert {(status, stderr) for status, _, stderr in endings} == {(0, b"")}
    rows = json.loads(unstarted.cli("workers", "--json").stdout)
    assert [row["id"] for row in rows] == sorted(int(stdout) for _, stdout, _ in endings)
    assert len(named(Path(f"/proc/{engine_pid(unstarted)}/comm").read_text().strip())) == 1


def test_an_engine_keeps_few_variables_of_the_client_that_started_it(unstarted):
    unstarted.cli("workers", env={"API_KEY": "secret", "TZ": "Asia/Tokyo"})

    seen = unstarted.call("run", body=["env"])["stdout"]["data"].splitlines()

    assert "TZ=Asia/Tokyo" in seen
    names = {line.partition("=")[0] for line in seen if not line.startswith("BROOD_")}
    assert names <= {"HOME", "USER", "PATH", "LANG", "TZ", "TMPDIR", "PWD"}


def test_status_restart_and_stop_never_start_an_engine(unstarted, home):
    endings = [unstarted.cli(verb) for verb in ("status", "restart", "stop")]

    assert [done.returncode for done in endings] == [125, 125, 0]
    assert all(b"no engine runs" in done.stderr for done in endings)
    assert not home.exists()


def test_without_autostart_the_error_says_how_to_start_one(unstarted):
    done = unstarted.cli("workers", env={"BROOD_AUTOSTART": "0"})

    assert done.returncode == 125
    assert b"brood serve" in done.stderr


def test_a_crashed_engine_that_a_client_started_is_replaced_unnoticed(unstarted, gate):
    with running(unstarted.env, "run", f"echo before; {gate.wait}; echo after; exit 3") as run:
        assert run.stdout.readline() == b"before\n"
        os.kill(engine_pid(unstarted), signal.SIGKILL)
        gate.open()

        assert finish(run) == (3, b"after\n", b"")


def test_an_engine_that_was_started_by_hand_and_killed_is_not_replaced(unstarted, monkeypatch):
    monkeypatch.setenv("BROOD_AUTOSTART", "1")
    unstarted.start()
    client = Client(endpoint.Endpoint(), None)
    assert client.ask("workers") == []
    unstarted.kill()
    monkeypatch.setattr(retry, "PATIENCE", 0.1)

    with pytest.raises(endpoint.Unreachable, match="did not come back"):
        client.ask("workers")

    assert unstarted.cli("status").returncode == 125


def test_a_stop_ends_blocked_commands_and_none_of_them_undoes_it(unstarted):
    with running(unstarted.env, "run", f"echo before; {FOREVER}") as run:
        assert run.stdout.readline() == b"before\n"
        with running(unstarted.env, "events", "-f") as events:
            assert b"born" in events.stdout.readline()
            assert unstarted.cli("stop", "--force").returncode == 0

            status, _, stderr = finish(run)
            assert status == finish(events)[0] == 125
            assert b"was stopped because the engine stopped" in stderr

    assert unstarted.cli("status").returncode == 125


def test_a_retry_does_not_reach_the_workers_of_another_journal(engine, home):
    worker = engine.spawn(FOREVER)
    with (
        running(engine.env, "await", worker) as waiting,
        running(engine.env, "run", "--key", "once", FOREVER) as run,
    ):
        engine.until_waiting(4)  # `run` also follows both streams
        for client in (waiting, run):
            client.send_signal(signal.SIGSTOP)
        engine.kill()
        engine.start()
        engine.stop()
        shutil.rmtree(home)
        assert engine.start().spawn("echo another") == worker
        for client in (waiting, run):
            client.send_signal(signal.SIGCONT)

        assert [finish(client)[:2] for client in (waiting, run)] == [(125, b"")] * 2

    assert [row["claimed"] for row in engine.call("workers", all=True)] == [False]


def test_a_suspended_engine_hangs_neither_status_nor_a_wait_with_a_timeout(engine):
    worker = engine.spawn(FOREVER)
    with contextlib.ExitStack() as stack:
        blocked = stack.enter_context(running(engine.env, "await", "--timeout", 1, worker))
        until(lambda: engine.call("engine.info")["waits"] or blocked.poll())
        engine.process.send_signal(signal.SIGSTOP)
        stack.callback(engine.process.send_signal, signal.SIGCONT)
        lines = [["status"], ["await", "--timeout", 0.1, worker]]
        late = [stack.enter_context(running(engine.env, *line)) for line in lines]

        for status, _, stderr in map(finish, late):
            assert status == 125 and b"does not answer" in stderr
        assert finish(blocked)[0] in (75, 125)  # 75 if its second was over before the suspension

    assert engine.call("is_done", id=worker) is False


def test_events_after_a_number_that_was_never_given_are_refused(engine):
    engine.settled("true")

    status, stdout, stderr = effects(engine.cli("events", "--after", 99999))

    assert (status, stdout) == (125, b"") and b"99999" in stderr


def test_stop_refuses_while_workers_run_and_returns_once_all_is_gone(engine):
    engine.spawn(FOREVER)

    refused = engine.cli("stop")
    assert refused.returncode == 125
    assert b"--force" in refused.stderr
    assert b"live workers  1" in engine.cli("status").stdout

    assert effects(engine.cli("stop", "--force")) == (0, b"", b"")
    assert (engine.process.poll(), named("sleep")) == (0, [])


def test_serve_becomes_the_engine(unstarted):
    with running(unstarted.env, "serve") as serve:
        until(lambda: unstarted.cli("status").returncode == 0)

        assert engine_pid(unstarted) == serve.pid
        serve.terminate()
        assert finish(serve)[0] == 0


@pytest.mark.parametrize("outage", ["restart", "crash"])
def test_blocked_commands_ride_out_an_outage_and_start_no_rival(engine, gate, outage):
    env = {**engine.env, "BROOD_AUTOSTART": "1"}
    outer = engine.spawn(f"echo before; {gate.wait}; echo after; exit 3")
    script = f'BROOD_AUTOSTART=1 brood await $(brood spawn "{gate.wait}; echo inner")'
    parent = engine.spawn(script)
    with (
        running(env, "await", outer) as waiting,
        running(env, "events", "-f", "--json") as events,
    ):
        engine.until_waiting(2)
        with running(env, "logs", "-f", outer) as logs:
            assert logs.stdout.readline() == b"before\n"
            seen = [json.loads(events.stdout.readline()) for _ in range(2)]
            started = engine.call("engine.info")["started"]
            if outage == "restart":
                assert effects(engine.cli("restart")) == (0, b"", b"")
            else:
                engine.kill()
                engine.start()
            assert engine.call("engine.info")["started"] != started
            gate.open()

            assert finish(waiting) == (3, b"before\nafter\n", b"")
            assert finish(logs) == (0, b"after\n", b"")
        assert effects(engine.cli("await", parent)) == (0, b"inner\n", b"")
        seen += [json.loads(events.stdout.readline()) for _ in range(2)]

    assert [event["seq"] for event in seen] == [event["seq"] for event in engine.events()]
    assert engine_pid(engine) == engine.process.pid


def test_a_worker_can_run_a_second_engine_in_another_home(engine, home):
    script = f"""export BROOD_HOME={home}-2 BROOD_AUTOSTART=1
        brood run 'echo $BROOD_HOME'; brood stop"""

    assert effects(engine.cli("run", script)) == (0, f"{home}-2\n".encode(), b"")


def test_an_engine_on_tcp_takes_its_token_and_no_other(start_engine, tmp_path):
    engine = start_engine("--listen", "127.0.0.1:0")
    remote = {
        "BROOD_HOME": str(tmp_path / "unused"),
        "BROOD_URL": engine.call("engine.info")["url"],
        "BROOD_TOKEN": (engine.home / "token").read_text(),
    }

    done = engine.cli("gather", "brood run 'sleep 0.1; seq 50000'", env=remote)
    assert effects(done) == (0, subprocess.check_output(["seq", "50000"]), b"")
    engine.spawn("true")
    with running({**engine.env, **remote}, "events", "-f") as events:
        assert b"born" in events.stdout.readline()
        assert b"done" in events.stdout.readline()
        engine.spawn("true")
        assert b"born" in events.stdout.readline()
    for token in ("", "wrong"):
        refused = engine.cli("workers", env={**remote, "BROOD_TOKEN": token})
        assert refused.returncode == 125
        assert b"BROOD_TOKEN" in refused.stderr
    assert b"write it like" in engine.cli("workers", env={"BROOD_URL": "localhost:1"}).stderr
    assert not (tmp_path / "unused").exists()


def test_a_retry_through_a_proxy_keeps_its_key_and_shortens_its_timeout(engine):
    """The proxy serves under a path, and loses the engine's first answer."""
    seen = []

    class Proxy(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            seen.append((self.path, json.loads(body)["params"]))
            reply = engine.http.post("/rpc", json=json.loads(body)).content
            if len(seen) == 1:
                return self.send_error(502)
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            return self.wfile.write(b"%x\r\n%s\r\n0\r\n\r\n" % (len(reply), reply))

    worker = engine.spawn("echo once")
    with http.server.HTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01]).start()
        url = f"http://127.0.0.1:{proxy.server_port}/brood/"
        done = engine.cli("await", "--timeout", "60", worker, env={"BROOD_URL": url})
        proxy.shutdown()

    assert effects(done) == (0, b"once\n", b"")
    (path, first), (_, second) = seen
    assert (path, first["key"]) == ("/brood/rpc", second["key"])
    assert second["timeout"] < first["timeout"] == 60
