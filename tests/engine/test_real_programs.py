"""Shells and terminals with the programs that people use. `.ci/shells` installs them."""

import os
import shutil
import sys

import pytest

from programs import needs
from rig import until
from shell_rig import Shell

pytestmark = pytest.mark.slow


@pytest.fixture
def sh(engine, tmp_path):
    engine.call("shell.reset", shell="main", cwd=str(tmp_path), env={"HOME": str(tmp_path)})
    return Shell(engine)


def assert_is_steady(sh, command):
    sh(command)
    size = sh.size
    for _ in range(3):
        sh(command)
    assert sh.size == size


@needs("micromamba")
def test_micromambas_hook_activates_and_deactivates(sh, tmp_path):
    sh("export MAMBA_ROOT_PREFIX=$PWD/root; micromamba create -q -y --offline -n work")
    sh('eval "$(micromamba shell hook --shell bash)"')

    sh("micromamba activate work")
    assert sh("echo $CONDA_PREFIX ${PATH%%:*}") == "{0} {0}/bin".format(tmp_path / "root/envs/work")
    sh("micromamba deactivate")
    assert sh("echo $CONDA_PREFIX; [[ $PATH != */work/* ]]") == ""
    assert_is_steady(sh, "micromamba activate work; micromamba deactivate")


@pytest.mark.skipif("NVM_DIR" not in os.environ, reason="needs nvm")
def test_nvm_switches_versions(sh, tmp_path):
    for version in ("v18.0.0", "v20.0.0"):
        (folder := tmp_path / "versions/node" / version / "bin").mkdir(parents=True)
        (folder / "node").write_text(f"#!/bin/sh\necho {version}\n")
        (folder / "node").chmod(0o755)
    sh('script=$NVM_DIR/nvm.sh NVM_DIR=$PWD; . "$script" --no-use')

    for version in ("18", "20"):
        sh(f"nvm use {version}")
        assert sh("node --version") == sh("nvm current") == f"v{version}.0.0"
    assert_is_steady(sh, '. "$script" --no-use; nvm use 18')


@needs("direnv")
def test_direnv_loads_and_unloads_a_directorys_variables(sh, tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/.envrc").write_text("export GREETING=hello; PATH_add bin")
    load = 'eval "$(direnv export bash 2>/dev/null)"'

    sh(f"cd project; direnv allow; {load}")
    assert sh("echo $GREETING ${PATH%%:*}") == f"hello {tmp_path}/project/bin"
    sh(f"cd ..; {load}")
    assert sh("echo $GREETING") == ""

    sh('eval "$(direnv hook bash)"')
    sh("cd project; _direnv_hook 2>/dev/null")
    assert sh("echo $GREETING") == "hello"


@needs("zsh")
def test_login_takes_the_variables_of_zsh(engine, tmp_path):
    (tmp_path / ".zprofile").write_text("export A=profile")
    (tmp_path / ".zshrc").write_text("echo noise; export B=rc; path=(/new $path)")
    env = {"HOME": str(tmp_path), "SHELL": shutil.which("zsh")}

    engine.call("shell.reset", shell="main", login=True, env=env)

    assert Shell(engine)("echo $A $B; [[ $PATH == *:/new* ]]") == "profile rc"


def test_start_up_files_that_hang_are_given_up(engine, tmp_path):
    (tmp_path / ".profile").write_text("sleep 600")
    env = {"HOME": str(tmp_path), "SHELL": "/bin/bash"}

    assert "more than 10 s" in engine.refusal("shell.reset", shell="a", login=True, env=env).message


class Terminal:
    def __init__(self, sh, command, **env):
        self.engine = sh.engine
        self.id = sh.spawn(command, pty={"rows": 12, "cols": 60}, env={"TERM": None, **env})

    def type(self, text="", *keys):
        self.engine.call("write", id=self.id, data=text, keys=keys)

    def shows(self, text, row=None):
        """The screen, once it has this text."""

        def look():
            screen = self.engine.call("screen", id=self.id)
            shown = "\n".join(screen["lines"]) if row is None else screen["lines"][row]
            return text in shown and screen

        return until(look, f"{text!r} on the screen")

    def ends(self):
        return self.engine.call("await", id=self.id, encoding="clean")["stdout"]["data"]


@needs("vim")
def test_vim_is_edited_in_through_a_resize_and_a_restart(engine, sh, tmp_path):
    (tmp_path / "file").write_text("one\nsplit two\nthree\n")
    vim = Terminal(sh, "echo before; vim file")
    vim.shows("three")

    vim.type("", "Down", "A", "!", "Escape")
    screen = vim.shows("split two!")
    assert screen["full_screen"] and screen["lines"][:4] == ["one", "split two!", "three", "~"]
    engine.call("resize", id=vim.id, rows=20, cols=40)
    vim.shows("~", row=18)
    engine.restart()
    assert vim.shows("~", row=18)["lines"][:3] == ["one", "split two!", "three"]
    vim.type(":wq", "Enter")

    assert vim.ends() == "before\n"
    assert (tmp_path / "file").read_text() == "one\nsplit two!\nthree\n"
    assert not vim.shows("before", row=0)["full_screen"]


@needs("less")
def test_less_scrolls_by_its_keys(sh):
    less = Terminal(sh, "seq 101 999 | less")
    less.shows("111")

    for key, first in (("Down", "102"), ("PageDown", "113"), ("Up", "112"), ("End", "989")):
        less.type("", key)
        less.shows(first, row=0)
    less.type("q")
    less.ends()


@needs("top")
def test_top_is_a_full_screen_though_it_has_no_alternate_one(sh):
    top = Terminal(sh, "top -d 0.1")

    top.shows("load average", row=0)
    until(lambda: top.shows("PID USER", row=6)["full_screen"], "a whole screen")
    top.type("q")
    top.ends()


def test_pdb_has_history_and_takes_a_long_line(sh, tmp_path):
    (tmp_path / "bug.py").write_text("x = 20\nbreakpoint()\nprint('end')\n")
    pdb = Terminal(sh, f"{sys.executable} bug.py")
    pdb.shows("(Pdb)")

    pdb.type("x += 11; print(x)", "Enter")
    pdb.shows("31\n(Pdb)")
    pdb.type("", "Up", "Enter")
    pdb.shows("42\n(Pdb)")
    pdb.type(f"len('{'x' * 9000}')", "Enter")
    pdb.shows("9000\n(Pdb)")
    pdb.type("c", "Enter")
    assert pdb.ends().endswith("end\n")


@pytest.mark.skipif("PROMPT_TOOLKIT_PATH" not in os.environ, reason="needs prompt_toolkit")
def test_prompt_toolkit_learns_where_the_cursor_is(sh, tmp_path):
    (tmp_path / "ask.py").write_text(
        "from prompt_toolkit import completion, prompt\n"
        "words = completion.WordCompleter(['apple', 'apricot'])\n"
        "print('got', prompt('> ', completer=words, bottom_toolbar='the toolbar'))\n"
    )
    path = os.environ["PROMPT_TOOLKIT_PATH"]
    ask = Terminal(sh, f"{sys.executable} ask.py", PYTHONPATH=path)
    ask.shows("the toolbar", row=11)  # which it draws only once its query has been answered

    ask.type("ap")
    ask.shows("apricot")
    ask.type("", "Down", "Down", "Enter")

    assert ask.ends().split() == [">", "apricot", "got", "apricot"]


@needs("create-vite")
def test_a_scaffolder_is_taken_through_its_menus(sh, tmp_path):
    vite = Terminal(sh, "create-vite", CI=None)

    vite.shows("Project name")
    vite.type("app", "Enter")
    vite.shows("Vanilla")
    vite.type("", "Down", "Enter")
    vite.shows("Select a variant")
    vite.type("", "Enter")

    assert "Done" in vite.ends() and (tmp_path / "app/src/App.vue").exists()
