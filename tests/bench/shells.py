"""What a shell's state costs, and what a terminal's screen does."""

import sys

from msgspec import json

from contenders import PEERS, SweRex
from contenders.base import running
from contenders.engine import Brood
from contenders.rpc import post
from processes import TRUE, command
from results import Target
from timing import expect, medians, timed

_CHECK = 'test -n "$VIRTUAL_ENV"'
# The state is saved only after a command that could have changed it.
_COMMANDS = {"a program": TRUE[0], "`cd` and a program": f"cd . && {TRUE[0]}"}


async def _activate(engine):
    """Gives the command that did it."""
    folder = engine.folder / "venv"
    await command(sys.executable, "-m", "venv", "--without-pip", folder, env=engine.env)
    await engine.call("run", body=(activate := f"source {folder}/bin/activate"), shell="main")
    await engine.call("run", body=_CHECK, shell="main")
    return activate


async def _in_session(peer, text):
    action = {"action_type": "bash", "command": text}
    expect((await post(peer.http, "/run_in_session", json.encode(action)))["exit_code"], 0)


async def shell_command(scale):
    """A command in a shell with an active virtual environment, against a fresh one and SWE-ReX."""
    rows = []
    async with running(Brood, *(peer for peer in PEERS if peer is SweRex)) as [engine, *peers]:
        activate = await _activate(engine)
        for peer in peers:
            await post(peer.http, "/create_session", json.encode({"session_type": "bash"}))
            await _in_session(peer, activate)
            await _in_session(peer, _CHECK)
        for name, text in _COMMANDS.items():
            trials = {
                "shell": timed(engine.call, "run", body=text, shell="main"),
                "fresh": timed(engine.call, "run", body=text),
                **{peer.name: timed(_in_session, peer, text) for peer in peers},
            }
            times = await medians(trials, scale(40), 10, {SweRex.name: 3})
            ours = f"In a shell with a virtual environment, {name}", "ms", times["shell"]
            rows.append(Target(*ours, "a fresh command", times["fresh"], 1.5))
            if peers:
                rows.append(
                    Target(*ours, "SWE-ReX `run_in_session`", times[SweRex.name], 20, faster=True)
                )
    return rows


async def shell_growth(scale):
    """The size of a shell's state after 1,000 commands that use it and change nothing."""
    count, body = scale(1000), "cd . && f && [[ $RANDOM =~ [0-9] ]] && x=1"
    async with running(Brood) as [engine]:
        await _activate(engine)
        await engine.call("run", body="f() { cat <<E\n$(echo a)\nE\n}", shell="main")
        sizes = []
        for _ in range(count + 1):
            await engine.call("run", body=body, shell="main")
            sizes.append((await engine.call("shells"))[0]["size"])
    work = f"A shell's state after {count:,} commands"
    return [Target(work, "KiB", sizes[-1], "after one", sizes[0], 1.0)]
