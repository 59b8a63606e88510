"""The flags of `brood serve`. Each has an environment variable: --max-depth is BROOD_MAX_DEPTH."""

import argparse
import ipaddress
import os
from collections.abc import Callable
from typing import NamedTuple, NoReturn

import msgspec

from brood_common.home import find_home
from brood_common.text import format_duration, format_size, parse_duration, parse_size
from brood_engine.core.model import Limits

FAILED = 125
"""The exit status of an engine that cannot serve."""


class CannotServe(Exception):
    """The engine cannot start. The message says why, and what to do."""


class Settings(NamedTuple):
    home: str
    limits: Limits
    listen: tuple[str, int] | None
    ray: str | None
    background: bool
    """A client started this engine."""
    replace: bool
    """Take over from a running engine that has lower limits."""
    after_crash: bool
    """Start only if the last engine was not stopped."""
    check: bool
    """Only find out whether an engine could run here."""

    def saved(self) -> str:
        """One line. Defaults are left out, since an upgrade may change them."""
        defaults = msgspec.structs.asdict(Limits()).items()
        limits = {name: v for name, usual in defaults if (v := getattr(self.limits, name)) != usual}
        return msgspec.json.encode([limits, self.listen, self.ray]).decode()

    def restored(self, saved: str) -> "Settings":
        try:
            limits, listen, ray = msgspec.json.decode(
                saved, type=tuple[Limits, tuple[str, int] | None, str | None]
            )
        except msgspec.DecodeError:  # cut short by a full disk
            return self
        return self._replace(limits=limits, listen=listen, ray=ray)


def _bounded(
    parse: Callable[[str], float], least: float, most: float = 2**53
) -> Callable[[str], float]:
    def convert(text: str) -> float:
        try:
            value = parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None
        if not least <= value <= most:
            raise argparse.ArgumentTypeError(f"{text} is not between {least} and {most}")
        return value

    return convert


_COUNT = (_bounded(int, 1), "N", str)
_DURATION = (_bounded(parse_duration, 0, 1e9), "DURATION", format_duration)


def _size(least: int) -> tuple[Callable[[str], float], str, Callable[[float], str]]:
    return _bounded(parse_size, least), "SIZE", format_size


_LIMITS: dict[str, tuple[Callable[[str], float], str, Callable[[float], str], str]] = {
    "max_workers": (*_COUNT, "live workers in the engine"),
    "max_queued": (*_COUNT, "workers that wait to start"),
    "max_sessions": (*_COUNT, "open sessions"),
    "claimed_retention": (*_DURATION, "how long a claimed result stays readable"),
    "event_retention": (*_DURATION, "how long an event is kept"),
    "history_retention": (*_DURATION, "how long a settled worker stays in the history"),
    "max_history": (*_COUNT, "rows in the history"),
    "max_stream": (*_size(1 << 16), "one stream on disk; past it, the middle is dropped"),
    "max_output": (*_size(1), "all output on disk"),
    "max_request": (*_size(1024), "one request"),
    "max_batch": (*_COUNT, "calls in a batch"),
    "max_bodies": (*_COUNT, "bodies in a par"),
    "max_depth": (_bounded(int, 1, 128), "N", str, "depth of owners"),
    "max_title": (*_COUNT, "characters in a title"),
    "max_meta": (*_size(1), "a worker's meta"),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise CannotServe(f"{message}; see: brood serve --help")


def _address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not like 127.0.0.1:7700")
    return host.strip("[]") or "127.0.0.1", int(port)


def _cluster(text: str) -> str:
    host, _, port = text.rpartition(":")
    if text in ("local", "auto") or (host and "/" not in host and port.isdecimal()):
        return text
    raise argparse.ArgumentTypeError(f"{text!r} is not local, auto or like 10.0.0.1:6379")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_setting(variable: str) -> bool:
    name = variable.removeprefix("BROOD_").lower()
    return variable.startswith("BROOD_") and name in (
        *_LIMITS,
        "listen",
        "plaintext",
        "ray",
        "handover",
    )


def _variable(name: str) -> str | None:
    return os.environ.get(f"BROOD_{name.upper()}") or None


def parse(arguments: list[str]) -> Settings:
    parser = _Parser(
        prog="brood serve",
        description="Run the engine in the foreground, on the socket in BROOD_HOME. "
        "Each flag has an environment variable: --max-depth is BROOD_MAX_DEPTH.",
        epilog="example: brood serve --listen 127.0.0.1:7700 --max-output 2G",
    )
    parser.add_argument(
        "--listen",
        type=_address,
        default=_variable("listen"),
        metavar="HOST:PORT",
        help="also serve TCP, to holders of the token",
    )
    parser.add_argument(
        "--plaintext",
        action="store_true",
        default=_variable("plaintext") in ("1", "true", "yes"),
        help="allow an address other than loopback",
    )
    parser.add_argument(
        "--ray",
        type=_cluster,
        default=_variable("ray"),
        metavar="ADDRESS",
        help="run spawns that have resources on this Ray cluster; `local` starts one here",
    )
    for internal in ("--background", "--replace", "--after-crash", "--check"):
        parser.add_argument(internal, action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--session", "--json", nargs="?", help=argparse.SUPPRESS)
    defaults = Limits()
    for name, (convert, metavar, show, about) in _LIMITS.items():
        default = getattr(defaults, name)
        parser.add_argument(
            "--" + name.replace("_", "-"),
            type=convert,
            default=_variable(name) or default,
            metavar=metavar,
            help=f"{about} (default: {show(default)})",
        )
    given = parser.parse_args(arguments)
    if given.listen and not given.plaintext and not _is_loopback(given.listen[0]):
        raise CannotServe(
            f"{given.listen[0]} is not a loopback address, and the token would travel unencrypted; "
            "listen on 127.0.0.1 behind a TLS proxy, or pass --plaintext"
        )
    limits = Limits(**{name: getattr(given, name) for name in _LIMITS})
    modes = given.background, given.replace, given.after_crash, given.check
    return Settings(find_home(), limits, given.listen, given.ray, *modes)
