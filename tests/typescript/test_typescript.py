"""The TypeScript client's own tests, and its package as a user gets it. .ci/typescript builds it.

NODE_22 is a Node of version 22 or later, which Vercel's `ai` needs. The default is `node`.
"""

import json
import os
import re
import runpy
import shutil
import subprocess

import pytest

from brood_protocol import __version__
from rig import BROOD, PATIENCE, ROOT, leaving_no_process

# One process runs all that needs the package, so that it is installed once.
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("package")]

CLIENT = ROOT / "clients/typescript"
MODULES = ROOT / "node_modules"
NODE_22 = os.environ.get("NODE_22", "node")
OWN_TESTS = sorted(path.stem for path in CLIENT.glob("test/*.test.ts"))
MANUAL = [*sorted(ROOT.glob("docs/*.md")), ROOT / "README.md", CLIENT / "README.md"]
EXAMPLES = {
    f"{page.parent.name}-{page.stem}-{number}": code
    for page in MANUAL
    for number, code in enumerate(re.findall(r"(?ms)^```ts\n(.*?)^```$", page.read_text()), 1)
}

_harness_tests = runpy.run_path(str(ROOT / "tests/project/test_examples.py"))
globals().update({name: test for name, test in _harness_tests.items() if name.startswith("test_")})


def run(*command, cwd, timeout=2 * PATIENCE):
    done = subprocess.run(command, cwd=cwd, timeout=timeout, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A folder outside the checkout, with only the packed package installed."""
    folder = tmp_path_factory.mktemp("project")
    (folder / "package.json").write_text('{"type": "module"}')
    packed = run("npm", "pack", "--silent", "--ignore-scripts", CLIENT, cwd=folder).strip()
    run("npm", "install", "--prefer-offline", "--no-audit", f"./{packed}", cwd=folder)
    return folder


@pytest.fixture
def harness(project, engine, tmp_path):
    example = shutil.copy(ROOT / "examples/harness.mjs", project)
    return _harness_tests["Harness"](["node", example], engine, tmp_path)


@pytest.fixture(scope="module")
def compiled_examples(project):
    """The manual's examples, checked against the package's published types."""
    folder = project / "manual"
    folder.mkdir()
    for name in ("@types/node", "ai"):
        (project / "node_modules" / name).parent.mkdir(exist_ok=True)
        (project / "node_modules" / name).symlink_to(MODULES / name)
    for name, code in EXAMPLES.items():
        (folder / f"{name}.ts").write_text(code)
    options = {"strict": True, "target": "es2022", "module": "nodenext", "skipLibCheck": True}
    (folder / "tsconfig.json").write_text(json.dumps({"compilerOptions": options}))
    run(MODULES / ".bin/tsc", cwd=folder)
    return folder


@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in OWN_TESTS]
)
def test_the_clients_own_tests_pass_and_leave_no_process(name):
    with leaving_no_process():
        run(NODE_22 if name == "ai.test" else "node", f"build/{name}.js", cwd=CLIENT, timeout=280)


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_of_the_manual_compiles_and_runs(name, compiled_examples, tmp_path, monkeypatch):
    monkeypatch.delenv("BROOD_AUTOSTART")
    monkeypatch.setenv("PATH", os.path.dirname(BROOD), prepend=os.pathsep)
    node = NODE_22 if 'from "ai"' in EXAMPLES[name] else "node"
    with leaving_no_process():
        run(node, compiled_examples / f"{name}.js", cwd=tmp_path)
        run(BROOD, "stop", "--force", cwd=tmp_path)


def test_the_package_has_the_engines_version(project):
    manifest = json.loads((project / "node_modules/brood-client/package.json").read_text())
    assert manifest["version"] == __version__
