"""`shell reset` and `shell list`."""

from brood.cli import console
from brood.cli.arguments import Arguments
from brood.cli.client import Client
from brood.cli.listings import list_rows
from brood.cli.spawn import inherited_params
from brood_common.text import format_size


def reset(client: Client, args: Arguments) -> None:
    inherited = inherited_params(client, args)
    done = client.change("shell.reset", shell=args.shell, login=args.login or None, **inherited)
    console.show(args, done)


def list_shells(client: Client, args: Arguments) -> None:
    rows = client.ask("shells")
    list_rows(args, "shells", rows, lambda row: {**row, "size": format_size(row["size"])})
