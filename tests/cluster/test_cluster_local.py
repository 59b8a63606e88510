"""`--ray`: its own cluster on this machine, and what it says when it cannot have one."""

import contextlib
import ipaddress
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from brood_engine.cluster import relay, undertaker
from brood_engine.cluster.node import cleanup
from cluster_rig import mentioning
from rig import FOREVER, descendants, ending, until_sleeping

pytestmark = pytest.mark.slow

ONE = {"cpus": 0.1}


def addresses():
    """Every internet address that a descendant listens on or is connected to."""
    found = set()
    for process in descendants():
        with contextlib.suppress(psutil.NoSuchProcess):
            for connection in process.net_connections("inet"):
                for end in filter(None, (connection.laddr, connection.raddr)):
                    found.add(ipaddress.ip_address(end.ip.removeprefix("::ffff:")))
    return found


def serve(*flags, before=""):
    code = f"import runpy, sys; {before}\nrunpy.run_module('brood_engine', run_name='__main__')"
    done = subprocess.run([sys.executable, "-c", code, *flags], capture_output=True, text=True)
    assert done.returncode == 125
    return done.stderr


def test_a_local_cluster_stays_on_loopback_outlives_a_crash_and_ends_with_its_engine(
    start_engine, gate
):
    engine = start_engine(env={"BROOD_RAY": "local"})
    worker = engine.spawn(f"echo before; {gate.wait}; echo after", resources=ONE)
    engine.spawn(FOREVER, resources=ONE)
    assert {address.is_loopback for address in addresses()} == {True}
    assert mentioning("dashboard.py") == []  # it would probe cloud metadata addresses
    assert "_raylet" not in Path(f"/proc/{engine.process.pid}/maps").read_text()

    engine.kill()
    engine.start()
    engine.restart()
    gate.open()

    assert engine.call("await", id=worker)["stdout"]["data"] == "before\nafter\n"
    engine.stop()
    assert mentioning("raylet") + mentioning("gcs_server") + mentioning(FOREVER) == []


def test_an_engine_outlives_its_cluster_and_starts_another(start_engine):
    engine = start_engine("--ray", "local")
    remote = engine.spawn(FOREVER, resources=ONE)
    local = engine.spawn("cat", stdin=True)
    until_sleeping()

    [head] = mentioning("brood-ray-head")
    head.terminate()

    assert ending(engine.failure("await", id=remote)["outcome"]) == "panic"
    until_sleeping(0)
    again = engine.cli("run", "--cpus", "1", "echo again")  # while the old one is still going down
    assert (again.stdout, again.stderr) == (b"again\n", b"")
    engine.call("write", id=local, data="unharmed", close=True)
    assert engine.call("await", id=local)["stdout"]["data"] == "unharmed"


def test_without_the_extra_it_says_what_to_install():
    assert "pip install '.[ray]'" in serve("--ray", "local", before="sys.modules['ray'] = None")


def test_a_ray_whose_metadata_probe_cannot_be_turned_off_is_refused(tmp_path, monkeypatch):
    """The stand-in starts nothing, so no probe can be sent even if the check is broken."""
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\n"
        "if any('brood_engine.cluster' in word for word in sys.orig_argv):\n"
        "    from ray._private.node import Node\n"
        "    Node.start_head_processes = lambda self: sys.exit(1)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    assert "from probing cloud metadata addresses" in serve("--ray", "local")


def test_an_address_that_is_malformed_or_has_no_cluster_is_named():
    assert "'nonsense' is not local, auto or like" in serve("--ray", "nonsense")
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"

        assert f"cluster at {address}: Connection refused" in serve("--ray", address)


def test_the_names_that_a_relay_of_the_first_release_depends_on_are_kept():
    methods = "attach deliver collect close _open _post _stir _next_batch _start _localised"

    assert {*methods.split(), "_release"} <= {*dir(relay.Relay)}
    assert undertaker.main is cleanup.main


def test_queued_remote_work_does_not_run_here_under_an_engine_with_no_cluster(start_engine):
    engine = start_engine("--ray", "local")
    engine.call("pool.set", pool="paused", jobs=0)
    worker = engine.spawn("true", resources=ONE, pool="paused")
    engine.stop()

    engine = start_engine()
    engine.call("pool.set", pool="paused", jobs=1)

    assert "serve --ray" in engine.failure("await", id=worker)["outcome"]["error"]["message"]
