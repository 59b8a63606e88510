"""`top`: the live tree, with what each worker uses."""

import os

from brood._core.refusal import Json
from brood.cli import console
from brood.cli.arguments import Arguments
from brood.cli.client import Client
from brood.cli.top import frame
from brood.cli.top.tree import LastLines, flatten, snapshot
from brood.cli.usage import Meter, add_stats

_WIDTH_OF_A_PIPE = 200
_MOST_LAST_LINES = 100  # each costs two calls


def top(client: Client, args: Arguments) -> None:
    meter = Meter(client, args.session or "*")
    if not (args.json or args.once) and os.isatty(console.STDIN) and os.isatty(console.STDOUT):
        from brood.cli.top.interactive import watch

        watch(client, args, meter)
        return
    sessions, stats = snapshot(client, args.session, args.all), meter.sample()
    if args.json:
        for session in sessions:
            add_stats(session["workers"], stats)
        console.print_json(sessions)
        return
    entries = flatten(sessions)
    overview = frame.Overview(entries, stats)
    wanted = sorted(overview.workers, key=_is_active_or_failed)[-_MOST_LAST_LINES:]
    is_terminal = os.isatty(console.STDOUT)
    width = console.terminal_size(console.STDOUT)[1] if is_terminal else _WIDTH_OF_A_PIPE
    console.print_line("\n".join(overview.lines(entries, LastLines(client).of(wanted), width)))


def _is_active_or_failed(row: Json) -> bool:
    state = row["state"]
    return state.get("outcome", state)["kind"] not in ("ok", "queued")
