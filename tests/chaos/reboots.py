"""Queued chains with retries across power cuts, and blocked clients across a fresh state folder."""

import contextlib
import shutil
import subprocess
import time

from cli_rig import finish, running
from faults import cut_the_power, gist, result_of
from rig import PATIENCE, descendants, until
from work import Maker, check_ledger


def reboots(engine, folder, options):
    """Only what ran at a power cut is lost, with the rest of its chain. All else runs, once."""
    maker, cuts, chains = Maker("r", folder, options.seed), options.kills // 50 + 2, []
    engine.start(stderr=subprocess.DEVNULL).call("pool.set", pool="queue", jobs=0)
    for _ in range(cuts * 8):
        chains.append(chain := [])
        for _ in range(3):
            work = maker.flaky(maker.random.choice([0, 0, 1, 2]))
            after = [worker for worker, _ in chain[-1:]]
            worker = engine.spawn(f"sleep 0.04; {work.body}", pool="queue", after=after, retries=2)
            chain.append((worker, work))
    engine.call("pool.set", pool="queue", jobs=2)
    for cut in range(1, cuts + 1):
        until(lambda left=(cuts - cut) * 24 + 12: engine.call("pools")[0]["queued"] <= left)
        time.sleep(maker.random.uniform(0, 0.02))
        cut_the_power(engine)
        engine.start(stderr=subprocess.DEVNULL)

    lost = 0
    for chain in chains:
        is_broken = False
        for worker, work in chain:
            result, name = result_of(engine, worker), work.stdout.split(".")[0]
            ending = gist(result["outcome"])
            if is_broken:
                assert ending == "dependency" and not (folder / name).exists(), result
            elif ending == "panic":
                is_broken, lost = True, lost + 1
            else:
                assert (ending, result["stdout"]["data"]) == ("ok", work.stdout), result
            if is_broken:
                maker.must_run -= {f"{name}.{attempt}" for attempt in range(3)}
    assert lost <= 2 * cuts
    return {
        "power cuts": cuts,
        "commands run, each once": check_ledger(folder, [maker]),
        "commands that were running at a cut": lost,
    }


def fresh_folders(engine, folder, options):
    """A client of one state folder never gets a result from the next, where the ids begin again."""
    maker, rounds = Maker("f", folder, options.seed), options.kills // 50 + 2
    for _ in range(rounds):
        engine.start(stderr=subprocess.DEVNULL)
        with contextlib.ExitStack() as stack:
            calls = ["await", engine.spawn(maker.endless())], ["run", maker.endless()]
            clients = [stack.enter_context(running(engine.env, *call)) for call in calls]
            engine.until_waiting(4)  # `run` also follows both streams
            if maker.random.random() < 0.5:
                assert engine.cli("stop", "--force").returncode == 0
                engine.process.wait(PATIENCE)
            else:
                cut_the_power(engine, sparing=[client.pid for client in clients])
            shutil.rmtree(engine.home)
            engine.start(stderr=subprocess.DEVNULL)
            works = [maker.leaf(may_fail=False) for _ in calls]
            ids = [engine.spawn(work.body) for work in works]
            for client in clients:
                status, stdout, stderr = finish(client)
                assert status and not stdout, (status, stdout[:100], stderr)
        for worker, work in zip(ids, works, strict=True):
            assert engine.cli("await", worker).stdout.decode() == work.stdout
        engine.stop()
        until(lambda: not descendants(), "the keepers to go")
        shutil.rmtree(engine.home)
    engine.start(stderr=subprocess.DEVNULL)
    return {"state folders": 2 * rounds, "commands run, each once": check_ledger(folder, [maker])}
