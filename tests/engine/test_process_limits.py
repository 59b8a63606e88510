"""A worker has its caller's resource limits and priority, whoever started the engine."""

import ctypes
import os
import resource
import subprocess

import pytest

from cli_rig import effects
from rig import BROOD, PATIENCE

pytestmark = pytest.mark.slow


def as_a_user():
    """Without CAP_SYS_NICE and CAP_SYS_RESOURCE, root cannot undo a limit either."""
    for capability in (23, 24):
        ctypes.CDLL(None).prctl(24, capability, 0, 0, 0)


def shell(engine, script):
    """What a script of an unprivileged user prints."""
    env = {**engine.env, "PATH": f"{os.path.dirname(BROOD)}:/usr/bin:/bin"}
    return subprocess.check_output(
        ["bash", "-ec", script], env=env, preexec_fn=as_a_user, timeout=PATIENCE, text=True
    )


REPORT = "cat /proc/self/limits; nice; chrt -p $$ | cut -d: -f2; taskset -p $$ | cut -d: -f2"
LIMITED = [
    "ulimit -t 20; ulimit -n 300; ulimit -Ss 4000;",
    "ulimit -St 20; ulimit -Sv 4000000;",
    "nice -n 7",
    "chrt --idle 0",
    f"chrt --batch 0 taskset -c {min(os.sched_getaffinity(0))}",
]


@pytest.mark.parametrize("limited", LIMITED)
def test_a_worker_has_its_callers_limits_whoever_started_the_engine(unstarted, gate, limited):
    def as_expected(prefix):
        in_worker = shell(unstarted, f"{prefix} brood run '{REPORT}'")
        return in_worker == shell(unstarted, f"{prefix} sh -c '{REPORT}'")

    early = shell(unstarted, f'{limited} brood spawn "{gate.wait}; echo whole"').strip()

    assert as_expected(limited)
    assert as_expected("")
    settled = unstarted.call("engine.info")["pid"]
    assert as_expected(limited)
    assert as_expected("")
    assert unstarted.call("engine.info")["pid"] == settled
    gate.open()
    assert effects(unstarted.cli("await", early)) == (0, b"whole\n", b"")


def test_one_callers_soft_limit_on_open_files_does_not_reach_the_next(unstarted):
    counts = ["1500", "2000", "1500", "1024", "30", "1500"]
    script = "".join(f"ulimit -Sn {count}; brood run 'ulimit -Sn';" for count in counts)

    assert shell(unstarted, script).split() == counts


def test_an_engine_sheds_what_it_can_of_the_client_that_started_it(unstarted):
    report = f"{REPORT}; ionice; cat /proc/self/personality"
    cpu = min(os.sched_getaffinity(0))
    limited = f"ulimit -St 20; ulimit -Sf 99999; chrt -b 0 taskset -c {cpu} ionice -c 3 setarch -R"
    shell(unstarted, "brood workers")
    usual = unstarted.stdout(f"{report}; cat /proc/self/oom_score_adj")
    unstarted.cli("stop")

    shell(unstarted, f"echo 400 >/proc/self/oom_score_adj; {limited} brood workers")

    assert unstarted.stdout(f"{report}; cat /proc/self/oom_score_adj") == usual


def test_an_engine_that_was_started_by_hand_keeps_its_hard_limits(start_engine):
    def limit():
        as_a_user()
        resource.setrlimit(resource.RLIMIT_CPU, (500, 500))

    engine = start_engine(preexec_fn=limit, env={"BROOD_AUTOSTART": "1"})

    assert shell(engine, "brood run 'ulimit -t'; ulimit -t 9; brood run 'ulimit -t'") == "500\n9\n"
    assert engine.call("engine.info")["pid"] == engine.process.pid
