"""The manual is true: its examples run, its links lead somewhere, and its tables are current."""

import os
import re
import runpy
import subprocess
import sys

import pytest

from programs import needs
from rig import BROOD, PATIENCE, ROOT, leaving_no_process

MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RUNNERS = {"sh": ["bash", "-e"], "python": [sys.executable]}
NOT_RUN = {"text", "console", "json", "toml", "ini", "yaml", "js", "ts", "mermaid"}
FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


def text_of(page):
    return page.read_text(encoding="utf-8")


def prose_of(page):
    return FENCE.sub("", text_of(page))


def examples():
    for page in MANUAL:
        text = text_of(page)
        for block in FENCE.finditer(text):
            indent, language, code = block.groups()
            if language in RUNNERS and "brood.integrations" not in code:  # see tests/frameworks
                yield pytest.param(
                    RUNNERS[language],
                    re.sub(f"(?m)^{indent}", "", code),
                    id=f"{page.name}:{len(text[: block.start()].splitlines()) + 1}",
                    marks=needs(*re.findall(r"\b(curl|node|tmux|zsh) -", code)),
                )


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose_of(page)))
    return [target for target in targets if "://" not in target]


@pytest.mark.slow
@pytest.mark.parametrize(("runner", "code"), list(examples()))
def test_an_example_runs_and_leaves_no_process(runner, code, tmp_path, monkeypatch):
    monkeypatch.delenv("BROOD_AUTOSTART")
    monkeypatch.setenv("PATH", os.path.dirname(BROOD), prepend=os.pathsep)
    script, output, empty = tmp_path / "example", tmp_path / "output", tmp_path / "empty"
    script.write_text(code, encoding="utf-8")
    empty.mkdir()
    with leaving_no_process():
        with output.open("wb") as file:  # a pipe would stay open for as long as a server does
            streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
            done = subprocess.run([*runner, script], cwd=empty, timeout=2 * PATIENCE, **streams)
        assert done.returncode == 0, output.read_text(errors="replace")

        subprocess.run([BROOD, "stop", "--force"], check=True, timeout=PATIENCE)


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_no_example_escapes_being_run_by_its_label(page):
    assert {language for _, language, _ in FENCE.findall(text_of(page))} <= {*RUNNERS, *NOT_RUN}


@pytest.mark.parametrize("page", [*MANUAL, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_every_relative_link_resolves(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_leads_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in links(MANUAL[0])}
    assert set(MANUAL[1:]) <= linked


def test_the_protocol_reference_is_current():
    script = runpy.run_path(str(ROOT / "scripts/protocol_reference.py"))
    assert text_of(script["PAGE"]) == script["current_page"](), "run scripts/protocol_reference.py"


def test_the_typescript_types_are_current():
    script = runpy.run_path(str(ROOT / "scripts/typescript_types.py"))
    assert text_of(script["FILE"]) == script["current_source"](), "run scripts/typescript_types.py"


def test_every_setting_is_documented():
    usage = subprocess.run([BROOD, "serve", "--help"], capture_output=True, text=True, check=True)
    flags = set(re.findall(r"(?m)^  (--[\w-]+)", usage.stdout))
    documented = set(re.findall(r"(?m)^\| `(--[\w-]+)", text_of(ROOT / "docs/operating.md")))
    assert flags == documented


def test_every_metric_is_documented(engine):
    metrics = set(re.findall(r"(?m)^# TYPE (brood_\w+)", engine.http.get("/metrics").text))
    documented = set(re.findall(r"(?m)^\| `(brood_\w+)", text_of(ROOT / "docs/operating.md")))
    assert metrics == documented
