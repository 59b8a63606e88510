"""`brood mcp`, through the SDK's own client."""

import contextlib
import re
import shlex
import shutil
import signal
import socket
import sys

import psutil
import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters

from rig import BROOD, FOREVER, PATIENCE, free_port, named, until

PYTHON = shlex.quote(sys.executable)


class Reply(str):
    failed = False

    @property
    def id(self):
        return int(re.match(r"worker (\d+)", self)[1])

    @property
    def status(self):
        return self.partition("\n")[0]

    @property
    def output(self):
        return self.partition("\n")[2]


class Model:
    """Calls tools, and blocks. It holds every reply to the size limit."""

    def __init__(self, portal, client):
        self.portal, self.client = portal, client

    def begin(self, tool, /, **arguments):
        return self.portal.start_task_soon(self._call, tool, arguments)

    def __call__(self, tool, /, **arguments):
        return self.begin(tool, **arguments).result(PATIENCE * 2)

    def run(self, command, title="job", timeout=PATIENCE, **arguments):
        return self("run", title=title, command=command, timeout=timeout, **arguments)

    async def _call(self, tool, arguments):
        result = await self.client.call_tool(tool, arguments)
        [content] = result.content
        assert len(content.text.encode()) <= 16_000
        reply = Reply(content.text)
        reply.failed = result.is_error
        return reply


@contextlib.contextmanager
def connect(engine, folder, *flags):
    env = {**engine.env, "FORCE_COLOR": "1", "PAGER": "less", "HOME": str(folder)}
    server = StdioServerParameters(command=BROOD, args=["mcp", *flags], env=env, cwd=folder)
    with start_blocking_portal() as portal, contextlib.ExitStack() as stack:
        client = stack.enter_context(portal.wrap_async_context_manager(Client(server)))
        yield Model(portal, client)


@pytest.fixture
def model(engine, tmp_path):
    with connect(engine, tmp_path) as model:
        yield model


def test_a_model_can_do_a_whole_task(engine, model, gate):
    tools = {tool.name: tool for tool in model.portal.call(model.client.list_tools).tools}
    assert list(tools) == ["run", "await", "output", "send", "cancel", "workers"]
    assert tools["run"].input_schema["required"] == ["title", "command"]

    port = free_port()
    serve = f"{PYTHON} -m http.server {port} --bind 127.0.0.1"
    server = model.run(serve, "server", until={"port": port})
    assert f"listens on port {port}" in server.status
    socket.create_connection(("127.0.0.1", port)).close()

    lint = model.run(f"{gate.wait}; echo 'bad name' >&2; exit 2", "lint", timeout=0)
    assert "is running" in lint.status and not lint.failed

    tests = model.run("seq -f 'test %g ... ok' 300000 | sed '212345s/ok/FAILED/'; exit 1", "tests")
    assert tests.failed and "failed with status 1" in tests.status
    assert tests.output.startswith("test 1 ... ok\n") and tests.endswith("test 300000 ... ok")
    assert model("output", id=tests.id, grep="FAILED").output == "212345: test 212345 ... FAILED"

    ask = model.run('read -p "Go on? [y/n] " a; echo "got $a"', interactive=True)
    assert "wait for input" in ask.status and ask.output == "Go on? [y/n] "
    assert model("send", id=ask.id, text="y", until={"idle": PATIENCE}).output == "y\ngot y"

    prompt = {"pattern": "^>>> $"}
    repl = model.run(f"{PYTHON} -q", "repl", interactive=True, until=prompt)
    model("send", id=repl.id, text="é = 6", until=prompt)
    assert model("send", id=repl.id, text="é * 7\r\n", until=prompt).output == "é * 7\n42\n>>> "

    gate.open()
    engine.until_done(lint.id)
    listing = model("workers")
    assert listing.rpartition("\n")[2].startswith(f"Notice: worker {lint.id} (lint) failed with")
    assert "(server) is running" in listing and "(tests)" not in listing
    assert "Notice" not in model("workers")

    stopped = model("cancel", all=True)
    assert stopped.count("was cancelled") == 2 and not stopped.failed
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))
    collected = model("await")
    assert collected.failed and collected.output == "bad name"
    assert model("workers") == "Nothing is running."


def test_output_is_merged_clean_and_shown_once(model, gate, tmp_path):
    (tmp_path / "sub dir").mkdir()
    bar = r"for n in $(seq 5000); do printf '\r\e[32m%s/5000\e[0m' $n; done; echo"
    first = model.run(
        f'basename "$PWD"; echo $PAGER $NO_COLOR $FORCE_COLOR >&2; {bar}; {gate.wait}; echo two',
        cwd="sub dir",
        until="5000/5000\n",
    )
    assert first.output == "sub dir\ncat 1\n5000/5000"
    assert model("output", id=first.id).output == "(no new output)"
    unmet = model("await", until={"pattern": "sub dir"}, timeout=0)
    assert "did not match" in unmet.status and not unmet.failed

    gate.open()

    last = model("await", ids=[first.id])
    assert "finished with status 0" in last.status and last.output == "two"
    assert model("await", ids=[first.id]) == f"{last.status}\n{first.output}\ntwo"
    assert model("await") == "There is nothing to await."


def test_the_call_in_a_cut_reply_gets_the_rest(model, gate):
    first = model.run(f"seq 400000; {gate.wait}; seq 400001 404000", until="^400000\n")
    gate.open()
    for reply in first, model("await"):
        before, line = re.search(r"(\d+)\n\[….*from_line=(\d+)", reply).groups()
        assert int(line) == int(before) + 1

    numbers = []
    while line:
        page = model("output", id=first.id, from_line=int(line))
        numbers += [row.split(": ") for row in page.output.split("\n")]
        line = (more := re.search(r"from_line=(\d+)", page.status)) and more[1]
    assert numbers == [[str(n)] * 2 for n in range(int(before) + 1, 404001)]

    assert model("output", id=first.id, tail=2).output == "403999: 403999\n404000: 404000"
    assert model("output", id=first.id, grep="^17.000$", tail=1).output == "179000: 179000"
    assert "404000 lines" in model("output", id=first.id, from_line=10**9)
    many = model("output", id=first.id, grep="7$", from_line=400)
    assert "40360 of 403601 lines match" in many.status and "from_line=" in many.status


def test_odd_output_fits_a_reply_and_can_be_searched(model):
    line = "head -c 1500000 /dev/zero | tr '\\0' '\\377'"
    reply = model.run(f"{line}; printf needle; {line}; echo; echo {'a' * 60}b")
    assert reply.endswith("ab")
    assert "needle" in model("output", id=reply.id, grep="needle").output
    assert model("output", id=reply.id, from_line=1).output.startswith("1: \ufffd")

    runaway = model.begin("output", id=reply.id, grep="(a|aa)+$")
    assert model.run("echo alive").output == "alive"
    assert runaway.result().failed and "backtracks too much" in runaway.result()


def test_output_that_is_no_longer_stored_is_counted(start_engine, tmp_path):
    with connect(start_engine("--max-stream", "20M"), tmp_path) as model:
        flood = model.run(f"yes {'x' * 999} | head -n 40000; echo the end")
        assert flood.endswith("the end")
        gap, end = model("output", id=flood.id, grep="stored|end").output.split("\n")
        assert "MiB of output is no longer stored" in gap
        assert model("output", id=flood.id, tail=1).output == end


def test_a_command_that_does_not_read_holds_up_only_its_send(model):
    deaf = model.run("stty raw -echo; echo go; sleep 900", interactive=True, until="go").id
    sending = model.begin("send", id=deaf, text="x" * 500_000, timeout=0)
    assert model.run("echo alive").output == "alive"
    assert sending.result().failed and "not reading its input" in sending.result()


def test_await_gives_the_first_or_all_and_loses_none_of_many(engine, model, new_gate):
    gates = [new_gate(), new_gate()]
    slow, fast = (model.run(f"{gate.wait}; echo over", timeout=0).id for gate in gates)
    gates[1].open()
    first = model("await", any=True)
    assert first.id == fast and f"worker {slow} (job) is running" in first

    command = f"{gates[0].wait}; seq 5000; exit 1"
    ids = [slow] + [model.run(command, "é" * 200, timeout=0).id for _ in range(40)]
    gates[0].open()
    told = []
    while (reply := model("await")) != "There is nothing to await.":
        told += map(int, re.findall(r"^worker (\d+) .* after ", reply, re.MULTILINE))
    assert sorted(told) == ids


def test_a_reply_names_what_a_finished_command_left_behind(engine, model):
    holder = model.run("sleep 900 & echo started", until="started")
    until(lambda: engine.call("poll", id=holder.id).get("lingering"))
    status = model("await", timeout=0).status
    assert "command itself has exited" in status and FOREVER in status

    daemon = model.run("nohup sleep 601 >/dev/null 2>&1 &")
    assert "finished" in daemon.status and "left running" in daemon.status

    model("cancel", all=True)
    assert not named("sleep")


def test_keys_reach_the_command(model):
    prompt = {"pattern": "^>>> $"}
    repl = model.run(f"{PYTHON} -q", interactive=True, until=prompt).id
    model("send", id=repl, text="print('go'.upper()); import time; time.sleep(600)", until="GO")
    assert "KeyboardInterrupt" in model("send", id=repl, keys=["C-c"], until=prompt)
    assert " after " in model("send", id=repl, keys=["C-d"], until={"idle": PATIENCE}).status
    late = model("send", id=repl, text="1")
    assert late.failed and "nothing was sent" in late.status

    raw = model.run("stty raw -echo; echo go; head -c 6 | od -An -c", interactive=True, until="go")
    model("send", id=raw.id, text="a", keys=["Up", "q", "Enter"], timeout=0)
    model("await", ids=[raw.id])
    assert model("output", id=raw.id, tail=1).output.split()[1:] == r"a 033 [ A q \r".split()

    plain = model.run("echo go; exec sleep 900", until="go").id
    assert "interactive=true" in model("send", id=plain, text="y")
    assert "SIGINT" in model("send", id=plain, keys=["C-c"], until={"idle": PATIENCE}).status


def test_a_wrong_call_is_an_error_that_names_its_cause(model):
    worker = model.run(FOREVER, timeout=0).id
    job = {"title": "t", "command": FOREVER}
    for tool, arguments, cause in [
        ("run", {"command": "true"}, "`title`"),
        ("run", {**job, "title": " "}, "`title`"),
        ("run", {**job, "background": True}, "no argument 'background'"),
        ("run", {**job, "timeout": -1}, "`timeout`"),
        ("run", {**job, "until": {"port": 1, "idle": 1}}, "exactly one"),
        ("run", {**job, "cwd": "nowhere"}, "nowhere"),
        ("run", {**job, "deadline": 0.01}, "timed out"),
        ("await", {"ids": [worker, 999]}, "no worker 999"),
        ("await", {"until": {"pattern": "("}}, "not a regex"),
        ("output", {"id": worker, "grep": "("}, "not a regex"),
        ("send", {"id": worker}, "give `text` or `keys`"),
        ("send", {"id": worker, "keys": ["Hyper"]}, "'Hyper' is not a key"),
        ("cancel", {}, "`ids` or all"),
    ]:
        reply = model(tool, **arguments)
        assert reply.failed and cause in reply, reply
    assert model("workers").startswith("1 running")


def test_a_cancelled_call_loses_nothing(engine, model, gate):
    call = model.begin("run", title="job", command=f"echo one; {gate.wait}; exit 4", timeout=600)
    engine.until_waiting()
    call.cancel()
    engine.until_waiting(0)
    assert "an interrupted `run` started worker" in model("workers")
    call = model.begin("await", timeout=600)
    engine.until_waiting()
    call.cancel()
    engine.until_waiting(0)

    gate.open()

    reply = model("await")
    assert "status 4" in reply.status and reply.output == "one"


def test_a_call_rides_out_a_restart_and_outlives_its_session(engine, model, gate):
    worker = model.run(f"{gate.wait}; echo late", timeout=0).id
    waiting = model.begin("await", until="late", timeout=600)
    engine.until_waiting()
    engine.restart()
    gate.open()
    assert waiting.result().output == "late"

    other = model.run(FOREVER, timeout=0).id
    engine.call("cancel", id=other)
    assert f"Notice: worker {other} (job) was cancelled" in model("workers")

    engine.call("session.close", session=engine.call("worker", id=worker)["session"])
    assert model.run("echo again").output == "again"


@pytest.mark.parametrize("ending", [None, signal.SIGTERM, signal.SIGKILL])
def test_ending_the_server_ends_its_workers(engine, tmp_path, ending):
    with connect(engine, tmp_path) as model:
        model.run("setsid sleep 900 & sleep 900", timeout=0)
        until(lambda: len(named("sleep")) == 2)
        if ending:
            [server] = [p for p in psutil.Process().children() if "mcp" in p.cmdline()]
            server.send_signal(ending)
            until(lambda: not named("sleep"))
    until(lambda: not named("sleep") and not engine.call("sessions"))


def test_a_named_session_keeps_its_workers_for_the_next_server(engine, tmp_path, new_gate):
    early, late = new_gate(), new_gate()
    with connect(engine, tmp_path, "--session", "kept") as model:
        model.run("exit 1")
        told = model.run(f"{early.wait}; exit 2", timeout=0).id
        worker = model.run(f"{late.wait}; echo kept; exit 3", timeout=0).id
        early.open()
        engine.until_done(told)
        assert "Notice" in model("workers")
    late.open()
    engine.until_done(worker)

    with connect(engine, tmp_path, "--session", "kept") as model:
        assert re.findall(r"Notice: worker (\d+)", model("workers")) == [str(worker)]
        assert model("await", ids=[worker]).output == "kept"


def test_one_item_does_for_a_list(model):
    worker = model.run(FOREVER, timeout=0).id

    model("send", id=worker, keys="C-c", timeout=0)

    assert "SIGINT" in model("await", ids=worker).status


def test_it_starts_afresh_when_the_state_folder_is_replaced(engine, model, home):
    old = model.run("echo first").id
    engine.stop()
    shutil.rmtree(home)
    assert engine.start().settled("echo another") == old

    assert model("output", id=old).failed
    assert model.run("echo again").output == "again"
    assert engine.call("worker", id=old)["claimed"] is False
