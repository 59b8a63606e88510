"""Shells: what is carried from one command to the next, and that carrying it changes nothing."""

import random
import shutil
import stat
import subprocess
import sys

import pytest

from brood_engine.keepers import launch
from brood_protocol.errors import Conflict
from rig import FOREVER, until
from shell_rig import Shell


@pytest.fixture
def sh(engine, tmp_path):
    (tmp_path / "sub").mkdir()
    shell = Shell(engine)
    shell("true", cwd=str(tmp_path))
    return shell


CARRIED = [
    ("cd sub", "basename $PWD; cd - >/dev/null; ls -d sub; cd sub", "sub\nsub"),
    ("export A=1; B=2", "printenv A B; echo $B", "1\n2"),
    ("export -n HOME; unset LANG", "printenv HOME LANG; echo ${HOME:+set}", "set"),
    ("a=(1 'b c'); declare -A m=([x y]=z)", 'echo "${a[1]} ${m[x y]}"', "b c z"),
    ("declare -i n=1; declare -n r=n", "r+=2; echo $n", "3"),
    ("_private() { echo in; }; _v=1", "_private; echo $_v", "in\n1"),
    ("f() { echo out; }; export -f f", "bash -c f", "out"),
    ("unset -f f", "type -t f || echo gone", "gone"),
    ("function time { echo odd; }; a-b.c() { echo dots; }", "\\time; a-b.c", "odd\ndots"),
    (
        "shopt -s extglob\ng() { case $1 in +(a)) echo yes;; esac; }\nshopt -u extglob",
        "shopt -s extglob; g aa",
        "yes",
    ),
    ("h() { cat <<E\nh () \n{ \n}\nE\n}", "h", "h () \n{ \n}"),
    ("alias say=\"echo 'a\nb'\"", "say c", "a\nb c"),
    ("unalias say", "alias", ""),
    ("umask 027", "umask", "0027"),
    ("shopt -s globstar; set -o pipefail", "shopt -q globstar && ! false | true && echo on", "on"),
    ("pushd / >/dev/null; pushd /usr >/dev/null", "popd; popd >/dev/null; basename $PWD", None),
    ("declare() { :; }; alias printf=false; x=kept", "echo $x", "kept"),
]


def test_what_a_command_changes_is_there_for_the_next(sh, tmp_path):
    for change, look, expected in CARRIED:
        sh(change)
        assert sh(look) == (f"/ {tmp_path}/sub\nsub" if expected is None else expected), change


def test_any_bytes_come_back_as_they_were_set(sh):
    rng = random.Random(15)
    pieces = [*(bytes([n]) for n in range(1, 256)), *[b"\n", b"'", b'"', b"\\", b"$'"] * 20]
    pieces += ["é漢".encode(), b"\ndeclare -- x=1\n", b"\nalias y=2\n"] * 10
    values = [b"".join(rng.choices(pieces, k=rng.randrange(20))) for _ in range(60)]
    quoted = ["$'" + "".join(f"\\x{byte:02x}" for byte in value) + "'" for value in values]

    sh("\n".join(f"v{n}={q}; a[{n}]={q}; alias l{n}={q}" for n, q in enumerate(quoted)))

    checks = (
        f"[[ $v{n} == {q} && ${{a[{n}]}} == {q} && ${{BASH_ALIASES[l{n}]}} == {q} ]] || echo {n}"
        for n, q in enumerate(quoted)
    )
    assert sh("\n".join(checks)) == ""


def test_strict_modes_traps_and_broods_variables_are_not_carried(sh):
    sh.result("set -euxo noclobber -o posix; trap 'echo no' ERR INT; BROOD_OWNER=0; x=1; false")

    result = sh.result("false; echo $missing$x $BROOD_OWNER; trap -p; echo $-")

    assert result["stdout"]["data"] == f"1 {result['id']}\nhBc\n"
    assert result["stderr"]["data"] == ""


SAME = [
    "echo $0 $# $LINENO $?\necho $LINENO; missing; exit 7",
    "echo a; if then",
    "cat <<E\nunended",
    "echo \\",
    "set -x; true; trap 'echo bye' EXIT; false",
    "set -euo pipefail; trap 'echo status $?' EXIT; false | true; echo no",
    "trap 'echo first' EXIT; trap 'exit 5' 0; trap -p; echo \"[$(trap -p EXIT)]\"; exit 2",
    "trap 'echo no' EXIT INT; trap - EXIT; trap INT; trap -p; trap -l | wc -l",
    "trap 'echo err' ERR; false; trap - ERR; false",
    "f() { trap 'echo back; trap - RETURN' RETURN; echo in; }; f; f; echo end",
    "(trap 'echo inner' EXIT; true); echo outer",
    "trap 'echo got' USR1; kill -USR1 $$; trap x NOSUCH 2>/dev/null; echo $?",
    "ls /proc/self/fd; exec 3>/dev/null 4>&1 >&-; echo x >&4",
    "ulimit -f 0; x=1; echo fine",
    "ulimit -n 8; exit 4",
    "set -C; IFS=x; set -f; echo fine",
    "sh -c 'kill -SEGV $$'",
    "kill -TERM $$",
    "echo a | cat 2>&1 && A=1 sh -c 'kill -SEGV $$'",
    "echo a b; echo $_; exec sh -c 'exit 9'",
    "env | grep -c BASH_ENV; echo $SHLVL",
    f"# {'x' * 140_000}\necho long $LINENO; exit 3",
]


def test_a_command_ends_and_prints_as_it_would_with_no_shell(engine):
    def run(command, **params):
        result = Shell(engine, params.pop("shell")).result(command)
        error = result["outcome"].get("error", {})
        output = result["stdout"]["data"], result["stderr"]["data"]
        return *output, error.get("reason"), error.get("status")

    for number, command in enumerate(SAME):
        assert run(command, shell=f"s{number}") == run(command, shell=None), command[-200:]


ENDINGS = [
    "x=$N; exit 3",
    "echo # it's\nlet x=$N # it's",
    "cat <<E\nit's\nE\nlet x=$N\ncat <<E\nit's\nE",
    "echo ${z:=$((x = N))}",
    "true | true && A=1 printf -v x $N",
    "set -e; x=$N; false",
    "x=$N; : ${missing?}",
    "x=$N; exec true",
    "exec >/dev/null; x=$N",
    "trap 'x=$N' EXIT",
    "set -e; trap 'exit 4' EXIT; x=$N; false",
    "trap : EXIT; trap - EXIT; x=$N",
    "echo 'trap : EXIT' >script; . ./script; x=$N",
    "x=$N; die() { local x=inner y=1; exit 1; }; main() { local x=outer PATH=; die; }; main",
    "ulimit -f 100000; x=$N",
    f"# {'x' * 140_000}\nx=$N",
]


def test_changes_count_however_bash_comes_to_exit(sh):
    sh("declare -A m=([k]=v); e=()")
    for number, command in enumerate(ENDINGS):
        assert "shell_warning" not in sh.result(command, env={"N": str(number)}), command
        seen = sh("echo $x $y $N ${m[k]} ${PATH:+path}; declare -p e x")
        assert seen == f'{number} v path\ndeclare -a e=()\ndeclare -- x="{number}"', command


def test_a_state_that_could_not_be_saved_is_reported(sh):
    for command in ("x=1; builtin trap - EXIT", "x=1; ulimit -f 0"):
        assert "without saving" in sh.result(command)["shell_warning"]
        assert sh("echo $x") == ""


def test_a_calls_place_holds_for_that_command_only(sh, tmp_path):
    sh("export A=shell B=shell; readonly C=shell")
    own = {"env": {"A": "line\nbreak", "B": None, "C": "call"}, "cwd": "sub", "umask": 0o077}

    assert sh("echo $A $B $C $PWD; umask; D=1", **own) == f"line break call {tmp_path}/sub\n0077"
    assert sh("echo $A$HOME", inherit_env=False) == ""
    assert sh("echo $A $B $C $D $PWD; umask") == f"shell shell shell 1 {tmp_path}\n0022"


def test_shells_are_apart_by_name_and_session_and_end_with_it(engine, sh, tmp_path):
    engine.call("session.open", session="other")
    sh("x=1")
    assert Shell(engine, "second")("echo $x", cwd="/") == sh("echo $x; x=2", session="other") == ""

    assert [(row["shell"], row["cwd"]) for row in engine.call("shells")] == [
        ("main", str(tmp_path)),
        ("second", "/"),
    ]
    engine.call("session.close", session="other")
    engine.call("session.open", session="other")
    engine.restart()
    assert (sh("echo $x", session="other"), sh("echo $x")) == ("", "1")


def test_a_cancel_a_timeout_or_a_late_ending_never_moves_the_shell(engine, sh, tmp_path, gate):
    cancelled = sh.spawn(f"trap 'exit 0' TERM; cd /; echo ready; {FOREVER} & wait")
    engine.until_output(cancelled, "ready")
    assert engine.call("cancel", id=cancelled)["cwd"] == str(tmp_path)
    assert sh.result(f"cd /; {FOREVER}", deadline=0.05)["cwd"] == str(tmp_path)

    late = sh.spawn(f"cd /; {gate.wait}")
    sh("printenv HOME")
    engine.kill()
    gate.open()
    engine.start()

    assert engine.call("await", id=late)["cwd"] == sh("pwd") == str(tmp_path)


def test_changes_count_from_the_exit_though_a_background_job_goes_on(engine, sh, gate):
    worker = sh.spawn(f"cd /; {gate.wait} &")
    until(lambda: engine.call("shells")[0]["cwd"] == "/", "the shell to move")
    sh("cd /usr")
    gate.open()

    assert engine.call("await", id=worker)["cwd"] == "/usr"


def test_a_queued_command_takes_the_state_when_it_starts(engine, sh, gate):
    first = sh.spawn(f"{gate.wait}; x=first")
    second = sh.spawn("echo $x", after=[first])
    gate.open()

    assert engine.call("await", id=second)["stdout"]["data"] == "first\n"


def test_every_attempt_starts_from_the_same_state(engine, sh, tmp_path, gate):
    sh("cd sub && x+=1 && { [ -e tried ] || ! touch tried; }", retries=2)
    assert sh("echo $x $PWD") == f"1 {tmp_path}/sub"

    worker = sh.spawn(f"{gate.wait}; pwd; [ -e again ] || ! touch again", retries=1)
    sh("cd /")
    gate.open()
    result = engine.call("await", id=worker)
    assert (result["stdout"]["data"], result["cwd"]) == (f"{tmp_path}/sub\n", "/")


def test_the_state_survives_a_crash_even_one_during_the_command(engine, sh, gate):
    sh("x=before")
    worker = sh.spawn(f"{gate.wait}; y=during")
    engine.kill()
    gate.open()
    engine.start()
    engine.call("await", id=worker)

    assert sh("echo $x $y") == "before during"
    assert stat.S_IMODE(engine.home.stat().st_mode) == 0o700


def test_the_state_does_not_grow_while_nothing_changes(sh):
    sh("f() { echo \"$(cat <<E\n\\\\ a\nE\n)\" $'\\''; coproc cat; }; alias a=b; pushd -n /")
    sh("x=1")
    size = sh.size

    for number in range(20):
        sh(f"x=1; t{number}=1; [[ a =~ a ]]; : $RANDOM $SECONDS")
        sh(f"unset t{number}", pty={})

    assert sh.size == size


def test_a_value_past_the_limit_is_named_and_the_rest_is_kept(sh):
    result = sh.result("cd sub; small=1; large=$(seq 300000)")

    assert "not kept: variable large" in result["shell_warning"]
    assert sh("echo $small ${#large} ${PWD##*/}") == "1 0 sub"


def test_a_command_is_not_run_elsewhere_when_the_directory_is_gone(sh, tmp_path):
    sh("mkdir -p sub/a/b; cd sub/a/b; x=1")
    assert sh.result("true", cwd="typo")["cwd"] == f"{tmp_path}/sub/a/b"
    shutil.rmtree(tmp_path / "sub/a")

    result = sh.result("touch ran")

    assert (
        f"not run, and the shell has moved to {tmp_path}/sub"
        in result["outcome"]["error"]["message"]
    )
    assert sh("echo $x $PWD; ls") == f"1 {tmp_path}/sub"


def test_the_directory_is_a_path_used_afresh_with_its_links(sh, tmp_path):
    sh("ln -s sub link; cd link; rm -r ../sub; mkdir ../sub; touch ../sub/new")

    assert sh("pwd; ls") == f"{tmp_path}/link\nnew"


@pytest.mark.slow
def test_the_callers_own_start_up_variables_do_not_stop_the_state(engine, tmp_path):
    (tmp_path / "env").write_text("from_file=yes\n")
    cases = [{"BASH_ENV": str(tmp_path / "env")}, {"POSIXLY_CORRECT": "1"}, {"SHELLOPTS": "posix"}]
    cases.append({"SSH_CLIENT": "a", "SHLVL": "0", "BASH_FUNC_f%%": "() { :\n}", "a.b": "c"})
    for number, env in enumerate(cases):
        sh = Shell(engine, f"s{number}")
        sh("x=1; unset -f f", env=env)
        assert sh("echo $x $from_file; type -t f; true") == ("1" if number else "1 yes")
    assert sh("printenv a.b") == "c"


@pytest.mark.slow
def test_a_virtual_environment_is_activated_and_left(sh, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "v"], check=True)
    path = sh("echo $PATH")

    sh("source v/bin/activate")
    assert sh("python -c 'import sys; print(sys.prefix)'") == str(tmp_path / "v")
    sh("deactivate")
    assert sh("echo $PATH; declare -F deactivate; true") == path


def test_a_detached_command_starts_from_the_shell(engine, sh, tmp_path):
    sh("cd sub; f() { echo $x >draft; mv draft out; }; x=1")

    engine.call("detach", body="f; x=2", title="detached", shell="main")

    until((tmp_path / "sub/out").exists, "the command to run")
    assert (tmp_path / "sub/out").read_text() == sh("echo $x") + "\n" == "1\n"


def test_a_reset_forgets_the_state_and_what_is_still_running(engine, sh, gate):
    sh("x=1")
    running = sh.spawn(f"{gate.wait}; y=1")

    engine.call("shell.reset", shell="main", cwd="/usr", env={"z": "new"})
    gate.open()
    engine.call("await", id=running)

    assert sh("echo $x$y$z $PWD") == "new /usr"
    engine.call("shell.reset", shell="main")
    assert engine.call("shells") == []


@pytest.mark.parametrize("profile", [". ~/.bashrc", ""], ids=["reads bashrc", "does not"])
@pytest.mark.slow
def test_login_reads_the_start_up_files_once_and_the_callers_variables_win(
    engine, tmp_path, profile
):
    (tmp_path / ".profile").write_text(
        f"export A=theirs B=theirs PATH=/new:/usr/bin:/bin\n{profile}"
    )
    (tmp_path / ".bashrc").write_text(
        "case $- in *i*) ;; *) return;; esac\n"
        "echo hello; count+=x; f() { echo f; }; alias g=f; cd /"
    )
    env = {"HOME": str(tmp_path), "SHELL": "/bin/bash", "A": "mine", "PATH": "/mine:/usr/bin:/bin"}

    engine.call("shell.reset", shell="main", login=True, env=env, cwd=str(tmp_path))

    first, second, path = Shell(engine)("echo $A $B $count $- $PWD; g; echo $PATH").split("\n")
    assert (first, second) == (f"mine theirs x hBc {tmp_path}", "f")
    assert engine.listed() == []
    assert path.startswith("/mine:/usr/bin:/bin:") and "/new" in path.split(":")


@pytest.mark.slow
def test_login_takes_the_exported_variables_of_another_shell(engine, tmp_path):
    (tmp_path / ".profile").write_text("echo noise; export B='two\nlines'; local_only=1")
    env = {"HOME": str(tmp_path), "SHELL": shutil.which("dash")}

    engine.call("shell.reset", shell="main", login=True, env=env)

    assert Shell(engine)('echo "$B$local_only"') == "two\nlines"


@pytest.mark.slow
def test_start_up_files_that_do_not_finish_are_an_error_and_leave_a_usable_shell(engine, tmp_path):
    (tmp_path / ".profile").write_text("exec true")
    env = {"HOME": str(tmp_path), "SHELL": "/bin/bash"}

    error = engine.refusal("shell.reset", shell="main", login=True, env=env)

    assert error.kind == "conflict" and "start-up files" in error.message
    assert Shell(engine)("echo $HOME") == str(tmp_path)


def test_with_no_bash_a_shell_is_refused_in_words(monkeypatch):
    monkeypatch.setattr(launch, "find_shell", lambda: b"/bin/sh")

    with pytest.raises(Conflict, match="a shell needs bash"):
        launch.check_bash()


def test_what_cannot_have_a_shell_is_refused_in_words(engine):
    assert "a string" in engine.refusal("run", body=["true"], shell="main").message
    assert "cluster" in engine.refusal("run", body="true", shell="main", resources={}).message
    assert "shell's name" in engine.refusal("shell.reset", shell="../x").message
