"""`--max-output`, as a user of the bundled clients meets it. Values count as output does."""

import pytest

import brood
from faults import output_on_disk
from rig import FOREVER, until

MIB = 1 << 20


def zeros(mib):
    return f"head -c {mib}M /dev/zero"


def test_a_claim_does_not_delete_the_output_that_it_collects(start_engine):
    engine = start_engine("--max-output", "40M")
    socket = engine.websocket()
    births = [socket.send("spawn", body=zeros(15)) for _ in range(3)]
    ids = [engine.until_done(socket.result(birth)["id"])["id"] for birth in births]

    for worker in ids:
        done = engine.cli("await", worker)
        assert (done.returncode, len(done.stdout)) == (0, 15 * MIB)


def test_claimed_output_is_safe_until_it_is_fetched_even_across_a_crash(start_engine):
    engine = start_engine("--max-output", "8M")
    claimed = engine.call("run", body=zeros(6), limit=0)["id"]
    engine.kill()
    engine.start()

    for _ in range(5):
        assert len(engine.cli("run", zeros(6)).stdout) == 6 * MIB

    assert len(engine.cli("logs", claimed).stdout) == 6 * MIB


def test_joined_output_is_on_disk_once_however_deep_it_is_nested(start_engine):
    engine = start_engine("--max-output", "20M")

    with brood.session() as s:
        result = s.capture(brood.Par([brood.Par([zeros(4)] * 2)] * 2))

    assert len(result.stdout) == output_on_disk(engine.home) == 16 * MIB


def test_a_gather_gives_all_its_output_up_to_the_limit(start_engine):
    engine = start_engine("--max-output", "20M")

    done = engine.cli("gather", f"for n in 1 2 3; do brood spawn '{zeros(6)}' >&2; done")

    assert (done.returncode, len(done.stdout)) == (0, 18 * MIB)


def test_the_limit_holds_while_workers_run_and_the_largest_stream_pays(start_engine):
    engine = start_engine("--max-output", "32M")
    discarded = engine.settled(zeros(8), discard=True)
    unclaimed = engine.settled(zeros(4))
    small = engine.spawn(f"{zeros(2)}; {FOREVER}")
    flood = engine.spawn(f"{zeros(400)}; echo the end; {FOREVER}")

    until(lambda: "the end" in engine.call("read", id=flood, offset=-8)["data"])

    until(lambda: output_on_disk(engine.home) <= (32 + 16) * MIB)
    assert engine.refusal("read", id=discarded).kind == "expired"
    dropped = [
        engine.call("poll", id=w, limit=0)["stdout"].get("dropped", 0) for w in (small, flood)
    ]
    assert dropped[0] == 0 and dropped[1] >= 350 * MIB
    assert len(engine.cli("await", unclaimed).stdout) == 4 * MIB


def test_successes_are_deleted_before_failures(start_engine):
    engine = start_engine("--max-output", "2M")
    failed = engine.failure("run", body="head -c 900K /dev/zero; exit 1")["id"]
    passed = engine.call("run", body="head -c 900K /dev/zero")["id"]

    engine.settled("head -c 900K /dev/zero")

    until(lambda: not (engine.home / "output" / str(passed)).exists())
    assert engine.call("read", id=failed, limit=1)["data"] == "\0"


def test_one_sessions_hoard_refuses_only_its_own_births(start_engine):
    engine = start_engine("--max-output", "4M")
    engine.settled(zeros(5))

    assert engine.refusal("spawn", body="true").kind == "unavailable"
    with brood.session() as other:
        assert other.capture("echo fine").stdout == b"fine\n"


def test_values_are_on_disk_and_count_against_the_limit(start_engine):
    engine = start_engine("--max-output", "4M")
    with brood.session() as s:
        workers = [s.spawn(brood.call(str.ljust, "", 5 * MIB, "x"))]
        s.first_settled(workers)
        assert output_on_disk(engine.home) > 5 * MIB
        with pytest.raises(brood.Unavailable):
            s.spawn("true")
        assert s.await_all(workers) == ["x" * 5 * MIB]


def test_a_par_of_large_values_comes_back_whole_even_after_a_crash(engine):
    with brood.session() as s:
        par = s.spawn(brood.Par([brood.call(str.ljust, "", 9 * MIB, c) for c in "abcd"]))
        s.first_settled([par])
        engine.kill()
        engine.start()

        assert par.wait() == [c * 9 * MIB for c in "abcd"]
    assert (engine.home / "journal.db").stat().st_size < MIB
