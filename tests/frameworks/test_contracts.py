"""What is particular to each framework, beyond the conformance suites."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor

import agents
import anyio
import pydantic_ai
import pytest
from agents.testing import ScriptedModel, assistant_message
from anthropic.lib.tools import ToolError
from anthropic.lib.tools.agent_toolset import AgentToolContext, beta_bash_tool
from pydantic_ai.capabilities import LocalWorkspace
from pydantic_ai.workspaces import LocalWorkspaceBackend, WorkspaceOutputLimitError

from brood.integrations.anthropic import AsyncBroodBashTool, BroodBashTool
from brood.integrations.deepagents import BroodBackend
from brood.integrations.openai_agents import BroodExecutor
from brood.integrations.pydantic_ai import BroodWorkspace
from rig import FOREVER, sleepers, until_sleeping
from scripted_agents import anthropic_client, pydantic_ai_model, shell_call, tool_results

pytestmark = pytest.mark.anyio


class TestPydanticAI:
    @pytest.fixture
    async def workspace(self, local, tmp_path):
        async with BroodWorkspace(tmp_path, **local) as workspace:
            yield workspace

    @pytest.mark.parametrize(
        "command",
        [
            "kill -9 $$",
            "exit 124",
            r"printf 'a\r\n\033[1mb\0'; echo $0 >&2",
            "yes é漢 | head -c 3000001; yes | head -c 200000 >&2",
            "",
        ],
    )
    async def test_a_result_is_that_of_its_own_backend(self, workspace, tmp_path, command):
        theirs = await LocalWorkspaceBackend(tmp_path).run(command, shell=True)

        assert await workspace.run(command, shell=True) == theirs

    async def test_a_command_that_writes_without_end_is_stopped(self, workspace):
        with pytest.raises(WorkspaceOutputLimitError) as caught:
            await workspace.run(f"yes | head -c 11M; {FOREVER}", shell=True)

        assert caught.value.stdout == "y\n" * 32768 and not sleepers()

    async def test_leaving_a_cancelled_scope_waits_for_the_command_to_end(self, workspace):
        async with anyio.create_task_group() as group:
            group.start_soon(workspace.run, FOREVER.split())
            await asyncio.to_thread(until_sleeping)
            group.cancel_scope.cancel()

        assert not sleepers()

    async def test_a_history_leads_back_to_its_workspace_and_to_no_other(self, local, tmp_path):
        async def converse(capability, history=None):
            model = pydantic_ai_model([("where", {}), "done"])
            agent = pydantic_ai.Agent(model, capabilities=[capability])

            @agent.tool
            async def where(ctx: pydantic_ai.RunContext) -> str:
                return await ctx.workspace.working_dir()

            return await agent.run("go", message_history=history)

        first = await converse(BroodWorkspace(tmp_path, **local))
        second = await converse(BroodWorkspace(tmp_path, **local), first.all_messages())

        assert second.workspace.ref == first.workspace.ref is not None
        for other in (BroodWorkspace("/", **local), LocalWorkspace("/")):
            with pytest.raises(pydantic_ai.UserError):
                await converse(other, first.all_messages())

    async def test_its_authority_is_that_of_its_files(self, workspace):
        workspace.authority = "user"
        agent = pydantic_ai.Agent(pydantic_ai_model(["done"]), capabilities=[workspace])

        assert (await agent.run("go")).workspace.authority == "user"


class TestOpenAIAgents:
    @pytest.fixture
    def told(self, local, tmp_path):
        async def told(*commands, **limits):
            script = [[shell_call("1", *commands, **limits)], [assistant_message("done")]]
            async with BroodExecutor(tmp_path, **local) as executor:
                tools, model = [agents.ShellTool(executor=executor)], ScriptedModel(script)
                await agents.Runner.run(agents.Agent("agent", model=model, tools=tools), "go")
            return model.last_call.input[-1]["output"]

        return told

    async def test_commands_run_in_turn_past_a_failure_and_up_to_a_timeout(self, told, tmp_path):
        output = await told("echo no >&2; exit 3", f"echo up; {FOREVER}", "> ran", timeout_ms=1000)

        assert output == [
            {"stdout": "", "stderr": "no\n", "outcome": {"type": "exit", "exit_code": 3}},
            {"stdout": "up\n", "stderr": "", "outcome": {"type": "timeout"}},
        ]
        assert not os.listdir(tmp_path)

    async def test_a_command_that_is_refused_hides_no_earlier_result(self, told):
        first, second = await told("echo ran", "echo \0", "echo never")

        assert first["stdout"] == "ran\n" and "NUL" in second["stderr"]
        assert second["outcome"] == {"type": "exit", "exit_code": 125}

    async def test_max_output_length_leaves_room_for_the_last_error(self, told):
        long, failed = await told("seq 100000", "seq 9000; echo why >&2", max_output_length=1000)

        assert len(long["stdout"] + failed["stdout"] + failed["stderr"]) in range(990, 1001)
        assert long["stdout"].endswith("100000\n") and failed["stderr"] == "why\n"


class TestAnthropic:
    @pytest.fixture
    def tool(self, address, tmp_path):
        (tmp_path / "sub").mkdir()
        with BroodBashTool(tmp_path, **address, timeout=2, env={"A": "first"}) as tool:
            yield tool

    @staticmethod
    def told(tool, command):
        return tool.call({"command": command})

    async def test_its_answers_are_those_of_the_sdks_own_tool(self, local, tmp_path):
        commands = [
            *("echo out; echo err >&2", "echo out; echo err >&2; false", "false", "true", "cat"),
            *(r"printf '\033[31mred\033[0m\n\n'", "mkdir -p d; cd d; x=1; f() { echo f$x; }"),
            *("f; pwd; echo $TERM", "cat <<'E'\n$x 'é'\nE"),
        ]
        inputs = [{"command": c} for c in commands] + [{}, {"restart": True}, {"command": "pwd"}]

        async def answers(tool):
            for given in inputs:
                try:
                    yield await tool.call(given)
                except ToolError as error:
                    yield ("error", error.content)

        own = beta_bash_tool(AgentToolContext(workdir=tmp_path))
        async with AsyncBroodBashTool(tmp_path, **local) as tool:
            ours = [answer async for answer in answers(tool)]
        try:
            assert ours == [answer async for answer in answers(own)]
        finally:
            await own.call({"restart": True})  # which ends its bash

    def test_the_blocking_runner_declares_the_tool_and_marks_a_failure(self, tool):
        requests, script = [], [("bash", {"command": "echo no; false"}), "done"]
        with anthropic_client(script, requests, blocking=True) as client:
            client.beta.messages.tool_runner(
                model="m", max_tokens=9, tools=[tool], messages=[{"role": "user", "content": "go"}]
            ).until_done()

        [result] = tool_results(requests)
        assert requests[0]["tools"] == [{"type": "bash_20250124", "name": "bash"}]
        assert (result["content"], result["is_error"]) == ("no", True)

    def test_directory_and_variables_outlast_a_timeout_and_an_exit(self, tool, tmp_path):
        self.told(tool, "cd sub; A=second")
        with pytest.raises(ToolError, match="timed out after 2s"):
            self.told(tool, f"cd /; {FOREVER}")
        self.told(tool, "exit")

        assert self.told(tool, "echo $A $PWD") == f"second {tmp_path}/sub"

    def test_a_restart_forgets_the_state_and_ends_background_jobs(self, tool, tmp_path):
        self.told(tool, f"cd sub; A=second; {FOREVER} &")
        until_sleeping()

        assert tool.call({"restart": True, "command": "echo $A $PWD"}) == f"first {tmp_path}"
        assert not sleepers()

    def test_a_command_meant_for_a_lost_shell_is_not_run_elsewhere(self, tool, served, tmp_path):
        self.told(tool, "cd sub")
        served.call("session.close", session=tool.session)

        with pytest.raises(ToolError, match="did not run"):
            self.told(tool, "touch ran")
        assert self.told(tool, "echo $A $PWD; ls") == f"first {tmp_path}\nsub"

    def test_a_named_session_keeps_the_shell_for_the_next_harness(self, address, tmp_path):
        for expected in ("x", "xx"):
            with BroodBashTool(tmp_path, **address, session=tmp_path.name) as tool:
                assert self.told(tool, "A+=x; echo $A") == expected

    def test_tools_that_are_never_closed_leave_no_shells_to_pile_up(self, local, served):
        with BroodBashTool(**local) as kept:
            self.told(kept, "A=kept")
            for _ in range(5):
                self.told(BroodBashTool(**local), "true")

            assert len(served.call("shells", session=kept.session)) == 2
            assert self.told(kept, "echo $A") == "kept"

    def test_calls_from_several_threads_take_turns(self, tool):
        with ThreadPoolExecutor(4) as threads:
            counts = threads.map(lambda _: self.told(tool, "echo $((++n))"), range(8))

        assert sorted(counts) == list("12345678")


class TestDeepagents:
    @pytest.fixture
    def backend(self, local, tmp_path):
        with BroodBackend(tmp_path, **local, max_output=1000, timeout=60) as backend:
            yield backend

    def test_the_bound_on_output_cuts_no_file_tools_answer(self, backend, tmp_path):
        for n in range(100):
            (tmp_path / f"file-{n}").write_text("é found\n" * 50)

        assert backend.execute("cat *").truncated
        assert len(backend.ls(str(tmp_path)).entries) == 100
        assert len(backend.glob("file-*", str(tmp_path)).matches) == 100
        assert len(backend.grep("found", str(tmp_path)).matches) == 5000
        assert backend.execute("cat * > all").output == ""
        assert backend.read(f"{tmp_path}/all").file_data["content"].count("é") == 2000

    def test_a_file_tool_with_too_long_an_answer_fails(self, backend, tmp_path):
        (tmp_path / "file").write_text(("found" * 200 + "\n") * 20_000)

        assert "over 16 MiB" in backend.grep("found", str(tmp_path)).error

    def test_one_bad_path_spoils_no_other_upload(self, backend, tmp_path):
        (tmp_path / "locked").mkdir(0o500)
        (tmp_path / "file").touch()
        os.mkfifo(tmp_path / "fifo")
        odd = "new dir/-$(touch x) 'é\n"
        errors = {"locked/a/b": "permission_denied", "locked": "is_directory", odd: None}
        errors |= dict.fromkeys(["file/below", "fifo", "a\0"], "invalid_path")
        content = os.urandom(1 << 20)

        responses = backend.upload_files([(f"{tmp_path}/{name}", content) for name in errors])

        assert [response.error for response in responses] == list(errors.values())
        assert (tmp_path / odd).read_bytes() == content
        assert backend.download_files([f"{tmp_path}/fifo"])[0].error == "invalid_path"

    def test_timeouts_are_as_the_protocol_says(self, backend):
        assert backend.execute(FOREVER, timeout=1).exit_code == 124
        assert backend.execute("echo no limit", timeout=0).output == "no limit\n"
        with pytest.raises(ValueError, match="timeout"):
            backend.execute("true", timeout=-1)
