"""A result reaches the one who is meant to have it, whole."""

import operator

import pytest

import brood
from rig import FOREVER


def test_a_replay_names_what_was_stopped_while_it_held_the_streams(s, capfd):
    with pytest.raises(brood.WorkerFailed) as failure:
        s.run(f"{FOREVER} & exit 1")

    [stopped] = failure.value.result.cut_off
    assert f"was stopped: {stopped.pid} ({FOREVER})\n" in capfd.readouterr().err


def test_values_too_large_for_one_reply_come_back_whole(s):
    size = 12 << 20
    bodies = [brood.call(operator.mul, letter, size) for letter in "abc"]

    assert s.par(bodies) == [letter * size for letter in "abc"]


def test_a_caller_from_outside_leaves_the_result_and_the_wake_up(s):
    worker = s.spawn(FOREVER)

    worker.cancel(by="the dashboard")
    seen = worker.capture(by="the dashboard", check=False)

    [done] = [event for event in s.events(timeout=0) if event.kind == "done"]
    assert done.wake and "cancelled by the dashboard" in done.notice
    assert worker.capture(check=False).status == seen.status == 143
