"""The method table. Dispatch, validation, the OpenRPC document and the reference follow from it."""

from typing import Any, NamedTuple

from brood_protocol import data, events
from brood_protocol import params as p


class Method(NamedTuple):
    name: str
    params: type[p.Params]
    result: Any
    summary: str
    websocket_only: bool = False

    @property
    def keyed(self) -> bool:
        """Whether it changes something, and so takes a `key`."""
        return "key" in self.params.__struct_fields__


_TABLE = (
    Method("spawn", p.Spawn, data.WorkerRow, "Start a worker."),
    Method("watch", p.Watch, data.WorkerRow, "Start a worker whose lines go to subscribers."),
    Method("run", p.Run, data.Result, "Start a worker and await it."),
    Method("detach", p.Detach, data.Detached, "Start a process that belongs to nobody."),
    Method("await", p.Await, data.Result, "Wait for a worker and claim its result."),
    Method("await_all", p.AwaitAll, list[data.Result], "Wait for all, and claim them in one step."),
    Method("race", p.Race, data.Result, "Claim the first to settle, and cancel the others."),
    Method("first_settled", p.FirstSettled, int, "Wait for the first to settle; give its index."),
    Method("poll", p.Poll, data.Sample, "Look at a worker's output so far."),
    Method("is_done", p.Look, bool, "Say whether a worker has settled."),
    Method("cancel", p.Cancel, data.WorkerRow, "Stop a worker and all that is under it."),
    Method("discard", p.Touch, data.WorkerRow, "Say that nobody wants a worker's ending."),
    Method("workers", p.Workers, list[data.WorkerRow], "List a session's workers, by id."),
    Method("worker", p.Look, data.WorkerRow, "Describe one worker."),
    Method("attempts", p.Look, list[data.WorkerRow], "List a worker's last 100 attempts, by id."),
    Method("read", p.Read, data.Chunk, "Read part of a stream, also after the claim."),
    Method("write", p.Write, data.Written, "Send input to a worker that has `stdin` or a `pty`."),
    Method("resize", p.Resize, None, "Change the size of a worker's terminal."),
    Method("screen", p.Look, data.Screen, "Give what a worker's terminal shows."),
    Method("signal", p.Signal, None, "Send a signal to a worker's foreground process group."),
    Method(
        "wait_for", p.WaitFor, data.Match, "Wait for a pattern, a port, an HTTP answer or silence."
    ),
    Method("par.add", p.ParAdd, None, "Give an `open` par more bodies."),
    Method(
        "pool.set", p.PoolSet, data.PoolRow, "Say how many of a pool's workers may run at once."
    ),
    Method("pools", p.Params, list[data.PoolRow], "List the pools."),
    Method("shell.reset", p.ShellReset, None, "Forget a shell's state."),
    Method("shells", p.InSession, list[data.ShellRow], "List a session's shells."),
    Method("history", p.History, list[data.WorkerRow], "List settled workers, newest id first."),
    Method("stats", p.Measure, list[data.Stats], "Measure live workers' CPU, memory and ports."),
    Method("gather.open", p.GatherOpen, data.GatherRow, "Open an owner for workers."),
    Method("gather.close", p.GatherClose, list[data.Result], "Join or halt a gather's children."),
    Method("gathers", p.InSessions, list[data.GatherRow], "List a session's open gathers."),
    Method("session.open", p.SessionOpen, data.SessionRow, "Open or rejoin a session."),
    Method("session.close", p.SessionClose, data.SessionReport, "End a session, and report on it."),
    Method("sessions", p.Params, list[data.SessionRow], "List the open sessions."),
    Method("events", p.Events, events.EventPage, "Fetch a session's events."),
    Method("subscribe", p.Subscribe, events.Subscribed, "Have events pushed.", websocket_only=True),
    Method("rpc.cancel", p.RpcCancel, None, "End a wait with `timeout`.", websocket_only=True),
    Method("rpc.discover", p.Params, dict[str, Any], "Give the OpenRPC document."),
    Method("engine.info", p.Params, data.EngineInfo, "Describe the engine."),
    Method("engine.restart", p.EngineRestart, None, "Load the installed code; keep the workers."),
    Method("engine.stop", p.EngineStop, None, "Stop the engine and its workers."),
)

METHODS = {method.name: method for method in _TABLE}
