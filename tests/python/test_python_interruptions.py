"""An interruption at any instant starts nothing more and leaves nothing."""

import asyncio
import itertools
import signal
import sys
import types

import pytest

import brood
from rig import FOREVER, sleepers, until


def assert_nothing_is_left(engine, session):
    assert engine.call("workers", session=session) == engine.call("gathers", session=session) == []
    assert [row["session"] for row in engine.call("sessions")] == [session]
    assert sleepers() == []


def run(s):
    with pytest.raises(brood.Timeout) as timeout:
        s.run(FOREVER, timeout=0)
    return lambda: s.cancel(timeout.value.sample.id)


def spawn(s):
    return s.spawn(FOREVER).cancel


def gather(s):
    with s.gather():
        s.spawn(FOREVER, discard=True)


def session(s):
    with brood.session() as fresh:
        fresh.spawn(FOREVER, discard=True)


@pytest.mark.parametrize("work", [run, spawn, gather, session])
def test_ctrl_c_before_and_after_each_socket_call(engine, work):
    for point in itertools.count():
        with brood.session("shared") as s:
            born, calls = len(engine.events("born", session=s.name)), []

            def interrupt(frame, event, function, point=point, calls=calls):
                if event.startswith("c_") and function.__name__ in ("connect", "sendall", "recv"):
                    calls.append((event, function.__name__))
                    if len(calls) > point:
                        raise KeyboardInterrupt  # which also removes this hook

            sys.setprofile(interrupt)
            try:
                undo = work(s)
            except KeyboardInterrupt:
                assert_nothing_is_left(engine, s.name)
                if ("c_return", "sendall") not in calls:
                    assert len(engine.events("born", session=s.name)) == born
                continue
            finally:
                sys.setprofile(None)
            assert point >= 4
            if undo:
                undo()
            return


@types.coroutine
def cancelled_at(point, coroutine):
    """Runs `coroutine`, and cancels the task at its suspension with this number."""
    step, given = coroutine.send, None
    for count in itertools.count():
        try:
            future = step(given)
        except StopIteration as end:
            return end.value
        if count == point:
            asyncio.current_task().cancel()
        try:
            step, given = coroutine.send, (yield future)
        except BaseException as error:
            step, given = coroutine.throw, error


async def aio_run(s):
    with pytest.raises(brood.Timeout) as timeout:
        await s.run(FOREVER, timeout=0)
    return lambda: s.cancel(timeout.value.sample.id)


async def aio_spawn(s):
    return (await s.spawn(FOREVER)).cancel


async def aio_gather(s):
    async with s.gather():
        await s.spawn(FOREVER, discard=True)


async def aio_session(s):
    async with brood.aio.session() as fresh:
        await fresh.spawn(FOREVER, discard=True)


@pytest.mark.parametrize("work", [aio_run, aio_spawn, aio_gather, aio_session])
def test_cancelling_a_task_at_each_suspension_point(engine, work):
    async def cancelled(point, s):
        return await cancelled_at(point, work(s))

    async def main():
        for point in itertools.count():
            async with brood.aio.session("shared") as s:
                await s.disconnect()  # so that connecting is among the points
                born = len(engine.events("born", session=s.name))
                try:
                    undo = await asyncio.create_task(cancelled(point, s))
                except asyncio.CancelledError:
                    assert_nothing_is_left(engine, s.name)
                    assert point or len(engine.events("born", session=s.name)) == born
                    continue
                assert point >= 2
                if undo:
                    await undo()
                break

    asyncio.run(main())


def test_a_run_that_the_engine_lost_is_not_started_by_cancelling_it(engine, tmp_path):
    async def main():
        async with brood.aio.session("shared") as s:
            engine.process.send_signal(signal.SIGSTOP)  # the request is sent, and never read
            running = asyncio.create_task(s.run(f"touch {tmp_path}/ran"))
            for _ in range(10):
                await asyncio.sleep(0)
            engine.kill()
            running.cancel()
            await asyncio.to_thread(engine.start)
            with pytest.raises(asyncio.CancelledError):
                await running

    asyncio.run(main())

    until(lambda: not engine.call("gathers", session="shared"))
    assert engine.call("workers", session="shared", all=True) == []
    assert not (tmp_path / "ran").exists()
