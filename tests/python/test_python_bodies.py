"""Python functions as workers."""

import asyncio
import collections
import dataclasses
import os
import subprocess
import sys
import time
from pathlib import Path

import msgspec
import pytest

import brood
from brood_protocol import data
from rig import FOREVER, named


class Tag(msgspec.Struct, tag=True, rename="upper"):
    name: str


def failure(session, function, *args):
    with pytest.raises(brood.WorkerFailed) as raised:
        session.capture(brood.call(function, *args))
    return raised.value


def test_arguments_are_copied_at_the_spawn_and_keep_their_types(sync):
    items = [1]
    body = brood.call(repr, items)
    items.append(2)
    by_name, closure = sync.spawn(body), sync.spawn(brood.call(lambda: items))
    items.append(3)
    assert sync.await_all([by_name, closure]) == ["[1, 2]", [1, 2]]

    odd = [(1, 2), {1: 2}, b"x", Path("p"), 2**80, float("inf"), "\udcff", 1.0, {"a": [None]}]
    assert sync.par([brood.call(ascii, each) for each in odd]) == [ascii(each) for each in odd]
    assert sync.run(brood.call("builtins:int", b"ff", base=16)) == 255


def test_a_named_function_is_found_on_the_callers_path_with_next_to_no_imports(
    sync, tmp_path, monkeypatch
):
    (tmp_path / "jobs_for_brood.py").write_text(
        "import sys\n"
        "class Look:\n"
        "    @staticmethod\n"
        "    def around(): return sys.executable, sorted(sys.modules)\n"
    )
    assert sync.run(brood.call("jobs_for_brood:Look.around"), cwd=tmp_path)[0] == sys.executable
    monkeypatch.syspath_prepend(tmp_path)

    worker = sync.spawn(brood.call(__import__("jobs_for_brood").Look.around), cwd="/")

    assert "jobs_for_brood:Look.around" in worker.row().command
    assert not {"json", "pickle", "typing", "re", "msgspec", "enum"} & set(worker.wait()[1])
    assert failure(sync, "jobs_for_brood:absent").error.type == "AttributeError"


def test_an_exception_keeps_its_type_message_and_a_traceback_into_the_body(sync):
    def divide():
        raise ZeroDivisionError("caf\udce9")

    async def divide_later():
        await asyncio.sleep(0)
        divide()

    for body, frames in ((divide, 1), (divide_later, 2)):
        failed = failure(sync, body)

        error = failed.error
        assert (error.reason, error.type, error.status) == ("exception", "ZeroDivisionError", 1)
        assert error.message == r"caf\udce9"
        assert error.traceback.count('  File "') == error.traceback.count(__file__) == frames
        assert 'raise ZeroDivisionError("caf' in str(failed)


def test_sys_exit_is_ok_only_with_no_status(sync):
    assert sync.par([brood.call(sys.exit), brood.call(sys.exit, 0)]) == [None, None]
    assert failure(sync, sys.exit, 3).result.outcome == data.Exited(3)
    assert failure(sync, sys.exit, 256).status == 1
    result = failure(sync, sys.exit, "no config").result
    assert (result.outcome, result.stderr) == (data.Exited(1), b"no config\n")


def test_a_value_that_json_would_lose_is_an_error_that_says_where(sync):
    cases = {
        "{'a': [0, float('nan')]}": "not JSON: value['a'][1] is nan",
        "[object()]": "not JSON: value[0] is of type object",
        "{'a': {1: 2}}": "value['a'] has the key 1",
        "{1}": "value is of type set",
        "b''": "value is of type bytes",
        r"['\udcff']": "value[0] holds a lone surrogate",
        "10 ** 5000": "too many digits",
        "(lambda x: x.append(x) or x)([])": "more than 200 levels deep",
        "['x' * 2**20] * 17": "larger than 16 MiB",
    }
    for source, message in cases.items():
        assert message in failure(sync, eval, source).error.message


def test_a_json_value_comes_back_exactly(sync):
    value = {'é\n\0"': [1.0, -0.5e-300, 2**100, True, None, "\U0001f600"], "": {}}
    deep = []
    for _ in range(199):
        deep = [deep]

    assert repr(sync.run(brood.call(lambda: value))) == repr(value)
    assert sync.run(brood.call(lambda: deep)) == deep
    assert sync.run(brood.call(collections.Counter, "aab")) == {"a": 2, "b": 1}
    assert len(sync.run(brood.call(lambda: "x" * (15 << 20)))) == 15 << 20


def test_a_handle_gives_its_value_the_annotated_or_requested_type(sync):
    @dataclasses.dataclass
    class Point:
        x: int
        span: tuple[int, int]

    def point() -> Point:
        return Point(1, (2, 3))

    def tags() -> list[Tag]:
        return [Tag("a")]

    def mistyped() -> tuple[int, int]:
        return ["a"]

    bodies = [brood.call(point), brood.call(tags), brood.call(mistyped)]
    assert sync.par(bodies) == [point(), tags(), ["a"]]
    worker = sync.spawn(brood.call(lambda: point()))
    assert worker.wait(keep=True) == {"x": 1, "span": [2, 3]}
    assert sync.worker(worker.id, type=Point).wait(keep=True) == point()
    with pytest.raises(TypeError, match="Expected `int`, got `object`"):
        sync.worker(worker.id, type=int).wait()


def test_a_body_told_to_stop_can_return_a_partial_result(sync):
    def catches():
        try:
            print("ready")
            time.sleep(900)
        except brood.Cancelled:
            os.kill(os.getpid(), 15)  # it is raised only once
            return "caught"

    def polls():
        brood.cancelled()
        print("ready")
        while not brood.cancelled():
            time.sleep(0.001)
        return "polled"

    async def awaits():
        try:
            asyncio.get_running_loop().call_soon(print, "ready")
            await asyncio.sleep(900)
        except brood.Cancelled:
            await asyncio.sleep(0.001)
            return "awaited"

    with brood.session(grace=60) as s:
        for body, value in ((catches, "caught"), (polls, "polled"), (awaits, "awaited")):
            worker = s.spawn(brood.call(body))
            worker.wait_for("ready")
            worker.cancel(keep=True)
            result = worker.capture()
            assert (result.value, result.partial) == (value, True)


def test_cancellation_passes_through_except_exception_and_runs_clean_up(engine):
    def stubborn():
        try:
            os.write(1, b"ready\n")
            time.sleep(900)
        except Exception:
            return "swallowed"
        finally:
            print("cleaned")

    with brood.session(grace=60) as s:
        worker = s.spawn(brood.call(stubborn))
        worker.wait_for("ready")
        worker.cancel(keep=True)
        result = worker.capture(check=False)

    assert (result.outcome.error.reason, result.stdout) == ("cancelled", b"ready\ncleaned\n")


def test_a_bodys_children_neither_reply_nor_inherit_the_reply_channel(sync):
    def forks():
        if not (child := os.fork()):
            return "child"
        os.waitpid(child, 0)
        return subprocess.run("test -e /dev/fd/3", shell=True, close_fds=False).returncode

    assert sync.run(brood.call(forks)) == 1


def test_what_a_body_spawns_through_current_are_its_children(sync):
    def parent():
        with brood.current().gather():
            brood.current().spawn("echo gathered")
        child = brood.current().spawn("echo left for the join")
        with brood.session() as fresh:
            outsider = fresh.spawn("true").row()
        return [msgspec.to_builtins(row.owner) for row in (child.row(), outsider)], outsider.session

    async def async_parent():
        return await (await brood.aio.current().spawn(brood.call(abs, -4)))

    result = sync.capture(brood.call(parent))

    owners, session = result.value
    assert owners == [{"kind": "worker", "id": result.id}, {"kind": "session"}]
    assert session != sync.name
    assert result.stdout == b"gathered\nleft for the join\n"
    result = sync.capture(brood.call(async_parent), env={"PYTHONWARNINGS": "error"})
    assert (result.value, result.stderr) == (4, b"")


def test_a_grandchilds_failure_names_it_and_ends_its_siblings(sync):
    def broken():
        raise KeyError("deep")

    def parent():
        brood.current().spawn(brood.call(broken))
        brood.current().spawn(FOREVER)

    failed = failure(sync, parent)

    assert failed.error.worker != failed.result.id
    assert f"because worker {failed.error.worker} (" in str(failed)
    assert "broken" in failed.error.command
    assert 'raise KeyError("deep")' in str(failed)
    assert named("sleep") == []
