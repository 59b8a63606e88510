"""The TypeScript client. Build it first, at the root of the clone: npm install && npm run build"""

import shutil
import sys
from pathlib import Path

from msgspec import json
from rig import ROOT

from contenders.base import running
from contenders.engine import Brood
from processes import command
from results import Target

NODE = shutil.which("node") or "node"
IS_BUILT = (ROOT / "node_modules/brood-client/dist").is_dir()

_FLOORS = {"http": ("raw HTTP from Node", 1.5), "child_process": ("`child_process`", None)}


async def typescript(scale):
    """`brood-client` against raw HTTP and `child_process`. It needs `npm run build`."""
    script = str(Path(__file__).with_suffix(".mjs"))
    if not IS_BUILT:
        print("typescript: the client needs `npm install && npm run build`", file=sys.stderr)
        return []
    async with running(Brood) as [engine]:
        argv = NODE, script, str(scale(100) / 100)
        _, printed = await command(*argv, env=engine.env)
    return [
        Target(f"TypeScript, {work}", "ms", times["client"], against, times[floor], must)
        for work, times in json.decode(printed).items()
        for floor, (against, must) in _FLOORS.items()
        if floor in times
    ]
