"""Run made-up work while things go wrong at random, and check every result and every process.

    python tests/chaos --kills 1000 --workers 20000 --seed 1

The seed fixes the work and the pauses. Where each accident lands is up to the scheduler.
"""

import argparse
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "support"))

from accidents import accidents
from brood_keeper.platform.linux import become_subreaper
from crashes import crashes
from reboots import fresh_folders, reboots
from rig import Engine, descendants, kill_descendants, until

PARTS = {part.__name__: part for part in (crashes, accidents, reboots, fresh_folders)}


def run(part, options):
    """Each part starts the engine, and leaves it running and idle."""
    began, folder = time.monotonic(), Path(tempfile.mkdtemp(prefix="brood-chaos-"))
    engine = Engine(folder / "home")
    try:
        figures = part(engine, folder, options)
        assert engine.call("engine.info")["live"] == 0
        engine.stop()
        until(lambda: not descendants(), "the keepers to go")
        assert "Traceback" not in engine.log()
    except BaseException:
        print(f"the journal, the log and the ledger are kept in {folder}", file=sys.stderr)
        raise
    finally:
        kill_descendants()
        engine.close()
    shutil.rmtree(folder)
    return {**figures, "seconds": round(time.monotonic() - began)}


def main():
    parser = argparse.ArgumentParser("python tests/chaos", description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--kills", type=int, default=10)
    parser.add_argument("--workers", type=int, default=300, help="at least this many")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if options.kills < 1:
        parser.error("--kills must be at least 1")
    become_subreaper()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # if ignored, clients inherit that
    for name in [options.only] if options.only else PARTS:
        for figure, value in run(PARTS[name], options).items():
            print(f"{name}: {figure}: {value}", flush=True)


main()
