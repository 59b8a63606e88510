"""What type checkers see of the Python API, and what importing it costs."""

import subprocess
import sys

import pytest

from rig import ROOT

pytestmark = pytest.mark.slow

SAMPLE = """
import dataclasses
from typing import Any, assert_type
import brood

@dataclasses.dataclass
class Point:
    x: int

def size(path: str) -> int: return 1
async def fetch(url: str) -> str: return url

with brood.session(cap=4) as s:
    assert_type(s.spawn("make"), brood.Handle[None])
    assert_type(s.spawn(["make", "-j8"]).wait(), None)
    handle = s.spawn(brood.call(size, "x"), title="size")
    assert_type(handle.wait(timeout=3), int)
    assert_type(handle.capture().value, int)
    assert_type(handle.is_done(), bool)
    assert_type(s.run("true"), None)
    assert_type(s.run(brood.call(fetch, "x")), str)
    assert_type(s.capture("ls").stdout, bytes)
    assert_type(s.par([brood.call(size, p) for p in "ab"], jobs=2), list[int])
    assert_type(s.par(["a", "b"]), list[None])
    assert_type(s.both(brood.call(size, "x"), brood.call(fetch, "x")), tuple[int, str])
    assert_type(s.race([handle]), int)
    assert_type(s.await_all([handle]), list[int])
    assert_type(s.worker(1, type=list[Point]).wait(), list[Point])
    assert_type(s.worker(1).wait(), Any)
    assert_type(s.spawn(brood.Par([brood.call(size, "x")])).wait(), list[int])
    with s.gather(deadline=3) as gather:
        assert_type(gather.run(brood.call(lambda: 1.5)), float)
    s.await_all([handle, s.spawn("x")])
    s.par(["a", brood.call(size, "x")])
    s.spawn("make", titel="x")  # type: ignore[call-arg]
    s.run("make", deadline="soon")  # type: ignore[arg-type]
    s.race(handle)  # type: ignore[arg-type]
    brood.call(size, 3)  # type: ignore[call-overload]
    brood.sesion()  # type: ignore[attr-defined]

async def main() -> None:
    async with brood.aio.session() as s:
        handle = await s.spawn(brood.call(size, "x"))
        assert_type(await handle, int)
        assert_type(await s.race([handle]), int)
        assert_type(await s.worker(1, type=Point), Point)
"""


def test_handles_are_generic_and_wrong_calls_do_not_type_check(tmp_path):
    (tmp_path / "sample.py").write_text(SAMPLE)
    path = {"MYPYPATH": f"{ROOT / 'clients'}:{ROOT / 'protocol'}:{ROOT / 'common'}"}
    mypy = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "sample.py"]

    done = subprocess.run(mypy, cwd=tmp_path, env=path, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr


def test_each_face_imports_only_what_it_uses():
    code = """
import sys
before = set(sys.modules)
import brood
assert set(sys.modules) - before == {"brood"}
[getattr(brood, name) for name in brood.__all__ if name != "aio"]
assert not {"asyncio", "httpx", "websockets"} & set(sys.modules)
brood.aio.session
assert "httpx" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
