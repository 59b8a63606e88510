"""The calls whose cost has a size, each at about ten times what an agent usually has."""

import shlex
from typing import NamedTuple

from method_cases import CASES, Case, Given
from processes import SHELL_TRUE
from timing import fan_out

_SHELL = "tools"  # the one that MCP's `run` uses
_LOG = r"printf '\e[32mcompiling\e[0m src/café_%d.c  [ok]\n' $(seq {})"


class LargeGiven(Given):
    async def _many(self, method, count, **params):
        ids = []

        async def one():
            body = f"echo test {len(ids)} passed"
            ids.append((await self.call(method, body=body, **params))["id"])

        await fan_out(one, count)
        return sorted(ids)

    async def queued(self, count):
        await self.call("pool.set", pool="held", jobs=0)
        await self._many("spawn", count, pool="held")
        return {}

    async def sleepers(self, count):
        await fan_out(self.live, count)
        return {}

    async def past(self, count):
        await self._many("run", count)
        return {"limit": count}

    async def events(self, count):
        await self._many("run", count // 2)
        return {}

    async def results(self, count):
        return {"ids": await self._many("run", count, keep=True), "keep": True}

    async def dependencies(self, count):
        return {"body": "/bin/true", "after": (await self.results(count))["ids"]}

    async def _log(self, lines, **options):
        worker = await self.call("spawn", body=f"{_LOG.format(lines)}; exec sleep 600", **options)
        await self.call("wait_for", id=worker["id"], pattern=f"_{lines}.c")
        return {"id": worker["id"]}

    async def clean_log(self, lines):
        return await self._log(lines) | {"encoding": "clean", "limit": 16 << 20}

    async def last_line(self, lines):
        return await self._log(lines) | {"pattern": rf"_{lines}\.c\s+\[ok"}

    async def scrolled(self, lines):
        return await self._log(lines, pty={"rows": 50, "cols": 200})

    async def reader(self, size):
        worker = await self.call("spawn", body="cat >/dev/null", stdin=True)
        return {"id": worker["id"], "data": "x" * size}

    async def full_shell(self, count):
        define = 'export V$n=/opt/tool/$n/bin; eval "f$n() { cd /opt/$n && make \\"\\$@\\"; }"'
        await self.call("run", body=f"for n in $(seq {count}); do {define}; done", shell=_SHELL)
        return {"body": "cd /tmp && /bin/true", "shell": _SHELL}

    async def bodies(self, count):
        await self.call("pool.set", pool="held", jobs=0)
        bodies = [f"pytest tests/test_{number}.py" for number in range(count)]
        return {"body": {"kind": "par", "bodies": bodies}, "pool": "held"}


class Large(NamedTuple):
    """`case.given` takes the count. If the call `is_used_up` what that made, it is made afresh."""

    method: str
    size: str
    count: int
    case: Case
    is_used_up: bool = False


def _words(ids, prefix=""):
    return " ".join(f"{prefix}{number}" for number in ids)


def _run_in_shell(body, shell):
    return "run", {"command": body, "title": "in a shell"}


G = LargeGiven
# fmt: off
LARGE_CASES = (
    Large("workers", "of {:,} queued", 10_000, Case(G.queued, "workers", mcp=CASES["workers"].mcp)),
    Large("stats", "of {:,} live", 640, Case(G.sleepers, "ports", mcp=CASES["workers"].mcp)),
    Large("history", "of {:,} rows", 1000, Case(G.past, "history -n {limit}")),
    Large("events", "of {:,}", 1000, Case(G.events, "events")),
    Large("await_all", "of {:,}", 640,
          Case(G.results, lambda ids, keep: f"await --keep {_words(ids)}",
               mcp=lambda ids, keep: ("await", {"ids": ids})), is_used_up=True),
    Large("run", "after {:,} others", 640,
          Case(G.dependencies, lambda body, after: f"run {_words(after, '--after=')} {body}",
               process=SHELL_TRUE)),
    Large("run", "in a shell with {:,} variables and as many functions", 500,
          Case(G.full_shell, "run --shell {shell} {body!r}", mcp=_run_in_shell,
               process=SHELL_TRUE)),
    Large("spawn", "of a `par` of {:,}", 10_000, Case(G.bodies)),
    Large("read", "of {:,} lines, clean", 20_000,
          Case(G.clean_log, "logs --clean {id}",
               mcp=lambda id, **_: ("output", {"id": id, "grep": "_777"}))),
    Large("wait_for", "the last of {:,} lines", 200_000,
          Case(G.last_line, lambda id, pattern: f"wait-for {id} {shlex.quote(pattern)}",
               mcp=CASES["wait_for"].mcp), is_used_up=True),
    Large("screen", "after {:,} lines", 20_000, Case(G.scrolled, "screen {id}"), is_used_up=True),
    Large("write", "of {:,} bytes", 640_000, Case(G.reader)),
)
# fmt: on
