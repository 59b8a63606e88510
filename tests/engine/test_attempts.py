"""The attempts of a worker with retries can be found while it runs, and after its claim."""

from rig import FOREVER, until_sleeping


def test_each_attempt_is_listed_with_its_ending_and_its_output(s, tmp_path):
    script = f"echo x >> tries; wc -l < tries; [ $(wc -l < tries) = 3 ] && exec {FOREVER}; exit 4"
    worker = s.spawn(script, cwd=tmp_path, retries=5)
    until_sleeping()

    running = worker.attempts()
    worker.cancel()

    assert [(row.attempt, row.state.kind) for row in running] == [
        (1, "done"),
        (2, "done"),
        (3, "running"),
    ]
    assert [row.state.outcome.error.status for row in worker.attempts()] == [4, 4, 143]
    assert [s.worker(row.id).read().data for row in running] == ["1\n", "2\n", "3\n"]
    assert s.spawn("true").attempts() == []
