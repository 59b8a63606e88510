"""Each adapter beside its framework's own local shell: the table in docs/frameworks.md.

pip install -e '.[test-frameworks]'
python tests/bench/frameworks.py [FRAMEWORK...]
"""

import asyncio
import contextlib
import functools
import multiprocessing
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path

import psutil

sys.path.append(str(Path(__file__).parents[1] / "support"))  # for the tests' rig

import agents
from agents.sandbox import Manifest
from agents.sandbox.errors import ExecTimeoutError
from agents.sandbox.sandboxes.unix_local import UnixLocalSandboxClient
from agents.tool import ShellActionRequest, ShellCallData
from anthropic.lib.tools import ToolError
from anthropic.lib.tools.agent_toolset import AgentToolContext, beta_bash_tool
from deepagents.backends import LocalShellBackend
from pydantic_ai.capabilities import LocalWorkspace
from pydantic_ai.workspaces import LocalWorkspaceBackend, WorkspaceError
from rig import FOREVER, PATIENCE, Engine, Gate, sleepers, until, until_sleeping
from scripted_agents import AGENTS, harness

from brood.integrations.anthropic import AsyncBroodBashTool
from brood.integrations.deepagents import BroodBackend
from brood.integrations.openai_agents import BroodExecutor
from brood.integrations.pydantic_ai import BroodWorkspace
from processes import MIB, adopt_orphans, describe_machine, leaving_nothing, resident, scratch
from timing import expect, medians, timed

TREE = f"{FOREVER} & setsid {FOREVER} >/dev/null 2>&1 & {FOREVER}"
FLOOD = "yes 0123456789abcde | head -c 256M"

# Each of these gives what to hand to the agent, and a function that runs one command through it.
# `brood` is the adapter's options, or None for the framework's own shell.


async def pydantic_ai(folder, timeout, brood):
    backend = BroodWorkspace(folder, **brood) if brood else LocalWorkspaceBackend(folder)

    async def run(command):
        with contextlib.suppress(WorkspaceError):
            return (await backend.run(command, shell=True, timeout=timeout)).stdout

    return backend if brood else LocalWorkspace(folder), run


async def openai_agents(folder, timeout, brood):
    """The SDK has no executor of its own, so this one uses its local sandbox, with bash as ours."""
    if brood:
        executor = BroodExecutor(folder, timeout=timeout, **brood)
    else:
        sandbox = await UnixLocalSandboxClient().create(manifest=Manifest(root=str(folder)))
        await sandbox.start()

        async def executor(request):
            [command] = request.data.action.commands
            try:
                done = await sandbox.exec(command, timeout=timeout, shell=["bash", "-c"])
            except ExecTimeoutError:
                return agents.ShellResult([agents.ShellCommandOutput()])
            return agents.ShellResult([agents.ShellCommandOutput(done.stdout.decode())])

    async def run(command):
        call = ShellCallData(str(time.time_ns()), ShellActionRequest([command]))
        return (await executor(agents.ShellCommandRequest(None, call))).output[0].stdout

    return executor, run


async def anthropic(folder, timeout, brood):
    if brood:
        tool, more = AsyncBroodBashTool(folder, timeout=timeout, **brood), {}
    else:
        tool = beta_bash_tool(AgentToolContext(workdir=folder))
        more = {"timeout_ms": timeout * 1000}

    async def run(command):
        with contextlib.suppress(ToolError):
            return await tool.call({"command": command, **more})

    return tool, run


async def deepagents(folder, timeout, brood, blocking=False):
    make = functools.partial(BroodBackend, **brood) if brood else LocalShellBackend
    backend = make(folder, timeout=timeout)

    async def run(command):
        return (backend.execute(command) if blocking else await backend.aexecute(command)).output

    return backend, run


SHELLS = {
    "pydantic-ai": pydantic_ai,
    "openai-agents": openai_agents,
    "anthropic": anthropic,
    "deepagents": deepagents,
}


@contextlib.contextmanager
def running(main):
    """Runs the coroutine function `main` in a new process, and yields a way to get its value."""
    ours, theirs = multiprocessing.Pipe()

    async def report():
        theirs.send(await main())
        await asyncio.sleep(PATIENCE)  # so that nothing is cleaned up by its exit

    def value():
        expect(ours.poll(3 * PATIENCE), True)
        return ours.recv()

    with harness(lambda: asyncio.run(report())):
        theirs.close()
        yield value


def survivors():
    time.sleep(1)
    found = sleepers()
    for process in found:
        process.kill()
    until_sleeping(0)
    return f"{len(found)} of 3"


async def run_once(shell, command, timeout):
    _, run = await shell(timeout)
    await run(command)


def after_timeout(shell):
    with running(lambda: run_once(shell, TREE, 2)) as value:
        until_sleeping(3)
        value()
        return survivors()


def after_kill(shell):
    with running(lambda: run_once(shell, TREE, 60)):
        until_sleeping(3)
    return survivors()


def memory(shell, engine):
    """The growth in peak memory of the harness and, where it is used, the engine and keepers."""

    async def main():
        _, run = await shell(100)
        await run("true")
        processes = [psutil.Process()]
        if engine:
            processes += [parent := psutil.Process(engine.process.pid), *parent.children(True)]
        for process in processes:
            Path(f"/proc/{process.pid}/clear_refs").write_text("5")  # resets the peak
        before = {process: resident(process.pid) for process in processes}
        await run(FLOOD)
        return sum(resident(p.pid, "VmHWM") - size for p, size in before.items() if p.is_running())

    with running(main) as value:
        return f"{value() / MIB:.0f} MiB"


def resumed(shell, name, folder):
    gate, runs = Gate(folder / "gate"), folder / "runs"

    async def main():
        tool, _ = await shell(60)
        command = f"echo >> runs; {gate.wait}; echo the result"
        return await AGENTS[name](tool, [command], folder / "state")

    with running(main):
        until(runs.exists)
    gate.open()
    with running(main) as value:
        expect("the result" in value()[0], True)
    return ("once", "twice")[len(runs.read_text()) - 1]


def times(shell, folder, brood):
    async def main():
        async def echo(run):
            expect((await run("echo hello")).strip(), "hello")

        runs = {"own": await shell(folder, 60, None), "Brood": await shell(folder, 60, brood)}
        return await medians({who: timed(echo, run) for who, (_, run) in runs.items()}, 30, 10)

    with running(main) as value:
        seconds = value()
    ratio = seconds["Brood"] / seconds["own"]
    return {
        "own": f"{seconds['own'] * 1000:.2f} ms",
        "Brood": f"{seconds['Brood'] * 1000:.2f} ms ({ratio:.1f}x)",
    }


def rows(name, engine):
    shell, brood = SHELLS[name], {"home": engine.home}
    with scratch() as folder:
        time_of = times(shell, folder, brood)
        if name == "deepagents":
            blocking = times(functools.partial(shell, blocking=True), folder, brood)
            time_of = {who: f"{time_of[who]}; blocking {blocking[who]}" for who in time_of}
    for who, options in {"own": None, "Brood": brood}.items():
        with scratch() as folder:
            plain = functools.partial(shell, folder, brood=options)
            named = functools.partial(shell, folder, brood=options and {**brood, "session": name})
            title = f"{name} {version(name + '-slim' * (name == 'pydantic-ai'))}"
            yield (
                *(title if who == "own" else "", who, after_timeout(plain), after_kill(plain)),
                *(memory(plain, options and engine), resumed(named, name, folder), time_of[who]),
            )


def main():
    if not SHELLS.keys() >= set(sys.argv[1:]):
        sys.exit(f"{__doc__}\nThe frameworks are {', '.join(SHELLS)}.")
    adopt_orphans()
    print(describe_machine(), end="\n\n")
    print(
        "| Framework | Shell | Left after a timeout | Left after `kill -9` "
        "| Memory for 256 MiB | Killed and resumed, it runs | Time for a command |"
    )
    print("|---" * 7 + "|")
    with scratch() as folder, leaving_nothing():
        engine = Engine(folder / "home").start(stderr=subprocess.DEVNULL)
        for name in sys.argv[1:] or SHELLS:
            for row in rows(name, engine):
                print(f"| {' | '.join(row)} |", flush=True)
        engine.stop()
        engine.close()


if __name__ == "__main__":
    main()
