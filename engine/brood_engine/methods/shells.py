"""The methods on shells."""

from msgspec import structs

from brood_engine.core import claims, process_env, shells, spawning, transitions
from brood_engine.core.model import ShellCall
from brood_engine.core.registry import OpenSession
from brood_engine.core.worker import Worker
from brood_engine.keepers.launch import check_bash
from brood_engine.methods.spawn import session_for
from brood_engine.rpc.call import Call
from brood_engine.rpc.handlers import handles
from brood_engine.shell import script
from brood_protocol import params as p
from brood_protocol.data import ShellRow
from brood_protocol.errors import Conflict, OwnerClosed

_LOGIN_TIME = 10.0


@handles("shells")
async def list_shells(call: Call, params: p.InSession) -> list[ShellRow]:
    name, registry = params.session or p.DEFAULT_SESSION, call.engine.registry
    if name == p.DEFAULT_SESSION and name not in registry.sessions:
        return []
    found = sorted(registry.session(name).shells.items())
    return [ShellRow(shell, state.directory, state.size) for shell, state in found]


@handles("shell.reset")
async def reset(call: Call, params: p.ShellReset) -> None:
    engine = call.engine
    check_bash()
    opened = session_for(call, params, None)
    if opened.session.closing:
        raise OwnerClosed(f"session {opened.session.name} is closing; open another one")
    if earlier := call.recall(opened.session.key_scope):
        login = engine.find(earlier.ids[0]) if earlier.ids else None
    else:
        login = _reset(call, opened, params)
        call.record(login)
    if login:
        await _until_logged_in(call, login)


def _reset(call: Call, opened: OpenSession, params: p.ShellReset) -> Worker | None:
    """Gives the worker that reads the start-up files, if there is one."""
    engine, session, env, login = call.engine, opened.session, None, None
    if params.login or process_env.is_asked_for(params):
        shells.check_room(opened, params.shell)
        given = process_env.of_call(engine.registry, session, None, params, engine.env)
        env = process_env.over(given, process_env.over(session.env, engine.env))
    engine.check_disk()
    with engine as registry:
        if params.login:
            spawn = p.Spawn(
                body=script.source("login").decode(),
                title=f"read the start-up files for shell {params.shell}"[
                    : engine.limits.max_title
                ],
                caller=params.caller,
                shell=params.shell,
                deadline=_LOGIN_TIME,
                linger=0,  # they may start an agent, such as ssh's
                merge=True,
                discard=True,
            )
            login = spawning.spawn(registry, opened, None, spawn, engine.env, [], None)
            login.plan = structs.replace(login.plan, shell=ShellCall(params.shell, login=True))
            login.command = "bash --login"
        shells.reset(registry, opened, params.shell, env)
    return login


async def _until_logged_in(call: Call, login: Worker) -> None:
    while not (login.outcome or login.stop):
        await call.until(call.engine.activity, login.id)
    if not login.claim:
        with call.engine as registry:
            claims.claim(registry, login)
    if login.stop and login.stop.reason == transitions.timing_out(login):
        why = f"took more than {_LOGIN_TIME:g} s"
    elif login.outcome != transitions.OK:
        why = "did not run to their end"
    elif login.shell_warning:
        why = f"were read, but {login.shell_warning}"
    else:
        return
    raise Conflict(
        f"the start-up files {why}; worker {login.id} has their output, "
        f"and shell {login.shell} can be used without them"
    )
