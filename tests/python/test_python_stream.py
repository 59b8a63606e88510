"""`handle.stream`."""

import asyncio
import subprocess

import pytest

import brood


@pytest.fixture(params=["sync", "aio"])
def stream(request):
    """Iterates over `handle.stream(...)` of a worker in the session `shared`."""
    with asyncio.Runner() as runner:

        async def step(pieces):
            return await anext(pieces, None)

        def iterate(worker, *args):
            if request.param == "sync":
                yield from brood.session("shared").worker(worker).stream(*args)
                return
            s = brood.aio.session("shared")
            pieces = s.worker(worker).stream(*args)
            try:
                yield from iter(lambda: runner.run(step(pieces)), None)
            finally:
                runner.run(s.disconnect())

        yield iterate


def spawn(engine, command):
    engine.call("session.open", session="shared")
    return engine.spawn(command, session="shared")


@pytest.mark.parametrize("outage", ["restart", "crash"])
def test_output_comes_live_with_no_gap_and_no_repeat(engine, stream, gate, outage):
    worker = spawn(engine, f"echo first; {gate.wait}; seq 200000")
    pieces = stream(worker)

    seen = [next(pieces)]
    assert seen == [brood.Piece(0, b"first\n")]
    gate.open()
    seen.append(next(pieces))
    engine.restart() if outage == "restart" else (engine.kill(), engine.start())
    seen += pieces

    expected = b"first\n" + subprocess.check_output(["seq", "200000"])
    assert b"".join(piece.data for piece in seen) == expected
    assert [piece.offset for piece in seen[1:]] == [piece.next for piece in seen[:-1]]
    assert engine.call("worker", id=worker)["claimed"] is False


def test_it_starts_at_an_offset_from_either_end(engine, stream):
    worker = spawn(engine, "printf 0123456789 >&2; exit 3")
    engine.until_done(worker)

    assert list(stream(worker, "stderr", 4)) == [brood.Piece(4, b"456789")]
    assert list(stream(worker, "stderr", -3)) == [brood.Piece(7, b"789")]
    assert list(stream(worker, "stderr", 10)) == list(stream(worker)) == []
    with pytest.raises(ValueError, match="stdout"):
        list(stream(worker, "../../health"))
    with pytest.raises(brood.UnknownWorker):
        list(stream(engine.spawn("echo of another session")))


def test_it_gives_the_output_of_a_worker_that_another_has_claimed(engine, stream):
    engine.call("await", id=(worker := spawn(engine, "echo quick")))

    assert list(stream(worker)) == [brood.Piece(0, b"quick\n")]


def test_bytes_that_are_no_longer_stored_are_counted(start_engine, stream):
    engine = start_engine("--max-stream", "20M")
    engine.until_done(worker := spawn(engine, "head -c 64M /dev/zero"))

    pieces = [(len(piece.data), piece.dropped, piece.next) for piece in stream(worker)]

    sizes, dropped, ends = zip(*pieces, strict=True)
    assert sum(dropped) > 0 and sum(sizes) + sum(dropped) == ends[-1] == 64 << 20
