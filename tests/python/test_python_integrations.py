"""What can be said of `brood.integrations` with no framework. tests/frameworks has the rest."""

import subprocess
import sys
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from brood.integrations._text import fit
from brood_protocol.data import Ok, Output, Result
from rig import ROOT

FRAMEWORKS = {"pydantic_ai", "agents", "anthropic", "deepagents"}


def python_without_frameworks(code):
    hide = f"import sys; sys.modules.update(dict.fromkeys({FRAMEWORKS}))"
    command = [sys.executable, "-c", f"{hide}\n{code}"]
    return subprocess.run(command, capture_output=True, text=True)


def test_brood_needs_no_framework():
    code = "import brood.integrations, brood.tools; from brood import *"

    assert python_without_frameworks(code).stderr == ""


@pytest.mark.parametrize("extra", ["pydantic-ai", "openai-agents", "anthropic", "deepagents"])
def test_an_adapter_without_its_framework_says_what_to_install(extra):
    done = python_without_frameworks(f"import brood.integrations.{extra.replace('-', '_')}")

    last_line = done.stderr.splitlines()[-1]
    assert last_line.startswith("ModuleNotFoundError") and f"pip install '.[{extra}]'" in last_line
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert extra in project["optional-dependencies"]


texts = st.builds(lambda part, count: part * count, st.text("aé漢\n"), st.integers(0, 300))


@given(st.lists(st.tuples(texts, texts), max_size=4), st.integers(0, 3000))
def test_output_fits_its_room_and_keeps_both_ends_of_every_stream(streams, room):
    results = [
        Result(n, "", 0, *(Output(text, len(text.encode()), 0, "") for text in pair), Ok(), 0)
        for n, pair in enumerate(streams)
    ]

    wholes = [text for pair in streams for text in pair]
    fitted = [text for pair in fit(results, room) for text in pair]

    assert sum(map(len, fitted)) <= room
    if sum(map(len, wholes)) <= room:
        assert fitted == wholes
    for whole, part in zip(wholes, fitted, strict=True):
        if part != whole and room >= 20 * len(wholes):
            assert "[... cut" in part and (part[0], part[-1]) == (whole[0], whole[-1])
