"""How titles, commands and durations are written for people, and how they type amounts."""

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_BYTES = {"k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}


def printable(text: str) -> str:
    """`text` on one line, with whatever a terminal would act on escaped."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def format_duration(seconds: float) -> str:
    """Such as `40ms`, `2.5s`, `3m 12s` or `1h 5m`."""
    if seconds < 0.9995:
        return f"{round(seconds * 1000)}ms"
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m {rest}s" if minutes < 60 else f"{minutes // 60}h {minutes % 60}m"


def format_size(size: float) -> str:
    """Such as `512 B` or `1.5 MiB`."""
    for unit, scale in reversed(_BYTES.items()):
        if size >= scale:
            return f"{size / scale:.4g} {unit.upper()}iB"
    return f"{size:.0f} B"


def parse_duration(text: str) -> float:
    """Seconds, from `30`, `500ms`, `30s`, `5m`, `2h` or `1d`. Raises ValueError."""
    amount = _amount(text.strip().lower(), _SECONDS)
    if amount is None:
        raise ValueError(f"{text!r} is not a duration; write it like 30, 30s, 5m or 2h")
    return amount


def parse_size(text: str) -> int:
    """Bytes, from `4096`, `512K`, `16MiB` or `2G`. Units are powers of 1024. Raises ValueError."""
    amount = _amount(text.strip().lower().removesuffix("b").removesuffix("i"), _BYTES)
    if amount is None:
        raise ValueError(f"{text!r} is not a size; write it like 4096, 512K, 16M or 2G")
    return int(amount)


def _amount(text: str, units: dict[str, float] | dict[str, int]) -> float | None:
    unit = next((unit for unit in units if text.endswith(unit)), "")
    try:
        amount = float(text.removesuffix(unit)) * units.get(unit, 1)
    except ValueError:
        return None
    return amount if 0 <= amount < float("inf") else None
