"""The clients drive a remote engine from a machine that has no /proc, such as a Mac."""

import subprocess
import sys

import pytest

from cli_rig import effects

# What macOS lacks is hidden from Python itself, since a test cannot unmount /proc.
LIKE_A_MAC = """
import builtins, os, signal, socket, sys
import asyncio, httpx, websockets.asyncio.client, websockets.sync.client

def without_proc(function):
    def hidden(path=".", *args, **kwargs):
        if str(path).startswith("/proc"):
            raise FileNotFoundError(2, "No such file or directory", path)
        return function(path, *args, **kwargs)
    return hidden

builtins.open = without_proc(open)
for name in ("open", "stat", "readlink", "listdir"):
    setattr(os, name, without_proc(getattr(os, name)))
for module, name in ((os, "pidfd_open"), (os, "O_PATH"), (signal, "sigwaitinfo")):
    vars(module).pop(name, None)
socket.TCP_KEEPALIVE = vars(socket).pop("TCP_KEEPIDLE")
sys.platform = "darwin"
"""


@pytest.fixture
def on_a_mac(start_engine, tmp_path):
    engine = start_engine("--listen", "127.0.0.1:0")
    env = {
        **engine.env,
        "BROOD_HOME": str(tmp_path / "unused"),
        "BROOD_URL": engine.call("engine.info")["url"],
        "BROOD_TOKEN": (engine.home / "token").read_text(),
        "WHO": "mac",
    }

    def run(code, *args):
        command = [sys.executable, "-c", LIKE_A_MAC + code, *args]
        return effects(subprocess.run(command, env=env, capture_output=True, umask=0o027))

    return run


def test_the_cli(on_a_mac):
    def brood(*args):
        return on_a_mac("from brood.cli import main; main()", *args)

    assert brood("run", "sleep 0.1; echo $WHO $(umask)") == (0, b"mac 0027\n", b"")
    assert brood("gather", "echo here") == (0, b"here\n", b"")
    assert brood("session", "open", "brief", "--grace", "10ms")[0] == 0
    assert brood("-s", "brief", "gather", "--deadline", "10ms", "sleep", "900")[0] == 124


def test_both_python_apis(on_a_mac):
    code = """
import brood

async def main():
    async with brood.aio.session() as s, s.gather():
        await s.run("echo $WHO $(umask)")

with brood.session() as s, s.gather():
    s.run("echo $WHO $(umask)")
asyncio.run(main())
"""
    assert on_a_mac(code) == (0, b"mac 0027\n" * 2, b"")
