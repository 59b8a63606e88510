"""The command line itself: help, mistakes, completion and start-up."""

import json
import shlex
import subprocess
import sys

import pytest

from brood.cli.arguments import Line, parse
from brood.cli.verbs import VERBS
from rig import BROOD, FOREVER, ROOT


def brood(*args):
    return subprocess.run([BROOD, *args], capture_output=True, text=True, stdin=subprocess.DEVNULL)


@pytest.mark.parametrize("verb", VERBS)
def test_each_verb_has_help_with_an_example_and_a_place_in_the_manual(verb):
    shown = brood(*verb.split(), "--help")

    assert (shown.returncode, shown.stderr) == (0, "")
    assert f"brood {verb}" in shown.stdout.partition("Example:\n")[2].splitlines()[0]
    assert verb in (ROOT / "docs/cli.md").read_text()


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("wokers", "did you mean workers?"),
        ("session", "name a verb: run, open, close, list"),
        ("spawn", "COMMAND is missing"),
        ("spawn --titel x true", "did you mean --title?"),
        ("par --shell x", "there is no option --shell (see"),
        ("spawn --ready-port 99999 true", "'99999' is not a port"),
        ("ui --port 99999", "'99999' is not a port"),
        ("spawn -t", "--title needs a value"),
        ("spawn --deadline soon true", "'soon' is not a duration"),
        ("spawn --memory lots true", "'lots' is not a size"),
        ("spawn --meta {oops true", "not JSON"),
        ("spawn --meta NaN true", "not JSON"),
        ("spawn --umask 9 true", "octal"),
        ("spawn -e NAME true", "NAME=value"),
        ("spawn --resource tpu=many true", "'many' is not an amount"),
        ("spawn --pty=yes true", "--pty takes no value"),
        ("watch true", "needs a title"),
        ("await ''", "not a worker's id"),
        ("await --timeout -1 1", "not a duration"),
        ("poll 1 2", "'2' is one argument too many"),
        ("cancel", "either the ids of workers or --all"),
        ("signal 1 SIGNOPE", "not a signal"),
        ("wait-for 1 ready --port 80", "exactly one of"),
        ("session open --titles always", "not one of optional, required"),
    ],
)
def test_a_mistake_is_named_in_one_line_with_status_125(line, says):
    refused = brood(*shlex.split(line))

    assert (refused.returncode, refused.stdout) == (125, "")
    assert says in refused.stderr
    assert refused.stderr.count("\n") == 1


def test_options_stop_at_the_command_and_nowhere_else():
    _, spawn = parse(["--json", "spawn", "-tbuild", "--session=s", "make", "--json", "-t", "--"])
    _, wait = parse(["await", "3", "--timeout", "2m", "4", "--json"])
    _, par = parse(["par", "-0j4", "--", "-x"])

    assert (spawn.json, spawn.title, spawn.session) == (True, "build", "s")
    assert spawn.command == ["make", "--json", "-t", "--"]
    assert (wait.ids, wait.timeout, wait.json) == ([3, 4], 120, True)
    assert (par.null, par.jobs, par.template) == (True, 4, ["-x"])


def test_serve_leaves_its_flags_to_the_engine():
    assert Line(["serve", "--listen", "127.0.0.1:1"]).operands == ["--listen", "127.0.0.1:1"]
    assert "--listen" in brood("serve", "--help").stdout.partition("--json")[2]


def test_common_verbs_import_only_quick_parts_of_the_standard_library(engine):
    def imported(code, *args):
        command = [sys.executable, "-X", "importtime", "-c", code, *map(str, args)]
        log = subprocess.run(command, capture_output=True, text=True).stderr
        assert "brood:" not in log.replace("brood: worker", "")
        return {line.split("|")[-1].strip() for line in log.splitlines() if "import time" in line}

    worker, failing = engine.spawn(FOREVER), engine.spawn("exit 3")
    lines = [["spawn", "true"], ["workers"], ["await", failing], ["status"], ["events"]]
    lines += [[verb, worker] for verb in ("worker", "poll", "is-done", "logs", "cancel")]
    main = "from brood.cli import main; main()"
    common = set().union(*(imported(main, *line) for line in lines)) - imported("pass")
    slow_run = imported(main, "run", "sleep 0.1") - imported("pass")

    assert "brood._transport.wire" in common
    assert not common & {"argparse", "typing", "json", "socket", "re", "enum", "subprocess"}
    roots = {name.partition(".")[0] for name in common | slow_run}
    assert roots - sys.stdlib_module_names == {"brood", "brood_common", "jiter"}


def test_bash_completes_verbs_options_choices_and_ids(engine):
    worker = engine.spawn(FOREVER)

    def complete(*words):
        script = """eval "$("$1" completion bash)"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
            _brood "$1"; echo "${COMPREPLY[@]}" """
        command = ["bash", "-c", script, "bash", BROOD, *words]
        return subprocess.check_output(command, text=True).split()

    assert complete("wor") == ["workers", "worker"]
    assert complete("--json", "session", "") == ["run", "open", "close", "list"]
    assert complete("spawn", "--me") == ["--merge", "--memory", "--meta"]
    assert complete("logs", "--stream", "") == ["stdout", "stderr"]
    assert complete("await", "") == [str(worker)]
    assert complete("workers", "--session", "") == ["default"]
    assert complete("spawn", "ls", "--") == []


def test_json_goes_before_or_after_the_verb_and_covers_refusals(engine):
    row = json.loads(engine.cli("--json", "spawn", "--meta", '{"turn": 3}', "true").stdout)
    refused = engine.cli("await", 999, "--json")

    assert row["meta"] == {"turn": 3}
    assert json.loads(engine.cli("workers", "--json").stdout)[0]["id"] == row["id"]
    assert refused.returncode == 125
    assert json.loads(refused.stdout)["error"]["data"]["kind"] == "unknown_worker"


def test_mcp_without_its_extra_says_what_to_install():
    code = "import sys; sys.modules['mcp'] = None; from brood.cli import main; main()"
    refused = subprocess.run([sys.executable, "-c", code, "mcp"], capture_output=True, text=True)

    assert refused.returncode == 125
    assert "pip install '.[mcp]'" in refused.stderr


def test_python_dash_m_is_the_same_command():
    version = subprocess.check_output([sys.executable, "-m", "brood", "--version"], text=True)

    assert version == brood("--version").stdout != ""
