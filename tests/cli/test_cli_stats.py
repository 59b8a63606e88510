"""`workers --stats`, `ports` and `attempts`."""

import json
import re
import sys

from cli_rig import effects
from programs import fails_until
from rig import FOREVER, free_port


def test_workers_shows_which_one_is_busy(engine):
    engine.spawn("while [ $SECONDS -lt 60 ]; do :; done", title="busy")
    idle = engine.spawn(f"echo up; {FOREVER}", title="idle")
    engine.settled("true", title="over")
    engine.until_output(idle, "up")

    listing = engine.cli("workers", "--stats").stdout.decode()

    assert re.search(r"CPU +MEMORY +PROCS", listing)
    assert re.search(r"running +\S+ +[1-9]\d*% +[\d.]+ MiB +1 .* busy", listing)
    assert re.search(r"ok +\S+ +- +- +- .* over", listing)
    rows = json.loads(engine.cli("workers", "--stats", "--json").stdout)
    assert [row["stats"] and row["stats"]["cpu_percent"] for row in rows[1:]] == [0, None]


def test_ports_names_the_lowest_holder_in_any_session(engine):
    port = free_port()
    code = f"import socket, time; s = socket.create_server(('127.0.0.1', {port})); time.sleep(900)"
    body = {"kind": "par", "bodies": [[sys.executable, "-c", code]], "titles": ["web"]}
    engine.call("session.open", session="agent")
    par = engine.spawn(body, session="agent", retries=1)
    engine.call("wait_for", id=par, port=port)

    assert engine.cli("ports").stdout.split()[4:] == f"{port} {par + 1} agent web".encode().split()
    [found] = json.loads(engine.cli("ports", port, "--json").stdout)
    assert (found["port"], found["worker"]["title"]) == (port, "web")
    assert effects(engine.cli("ports", 1)) == (1, b"", b"brood: no worker listens on port 1\n")


def test_attempts_lists_each_with_its_ending(engine, tmp_path):
    worker = engine.settled(fails_until(2), retries=3, cwd=str(tmp_path))

    listing = engine.cli("attempts", worker).stdout.decode()

    assert re.search(r"failed 1 .* attempt 1.*\n.* ok .* attempt 2", listing)
