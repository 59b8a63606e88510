"""Shells: the state that each command hands to the next, and which commands may change it.

A command may change its shell until another command of that shell starts, or the shell is reset.
So its changes are always applied to the same state that it started from. A worker with retries is
one command: every attempt starts from the same state, and only the last can change the shell.
"""

import os.path

from msgspec import Struct, structs

from brood_engine.core import process_env
from brood_engine.core.model import ProcessEnv, ShellCall, ShellState
from brood_engine.core.registry import OpenSession, Registry
from brood_engine.core.worker import Worker
from brood_protocol.errors import CapReached
from brood_protocol.params import EnvParams

_MOST_SHELLS = 256


class ShellStart(Struct, frozen=True):
    """What one command restores: its shell's settings, less those that its call overrides."""

    settings: dict[str, bytes]
    login: bool = False


def call_of(name: str, params: EnvParams) -> ShellCall:
    if not process_env.is_asked_for(params):
        return ShellCall(name)
    own = EnvParams(
        cwd=params.cwd, env=params.env, inherit_env=params.inherit_env, umask=params.umask
    )
    return ShellCall(name, own)


def check_room(opened: OpenSession, name: str) -> None:
    if name not in opened.shells and len(opened.shells) >= _MOST_SHELLS:
        raise CapReached(
            f"this session already has {len(opened.shells)} shells, which is the limit; "
            "use one of them, or reset one that is no longer needed"
        )


def new_state(env: ProcessEnv) -> ShellState:
    return ShellState(ProcessEnv(os.path.normpath(env.cwd or b"/"), env.environ, env.umask))


def put(registry: Registry, opened: OpenSession, name: str, state: ShellState | None) -> None:
    if state == opened.shells.get(name):
        return
    if state is None:
        del opened.shells[name]
    else:
        opened.shells[name] = state
    registry.changes.shells[opened.session.serial, name] = state


def reset(registry: Registry, opened: OpenSession, name: str, env: ProcessEnv | None) -> None:
    """Forget a shell's state. It starts again at once from `env`, or else with its next command."""
    supersede(registry, opened, name)
    put(registry, opened, name, new_state(env) if env else None)


def supersede(registry: Registry, opened: OpenSession, name: str) -> None:
    if (earlier := opened.shell_writers.pop(name, None)) and earlier.outcome is None:
        earlier.may_change_shell = False
        registry.changed(earlier)


def start(registry: Registry, worker: Worker, env: ProcessEnv) -> tuple[ProcessEnv, ShellStart]:
    """Called as a command is launched. `env` is what the command would have had with no shell."""
    opened, call = registry.by_serial[worker.session_serial], worker.plan.shell
    assert call
    if (state := call.pinned) is None:
        if (state := opened.shells.get(call.name)) is None:
            put(registry, opened, call.name, state := new_state(env))
            call = structs.replace(call, own=None)
            worker.plan = structs.replace(worker.plan, shell=call)
        supersede(registry, opened, call.name)
        command = opened.shell_writers[call.name] = _command(registry, worker)
        command.may_change_shell = True
        if command is not worker:
            command.plan = structs.replace(command.plan, shell=structs.replace(call, pinned=state))
        registry.changed(command)
    return environment(state, call, env)


def environment(
    state: ShellState, call: ShellCall, env: ProcessEnv
) -> tuple[ProcessEnv, ShellStart]:
    """The shell's environment and settings, overridden by the call's. `env` gives the limits."""
    env, settings = process_env.over(state.env, env), state.settings
    if own := call.own:
        env = process_env.over(process_env.asked_for(own, env), env)
        if own.inherit_env is False:
            settings = {k: v for k, v in settings.items() if not k.startswith("variable ")}
        elif hidden := settings.keys() & {f"variable {name}" for name in own.env or ()}:
            settings = {k: v for k, v in settings.items() if k not in hidden}
    return env, ShellStart(settings, call.login)


def finish(registry: Registry, worker: Worker, may_be_retried: bool) -> ShellState | None:
    """Called once bash has exited or failed to start. Gives the state, if it may be changed."""
    command = _command(registry, worker)
    is_last = not may_be_retried or command.attempts > command.schedule.retries
    if not command.may_change_shell or worker.stop or not (command is worker or is_last):
        return None
    opened = registry.by_serial[worker.session_serial]
    assert command.shell
    supersede(registry, opened, command.shell)
    return opened.shells.get(command.shell)


def change(registry: Registry, worker: Worker, state: ShellState, warning: str | None) -> None:
    assert worker.shell
    _command(registry, worker).shell_warning = warning
    put(registry, registry.by_serial[worker.session_serial], worker.shell, state)


def state_of(registry: Registry, worker: Worker) -> ShellState | None:
    """The worker's shell as it is now."""
    opened = registry.session_of(worker) if worker.shell else None
    return opened.shells.get(worker.shell or "") if opened else None


def _command(registry: Registry, worker: Worker) -> Worker:
    return (registry.owner_of(worker) if worker.is_attempt else None) or worker
