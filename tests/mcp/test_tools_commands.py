"""Running, awaiting and cancelling commands through the tools."""

import os
import re
import shutil

import pytest

from rig import BROOD, FOREVER, free_port, named, until
from sandboxes import usable, without_bash
from tools_rig import PYTHON, on_toolbox

pytestmark = pytest.mark.slow


@pytest.fixture
def model(engine, tmp_path, monkeypatch):
    for name, value in {"EDITOR": "vim", "GPG_TTY": "/dev/pts/77"}.items():
        monkeypatch.setenv(name, value)
    with on_toolbox(tmp_path) as model:
        yield model


def test_the_shell_keeps_its_state_and_the_model_is_told_when_it_moves(model, tmp_path):
    (tmp_path / "sub").mkdir()

    once = model.run("echo $A; pwd", cwd="sub", env={"A": 1})
    assert once.output == f"1\n{tmp_path}/sub" and f"is in `{tmp_path}`" in once.status
    assert model.run("echo -n $A") == "worker 2 finished with status 0. No output."
    assert f"is in `{tmp_path}/sub`" in model.run("cd sub; export PAGER=mine; f() { pwd; }")
    assert model.run("f; echo $PAGER").output == f"{tmp_path}/sub\nmine"
    assert not model.run(f"{BROOD} shell reset tools").failed
    assert model.run("pwd; echo $PAGER").output == f"{tmp_path}\ncat"


def test_a_directory_that_was_replaced_is_entered_afresh(engine, tmp_path, monkeypatch):
    (tmp_path / "proj").mkdir()
    monkeypatch.chdir(tmp_path / "proj")
    with on_toolbox(None) as model:
        (tmp_path / "proj").rmdir()
        (tmp_path / "proj").mkdir()
        assert not model.run("(cd ..; rm -r proj; mkdir proj; touch proj/new)").failed
        assert model.run("ls").output == "new"

        model.run("rm -r ../proj")
        gone = model.run("touch stray")
        assert gone.failed and f"is in `{tmp_path}`" in gone
        assert model.run("ls").endswith("No output.")


def test_a_background_process_is_named_at_once_and_its_later_output_can_be_read(model, gate):
    holder = model.run(f"({gate.wait}; echo later; {FOREVER}) & echo hi")
    assert "finished" in holder.status and "left running" in holder.status
    assert holder.output == "hi"

    gate.open()

    assert model("await", ids=[holder.id], until="later").output == "later"
    assert model("cancel", all=True).endswith("was stopped. No new output.")
    assert not named("sleep")


def test_a_bare_await_does_not_wait_for_servers_and_workers_shows_their_ports(model, gate):
    port, serve = free_port(), f"{PYTHON} -m http.server --bind 127.0.0.1"
    plain = model.run(f"{serve} {port}", until={"http": "/"})
    service = model.run(f"{serve} 0", service=True)
    found = int(re.search(r"listens on port (\d+)", service.status)[1])
    job = model.run(f"{gate.wait}; echo built", timeout=0)
    gate.open()

    assert f"answers on port {port}" in plain.status
    assert model("await").id == job.id
    for listing in model("await"), model("workers"):
        assert f"running on port {port}" in listing and f"running on port {found}" in listing
    wrong = model("await", ids=[plain.id], until={"port": found}, timeout=0)
    assert f"listens on port {port} only" in wrong.status


def test_fail_on_ends_a_wait_and_a_service_that_exits_has_failed(model):
    broken = model.run(f"echo ERROR; {FOREVER}", until={"port": 0, "fail_on": "ERROR"})
    quitter = model.run("cat", service=True)

    assert broken.failed and "`fail_on`" in broken.status and broken.output == "ERROR"
    assert quitter.failed and "ended with status 0" in quitter and "stdin" in quitter


def test_a_pooled_command_waits_its_turn(engine, model):
    engine.call("pool.set", pool="build", jobs=0)
    queued = model.run("echo built", pool="build", timeout=0)
    assert "queued in pool build" in queued.status

    engine.call("pool.set", pool="build", jobs=1)

    assert model("await").output == "built"


def test_a_detached_command_starts_from_the_shell_and_outlives_the_session(engine, tmp_path, gate):
    with on_toolbox(tmp_path) as model:
        model.run("mkdir sub; cd sub; A=kept")
        reply = model.run(f"{gate.wait}; echo $A >a; mv a b", detach=True)
        pid = int(re.match(r"Detached as pid (\d+)", reply)[1])
        assert os.getpgid(pid) == pid

    gate.open()

    until((tmp_path / "sub/b").exists)
    assert (tmp_path / "sub/b").read_text() == "kept\n"


def test_a_command_that_wants_a_person_fails_at_once_and_the_reply_says_how_to_go_on(model):
    model.run("git init -q; git config user.name m; git config user.email m@example.com")
    model.run("git config core.editor vim")

    for command in (
        "git commit --allow-empty",
        "git commit --allow-empty 2>&1 | tail -2",
        "read answer </dev/tty",
        f"{PYTHON} -c 'input()'",
        "printf 'Go on? [y/N] '; read answer",
        "printf 'protocol=https\\nhost=example.com\\n' | git credential fill",
    ):
        reply = model.run(command)
        assert "is running" not in reply.status and "interactive=true" in reply.status, reply
    assert "interactive" not in model.run("echo not a tty")
    assert model.run("echo [$GPG_TTY]").output == "[]"
    assert model.run("git var GIT_EDITOR; tty -s", interactive=True).output == "vim"


def test_known_traps_get_a_hint(model):
    watcher = model.run("cat - --watch 2>/dev/null || true")
    early = model.run("cat", until="ready")
    buffered = model.run("""perl -e 'print "ready\\n"; sleep 900'""", until="ready", timeout=0.1)
    milliseconds = model.run("true", timeout=600_000)

    assert "stdin is empty" in watcher and "stdin is empty" in early
    assert "hold output back" in buffered
    assert "`timeout` is in seconds" in milliseconds and not milliseconds.failed


def test_a_clean_up_that_was_cut_short_is_reported_and_a_refusal_names_these_tools(
    engine, tmp_path
):
    engine.call("session.open", session="small", policy={"cap": 1, "grace": 0.1})
    with on_toolbox(tmp_path, "small") as model:
        model.run(f"trap '{FOREVER}' TERM; echo go; {FOREVER}", until="go")

        refused = model.run("true")
        assert refused.failed and "await or cancel" in refused and "session.open" not in refused
        assert "was killed" in model("cancel", all=True).status
        model.run(f"echo go; {FOREVER}", until="go")
        assert "was killed" not in model("cancel", all=True).status


def test_an_ending_in_a_reply_that_may_have_been_dropped_is_told_again(engine, tmp_path):
    with on_toolbox(tmp_path, reply_timeout=1e-6) as model:
        dropped = model.run("echo why; exit 3", "tests")

        reply = model("await")

        assert "Ended lately: worker 1 (tests) failed with status 3" in reply
        assert "Notice: worker 1 (tests) failed with status 3" in reply
        assert "Notice" not in model("workers")
        assert model("await", ids=[dropped.id]).output == "why"


@pytest.mark.parametrize(
    "until", [{"pattern": "go", "port": 0, "http": "", "idle": 0}, '{"pattern": "go"}']
)
def test_arguments_are_taken_as_models_really_send_them(model, until):
    empty = {"cwd": "", "env": {}, "pool": "", "deadline": 0, "detach": "false", "service": None}
    worker = model.run(f"echo go; {FOREVER}", "two\nlines", until=until, timeout="60", **empty).id

    assert model("output", id=str(worker), grep="", tail=0, from_line=0).output == "1: go"
    model("send", id=worker, keys="C-c", timeout=0)
    assert "SIGINT" in model("await", ids=worker).status
    assert "SIGINT" in model("await", ids=f"[{worker}]", until={}).status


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
    while not (reply := model("await")).startswith("There is nothing to await."):
        told += map(int, re.findall(r"^worker (\d+) \(.*\) f", reply, re.MULTILINE))
    assert sorted(told) == ids


def test_a_wrong_call_is_an_error_that_names_its_cause(model):
    worker = model.run(FOREVER, timeout=0).id
    job = {"title": "t", "command": FOREVER}
    for tool, arguments, cause in [
        ("run", {"command": "true"}, "`title`"),
        ("run", {**job, "title": " "}, "`title`"),
        ("run", {**job, "background": True}, "no argument 'background'"),
        ("run", {**job, "timeout": -1}, "`timeout`"),
        ("run", {**job, "until": {"port": 1, "idle": 1}}, "give one of"),
        ("run", {**job, "cwd": "nowhere"}, "nowhere"),
        ("run", {**job, "deadline": 0.01}, "timed out"),
        ("await", {"ids": [worker, 999]}, "no worker 999"),
        ("await", {"until": {"pattern": "("}}, "not a regex"),
        ("output", {"id": worker, "grep": "("}, "not a regex"),
        ("send", {"id": worker}, "give `text` or `keys`"),
        ("run", {**job, "detach": True, "until": "x"}, "leave out `until`"),
        ("run", {**job, "command": "echo \ud83d"}, "surrogate"),
        ("bash", {}, "no such tool"),
        ("cancel", {}, "`ids` or all"),
        ("cancel", {"ids": [worker, 999]}, "nothing was cancelled: there is no worker 999"),
    ]:
        reply = model(tool, **arguments)
        assert reply.failed and cause in reply, reply
    assert model("workers").count("is running") == 1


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
    assert model.run("echo again").output.startswith("again\n\nThe session had been closed")


def test_it_starts_afresh_when_the_state_folder_is_replaced(engine, model, home):
    old = model.run("echo first").id
    engine.stop()
    shutil.rmtree(home)
    assert engine.start().settled("echo another") == old

    assert model("output", id=old).failed
    assert model.run("echo again").output.startswith("again")
    assert engine.call("worker", id=old)["claimed"] is False


def test_without_bash_commands_run_in_sh_and_the_model_is_told_once(start_engine, tmp_path):
    start_engine(preexec_fn=usable(without_bash))
    with on_toolbox(tmp_path) as model:
        assert "fresh sh" in model.run("cd /")
        assert model.run("pwd; echo $0 $PAGER $A", env={"A": "b"}).output == f"{tmp_path}\nsh cat b"
