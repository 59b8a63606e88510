"""A keeper's memory against that of conmon, which keeps a container's processes and is in C."""

import asyncio

from rig import named

from contenders.base import installed, running
from contenders.engine import Brood
from processes import SLEEP, command, leaving_nothing, proportional, scratch
from results import Target
from timing import expect, fan_out

_CONMON = installed("debian/usr/bin/conmon", on_path="conmon")
# In place of a container runtime: it starts the sleeper, and writes its pid where conmon says.
_RUNTIME = f"""#!/bin/sh
until [ "$1" = --pid-file ]; do shift; done
{" ".join(SLEEP)} &
printf %s $! >"$2"
"""


async def _weight(name, count):
    """The mean PSS of the processes with this name, once there are `count` sleepers."""
    while len(named("sleep")) < count:
        await asyncio.sleep(0.05)
    await asyncio.sleep(0.2)
    expect(len(keepers := named(name)) >= count, True)
    return proportional(keepers) / len(keepers)


async def _conmon(count):
    with scratch() as folder, leaving_nothing():
        (runtime := folder / "runtime").write_text(_RUNTIME)
        runtime.chmod(0o700)
        for number in range(count):
            (bundle := folder / str(number)).mkdir()
            name = f"sleeper-{number}"
            await command(
                *(_CONMON, "--cid", name, "--cuuid", name, "--name", name, "--runtime", runtime),
                *("--bundle", bundle, "--container-pidfile", bundle / "pid"),
                *("--log-path", bundle / "log", "--socket-dir-path", folder),
            )
        return await _weight("conmon", count)


async def keeper_memory(scale):
    """The memory of each of 1,000 keepers, against conmon's."""
    if not _CONMON:
        return []
    count = scale(1000)
    async with running(Brood) as [engine]:
        await engine.prepare(SLEEP, count)
        await fan_out(lambda: engine.spawn(SLEEP), count)
        ours = await _weight("brood-keeper", count)
    return [Target("A keeper, as PSS", "KiB", ours, "conmon", await _conmon(count), None, 1)]
