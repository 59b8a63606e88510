"""Lets one test drive `brood` and `brood.aio` alike."""

import contextlib
import inspect
import signal
import threading

import pytest

import brood

_WRAPPED = (brood.aio.Session, brood.aio.Handle, brood.aio.Gather, brood.aio.Events)


class Driven:
    """An object of `brood.aio`, each of whose coroutines is run to its end on one event loop."""

    def __init__(self, runner, target):
        self._runner, self._target = runner, target

    def __getattr__(self, name):
        found = getattr(self._target, name)
        if not callable(found):
            return found

        def method(*args, **kwargs):
            value = found(*map(_bare, args), **{k: _bare(v) for k, v in kwargs.items()})
            if inspect.isawaitable(value) and not isinstance(value, brood.aio.Handle):
                value = self._runner.run(_awaited(value))
            return Driven(self._runner, value) if isinstance(value, _WRAPPED) else value

        return method

    def __enter__(self):
        return self.__aenter__()

    def __exit__(self, *error):
        return self.__aexit__(*error)

    def __iter__(self):
        return self

    def __next__(self):
        try:
            return self.__anext__()
        except StopAsyncIteration:
            raise StopIteration from None


async def _awaited(awaitable):
    return await awaitable


def _bare(value):
    if isinstance(value, list):
        return [_bare(each) for each in value]
    return value._target if isinstance(value, Driven) else value


@contextlib.contextmanager
def once_blocked(engine, action, waits=1):
    """Runs `action` in a thread, as soon as the block is waiting in the engine."""

    def run():
        engine.until_waiting(waits)
        action()

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield
    finally:
        thread.join()


@contextlib.contextmanager
def interrupted(engine):
    """Presses Ctrl-C once the block is waiting. asyncio makes that a cancellation of its task."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with (
            once_blocked(
                engine, lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            ),
            pytest.raises(KeyboardInterrupt),
        ):
            yield
    finally:
        signal.signal(signal.SIGINT, before)
