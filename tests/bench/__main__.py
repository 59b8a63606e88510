"""Brood's benchmark: medians and ratios from one run, as Markdown, with the installed peers.

    pip install -e '.[bench]'
    tests/bench/install_peers.sh ~/peers
    PEERS_ROOT=~/peers python tests/bench
    BASELINE=~/venv-of-a-release python tests/bench baseline

The status is 1 if a measurement broke. A missed target is a result, and not a failure.
"""

import argparse
import asyncio
import resource
import signal
import sys
import traceback
from pathlib import Path
from time import perf_counter as now

import uvloop
from msgspec import json

sys.path.append(str(Path(__file__).parents[1] / "support"))  # for the tests' rig

import against_baseline
import against_floors as floors
import against_peers as peers
import large
import mcp_server
import queues
import shells
import stalls
import views
from chart import svg
from contenders import PEERS
from history import history
from keeper_memory import keeper_memory
from methods import large_calls, methods
from processes import adopt_orphans, describe_machine
from python_bodies import python_bodies, python_par
from results import Results
from tables import markdown
from typescript import typescript

# fmt: off
GROUPS = {
    "headline": (peers.round_trip, peers.throughput, peers.notice, peers.output, peers.sleepers,
                 peers.cli, keeper_memory, floors.python_api, python_bodies, history),
    "floors": (floors.subprocess_run, floors.keystroke, floors.clean),
    "wide": (methods, large_calls, large.par, large.sessions, large.subscribers, large.stalled,
             large.depth, large.lines, large.flood, large.cold_start, python_par),
    "queues": (queues.queueing, queues.long_queue, queues.pool_drain, queues.history_page),
    "shells": (shells.shell_command, shells.shell_growth),
    "node": (typescript,),
    "stalls": stalls.MEASUREMENTS,
    "mcp": (mcp_server.mcp_start, mcp_server.mcp_call),
    "views": (views.top, views.web),
    "baseline": against_baseline.MEASUREMENTS,
}
# fmt: on
MEASUREMENTS = {each.__name__: each for group in GROUPS.values() for each in group}

_QUICK = 20
_PATIENCE = 900


def parse():
    listing = "\n".join(
        f"{name}:\n" + "".join(f"  {each.__name__:16}{each.__doc__}\n" for each in group)
        for name, group in GROUPS.items()
    )
    parser = argparse.ArgumentParser(
        prog="python tests/bench",
        description=__doc__,
        epilog=listing,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="a measurement or a group (default: all)")
    add("--quick", action="store_true", help=f"at 1/{_QUICK} of the size, to see that it works")
    add("--json", type=Path, metavar="FILE", help="also save the results")
    add("--chart", type=Path, metavar="FILE", help="also draw the comparisons, as SVG")
    add("--load", type=Path, metavar="FILE", help="measure nothing, and use saved results")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in GROUPS | MEASUREMENTS]:
        parser.error(f"no measurement is called {unknown[0]!r}; --help lists them")
    if "baseline" in args.names and not GROUPS["baseline"]:
        parser.error("set BASELINE to the venv of the installation to compare with")
    for path in (args.json, args.chart):
        if path and not path.parent.is_dir():
            parser.error(f"there is no folder {path.parent} to write {path.name} in")
    return args


async def measure(names, quick):
    def scale(count):
        return max(count // _QUICK, 1) if quick else count

    results = Results(describe_machine(), [peer.name for peer in PEERS], quick)
    chosen = (
        each for name in names or GROUPS for each in GROUPS.get(name, [MEASUREMENTS.get(name)])
    )
    for measurement in dict.fromkeys(chosen):
        began = now()
        try:
            async with asyncio.timeout(_PATIENCE):
                results.rows += await measurement(scale)
        except Exception as error:  # the other measurements are still worth having
            traceback.print_exc()
            results.failures[measurement.__name__] = repr(error)
        print(f"{measurement.__name__}: {now() - began:.0f} s", file=sys.stderr)
    return results


def main():
    args = parse()
    if args.load:
        results = json.decode(args.load.read_bytes(), type=Results)
    else:
        adopt_orphans()
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cleans up
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # the peers do not raise theirs
        results = uvloop.run(measure(args.names, args.quick))
    print(markdown(results))
    if args.json:
        args.json.write_bytes(json.format(json.encode(results)))
    if args.chart:
        args.chart.write_text(svg(results))
    return 1 if results.failures else 0


if __name__ == "__main__":
    sys.exit(main())
