"""Typing into interactive commands through the tools."""

import pytest

from rig import FOREVER, PATIENCE
from tools_rig import PYTHON, on_toolbox

pytestmark = pytest.mark.slow


@pytest.fixture
def model(engine, tmp_path, monkeypatch):
    for name, value in {"LESS": ""}.items():
        monkeypatch.setenv(name, value)
    with on_toolbox(tmp_path) as model:
        yield model


def test_keys_reach_the_command(model):
    prompt = {"pattern": "^>>> $"}
    repl = model.run(f"{PYTHON} -q", interactive=True, until=prompt).id
    model("send", id=repl, text="print('go'.upper()); import time; time.sleep(600)", until="GO")
    assert "KeyboardInterrupt" in model("send", id=repl, keys=["C-c"], until=prompt)
    assert "is running" not in model("send", id=repl, keys=["C-d"], until={"idle": PATIENCE}).status
    late = model("send", id=repl, text="1")
    assert late.failed and "nothing was sent" in late.status

    raw = model.run("stty raw -echo; echo go; head -c 6 | od -An -c", interactive=True, until="go")
    assert "Hyper" in model("send", id=raw.id, text="no", keys=["Hyper"])
    model("send", id=raw.id, text="a", keys=["Up", "q", "Enter"], timeout=0)
    model("await", ids=[raw.id])
    assert model("output", id=raw.id, tail=1).output.split()[1:] == r"a 033 [ A q \r".split()

    plain = model.run("echo go; exec sleep 900", until="go").id
    assert "interactive=true" in model("send", id=plain, text="y")
    assert "SIGINT" in model("send", id=plain, keys=["C-c"], until={"idle": PATIENCE}).status


def test_a_command_that_does_not_read_holds_up_only_its_send(model):
    deaf = model.run("stty raw -echo; echo go; sleep 900", interactive=True, until="go").id
    sending = model.begin("send", id=deaf, text="x" * 500_000, timeout=0)
    assert model.run("echo alive").output == "alive"
    assert sending.result().failed and "not reading its input" in sending.result()


def test_send_waits_while_the_program_computes_and_does_not_repeat_what_was_typed(model):
    repl = model.run(f"{PYTHON} -q", interactive=True)
    assert "wait for input" in repl.status and repl.output == ">>> "

    busy = "any(__import__('time').process_time() > 1 for _ in iter(int, 1))"

    assert model("send", id=repl.id, text=busy, timeout=PATIENCE).output == "True\n>>> "
    assert model("send", id=repl.id, text="'é' * 2\r\n", until="^>>> $").output == "'éé'\n>>> "


def test_a_full_screen_program_is_shown_as_its_screen_and_leaves_nothing_behind(model, tmp_path):
    (tmp_path / "editor.py").write_text(
        "import curses\n"
        "def main(screen):\n"
        "    screen.addstr(0, 0, 'split two\\nsecond')\n"
        "    screen.move(0, 9)\n"
        "    while (key := screen.getkey()) != 'q':\n"
        "        screen.addstr(key)\n"
        "curses.wrapper(main)\n"
        "print('saved')\n"
    )
    editor = model.run(f"{PYTHON} editor.py", interactive=True, until="second")

    typed = model("send", id=editor.id, keys=["!", "Down"], until="KEY_DOWN")

    assert typed.output == "split two!KEY_DOWN\nsecond" and "line 1, column 19" in typed.status
    assert model("await", ids=[editor.id], timeout=0).endswith("No new output.")
    assert model("send", id=editor.id, keys=["q"], until={"idle": PATIENCE}).output == "saved"


def test_a_question_on_a_line_of_its_own_is_a_prompt_which_await_does_not_wait_for(model):
    question = model.run(f"echo 'Go on?'; read answer; echo going; {FOREVER}", interactive=True)
    assert "wait for input" in question.status
    assert model("await").startswith("There is nothing to await.")

    model("send", id=question.id, text="y", until="going")

    assert model("await", timeout=0).id == question.id


def test_vim_without_a_terminal_does_not_use_up_the_timeout(model):
    reply = model.run(f"echo 'Vim: Warning: Input is not from a terminal' >&2; {FOREVER}")

    assert reply.failed and "interactive=true" in reply.status
