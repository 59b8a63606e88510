"""The verbs that serve; and `status`, `restart` and `stop`, which never start an engine."""

import os
import sys
import time

from brood._core.client import SLACK, Request, new_key, shares_pids
from brood._core.refusal import Json
from brood._core.retry import ABSENT, PATIENCE
from brood.autostart import ENGINE_COMMAND, CannotStart, start_engine
from brood.cli import console, signals
from brood.cli.arguments import Arguments
from brood.cli.client import Client, Refused
from brood.cli.failure import Failure
from brood.cli.listings import local_time
from brood.cli.table import print_record
from brood.endpoint import Unreachable
from brood_common.home import SCOPE
from brood_common.text import format_size

_PAUSE = 0.01


class _NoEngine(Failure):
    pass


def serve(client: Client, args: Arguments) -> None:
    if "--for-client" not in args.flags:
        os.execv(ENGINE_COMMAND[0], [*ENGINE_COMMAND, *args.flags])
    try:  # the TypeScript client starts an engine this way, so that it is the same as Python's
        start_engine(client.endpoint.home, replace="--replace" in args.flags)
    except CannotStart as error:
        raise Failure(str(error)) from None


def status(client: Client, args: Arguments) -> None:
    info = _find(client)
    if args.json:
        console.print_json(info)
        return
    print_record(
        {
            "version": info["version"],
            "pid": info["pid"],
            "home": info["home"],
            "url": info.get("url"),
            "started": local_time(info["started"]),
            "sessions": info["sessions"],
            "live workers": info["live"],
            "output": format_size(info["output_bytes"]),
        }
    )


def restart(client: Client, args: Arguments) -> None:
    before = _find(client)
    _send_once(client, "engine.restart")
    give_up = time.monotonic() + PATIENCE
    while (info := client.call("engine.info"))["started"] == before["started"]:
        if time.monotonic() > give_up:
            raise Failure(f"the engine did not restart; its log in {info['home']} says why")
        time.sleep(_PAUSE)
    console.show(args, info)


def stop(client: Client, args: Arguments) -> None:
    try:
        info = _find(client)
    except _NoEngine:
        console.tell(f"no engine runs at {client.endpoint.address}")
    else:
        _stop(client, info, args.force)
    console.show(args, None)


def mcp(client: Client, args: Arguments) -> None:
    from importlib.util import find_spec

    if find_spec("mcp") is None:
        raise Failure("mcp: this needs the `mcp` extra; in Brood's checkout: pip install '.[mcp]'")
    if args.cwd and not client.endpoint.url and not os.path.isdir(os.path.expanduser(args.cwd)):
        raise Failure(f"mcp: --cwd {args.cwd!r} is not a directory")
    import gc

    gc.disable()  # the SDK builds hundreds of classes, all of which stay
    from brood.mcp.server import serve

    gc.freeze()
    gc.enable()
    signals.restore_defaults()
    # A session that was only inherited, from a worker or a gather, is not one that was asked for.
    session = args.session if SCOPE in os.environ else client.session
    serve(session, args.cwd, args.login, args.notices)
    sys.stdout.flush()


def tools(client: Client, args: Arguments) -> None:
    import asyncio

    import msgspec

    from brood.tools import stdio

    signals.restore_defaults()
    try:
        asyncio.run(stdio.serve())
    except msgspec.DecodeError as error:
        raise Failure(f"tools: a line of its input is wrong ({error})") from None


def notices(client: Client, args: Arguments) -> None:
    from brood.mcp.monitor import follow

    follow(args.folder, lambda line: console.write(1, line))


def _find(client: Client) -> Json:
    client.endpoint.autostart = client.endpoint.in_worker = False
    try:
        info: Json = client.send(Request("engine.info", {}, patience=SLACK))
    except Unreachable as error:
        if isinstance(error.__cause__, ABSENT):
            address = client.endpoint.address
            raise _NoEngine(f"no engine runs at {address}; start one with: brood serve") from None
        raise
    return info


def _send_once(client: Client, method: str, **params: object) -> None:
    """Sent once: the engine may go before its reply does, and a retry would hit the next one."""
    try:
        client.call_once(method, key=new_key(), **params)
    except ConnectionResetError:
        return


def _stop(client: Client, info: Json, force: bool) -> None:
    if shares_pids(info):  # only the process's end says that its workers are dead
        from brood_keeper.platform.process import Process

        with Process(info["pid"]) as engine:
            _send_once(client, "engine.stop", if_idle=not force)
            engine.wait(None)
    else:
        _send_once(client, "engine.stop", if_idle=not force)
        while _answers(client, info["started"]):
            time.sleep(_PAUSE)


def _answers(client: Client, started: float) -> bool:
    try:
        return bool(client.call_once("engine.info")["started"] == started)
    except Refused:
        return True
    except OSError:
        return False
