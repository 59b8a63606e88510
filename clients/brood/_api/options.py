"""The keyword arguments that several calls share, and their form on the wire."""

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Literal, TypedDict

from brood._api.bodies import Argument
from brood._api.channel import Identified
from brood_protocol.bodies import to_text


class ProcessOptions(TypedDict, total=False):
    cwd: Argument | None
    """Default: the caller's."""
    env: Mapping[str, Argument | None] | None
    """Laid over the caller's environment; None removes a name."""
    inherit_env: bool
    """False starts from an empty environment."""
    umask: int | None


class Readiness(TypedDict, total=False):
    """A service is ready once all of these hold."""

    port: int
    """One of its processes listens on it; 0 is any port."""
    pattern: str
    """A regex that it prints."""
    http: str
    """A path that answers 2xx or 3xx, on a port of its own."""


class CommandOptions(ProcessOptions, total=False):
    shell: str | None
    """Start from the directory, variables and functions that this shell's commands have left."""


class WatchOptions(CommandOptions, total=False):
    owner: Identified | int | None
    """Default: the innermost `gather` block, else the worker that the session was joined from."""
    deadline: float | None
    """Stop the worker after this many seconds."""
    tether: bool | int | None
    """Cancel the worker when this process (True) or that pid ends."""
    discard: bool
    """Nobody wants its result: it is not waited for, and its failure is not reported."""
    meta: Any
    """The caller's own JSON, shown in rows and events."""
    merge: bool
    """Send stderr into stdout."""
    stdin: bool
    """Give it a pipe for `write`."""
    pty: bool | tuple[int, int] | Mapping[str, int] | None
    """Give it a terminal: True for 24 by 80, or `(rows, cols)`."""
    memory: int | None
    """Bytes that its whole tree may use."""
    resources: Mapping[str, float] | None
    """Run it on the cluster: `cpus`, `gpus`, `memory` and custom resources."""
    key: str | None
    """The same call with the same key, from another process too, gives the same worker."""
    pool: str | None
    """Wait until fewer than this pool's `jobs` run."""
    priority: int | None
    """Among waiting workers, higher starts first. Default: 0."""
    after: Iterable[Identified | int] | Identified | int | None
    """Start once these workers have succeeded or, if they are services, are ready."""
    retries: int | None
    """After a failure, run it again up to this many times."""
    time_limit: float | None
    """Stop each attempt this many seconds after its start."""
    service: bool | Readiness | None
    """It runs until it is stopped, and fails if it ends by itself. True is ready at once."""
    linger: float | None
    """For `server &`: settle once what is left is idle, or this many seconds after the exit."""


class SpawnOptions(WatchOptions, total=False):
    title: str | None
    """One line; default: the command."""


class GatherOptions(TypedDict, total=False):
    title: str | None
    owner: Identified | int | None
    deadline: float | None
    """Cancel its workers, and fail, after this many seconds."""
    announce: bool
    """Send events for its workers."""
    tether: bool | int
    """Cancel its workers when this process (the default) or that pid ends."""


class HistoryFilters(TypedDict, total=False):
    session: str | None
    """Default: every session, closed ones too."""
    failed: bool | None
    """True: only the failures. False: only the others."""
    since: float | datetime | timedelta | None
    """Settled at or after this: Unix seconds, a datetime, or so long ago."""
    until: float | datetime | timedelta | None
    text: str | None
    """In the title or the command, in any case."""
    meta: Mapping[str, Any] | None
    """Members that the worker's `meta` must have."""
    before: int | None
    """Only ids below this one."""


class Policy(TypedDict, total=False):
    cap: int
    """Live workers at once."""
    grace: float
    """Seconds from SIGTERM to SIGKILL."""
    retention: float
    """Seconds for which an unclaimed result is kept."""
    titles: Literal["optional", "required"]


class Address(TypedDict, total=False):
    home: str | os.PathLike[str] | None
    """The engine's state folder; default: BROOD_HOME."""
    url: str | None
    """An engine on TCP; default: BROOD_URL."""
    token: str | None
    """Default: BROOD_TOKEN."""


class SessionOptions(ProcessOptions, Policy, Address, total=False):
    policy: Policy | None
    """The rules in one mapping, as the protocol has them."""
    tether: bool | int
    """Close it when this process or that pid ends. Default: True for a fresh session only."""
    preload: Sequence[str] | None
    """Modules that are imported once, instead of by each `brood.call`."""


def encode(verb: str, options: Mapping[str, Any], allowed: Any) -> dict[str, Any]:
    """The parameters that `options` stand for. `allowed` is one of the classes above."""
    if unknown := [name for name in options if name not in allowed.__optional_keys__]:
        known = ", ".join(allowed.__annotations__)
        raise TypeError(f"{verb}: there is no option {unknown[0]!r}; the options are {known}")
    params = {name: value for name, value in options.items() if value is not None}
    if "cwd" in params:
        params["cwd"] = _text(verb, "cwd", params["cwd"])
    if "env" in params:
        if not isinstance(params["env"], Mapping):
            raise TypeError(f'{verb}: env is a mapping, as in env={{"CI": "1"}}')
        params["env"] = {
            name: None if value is None else _text(verb, f"env[{name!r}]", value)
            for name, value in params["env"].items()
        }
    for name, value in params.items():
        match name, value:
            case "pty" | "service", bool():
                params[name] = {} if value else None
            case "pty", (rows, cols):
                params[name] = {"rows": rows, "cols": cols}
            case "after", _:
                params[name] = list(value) if isinstance(value, Iterable) else [value]
            case "since" | "until", datetime():
                params[name] = value.timestamp()
            case "since" | "until", timedelta():
                params[name] = time.time() - value.total_seconds()
    return params


def _text(verb: str, what: str, value: object) -> object:
    if not isinstance(value, str | bytes | os.PathLike):
        raise TypeError(f"{verb}: {what} must be a string or a path; pass str({value!r:.60})")
    return to_text(value)
