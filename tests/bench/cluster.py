"""What a job on the cluster costs, beside a plain Ray task that runs the same command.

Run it as `python tests/bench/cluster.py`. It starts two Ray nodes on loopback, and both contenders
send their jobs to the second. The added time is over `subprocess.run` of the command.
"""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "support"))

from cluster_rig import Cluster, RemoteEngine

from brood import aio
from processes import CPUS, MIB, TRUE, adopt_orphans
from timing import expect, fan_out, medians, timed

JOBS = 1000
OUTPUT = 256 * MIB
SLOT, RAYS_SLOT = {"far": 1}, {"far_too": 1}  # or each would wait for the other to let go
PAUSE = 0.3  # longer than either contender holds on to room that it has used


def run_command(argv):
    done = subprocess.run(argv, capture_output=True, check=True)
    return done.stdout, done.stderr


def after_a_pause(trial):
    async def paused():
        await asyncio.sleep(PAUSE)
        return await trial()

    return paused


def once_warm(job):
    """Ray ends its idle workers within a second, and starting them again would halve its rate."""

    async def trial():
        await fan_out(job, JOBS)
        return await timed(fan_out, job, JOBS)()

    return trial


async def measure(session, task):
    async def floor(argv=TRUE, size=0):
        expect(len(run_command(argv)[0]), size)

    async def brood(argv=TRUE, size=0):
        result = await session.call("run", body=list(argv), resources=SLOT, limit=0)
        expect(result.stdout.size, size)

    async def ray_task(argv=TRUE, size=0):
        expect(len((await task.remote(argv))[0]), size)

    async def after_rays_tasks():
        await fan_out(lambda: task.options(resources=SLOT).remote(TRUE), 100)
        return await timed(brood)()

    contenders = {"Brood": brood, "Ray task": ray_task}
    for job in contenders.values():
        await fan_out(job, 8)

    trials = {name: timed(job) for name, job in {"floor": floor, **contenders}.items()}
    busy = await medians(trials, rounds=10, burst=20)
    idle = await medians({name: after_a_pause(trial) for name, trial in trials.items()}, rounds=15)
    many = await medians({n: once_warm(job) for n, job in contenders.items()}, rounds=3)
    freed = await medians({"Brood": after_a_pause(after_rays_tasks)}, rounds=7)
    flood = ("head", "-c", str(OUTPUT), "/dev/zero")
    bulk = await medians({n: timed(job, flood, OUTPUT) for n, job in contenders.items()}, rounds=3)

    rows = {
        "Added to a job, one after another": lambda n: f"{(busy[n] - busy['floor']) * 1e3:.1f} ms",
        f"Added to a job, after {PAUSE} s idle": lambda n: (
            f"{(idle[n] - idle['floor']) * 1e3:.1f} ms"
        ),
        f"Jobs a second, {CPUS} at a time": lambda n: f"{JOBS / many[n]:.0f}",
        "Output brought back": lambda n: f"{OUTPUT / MIB / bulk[n]:.0f} MiB/s",
    }
    print("| | " + " | ".join(contenders) + " |\n|---|---|---|")
    for label, figure in rows.items():
        print(f"| {label} | " + " | ".join(map(figure, contenders)) + " |")
    print(f"\nA job just after Ray tasks have held its resources: {freed['Brood'] * 1e3:.0f} ms")


async def compare(engine, task):
    async with aio.session(home=str(engine.home)) as session:
        await measure(session, task)


def main():
    adopt_orphans()
    cluster = Cluster()
    try:
        cluster.add_node(num_cpus=0, num_gpus=0)
        cluster.add_node(num_cpus=CPUS, num_gpus=0, resources=dict.fromkeys(SLOT | RAYS_SLOT, CPUS))
        engine = RemoteEngine(Path(cluster.folder, "home"), cluster, SLOT).start()
        os.environ.update(cluster.env)  # Ray reads some of it as it is imported
        import ray

        ray.init(cluster.address, logging_level="ERROR", log_to_driver=False)
        task = ray.remote(num_cpus=0, resources=RAYS_SLOT, max_retries=0)(run_command)
        asyncio.run(compare(engine, task))
        ray.shutdown()
        engine.stop()
        engine.close()
    finally:
        cluster.close()


if __name__ == "__main__":
    main()
