"""The Claude Code plugin, started as its documentation says. This process is the agent."""

import contextlib
import json
import os
import select
import socket
import string
import subprocess
import sys

import yaml

from brood.mcp.monitor import socket_path
from brood.tools import Toolbox
from brood_protocol import __version__
from rig import BROOD, PATIENCE, ROOT
from tools_rig import through_mcp

PLUGIN = ROOT / "plugins/claude-code"


def load(path):
    return json.loads(path.read_text())


def test_the_plugins_files_agree_with_each_other_and_with_the_tools():
    [entry] = load(ROOT / ".claude-plugin/marketplace.json")["plugins"]
    manifest = load(ROOT / entry["source"] / ".claude-plugin/plugin.json")
    [monitor] = load(PLUGIN / "monitors/monitors.json")
    _, head, skill = (PLUGIN / "skills/shell/SKILL.md").read_text().split("---\n", 2)

    assert (manifest["name"], manifest["version"]) == (entry["name"], __version__)
    assert monitor.keys() == {"name", "command", "description"}  # any other key stops it loading
    assert yaml.safe_load(head).keys() == {"name", "description"}
    known = {name for tool in Toolbox().tools for name in (tool.name, *tool.schema["properties"])}
    named = {code.partition(":")[0] for code in skill.split("`")[1::2]}
    assert named - known == {"brood", "brood attach ID"}


def test_the_monitor_prints_one_line_for_each_ending_that_no_reply_reported(
    engine, tmp_path, new_gate
):
    paths = {
        "CLAUDE_PLUGIN_ROOT": str(PLUGIN),
        "CLAUDE_PLUGIN_DATA": str(tmp_path / f"plugin data {'x' * 100}"),
        "CLAUDE_PROJECT_DIR": str(tmp_path),
    }
    env = {**engine.env, "PATH": f"{os.path.dirname(BROOD)}:{os.environ['PATH']}"}
    server = load(PLUGIN / ".mcp.json")["mcpServers"]["brood"]
    words = [
        string.Template(word).substitute(paths) for word in (server["command"], *server["args"])
    ]
    script = string.Template(load(PLUGIN / "monitors/monitors.json")[0]["command"]).substitute(
        paths
    )

    def has_line(seconds):
        return select.select([monitor.stdout], [], [], seconds)[0]

    with contextlib.ExitStack() as stack:
        pipes = {"stdout": subprocess.PIPE, "bufsize": 0}
        monitor = stack.enter_context(subprocess.Popen(["sh", "-c", script], env=env, **pipes))
        stack.callback(monitor.terminate)
        for _ in range(2):  # the agent can restart a server
            with through_mcp(engine, "/", command=words, PATH=env["PATH"]) as model:
                gate, other = new_gate(), new_gate()
                slow = model.run(f"{gate.wait}; exit 3", "tests", timeout=0)
                assert model.run("pwd").output == str(tmp_path)
                gate.open()
                assert has_line(PATIENCE)
                line = monitor.stdout.readline().decode()
                assert line.startswith(f"Notice: worker {slow.id} (tests) failed with status 3")

                awaited = model.run(other.wait, timeout=0)
                waiting = model.begin("await", ids=[awaited.id], timeout=PATIENCE)
                engine.until_waiting(2)  # the other wait is for events
                other.open()
                assert "Notice" not in waiting.result() + model("workers")
            assert not has_line(0)
            assert not os.listdir(paths["CLAUDE_PLUGIN_DATA"])


def test_the_monitor_ends_with_its_agent(tmp_path):
    agent = "import subprocess, sys; subprocess.Popen(['sh', '-c', sys.argv[1]]); input()"
    words = [sys.executable, "-c", agent, f"{BROOD} notices {tmp_path}; echo ended"]
    with (
        subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process,
        socket.create_server(socket_path(tmp_path, process.pid), family=socket.AF_UNIX) as server,
    ):
        server.accept()[0].close()
        server.close()

        process.stdin.write(b"\n")
        process.stdin.close()
        process.wait()

        assert process.stdout.read() == b"ended\n"
