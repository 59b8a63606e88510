"""deploy/, as far as it can be tried without a service manager or a container engine.

The commands are taken from the files, and run here as systemd or a container would run them.
"""

import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import httpx
import pytest
import yaml
from uv import find_uv_bin

from brood_engine import settings
from programs import needs
from rig import BROOD, PATIENCE, ROOT, Engine, descendants, leaving_no_process, named, until

DEPLOY = ROOT / "deploy"
UNIT = dict(re.findall(r"(?m)^(\w+)=(.*)", (DEPLOY / "brood.service").read_text()))
DOCKERFILE = re.findall(
    r"(?m)^([A-Z]+) (.*)", (DEPLOY / "Dockerfile").read_text().replace("\\\n", "")
)
IMAGE = dict(DOCKERFILE)
HIDDEN_SLEEPER = "setsid sleep 900 & echo up; wait"


@pytest.fixture
def client(home):
    """Calls whatever engine the test starts in `home`, all of which must be gone at the end."""
    with contextlib.closing(Engine(home)) as engine, leaving_no_process():
        yield engine


@pytest.fixture
def user(tmp_path):
    """A home directory with Brood installed where the unit expects it."""
    program = Path(UNIT["ExecStart"].split()[0].replace("%h", str(tmp_path)))
    program.parent.mkdir(parents=True)
    program.symlink_to(BROOD)
    return tmp_path


def unit_command(setting, user):
    return shlex.split(UNIT[setting].replace("%h", str(user)).replace("$$", "$"))


def start_unit(user):
    main = subprocess.Popen(unit_command("ExecStart", user), stdin=subprocess.DEVNULL)
    env = {**os.environ, "MAINPID": str(main.pid)}
    subprocess.run(unit_command("ExecStartPost", user), env=env, check=True, timeout=PATIENCE)
    return main


@needs("systemd-analyze")
def test_systemd_finds_nothing_wrong_with_the_unit(user):
    env = {"PATH": os.environ["PATH"], "HOME": str(user), "XDG_RUNTIME_DIR": str(user)}
    verify = ["systemd-analyze", "--user", "verify", DEPLOY / "brood.service"]

    done = subprocess.run(verify, env=env, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert "brood.service" not in done.stderr  # a bad setting is only a warning


def test_the_unit_keeps_workers_through_a_crash_and_a_reload_and_ends_them_on_stop(
    client, user, gate
):
    assert UNIT["KillMode"] == "process"  # so signalling only the main process is faithful
    main = start_unit(user)
    survivor = client.spawn(f"{gate.wait}; echo whole")
    client.until_output(client.spawn(HIDDEN_SLEEPER), "up")

    main.kill()
    main.wait()
    main = start_unit(user)
    started = client.call("engine.info")["started"]
    subprocess.run(unit_command("ExecReload", user), check=True, timeout=PATIENCE)
    gate.open()

    info = client.call("engine.info")
    assert (info["pid"], info["started"] != started) == (main.pid, True)
    assert client.call("await", id=survivor)["stdout"]["data"] == "whole\n"
    assert named("sleep")
    main.terminate()
    assert main.wait(PATIENCE) == 0
    assert not named("sleep")


def test_the_unit_is_not_restarted_when_the_engine_cannot_serve(engine, user):
    rival = subprocess.run(unit_command("ExecStart", user), timeout=PATIENCE)

    assert str(rival.returncode) == UNIT["RestartPreventExitStatus"]


def test_the_image_pins_versions_and_names_no_index():
    lines = [line for line in (DEPLOY / "constraints.txt").read_text().splitlines() if line]
    pins = [line for line in lines if not line.startswith("#")]
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]

    assert all(re.fullmatch(r"[\w.-]+==[\w.]+", pin) for pin in pins)
    assert {re.split("[<>=]", need)[0] for need in needed} <= {pin.split("==")[0] for pin in pins}


def test_all_that_the_image_copies_is_in_its_build_context():
    allowed = re.findall(r"(?m)^!(.*)", (ROOT / ".dockerignore").read_text())
    copies = [text.split() for verb, text in DOCKERFILE if verb == "COPY" and "--from" not in text]

    assert sorted(source for words in copies for source in words[:-1]) == sorted(allowed)


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """The build stage, run under a folder. Gives what the image has at /opt/brood."""
    root = tmp_path_factory.mktemp("image")
    source, prefix = root / "src", root / "brood"
    source.mkdir()
    stage = DOCKERFILE[: max(n for n, (verb, _) in enumerate(DOCKERFILE) if verb == "FROM")]
    for *names, target in (text.split() for verb, text in stage if verb == "COPY"):
        for name in names:
            copy = shutil.copytree if (ROOT / name).is_dir() else shutil.copy
            copy(ROOT / name, source / target)
    install = dict(stage)["RUN"].replace("/opt/brood", shlex.quote(str(prefix)))
    env = {**os.environ, "PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    subprocess.run(["sh", "-c", install], cwd=source, env=env, check=True)
    shutil.rmtree(source)
    return prefix


@contextlib.contextmanager
def container(image, env):
    """The entry point and the command. Here tini is not process 1, so it must be a subreaper."""
    env = {**env, "PATH": f"{image}/bin:{DEPLOY}:{os.environ['PATH']}", "TINI_SUBREAPER": "1"}

    def is_healthy():
        check = json.loads(IMAGE["HEALTHCHECK"].partition(" CMD ")[2])
        return subprocess.run(check, env=env, capture_output=True).returncode == 0

    assert not is_healthy()
    command = [*json.loads(IMAGE["ENTRYPOINT"]), *json.loads(IMAGE["CMD"])]
    with subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL) as init:
        try:
            until(is_healthy, "the health check to pass")
            yield init, is_healthy
        finally:
            init.kill()


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_the_image_installs_exactly_its_pins(image):
    freeze = [find_uv_bin(), "--quiet", "pip", "freeze", "--python", image]
    installed = subprocess.run(freeze, capture_output=True, text=True, check=True).stdout
    others = {"brood-engine", "pip", "setuptools"}

    found = {line for line in installed.splitlines() if re.split("[ =]", line)[0] not in others}

    assert found == set(re.findall(r"(?m)^\w.*", (DEPLOY / "constraints.txt").read_text()))


@pytest.mark.slow
@needs("tini")
@pytest.mark.timeout(300)
def test_the_container_outlives_a_crash_of_its_engine_and_stops_cleanly(image, client, gate):
    env = {**client.env, "BROOD_LISTEN": "127.0.0.1:0", "BROOD_TOKEN": "secret"}
    with container(image, env) as (init, is_healthy):
        survivor = client.spawn(f"{gate.wait}; echo whole")
        client.until_output(client.spawn(HIDDEN_SLEEPER), "up")

        crashed = client.call("engine.info")["pid"]
        os.kill(crashed, signal.SIGKILL)
        until(lambda: crashed not in [p.pid for p in descendants()], "the engine to die")
        until(is_healthy, "another engine")
        client.process = init
        client.restart()
        gate.open()

        reply = httpx.post(
            client.call("engine.info")["url"] + "/rpc",
            json={"jsonrpc": "2.0", "id": 1, "method": "await", "params": {"id": survivor}},
            headers={"Authorization": "Bearer secret"},
            timeout=PATIENCE,
            trust_env=False,
        )
        assert reply.json()["result"]["stdout"]["data"] == "whole\n"
        init.terminate()
        assert init.wait(PATIENCE) == 0
        assert not named("sleep")


def test_the_container_ends_when_the_engine_cannot_serve(monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(BROOD), prepend=os.pathsep)

    done = subprocess.run([DEPLOY / "keep-serving", "--max-depth", "0"], timeout=PATIENCE)

    assert done.returncode == 125


def settings_from(variables, monkeypatch):
    """Read, but not acted on."""
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    return settings.parse([])


def test_compose_publishes_the_engine_on_loopback_only_and_keeps_its_state(monkeypatch):
    service = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]["brood"]

    _, port = settings_from(service["environment"], monkeypatch).listen

    assert service["ports"] == [f"127.0.0.1:{port}:{port}"]
    assert f"state:{IMAGE['VOLUME']}" in service["volumes"]
    assert f"BROOD_HOME={IMAGE['VOLUME']}/" in IMAGE["ENV"]


def test_the_pod_leads_its_sandbox_to_the_engine_beside_it(monkeypatch):
    pod = yaml.safe_load((DEPLOY / "kubernetes.yaml").read_text())["spec"]
    (brood,), (sandbox,) = pod["initContainers"], pod["containers"]
    given = {entry["name"]: entry["value"] for entry in brood["env"] if "value" in entry}
    (token,) = (entry for entry in brood["env"] if entry["name"] == "BROOD_TOKEN")

    host, port = settings_from(given, monkeypatch).listen

    assert {"name": "BROOD_URL", "value": f"http://{host}:{port}"} in sandbox["env"]
    assert token in sandbox["env"]
    assert {"name": "state", "mountPath": IMAGE["VOLUME"]} in brood["volumeMounts"]
    assert pod["securityContext"]["runAsUser"] == int(IMAGE["USER"].split(":")[0]) != 0
