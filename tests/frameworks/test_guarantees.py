"""What every adapter adds, as the model of each framework's real agent loop sees it."""

import asyncio
import functools
import os
import re

import pytest

import brood
from brood.integrations.anthropic import AsyncBroodBashTool
from brood.integrations.deepagents import BroodBackend
from brood.integrations.openai_agents import BroodExecutor
from brood.integrations.pydantic_ai import BroodWorkspace
from rig import FOREVER, PATIENCE, sleepers, until, until_sleeping
from scripted_agents import AGENTS, harness

pytestmark = pytest.mark.anyio

ADAPTERS = {
    "pydantic-ai": BroodWorkspace,
    "openai-agents": BroodExecutor,
    "anthropic": AsyncBroodBashTool,
    "deepagents": BroodBackend,
}
HIDING = f"setsid {FOREVER} >/dev/null 2>&1 &"


@pytest.fixture(params=ADAPTERS)
def framework(request):
    return request.param


@pytest.fixture
def make(framework, local, tmp_path):
    return lambda address=local, **options: ADAPTERS[framework](tmp_path, **address, **options)


@pytest.fixture
def run(framework):
    return AGENTS[framework]


async def test_an_agent_does_a_task(make, run, address, tmp_path):
    async with make(address, env={"WORD": "café"}) as adapter:
        told = await run(adapter, ['echo "$WORD" > note', "cat note; cat missing"])

    assert (tmp_path / "note").read_text() == "café\n"
    assert "café" in told[1] and "missing: No such file" in told[1]


async def test_a_timeout_ends_the_whole_tree_and_shows_the_output_so_far(framework, make, run):
    if framework == "pydantic-ai":  # there, the tool gives the timeout
        adapter, run = make(), functools.partial(run, timeout=1)
    else:
        adapter = make(timeout=1)
    async with adapter:
        [told] = await run(adapter, [f"{HIDING} echo so far; {FOREVER}"])

        assert not sleepers()
    assert "so far" in told and "timed out" in told


async def test_cancelling_a_run_ends_the_whole_tree(make, run, address):
    async with make(address) as adapter:
        task = asyncio.create_task(run(adapter, [f"{HIDING} {FOREVER}"]))
        await asyncio.to_thread(until_sleeping, 2)

        task.cancel()

        await asyncio.wait([task])
        await asyncio.to_thread(until_sleeping, 0)


async def test_a_background_process_holds_up_nothing_and_ends_with_its_own_adapter(make, run):
    async with make() as adapter:
        [told] = await run(adapter, [f"{FOREVER} & echo started"])
        until_sleeping()
        async with make() as other:
            await run(other, ["true"])

        assert "started" in told and len(sleepers()) == 1
    assert not sleepers()


async def test_long_output_is_bounded_and_the_model_is_told(framework, make, run):
    async with make(max_output=2000) as adapter:
        [told] = await run(adapter, ["seq 100000"])
        if framework == "pydantic-ai":
            assert "wrote more than 2000 bytes" in told
            return
        [way_out] = re.findall("`(brood logs .*)`", told)
        [count] = await run(adapter, [f"{way_out} | wc -l"])

    assert len(told) < 2200 and told.startswith("1\n2\n") and "99999\n100000" in told
    assert count.startswith("100000")


async def test_commands_get_no_api_key_and_only_what_the_frameworks_own_shell_passes_on(
    framework, make, run, remote, monkeypatch
):
    for name in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "PLAIN"):
        monkeypatch.setenv(name, f"<{name}>")

    async def seen(adapter):
        async with adapter:
            return re.findall(r"<(\w+)>", *await run(adapter, ["env"]))

    assert await seen(make()) == (["PLAIN"] if framework in ("anthropic", "openai-agents") else [])
    assert await seen(make(inherit_env=True)) == ["PLAIN"]
    assert await seen(make(inherit_env=False)) == []
    assert await seen(make(remote, inherit_env=True)) == []


async def test_the_model_is_told_who_cancelled_its_command(make, run, served):
    async with make() as adapter:
        task = asyncio.create_task(run(adapter, [FOREVER]))
        await asyncio.to_thread(until_sleeping)
        [row] = served.call("workers", session=adapter.session)

        served.call("cancel", id=row["id"], by="the operator")

        assert row["title"] == FOREVER and "cancelled by the operator" in (await task)[0]


async def test_a_missing_directory_is_named_and_nothing_runs(framework, run, local, tmp_path):
    async with ADAPTERS[framework](tmp_path / "gone", **local) as adapter:
        told = await run(adapter, [f"touch {tmp_path}/ran"] * 2)

    assert [f"{tmp_path}/gone" in text for text in told] == [True, True] and not os.listdir(
        tmp_path
    )


def test_work_ends_with_a_harness_that_is_killed(make, run, local):
    async def main():
        adapter = make()
        async with brood.aio.session(adapter.session, **local):  # as a UI would
            await run(adapter, [f"{HIDING} {FOREVER}"])

    with harness(lambda: asyncio.run(main())):
        until_sleeping(2)

    until_sleeping(0)


@pytest.mark.parametrize("framework", ["pydantic-ai", "openai-agents", "deepagents"])
def test_a_resumed_run_gets_the_result_and_does_not_repeat_the_command(
    make, run, address, tmp_path, gate, monkeypatch
):
    command = f"echo >> runs; {gate.wait}; echo the result"

    async def main():
        async with make(address, session=tmp_path.name) as adapter:
            return await run(adapter, [command], tmp_path / "state")

    with harness(lambda: asyncio.run(main())):
        until((tmp_path / "runs").exists)
    gate.open()
    monkeypatch.setenv("PATH", "/another/path", prepend=os.pathsep)

    [told] = asyncio.run(asyncio.wait_for(main(), PATIENCE))

    assert "the result" in told and (tmp_path / "runs").read_text() == "\n"


@pytest.mark.parametrize("framework", ["pydantic-ai", "openai-agents"])
async def test_a_run_that_was_cancelled_resumes_with_the_output_so_far(make, run, tmp_path):
    async with make(session=tmp_path.name) as adapter:
        script = [f"seq 100000; echo why >&2; {FOREVER}"], tmp_path / "state"
        task = asyncio.create_task(run(adapter, *script))
        await asyncio.to_thread(until_sleeping)
        task.cancel()
        await asyncio.wait([task])

        [told] = await run(adapter, *script)

    assert re.fullmatch(r"(?s)1\n2\n.*\n100000\nwhy\nbrood: .* was cancelled\n", told)


async def test_the_same_command_in_a_later_call_runs_again(make, run, tmp_path):
    async with make(session=tmp_path.name) as adapter:
        told = await run(adapter, ["echo >> runs; wc -l < runs"] * 2)

    assert [text[0] for text in told] == ["1", "2"]


@pytest.mark.parametrize(
    ("options", "error"),
    [({"sesion": "x"}, TypeError), ({"max_output": 0}, ValueError), ({"env": {"N": 1}}, TypeError)],
)
def test_a_wrong_option_is_refused_at_once(make, options, error):
    with pytest.raises(error, match=next(iter(options))):
        make(**options)
