"""The results as Markdown."""

import math

from results import Comparison, LargeCase, MethodTimes, Target, is_brood, number, shown

_TIMES = "\N{MULTIPLICATION SIGN}"
_METHOD_FLOOR = (
    "Medians in ms, with the multiple of the floor, farthest first. The floor is `GET /health` "
    "for HTTP, an empty call in the raw protocol for the WebSocket and the Python APIs, an empty "
    "call for TypeScript, `python -c pass` for the CLI and `tools/list` for MCP. To that is added "
    "`/bin/true` if the method starts or ends a process (for `run`, through bash), "
    "`python -c pass` for a restart, and for a large call the encoding and decoding of its JSON."
)
_LARGE_FLOOR = (
    "Farthest from the floor first. Meanwhile another process calls `workers` and `cancel`: "
    "their p99 and worst time in ms, and the number of calls."
)


def markdown(results):
    peers = ", ".join(results.peers) or "none installed"
    parts = [f"{results.machine}. Peers: {peers}."]
    if results.quick:
        parts.append("**A quick run: it shows that the benchmark works, and no more.**")
    for title, kind, lay_out in (
        ("Medians", Comparison, _comparisons),
        ("Targets", Target, _targets),
        ("Every method", MethodTimes, _methods),
        ("Large cases", LargeCase, _large_cases),
    ):
        if rows := results.of(kind):
            parts += [f"## {title}", *lay_out(rows)]
    parts += [f"**`{name}` failed:** {error}" for name, error in results.failures.items()]
    return "\n\n".join(parts)


def _table(head, rows):
    lines = [f"| {' | '.join(cells)} |" for cells in (head, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(head), *lines[1:]])


def _comparisons(rows):
    peers = dict.fromkeys(name for row in rows for name in row.figures if not is_brood(name))

    def cells(row):
        figures = {name: shown(value, row.unit) for name, value in row.figures.items()}
        ours = [name for name in figures if is_brood(name)]
        brood = ", ".join(
            figures[name] + (f" ({name.removeprefix('Brood ')})" if len(ours) > 1 else "")
            for name in ours
        )
        return [f"{row.work} ({row.unit})", brood, *(figures.get(name, "") for name in peers)]

    notes = [row.note for row in rows if row.note]
    return [_table(["Work", "Brood", *peers], map(cells, rows)), *notes]


def _targets(rows):
    def verdict(row, bound):
        if bound is None:
            return ""
        met = "met" if row.reaches(bound) else "**missed**"
        return f"{'≥' if row.faster else '≤'} {bound:.3g}{_TIMES}: {met}"

    def cells(row):
        return [
            row.work,
            f"{shown(row.value, row.unit)} {row.unit}",
            f"{row.against}: {shown(row.reference, row.unit)} {row.unit}",
            f"{row.ratio:.2f}{_TIMES}{' as fast' if row.faster else ''}",
            verdict(row, row.must),
            verdict(row, row.aim),
        ]

    required = [row.reaches(row.must) for row in rows if row.must is not None]
    head = ["Work", "Brood", "Against", "Ratio", "Target", "Aim"]
    return [_table(head, map(cells, rows)), f"{sum(required)} of {len(required)} targets are met."]


def _farthest_first(rows):
    return sorted(rows, key=lambda row: -row.distance)


def _methods(rows):
    interfaces = max((row.times for row in rows), key=len)

    def cell(times):
        return f"{shown(times[0], 'ms')} ({times[0] / times[1]:.1f}{_TIMES})" if times else ""

    body = [
        [row.work, *(cell(row.times.get(name)) for name in interfaces)]
        for row in _farthest_first(rows)
    ]
    return [_METHOD_FLOOR, _table(["Method", *interfaces], body)]


def _large_cases(rows):
    def tail(samples):
        if not samples:
            return ""
        p99 = sorted(samples)[math.ceil(len(samples) * 0.99) - 1]
        return f"{shown(p99, 'ms')}, {shown(max(samples), 'ms')} ({len(samples):,})"

    body = [
        [
            row.work,
            f"{shown(row.seconds, 's')} s",
            f"{row.against}: {shown(row.floor, 's')} s",
            f"{number(row.distance)}{_TIMES}",
            *(tail(row.bystander.get(method)) for method in ("workers", "cancel")),
        ]
        for row in _farthest_first(rows)
    ]
    head = ["Work", "Brood", "Floor", "Distance", "`workers`", "`cancel`"]
    return [_LARGE_FLOOR, _table(head, body)]
