"""Each announced worker yields one `done`, and a subscriber neither misses nor repeats (I10)."""

import json
import re

import psutil

from rig import FOREVER, ending, until


def subscribed(engine, **params):
    socket = engine.websocket()
    socket.call("subscribe", **params)
    return socket


def lines_until_done(socket):
    lines = []
    while (event := socket.event())["kind"] != "done":
        if event["kind"] == "line":
            lines.append((event["stream"], event["line"]))
    return lines


def test_a_done_names_the_worker_its_ending_and_how_to_fetch_it(engine):
    socket = subscribed(engine)

    worker = engine.spawn("seq 1000; echo broken >&2; exit 2", title="building")

    born, done = socket.event(), socket.event()
    assert [born, done] == engine.events()
    assert (born["kind"], born["id"], born["title"]) == ("born", worker, "building")
    assert (done["session"], done["owner"], done["wake"]) == ("default", {"kind": "session"}, True)
    assert done["seq"] > born["seq"] and ending(done["outcome"]) == ("status", 2)
    assert re.fullmatch(
        rf"worker {worker} \(building\) failed with status 2 after .+; "
        rf"fetch its result with: brood await {worker}",
        done["notice"],
    )
    assert len(done["tail"]) == 1024 and done["tail"].endswith("1000\nbroken\n")


def test_an_ending_that_was_observed_wakes_nobody(engine):
    socket = subscribed(engine)

    def done():
        event = socket.event("done")
        return event["wake"], re.search(r"brood (\w+) \d+$", event["notice"])[1]

    engine.call("run", body="true")
    assert done() == (False, "logs")
    engine.call("cancel", id=engine.spawn(FOREVER))
    assert done() == (False, "logs")
    engine.call("run", body="true", keep=True)
    assert done() == (False, "await")
    engine.spawn("exit 1", discard=True)
    assert done() == (False, "await")
    engine.call("first_settled", ids=[engine.spawn("true")])
    assert done() == (True, "await")


def test_a_child_that_its_gather_joins_at_once_wakes_nobody(engine, gate):
    socket = subscribed(engine)
    gather = engine.call("gather.open", announce=True)["id"]
    engine.spawn(gate.wait, owner=gather)
    closing = engine.begin("gather.close", id=gather)
    engine.until_waiting()

    gate.open()

    assert len(closing.result()) == 1
    assert socket.event("done")["wake"] is False


def test_wake_and_notice_are_as_of_the_delivery(engine):
    worker = engine.settled("echo fine")
    [before] = engine.events("done")

    engine.call("await", id=worker)

    [after] = engine.events("done")
    assert (before["wake"], after["wake"], after["tail"]) == (True, False, "")
    assert after["notice"].endswith(f"brood logs {worker}")
    assert subscribed(engine, after=0).event("done") == after


def test_a_subscriber_that_drops_resumes_with_each_done_once_in_order(engine):
    socket = subscribed(engine)
    engine.spawn("true")
    seen = socket.event("done")["seq"]
    engine.hang_up()
    missed = [engine.settled("true") for _ in range(70)]
    engine.restart()

    socket = engine.websocket()
    assert socket.call("subscribe", after=seen) == {"next": seen, "gap": False}
    live = engine.spawn("true")

    events = [socket.event() for _ in range(142)]
    assert [event["id"] for event in events if event["kind"] == "done"] == [*missed, live]
    assert events == engine.events(after=seen)


def test_a_subscription_starts_from_now_and_covers_one_session(engine):
    engine.settled("true")
    socket = subscribed(engine)
    socket.call("subscribe")
    engine.settled("true", session=engine.call("session.open")["session"])

    worker = engine.settled("exit 1")
    engine.call("session.close")

    born, done, closed = (socket.event() for _ in range(3))
    assert (born["id"], done["id"], closed["kind"]) == (worker, worker, "closed")
    assert [row["id"] for row in closed["unobserved"]] == [worker]


def test_events_can_be_waited_for_over_http(engine):
    empty = engine.call("events", timeout=0.01)
    assert (empty["events"], empty["gap"]) == ([], False)
    waiting = engine.begin("events", after=empty["next"], timeout=900)
    engine.until_waiting()

    worker = engine.spawn(FOREVER)

    [born] = waiting.result()["events"]
    assert (born["id"], waiting.result()["next"]) == (worker, born["seq"])


def test_a_gap_is_reported_to_whoever_missed_expired_events(engine):
    engine.call("run", body="true")
    born, done = engine.events()
    engine.stop()
    engine.flags = ("--event-retention", "0.2")
    socket = engine.start().websocket()

    until(lambda: not engine.call("events")["events"], "the events to expire")

    page = engine.call("events", after=born["seq"])
    assert page["gap"] and socket.call("subscribe", after=born["seq"])["gap"]
    assert not engine.call("events", after=page["next"])["gap"]
    assert not engine.call("events", after=done["seq"])["gap"]


def test_a_watchers_lines_go_out_live_whole_and_before_its_done(engine, gate):
    socket = subscribed(engine)
    body = rf"printf 'one\r\n\ncaf\303'; {gate.wait}; printf '\251\nlast'; echo oops >&2"
    worker = engine.call("watch", body=body, title="tailing")["id"]

    first = {"session": "default", "id": worker, "title": "tailing", "stream": "stdout"}
    event = socket.event("line")
    assert event == {"kind": "line", **first, "line": "one", "at": event["at"]}
    gate.open()

    lines = lines_until_done(socket)
    assert [line for stream, line in lines if stream == "stdout"] == ["", "café", "last"]
    assert [line for stream, line in lines if stream == "stderr"] == ["oops"]
    assert [event["kind"] for event in engine.events()] == ["born", "done"]
    assert engine.call("await", id=worker)["stdout"]["data"] == "one\r\n\ncafé\nlast"


def test_a_subscriber_that_joins_in_the_middle_of_a_line_gets_it_whole(engine, gate):
    body = rf"printf 'earlier\nhal'; {gate.wait}; echo f"
    engine.until_output(engine.call("watch", body=body, title="tailing")["id"], "hal")
    socket = subscribed(engine)

    gate.open()

    assert lines_until_done(socket) == [("stdout", "half")]


def test_a_quick_watcher_is_born_before_its_lines_and_loses_none(engine):
    socket = subscribed(engine)

    engine.call("watch", body="seq 3000", title="counting")

    assert socket.event()["kind"] == "born"
    assert lines_until_done(socket) == [("stdout", str(n)) for n in range(1, 3001)]
    engine.spawn("echo unwatched")
    assert lines_until_done(socket) == []


def test_a_subscriber_that_does_not_read_holds_up_nobody_and_costs_no_memory(engine):
    stalled = subscribed(engine, after=0)
    line = "x" * 9999
    memory = psutil.Process(engine.process.pid).memory_info
    before = memory().rss

    noisy = engine.call("watch", body=f"yes {line} | head -5000", title="noisy")["id"]

    assert engine.call("await", id=noisy, limit=0)["stdout"]["size"] == 50_000_000
    later = [engine.call("run", body=["true"])["id"] for _ in range(100)]
    assert memory().rss - before < 25_000_000
    assert [stalled.event("done")["id"] for _ in range(101)] == [noisy, *later]


def test_a_notice_stops_offering_await_once_a_discarded_result_is_claimed(engine):
    worker = engine.spawn("true", discard=True)
    engine.until_done(worker)
    assert engine.events("done")[0]["notice"].endswith(f"brood await {worker}")

    engine.call("await", id=worker)

    assert engine.events("done")[0]["notice"].endswith(f"brood logs {worker}")


def test_events_follow_the_reply_to_a_batch_that_subscribes(engine, gate):
    engine.call("run", body="true")
    socket = engine.websocket()
    calls = [("subscribe", {"after": 0}), ("run", {"body": gate.wait})]
    batch = [{"jsonrpc": "2.0", "id": name, "method": name, "params": p} for name, p in calls]

    socket.connection.send(json.dumps(batch))
    engine.until_waiting()
    gate.open()

    assert [reply["id"] for reply in json.loads(socket.connection.recv())] == ["subscribe", "run"]
    assert [socket.event()["kind"] for _ in range(4)] == ["born", "done"] * 2


def test_every_subscriber_gets_every_event_and_line_in_order_whatever_its_pace(engine):
    keen, late = engine.websocket(max_queue=None), engine.websocket(max_queue=1)
    keen.call("subscribe")
    late.call("subscribe")
    for _ in range(40):
        engine.call("watch", body="seq -f %0500g 40", title="lines")
        engine.call("run", body=["true"])
    until(lambda: len(engine.events("done")) == 80, "all to settle")
    journaled = engine.events()

    for socket in (keen, late):
        seqs, lines = [], {}
        while len(seqs) < len(journaled):
            if (event := socket.event())["kind"] == "line":
                lines[event["id"]].append(int(event["line"]))
                continue
            seqs.append(event["seq"])
            if event["kind"] == "born":
                lines[event["id"]] = []
            elif event["title"] == "lines":
                assert lines.pop(event["id"]) == list(range(1, 41))
        assert seqs == [event["seq"] for event in journaled]
