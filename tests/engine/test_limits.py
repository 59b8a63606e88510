"""Each limit at its edge."""

import base64
import json
import subprocess

import psutil
import pytest

from faults import gist, gist_of, output_on_disk
from rig import FOREVER, until, until_sleeping

pytestmark = pytest.mark.slow

KIB, MIB = 1 << 10, 1 << 20


def zeros(size):
    return f"head -c {size} /dev/zero"


def is_stored(engine, worker):
    return engine.http.get(f"/workers/{worker}/stdout").status_code == 200


def request(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def test_the_defaults_are_the_documented_ones(engine):
    policy = engine.call("session.open")["policy"]
    limits = engine.call("engine.info")["limits"]

    assert policy == {"cap": 64, "grace": 2, "retention": 24 * 3600, "titles": "optional"}
    assert limits.pop("max_workers") == 4096 or "open files" in engine.log()
    assert limits == {
        "max_queued": 100_000,
        "max_sessions": 10_000,
        "claimed_retention": 24 * 3600,
        "history_retention": 30 * 24 * 3600,
        "max_history": 1_000_000,
        "event_retention": 24 * 3600,
        "max_stream": 1 << 30,
        "max_output": 8 << 30,
        "max_request": 16 * MIB,
        "max_batch": 1000,
        "max_bodies": 100_000,
        "max_depth": 64,
        "max_title": 200,
        "max_meta": 4 * KIB,
    }


def test_each_flag_has_a_variable_and_the_flag_wins(start_engine, home):
    names = start_engine().call("engine.info")["limits"]
    env = {f"BROOD_{name.upper()}": "70000" for name in names} | {"BROOD_MAX_DEPTH": "7"}

    engine = start_engine("--max-workers", "9", home=home.with_name("other"), env=env)

    expected = dict.fromkeys(names, 70000) | {"max_depth": 7, "max_workers": 9}
    assert engine.call("engine.info")["limits"] == expected


def test_the_cap_refuses_the_next_worker_and_names_the_ways_out(engine):
    ids = [engine.spawn(FOREVER) for _ in range(64)]

    error = engine.refusal("spawn", body="true")

    assert error.kind == "cap"
    assert all(word in error.message for word in ("64", "await", "cancel", "workers"))
    engine.call("cancel", id=ids[0])
    assert engine.call("run", body="true")["outcome"] == {"kind": "ok"}


def test_a_worker_lives_and_counts_against_the_cap_for_the_grace_and_no_longer(engine):
    def stubborn(grace):
        engine.call("session.open", session="default", policy={"cap": 1, "grace": grace})
        worker = engine.spawn(f"trap '' TERM; {FOREVER}")
        until_sleeping(1)
        return worker

    assert engine.call("cancel", id=stubborn(grace=0))["state"]["kind"] == "done"
    dying = stubborn(grace=600)
    engine.call("cancel", id=dying, wait=False)

    assert engine.refusal("spawn", body="true").kind == "cap"
    engine.call("signal", id=dying, signal="SIGKILL")


def test_retention_spares_what_runs_and_what_an_owner_will_join(engine):
    engine.call("session.open", session="default", policy={"retention": 0})
    running, gather = engine.spawn(FOREVER), engine.call("gather.open")["id"]
    engine.until_done(engine.spawn("echo joined", owner=gather))
    unwanted = engine.spawn(zeros(MIB))

    until(lambda: engine.events("reaped"))

    assert engine.refusal("await", id=unwanted).kind == "expired"
    until(lambda: output_on_disk(engine.home) < KIB, "its output to be deleted")
    assert engine.call("is_done", id=running) is False
    assert [r["stdout"]["data"] for r in engine.call("gather.close", id=gather)] == ["joined\n"]


def test_a_gathers_answer_outlasts_the_retention_of_claimed_results(start_engine, gate):
    engine = start_engine("--claimed-retention", "0")
    gather = engine.call("gather.open")["id"]
    for body in ("seq 5000", gate.wait):
        engine.spawn(body, owner=gather)
    closing = engine.begin("gather.close", id=gather)
    engine.until_waiting()
    witness = engine.call("run", body="true")["id"]
    until(lambda: not is_stored(engine, witness), "a sweep")

    gate.open()

    assert closing.result()[0]["stdout"]["data"].endswith("\n5000\n")


def test_required_titles_are_required(engine):
    engine.call("session.open", session="default", policy={"titles": "required"})

    assert [engine.refusal(m, body="true").kind for m in ("spawn", "run")] == ["policy"] * 2
    assert engine.call("run", body={"kind": "par", "bodies": ["true"]}, title="t")["title"] == "t"


def test_sessions_have_a_limit_that_spares_the_default_one(start_engine):
    engine = start_engine("--max-sessions", "2")
    first, _ = (engine.call("session.open")["session"] for _ in range(2))

    refusal = engine.refusal("session.open")

    assert refusal.kind == "cap" and "--max-sessions" in refusal.message
    assert engine.call("session.open", session=first)["session"] == first
    assert engine.stdout("echo fine") == "fine\n"


def test_the_engines_limit_on_workers_spans_sessions(start_engine):
    engine = start_engine("--max-workers", "3")
    names = [engine.call("session.open")["session"] for _ in range(4)]
    ids = [engine.spawn(FOREVER, session=name) for name in names[:3]]

    error = engine.refusal("spawn", body="true", session=names[3])

    assert error.kind == "cap" and "3" in error.message and "--max-workers" in error.message
    assert "--max-workers" in engine.log()
    for worker in ids[:2]:
        engine.call("cancel", id=worker)
    par = engine.call("run", body={"kind": "par", "bodies": ["echo"] * 9, "jobs": 0})
    assert par["stdout"]["data"] == "\n" * 9


def test_a_claimed_result_is_forgotten_in_time_with_its_files_and_its_key(start_engine):
    engine = start_engine("--claimed-retention", "0.2")
    unclaimed = engine.spawn("echo stays")
    body = {"kind": "par", "bodies": [zeros(MIB), "seq 5000"]}
    worker = engine.call("run", body=body, limit=0, key="k")["id"]

    until(lambda: [row["id"] for row in engine.call("workers", all=True)] == [unclaimed])

    assert engine.refusal("read", id=worker).kind == "expired"
    assert engine.call("await", id=unclaimed)["stdout"]["data"] == "stays\n"
    until(lambda: not list((engine.home / "output").iterdir()), "the files to be deleted")
    assert engine.call("engine.info")["output_bytes"] == 0
    assert engine.call("run", body="true", key="k")["id"] > worker


def test_output_that_is_being_read_is_not_deleted(start_engine):
    engine = start_engine("--claimed-retention", "0", "--max-output", "16M")
    worker = engine.spawn(zeros(24 * MIB))
    engine.until_done(worker)

    with engine.http.stream("GET", f"/workers/{worker}/stdout") as response:
        engine.call("await", id=worker, limit=0)
        engine.call("session.open")  # each commit tries to make room
        size = sum(map(len, response.iter_raw()))

    assert size == 24 * MIB
    until(lambda: output_on_disk(engine.home) == 0, "its output to be deleted")


def test_expired_events_are_a_gap(start_engine):
    engine = start_engine("--event-retention", "0.1")
    engine.call("run", body="true")

    until(lambda: not engine.events(), "the events to expire")

    page = engine.call("events")
    assert page["gap"] and not engine.call("events", after=page["next"])["gap"]


def test_a_stream_is_whole_up_to_its_limit_and_counts_what_it_drops_past_it(start_engine):
    engine = start_engine("--max-stream", "1M")

    at, past = (engine.call("run", body=zeros(MIB + more), limit=0)["stdout"] for more in (0, 1))

    assert (at["size"], at.get("dropped", 0)) == (MIB, 0)
    assert past["size"] == MIB + 1 and past["dropped"] > 0
    assert output_on_disk(engine.home) == 2 * MIB + 1 - past["dropped"]


def test_a_flood_keeps_its_first_16_mib_and_its_newest_bytes(start_engine):
    engine = start_engine("--max-stream", "40M")
    expected = subprocess.check_output(["seq", "9000000"])
    worker = engine.call("run", body="seq 9000000", limit=0)["id"]

    head = engine.http.get(f"/workers/{worker}/stdout").content
    rest = engine.http.get(f"/workers/{worker}/stdout", params={"offset": len(head)})

    resumed = int(rest.headers["Brood-Offset"])
    assert len(head) == 16 * MIB and expected.startswith(head)
    assert resumed + len(rest.content) == len(expected) and expected.endswith(rest.content)
    assert 36 * MIB < len(head) + len(rest.content) == output_on_disk(engine.home) <= 40 * MIB
    chunk = engine.call("read", id=worker, offset=len(head), limit=64, encoding="base64")
    assert chunk["dropped"] == resumed - len(head)
    assert base64.b64decode(chunk["data"]) == expected[resumed : resumed + 64]


def test_an_endless_flood_takes_bounded_disk_and_no_memory(start_engine):
    engine = start_engine("--max-stream", "4M")
    engine.call("run", body=zeros(MIB), limit=KIB)
    process = psutil.Process(engine.process.pid)
    memory = process.memory_info().rss
    worker = engine.spawn("yes & yes >&2")

    until(lambda: engine.call("poll", id=worker, limit=KIB)["stdout"]["size"] > 200 * MIB)
    assert engine.call("run", body="echo heard")["stdout"]["data"] == "heard\n"
    engine.call("cancel", id=worker)

    assert process.memory_info().rss < memory + 16 * MIB
    assert output_on_disk(engine.home) <= 9 * MIB + KIB
    assert engine.call("engine.info")["output_bytes"] <= 9 * MIB + 64 * KIB


def test_a_replay_that_lacks_bytes_says_so_and_fails(start_engine):
    engine = start_engine("--max-stream", "1M")

    done = engine.cli("await", engine.spawn(zeros(3 * MIB)))

    assert done.returncode == 125 and b"brood" in done.stderr
    assert 0 < len(done.stdout) <= MIB


def test_a_par_counts_every_byte_of_bodies_that_together_pass_the_limit(start_engine):
    engine = start_engine("--max-stream", "1M")
    body = {"kind": "par", "bodies": [zeros(600 * KIB)] * 2 + ["echo end"]}

    stdout = engine.call("run", body=body, limit=8)["stdout"]

    assert stdout["size"] == 1200 * KIB + 4 and stdout["tail"].endswith("end\n")


def test_at_the_limit_on_all_output_claimed_results_go_oldest_first(start_engine):
    engine = start_engine("--max-output", "1M")
    ids = [engine.spawn(zeros(300 * KIB)) for _ in range(3)]
    for worker in ids:
        engine.until_done(worker)
    for worker in ids[1:]:
        engine.call("await", id=worker, limit=0)
    assert all(is_stored(engine, worker) for worker in ids)

    engine.until_done(engine.spawn(zeros(300 * KIB)))

    until(lambda: output_on_disk(engine.home) == 900 * KIB, "room to be made")
    assert [is_stored(engine, worker) for worker in ids] == [True, False, True]
    assert engine.refusal("read", id=ids[1]).kind == "expired"


def test_births_are_refused_while_unclaimed_output_fills_the_limit(start_engine):
    engine = start_engine("--max-output", "1M")
    engine.until_done(almost := engine.spawn(zeros(MIB - 4 * KIB)))
    engine.until_done(engine.spawn(zeros(5 * KIB)))
    engine.kill()

    error = engine.start().refusal("spawn", body="true")

    assert (error.kind, error.data["retry"]) == ("unavailable", False)
    assert "--max-output" in error.message and "await" in error.message
    assert engine.call("await", id=almost)["stdout"]["data"] == "\0" * (MIB - 4 * KIB)
    assert engine.call("run", body="true")["outcome"] == {"kind": "ok"}


@pytest.mark.parametrize("method", ["await", "await_all", "race", "gather.close"])
def test_a_result_over_the_limit_on_all_output_reaches_its_claimer(start_engine, gate, method):
    engine = start_engine("--max-output", "64K")
    gather = engine.call("gather.open")["id"]
    worker = engine.spawn(f"{gate.wait}; seq 100000", owner=gather)
    target = {"await": {"id": worker}, "gather.close": {"id": gather}}.get(method)
    claim = engine.begin(method, **(target or {"ids": [worker]}))
    engine.until_waiting()

    gate.open()

    assert "\\n".join(map(str, range(1, 100001))) in json.dumps(claim.result())


def test_a_request_may_be_as_large_as_the_limit(engine):
    text = json.dumps(request("sessions")).ljust(16 * MIB)
    assert engine.http.post("/rpc", content=text).json()["result"] == []

    for content in (text + " ", iter([text.encode(), b" "])):
        response = engine.http.post("/rpc", content=content)

        assert response.status_code == 413
        assert "--max-request" in response.json()["error"]["message"]


def test_a_batch_may_be_as_long_as_the_limit(engine):
    assert len(engine.http.post("/rpc", json=[request("sessions")] * 1000).json()) == 1000

    error = engine.http.post("/rpc", json=[request("gather.open")] * 1001).json()["error"]

    assert "1000" in error["message"] and "--max-batch" in error["message"]
    assert engine.call("gathers") == []


def test_a_par_may_be_as_wide_as_the_limit(engine):
    def par(width):
        return {"kind": "par", "bodies": [FOREVER] * width, "jobs": 1}

    for body in (par(100_001), {"kind": "first_of", "bodies": [par(100_001)]}):
        assert "--max-bodies" in engine.refusal("spawn", body=body).message
    assert engine.events() == []

    assert engine.call("worker", id=engine.spawn(par(100_000)))["progress"]["total"] == 100_000


def test_owners_may_nest_as_deep_as_the_limit(engine):
    owners = [None]
    for _ in range(63):
        owners.append(engine.call("gather.open", owner=owners[-1])["id"])
    deepest = engine.spawn(FOREVER, owner=owners[-1])
    par = {"kind": "par", "bodies": ["echo deep"]}

    for method, params in [
        ("spawn", {"body": "true", "owner": deepest}),
        ("gather.open", {"owner": deepest}),
        ("spawn", {"body": par, "owner": owners[-1]}),
    ]:
        message = engine.refusal(method, **params).message
        assert "64" in message and "--max-depth" in message

    assert engine.call("run", body=par, owner=owners[-2])["stdout"]["data"] == "deep\n"
    engine.call("gather.close", id=owners[1], halt=True)
    assert gist(engine.call("worker", id=deepest)["state"]["outcome"]) == "cancelled"


def test_bodies_may_nest_as_deep_as_the_highest_limit_allows(start_engine):
    engine = start_engine("--max-depth", "128")
    engine.call("session.open", session="default", policy={"cap": 200})
    body = "exit 3"
    for _ in range(127):
        body = {"kind": "par", "bodies": [body]}

    assert gist_of(engine, engine.spawn(body)) == 3
    assert "--max-depth" in engine.refusal("spawn", body={"kind": "par", "bodies": [body]}).message


def test_a_title_is_measured_in_characters(engine):
    assert engine.call("spawn", body="true", title="é" * 200)["title"] == "é" * 200
    assert len(engine.call("spawn", body="true " + "x" * 300)["title"]) == 200

    for method in ("spawn", "run", "watch", "detach", "gather.open"):
        body = {} if method == "gather.open" else {"body": "true"}
        message = engine.refusal(method, title="x" * 201, **body).message
        assert "200" in message and "--max-title" in message


def test_meta_is_measured_in_bytes_of_json(engine):
    meta = "é" * 2047

    assert engine.call("spawn", body="true", meta=meta)["meta"] == meta
    message = engine.refusal("spawn", body="true", meta=meta + "x").message
    assert "4096" in message and "--max-meta" in message


def test_the_log_is_bounded_and_keeps_the_newest_lines(start_engine):
    engine = start_engine("--max-title", "200000", stderr=subprocess.DEVNULL)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as tether:
        engine.call("session.open", session="s", tether=tether.pid)
        for number in range(50):
            title = f"failure {number}: ".ljust(200_000, "x")
            engine.until_done(engine.spawn(["false"], session="s", title=title))

    until(lambda: "failure 49: " in engine.log(), "the report")

    assert sum(path.stat().st_size for path in engine.home.glob("engine.log*")) <= 4 * MIB


def test_repeated_refusals_do_not_flood_the_log(start_engine):
    engine = start_engine("--max-workers", "1")
    engine.spawn(FOREVER)

    engine.http.post("/rpc", json=[request("spawn", body="true")] * 500)

    assert 0 < engine.log().count("--max-workers") < 10


def test_claimed_output_at_the_limit_does_not_fail_a_par(start_engine):
    engine = start_engine("--max-output", "4M")
    for _ in range(5):
        engine.call("run", body="head -c 1000000 /dev/zero", limit=0)

    body = {"kind": "par", "bodies": ["head -c 500000 /dev/zero"] * 3, "jobs": 1}

    assert engine.call("run", body=body, limit=0)["stdout"]["size"] == 1_500_000


def test_a_batch_of_large_views_has_a_bounded_answer(engine):
    worker = engine.call("run", body="yes | head -c 1000000", limit=0)["id"]
    read = {"jsonrpc": "2.0", "id": 1, "method": "read", "params": {"id": worker}}

    chunks = [reply["result"] for reply in engine.http.post("/rpc", json=[read] * 200).json()]

    assert all(0 < chunk["next"] == len(chunk["data"]) for chunk in chunks)
    assert sum(chunk["next"] for chunk in chunks) < 65 << 20
    assert engine.call("read", id=worker)["eof"]
