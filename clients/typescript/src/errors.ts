/** What the client throws. Each refusal of the protocol has a class here. */

import type * as wire from "./protocol.js";
import { type Result, toResult } from "./result.js";

/** The base of all of Brood's errors. An aborted call throws its signal's reason instead. */
export class BroodError extends Error {
  override name = this.constructor.name;
}

/** No engine could be started, or a lost one stayed away for 30 s, or it does not answer. */
export class Unreachable extends BroodError {}

/** A session closed with failures that nobody had looked at. `unobserved` has their rows. */
export class UnobservedFailures extends BroodError {
  constructor(readonly unobserved: wire.WorkerRow[]) {
    const heading =
      "the session closed with failures that nobody observed; wait for or discard each:";
    super([heading, ...unobserved.map(describeFailure)].join("\n  "));
  }
}

function describeFailure(worker: wire.WorkerRow | wire.Result): string {
  const { id, title } = worker;
  const ended = "state" in worker ? worker.state : worker;
  const outcome = "outcome" in ended ? ended.outcome : ended;
  const why = outcome.kind === "err" ? outcome.error.message : JSON.stringify(outcome);
  return `worker ${id} (${title}): ${why}`;
}

/** `missing` bytes of a worker's output are no longer stored. `result` has the rest. */
export class OutputLost extends BroodError {
  constructor(
    readonly result: Result,
    readonly missing: number,
  ) {
    super(
      `${missing} bytes of the output of worker ${result.id} (${result.title}) are no longer ` +
        "stored; have it write to a file, or raise the output limits of `brood serve`",
    );
  }
}

/** The `data` of a JSON-RPC error, as the engine sent it. */
export interface ErrorData {
  kind: wire.ErrorKind;
  cause?: string;
  advice?: wire.Advice;
  retry?: boolean;
  journal?: string;
  sample?: wire.Sample;
  result?: wire.Result;
  results?: wire.Result[];
}

/** The engine refused a call. The classes below are its common kinds. */
export class Refusal extends BroodError {
  readonly kind: wire.ErrorKind;
  declare readonly data: ErrorData;

  constructor(message: string, data: ErrorData) {
    super(message);
    this.kind = data.kind;
    Object.defineProperty(this, "data", { value: data }); // too long to print with the error
  }

  /** The worker's id and its output so far, from a `Timeout` or `Conflict` about one worker. */
  get sample(): wire.Sample | undefined {
    return this.data.sample;
  }
}

/** A worker did not end `ok`. */
export class WorkerFailed extends Refusal {
  declare readonly data: ErrorData & { result: wire.Result };
  declare readonly result: Result;
  /** From `awaitAll` or a gather, all the results that were collected. */
  declare readonly results: Result[];
  /** The exit status that `brood await` would give. */
  readonly status: number;
  /** The failure and where it arose, unless the worker exited, was stopped or was lost. */
  readonly error: wire.Failure | undefined;
  /** The last 1 KiB of its stderr or, if that is empty, of its stdout. */
  readonly tail: string;

  constructor(message: string, data: WorkerFailed["data"], encoding?: unknown) {
    super(message, data);
    const result = toResult(data.result, encoding);
    const results = data.results?.map((each) => toResult(each, encoding)) ?? [result];
    Object.defineProperties(this, { result: { value: result }, results: { value: results } });
    this.status = result.status;
    this.error = result.outcome.kind === "err" ? result.outcome.error : undefined;
    const { stdout, stderr } = result.bytes;
    this.tail = (stderr.length ? stderr : stdout).subarray(-1024).toString();
  }
}

/** The failure of a service that stopped a gather. `cause` is what its callback then threw. */
export function stoppedBy(service: wire.Result, cause: unknown): WorkerFailed {
  const message = `the gather was stopped by its service, ${describeFailure(service)}`;
  return Object.assign(new WorkerFailed(message, { kind: "failed", result: service }), { cause });
}

/** The wait ran out. Nothing was claimed and nothing was stopped. */
export class Timeout extends Refusal {}
/** A write to a worker with no stdin, a worker that ended before `waitFor`, and the like. */
export class Conflict extends Refusal {}
/** The result was already collected or cancelled. */
export class Claimed extends Refusal {}
/** No worker or gather of this session has the id. */
export class UnknownWorker extends Refusal {}
/** The session is not open. */
export class UnknownSession extends Refusal {}
/** It was kept for as long as the retention settings say, and has been deleted. */
export class Expired extends Refusal {}
/** The session or the engine has as many workers as it may, or owners nest too deep. */
export class CapReached extends Refusal {}
/** The session requires a title. */
export class PolicyViolated extends Refusal {}
/** A spawn into a gather, worker or session that is ending or over. */
export class OwnerClosed extends Refusal {}
/** The engine cannot store, or is stopping for good. Nothing was done. */
export class Unavailable extends Refusal {}
/** An argument is unknown, of the wrong type or past a limit. Nothing was done. */
export class InvalidParams extends Refusal {}

/** The connection failed, and a retry may mend that. Callers never see this error. */
export class ConnectionLost extends Error {
  constructor(
    message: string,
    readonly code = "ECONNRESET",
  ) {
    super(message);
  }

  static from(error: unknown): ConnectionLost {
    const { message, code } = error as NodeJS.ErrnoException;
    return new ConnectionLost(message || String(code), code);
  }
}

/** The `code` when the connection is open, but the engine stays silent. */
export const NO_ANSWER = "NO_ANSWER";

const CLASSES: Partial<Record<wire.ErrorKind, typeof Refusal>> = {
  timeout: Timeout,
  conflict: Conflict,
  claimed: Claimed,
  unknown_worker: UnknownWorker,
  unknown_session: UnknownSession,
  expired: Expired,
  cap: CapReached,
  policy: PolicyViolated,
  owner_closed: OwnerClosed,
  unavailable: Unavailable,
  invalid_params: InvalidParams,
  invalid_request: InvalidParams, // a request that is too large
};

const MAKE_ROOM = "wait for or cancel one first (workers() lists them), or";
const ADVICE: Partial<Record<wire.Advice, string>> = {
  list_workers: "the session's workers() lists those there are",
  list_gathers: "the session's gathers() lists those that are open",
  close_gather: "it ends with its callback, and workers() lists the workers",
  open_session: "session(name) opens one",
  wait_for_close: "the session's close() waits for that to finish",
  raise_cap: `${MAKE_ROOM} raise the cap, as in session({ cap: 200 }), or give a pool to wait in`,
  raise_max_workers: `${MAKE_ROOM} raise \`brood serve --max-workers\` and \`ulimit -n\``,
  raise_max_output: `${MAKE_ROOM} raise \`brood serve --max-output\``,
  raise_retention: "wait sooner, or keep results longer with session({ retention })",
  give_stdin: "spawn it with { stdin: true } or { pty: true }",
  give_pty: "spawn it with { pty: true }",
  await_result: "wait() or capture() gives its result",
};

export interface RpcError {
  message: string;
  data: ErrorData;
}

/** A Refusal, or ConnectionLost if the engine is about to be back. */
export function errorFor({ message, data }: RpcError, method = "", encoding?: unknown): Error {
  const advice = data.advice && ADVICE[data.advice];
  const plain = message.startsWith(`${method}: `) ? message.slice(method.length + 2) : message;
  const text = advice ? `${data.cause}; ${advice}` : plain;
  if (data.kind === "timeout" && method === "run" && data.sample) {
    const { id } = data.sample;
    return new Timeout(
      `worker ${id} goes on past the timeout; worker(${id}) gives its handle`,
      data,
    );
  }
  if (data.retry) return new ConnectionLost(text);
  if (data.kind === "failed") return new WorkerFailed(text, data as WorkerFailed["data"], encoding);
  return new (CLASSES[data.kind] ?? Refusal)(text, data);
}
