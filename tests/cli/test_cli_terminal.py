"""What a person sees and types, in a real terminal."""

import os
import re
import subprocess

import pytest

from programs import needs
from rig import BROOD, FOREVER, named, until

pytestmark = [pytest.mark.slow, needs("tmux")]


class Terminal:
    """A shell in tmux, on a socket of its own."""

    def __init__(self, engine):
        self._socket = engine.home.parent / "tmux"
        path = f"{os.path.dirname(BROOD)}:{engine.env['PATH']}"
        self._env = {**engine.env, "PATH": path, "LANG": "C.UTF-8", "HISTFILE": os.devnull}
        self._env.pop("NO_COLOR", None)
        self.tmux("new-session", "-d", "-x110", "-y20", "env", "PS1=$ ", "bash", "--norc")
        self.until(r"^\$")

    def tmux(self, *args):
        command = ["tmux", "-u", "-f", os.devnull, "-S", self._socket, *args]
        return subprocess.check_output(command, env=self._env, text=True)

    def type(self, line):
        self.tmux("send-keys", "-l", line + "\r")

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def screen(self, *flags):
        return self.tmux("capture-pane", "-p", *flags)

    def until(self, pattern):
        """The screen, once it matches."""
        try:
            return until(lambda: re.search(pattern, self.screen(), re.MULTILINE), pattern).string
        except AssertionError as error:
            raise AssertionError(f"{error} in:\n{self.screen()}") from None


@pytest.fixture
def terminal(engine):
    terminal = Terminal(engine)
    yield terminal
    terminal.tmux("kill-server")


def test_rows_fit_the_terminal_and_are_coloured_unless_that_is_refused(engine, terminal):
    engine.spawn(FOREVER, title="long " * 39 + "end")

    terminal.type("brood workers; NO_COLOR=1 brood workers; echo over")
    terminal.until("^over")

    coloured, plain = [line for line in terminal.screen("-e").splitlines() if "running" in line]
    assert "\x1b[36mrunning" in coloured
    assert "\x1b" not in plain
    assert re.search(r"… +sleep 900$", plain)


def test_top_shows_the_tree_as_it_changes(engine, terminal, gate):
    gather = engine.call("gather.open", title="checks")["id"]
    script = f"echo '[bold]compiling'; {gate.wait}; echo broke >&2; exit 2"
    engine.spawn(script, title="build", owner=gather)

    terminal.type("brood top; echo left $?")
    screen = terminal.until(r"^   └─ \d+ build +running +\S+ +\d+% .*MiB +━+ +\[bold\]compiling")
    assert re.search(r"^default 1/64 *\n└─ \d+ checks +gather", screen, re.MULTILINE)
    gate.open()
    terminal.until(r"build +failed 2 .* broke")

    for number in range(20):
        engine.spawn("true", title=f"extra-{number}")
    terminal.until("1-17 of 23")
    terminal.press("NPage", "NPage")
    terminal.until("extra-19")
    terminal.press("q")
    assert "build" not in terminal.until("^left 0")
    assert b"broke" in engine.cli("top").stdout


def test_top_shows_the_selected_workers_output_and_cancels_it_when_asked(engine, terminal):
    spared = engine.spawn(FOREVER, title="spared")
    chosen = engine.spawn(f"seq 100; printf 'e\\033]0;title\\a\\n' >&2; {FOREVER}", title="chosen")
    engine.until_output(chosen, "e", "stderr")

    terminal.type("brood top")
    terminal.until("chosen +running")
    terminal.press("Down", "Enter")
    terminal.until(r"chosen +stdout, 292 B\n83\n(.*\n)*100\n")
    terminal.press("Home")
    terminal.until(r"292 B\n1\n2\n")
    terminal.press("Tab")
    terminal.until(r"stderr.*\ne\n")
    terminal.press("q", "Up", "x", "n", "Down", "x")
    terminal.until(f"Press y to cancel worker {chosen}: chosen")
    terminal.press("y")
    terminal.until("chosen +cancelled")

    row = engine.call("worker", id=chosen)
    assert row["state"]["outcome"]["error"]["by"].endswith(" in brood top")
    assert not (row["claimed"] or row["observed"])
    assert engine.call("worker", id=spared)["state"]["kind"] == "running"


def test_attach_carries_keys_and_size_across_a_restart_and_leaves_it_running(engine, terminal):
    script = """trap 'echo interrupted' INT; read -sp 'Password: ' word; echo "got ${#word}"
        while :; do read line && eval "$line"; done"""
    worker = engine.spawn(script, pty={})

    terminal.type(f"brood attach {worker}; echo left $?")
    terminal.until("^Password:")
    terminal.type("sésame")
    assert "sésame" not in terminal.until("got [67]")
    terminal.type("stty size")
    terminal.until("^20 110")

    engine.restart()
    terminal.tmux("resize-window", "-x90", "-y30")
    terminal.type("until stty size | grep 90; do sleep 0.01; done")
    terminal.until("^30 90")
    terminal.press("C-c")
    terminal.until("interrupted$")
    terminal.press("C-]")
    terminal.until("^left 0")
    assert engine.call("is_done", id=worker) is False
    assert engine.call("worker", id=worker)["terminal"] == {"rows": 24, "cols": 80}

    terminal.type(f"clear; brood attach {worker}; echo back $?")
    terminal.until("^Password: got")
    terminal.type("exit 4")
    assert "failed with status 4" in terminal.until("^back 0")
    assert engine.cli("await", worker).returncode == 4


def test_attach_explains_what_it_needs(engine):
    piped, with_terminal = engine.spawn(FOREVER), engine.spawn(FOREVER, pty={})

    assert b"--pty" in engine.cli("attach", piped).stderr
    assert b"stdin is not a terminal" in engine.cli("attach", with_terminal).stderr


def test_run_with_a_pty_is_interactive(engine, terminal):
    terminal.type("""brood run --pty 'read -p "Name? " n; echo "hi $n"; exit 2'; echo over $?""")
    terminal.until(r"^Name\?")
    terminal.type("Ada")

    assert "hi Ada\nover 2" in terminal.until("^over")


def test_par_draws_a_bar_below_its_output_and_takes_it_away(engine, terminal, gate, tmp_path):
    (tmp_path / "list").write_text(f"echo one\necho two\n{gate.wait}; echo three\necho four\n")

    terminal.type(f"clear; brood par -j1 <{tmp_path}/list; echo over")
    terminal.until(r"^one\ntwo\n━+─+ 2/4  [\d.]+/(s|min)  .+ left$")
    gate.open()

    assert terminal.until("^over").split()[:5] == ["one", "two", "three", "four", "over"]


def test_ctrl_c_ends_a_gather_its_workers_and_the_loop_around_it(engine, terminal):
    terminal.type("for n in 1 2; do brood gather 'brood spawn sleep 900; sleep 900'; done")
    until(lambda: len(named("sleep")) == 2)

    terminal.press("C-c")
    terminal.until(r"^\$$")

    assert (named("sleep"), engine.call("gathers")) == ([], [])


@needs("zsh")
def test_zsh_completes_verbs_and_describes_workers(engine, terminal):
    for title in ("first: one", "second"):
        engine.spawn(FOREVER, title=title)
    terminal.type("PS1='zsh> ' exec zsh -f")
    terminal.until("^zsh>")
    terminal.type('autoload compinit; compinit -uD; eval "$(brood completion zsh)"; echo ready')
    terminal.until("^ready")

    terminal.press("brood awa", "Tab", "Tab")

    assert "brood await" in terminal.until(r"^\d+ +-- first: one")


@pytest.mark.parametrize("verb", ["logs", "poll", "logs -f"])
def test_the_output_of_a_full_screen_program_leaves_the_terminal_as_it_was(engine, terminal, verb):
    worker = engine.spawn(f"printf '\\e[?1049h\\e[?25lfull screen'; {FOREVER}", pty={})
    engine.until_output(worker, "full screen")

    terminal.type(f"PS1='back$ '; brood {verb} {worker}")
    if "-f" in verb:
        terminal.until("full screen")
        terminal.press("C-c")
    terminal.until(r"back\$$")

    assert terminal.tmux("display", "-p", "#{alternate_on} #{cursor_flag}") == "0 1\n"


def test_ctrl_c_cancels_a_run_with_a_pty_that_is_still_queued(engine, terminal):
    engine.call("pool.set", pool="paused", jobs=0)

    terminal.type("brood run --pty --pool paused true")
    terminal.until("waits for pool paused")
    terminal.press("C-c")

    until(lambda: engine.call("workers") == [], "the cancel")


def test_ctrl_c_cancels_a_run_with_a_pty_between_its_attempts(engine, terminal):
    terminal.type("brood run --pty --retries 1000 'echo tried; exit 1'")
    terminal.until("(^tried\n){3}")

    def is_cancelled():
        terminal.press("C-c")  # one that reaches an attempt ends only that attempt
        return engine.call("workers") == []

    until(is_cancelled, "the cancel")
