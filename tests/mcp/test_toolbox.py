"""`brood.tools`, as a harness uses it."""

import asyncio
import json
import subprocess
import sys

import jsonschema

from brood.tools import Toolbox
from rig import FOREVER, PATIENCE, named


def test_the_tools_need_no_mcp_and_no_pydantic():
    code = "import sys, brood.tools; print({'mcp', 'pydantic'} & sys.modules.keys())"

    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_the_schemas_are_valid_plain_and_small():
    tools = Toolbox().tools
    listing = [{"name": t.name, "description": t.description, "schema": t.schema} for t in tools]
    text = json.dumps(listing, ensure_ascii=False, separators=(",", ":"))

    for tool in tools:
        jsonschema.Draft202012Validator.check_schema(tool.schema)
    assert "$ref" not in text and "anyOf" not in text
    assert len(text.encode()) < 6000


def test_a_notice_wakes_a_harness_once_and_only_for_what_no_call_reported(engine, gate):
    async def main():
        async with Toolbox() as toolbox, asyncio.timeout(PATIENCE):
            run, wait, *_ = toolbox.tools
            notices = toolbox.notices()
            first = asyncio.create_task(anext(notices))
            await run(title="slow", command=f"{gate.wait}; echo late; exit 3", timeout=0)
            assert not (await run(title="quick", command="true", timeout=PATIENCE)).failed

            gate.open()

            notice = await first
            assert notice.failed and "(slow) failed with status 3" in notice.text
            assert (await wait(ids=[notice.id])).text.endswith("\nlate")
            await run(title="left", command=FOREVER, timeout=0)
            second = asyncio.create_task(anext(notices, None))
        assert await second is None

    asyncio.run(main())
    assert not named("sleep")


def test_notices_until_idle_end_once_nothing_is_left_to_wait_for(engine, gate):
    async def main():
        async with Toolbox() as toolbox, asyncio.timeout(PATIENCE):
            for title in "ab":
                await toolbox.call("run", {"title": title, "command": gate.wait, "timeout": 0})
            asyncio.get_running_loop().call_soon(gate.open)
            return [notice.id async for notice in toolbox.notices(until_idle=True)]

    assert sorted(asyncio.run(main())) == [1, 2]


def test_a_run_repeated_with_its_key_after_a_crash_runs_once(engine, tmp_path):
    async def attempt():
        async with Toolbox("agent", cwd=tmp_path) as toolbox:
            job = {"title": "count", "command": "echo x >>count; cat count; cd /"}
            return await toolbox.call("run", {**job, "timeout": PATIENCE}, key="call-1")

    assert asyncio.run(attempt()) == asyncio.run(attempt())
    assert (tmp_path / "count").read_text() == "x\n"


def test_waiting_for_notices_does_not_undo_a_stop(unstarted, home, monkeypatch):
    monkeypatch.delenv("BROOD_AUTOSTART")

    async def main():
        async with Toolbox() as toolbox, asyncio.timeout(PATIENCE):
            await toolbox.call("run", {"title": "job", "command": FOREVER, "timeout": 0})
            stop = asyncio.create_task(asyncio.to_thread(unstarted.cli, "stop", "--force"))
            notices = [notice.text async for notice in toolbox.notices(until_idle=True)]
            await stop
            assert not (home / "engine.sock").exists()
            assert "was stopped" in " ".join([*notices, (await toolbox.call("workers", {})).text])

    asyncio.run(main())
