"""`pool set` and `pool list`."""

from brood._core.client import new_key
from brood.cli import console
from brood.cli.arguments import Arguments
from brood.cli.client import Client
from brood.cli.listings import list_rows


def set_jobs(client: Client, args: Arguments) -> None:
    console.show(args, client.call("pool.set", pool=args.pool, jobs=args.jobs, key=new_key()))


def list_pools(client: Client, args: Arguments) -> None:
    list_rows(args, "pools", client.call("pools"), lambda row: row)
