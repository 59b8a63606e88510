// Written by scripts/typescript_types.py from the method table. Do not edit.

export type Text = string | Base64;
export type Command = string | Text[] | ShellBody;
export type Body = string | Text[] | ShellBody | PythonBody | ParBody | FirstOfBody;
export type Outcome = Ok | Err | Exited | Stopped | Panic;
export type Sample = Pending | Settled;
export type Owner = SessionOwner | WorkerOwner | GatherOwner;
export type State = Queued | Running | Stopping | Done;
export type Event = BornEvent | ReadyEvent | DoneEvent | ReapedEvent | ClosedEvent;

/** An argument, path or environment value that is not UTF-8. */
export interface Base64 {
  base64: string;
}

/** A worker was spawned. It may be queued. */
export interface BornEvent {
  kind: "born";
  seq: number;
  at: number;
  session: string;
  id: number;
  title: string;
  owner: Owner;
  meta?: unknown;
}

/** What a worker inherits from the client, unless its session was opened with its own. */
export interface Caller {
  cwd?: Text | undefined;
  /** `NAME=value` entries, NUL between them. */
  environ?: string | undefined;
  umask?: number | undefined;
  limits?: ProcessLimits | undefined;
}

/** How a child, or a race's loser, ended. `index` is its position among a par's bodies. */
export interface Child {
  id: number;
  title: string;
  outcome: Outcome;
  index?: number | undefined;
}

/**
 * Part of a stream. Read on from `next`; `dropped` bytes before `data` are no longer
 * stored.
 */
export interface Chunk {
  data: string;
  next: number;
  size: number;
  dropped: number;
  eof: boolean;
}

/** The session closed, with these failures unobserved. */
export interface ClosedEvent {
  kind: "closed";
  seq: number;
  at: number;
  session: string;
  unobserved: WorkerRow[];
}

/** A position on a screen, from 0. */
export interface Cursor {
  row: number;
  col: number;
}

/** A process that belongs to nobody. */
export interface Detached {
  pid: number;
  title: string;
}

/** It has settled. */
export interface Done {
  kind: "done";
  outcome: Outcome;
}

/**
 * A worker settled. `wake` is false if its ending was observed before this was delivered.
 * `tail` is the last 1 KiB of a failure's output. `claimed` is true if its result is
 * claimed.
 */
export interface DoneEvent {
  kind: "done";
  seq: number;
  at: number;
  session: string;
  id: number;
  title: string;
  owner: Owner;
  elapsed: number;
  outcome: Outcome;
  wake: boolean;
  notice: string;
  tail: string;
  meta?: unknown;
  claimed?: boolean | undefined;
}

/** `started` changes with each restart; `pid` does not. `waits` counts the blocked calls. */
export interface EngineInfo {
  version: string;
  protocol: number;
  pid: number;
  pid_namespace: string;
  home: string;
  started: number;
  sessions: number;
  live: number;
  waits: number;
  output_bytes: number;
  limits: Record<string, number>;
  url?: string | undefined;
  queued?: number | undefined;
}

/** The body failed, or was cancelled or timed out. */
export interface Err {
  kind: "err";
  error: Failure;
}

/**
 * A failure. `worker` and `command` say where it arose, also when an owner passes it on.
 * For `dependency` they name the worker that did not succeed. `by` says who cancelled it.
 * `exit_status` is a service's own, which can be 0 although `status` never is.
 */
export interface Failure {
  reason: "cancelled" | "dependency" | "exception" | "out_of_memory" | "service_ended" | "signal" | "spawn" | "status" | "timed_out";
  status: number;
  message: string;
  worker: number;
  command: string;
  signal?: string | undefined;
  type?: string | undefined;
  traceback?: string | undefined;
  by?: string | undefined;
  exit_status?: number | undefined;
}

/** Pass `next` as `after` to go on. `gap` is true if some events had expired. */
export interface EventPage {
  events: Event[];
  next: number;
  gap: boolean;
}

/**
 * A Python body called `sys.exit` with a status other than 0. When an owner passes it on,
 * `worker` and `command` say where it arose.
 */
export interface Exited {
  kind: "exited";
  status: number;
  worker?: number | undefined;
  command?: string | undefined;
}

/** Races `bodies`, and ends as the first to settle did. */
export interface FirstOfBody {
  kind: "first_of";
  bodies: Body[];
}

/** The gather in which it was spawned. */
export interface GatherOwner {
  kind: "gather";
  id: number;
}

/** An open gather. */
export interface GatherRow {
  id: number;
  session: string;
  title: string;
  owner: Owner;
}

/** A line from a `watch` worker. It is live only: not journaled, and without a `seq`. */
export interface LineEvent {
  kind: "line";
  at: number;
  session: string;
  id: number;
  title: string;
  stream: "stderr" | "stdout";
  line: string;
}

/**
 * `match` is the text that a pattern found; `next` is where to go on in stdout. `port` is
 * the one on which it listens.
 */
export interface Match {
  next: number;
  match?: string | undefined;
  port?: number | undefined;
}

/**
 * A command's value is null, a par's a list. `partial`: it finished early when asked to. A
 * value that is too large for the reply is left out, and `omitted` gives its size in
 * bytes.
 */
export interface Ok {
  kind: "ok";
  value?: unknown;
  partial?: boolean | undefined;
  omitted?: number | undefined;
}

/**
 * One stream of `size` bytes. Past `limit`, the head is in `data` and the end in `tail`.
 * `omitted` counts the bytes between them, and `dropped` those that are no longer stored.
 */
export interface Output {
  data: string;
  size: number;
  omitted: number;
  tail: string;
  dropped?: number | undefined;
}

/** Its fate is unknown: the keeper was killed, the machine rebooted or the node was lost. */
export interface Panic {
  kind: "panic";
  message: string;
}

/** Runs `bodies` through a sliding window; bytes and values come in input order. */
export interface ParBody {
  kind: "par";
  bodies: Body[];
  /** 0 or less: all at once. Default: the CPU count, or with a `pool` 0. */
  jobs?: number | undefined;
  keep_going?: boolean | undefined;
  /** One for each body. */
  titles?: string[] | undefined;
  /** More bodies follow, by `par.add`. */
  open?: boolean | undefined;
  /** What its Python bodies have in common; see their `like`. */
  shared?: PythonBody[] | undefined;
}

/** The output so far. `lingering`: the command has exited, and these hold its streams open. */
export interface Pending {
  kind: "pending";
  id: number;
  elapsed: number;
  stdout: Output;
  stderr: Output;
  lingering?: Process[] | undefined;
}

/** A session's rules. */
export interface Policy {
  cap: number;
  grace: number;
  retention: number;
  titles: "optional" | "required";
}

/** The rules to set; the others stay as they are. */
export interface PolicyChanges {
  cap?: number | undefined;
  grace?: number | undefined;
  retention?: number | undefined;
  titles?: "optional" | "required" | undefined;
}

/** A pool, which lets `jobs` workers run at once. */
export interface PoolRow {
  pool: string;
  jobs: number;
  running: number;
  queued: number;
}

/** A live process of a worker. */
export interface Process {
  pid: number;
  command: string;
}

/** A caller's resource limits and scheduling priority. What is left out is the engine's. */
export interface ProcessLimits {
  /** Soft and hard limits, as for `setrlimit`; null is unlimited. */
  resources?: Record<string, [number | null, number | null]> | undefined;
  nice?: number | undefined;
  scheduler?: "batch" | "idle" | "other" | undefined;
  /** A mask in hex, as for `taskset`. */
  cpus?: string | undefined;
}

/** How many of a par's bodies have settled, and how many of those failed. */
export interface Progress {
  done: number;
  failed: number;
  total: number;
}

/** A Python call in a process of its own. Give `function` or `pickle`. */
export interface PythonBody {
  kind: "python";
  /** `package.module:name` */
  function?: string | undefined;
  /** A pickled callable; of several pickles, the last. */
  pickle?: string | undefined;
  args?: unknown[] | undefined;
  kwargs?: Record<string, unknown> | undefined;
  /** The interpreter; default: the engine's. */
  python?: Text | undefined;
  /** Put in front of `sys.path`. */
  path?: Text[] | undefined;
  /** What rows call a pickled body. */
  name?: string | undefined;
  /** Modules to import once, for all such bodies. */
  preload?: string[] | undefined;
  /**
   * In a par, an index into its `shared`. That entry gives the fields that this body leaves
   * out, and the start of its `pickle`.
   */
  like?: number | undefined;
}

/**
 * It has not started, or its next attempt has not. It waits for a place in its `pool`, for
 * the workers in `after`, for the pause before a `retry`, for room on the `cluster`, or
 * for its session to be under its `cap`.
 */
export interface Queued {
  kind: "queued";
  waiting: "after" | "cap" | "cluster" | "pool" | "retry";
}

/** A service became ready, for the first time or after a restart. */
export interface ReadyEvent {
  kind: "ready";
  seq: number;
  at: number;
  session: string;
  id: number;
  title: string;
  meta?: unknown;
}

/** An unclaimed result expired. */
export interface ReapedEvent {
  kind: "reaped";
  seq: number;
  at: number;
  session: string;
  id: number;
  title: string;
  outcome: Outcome;
}

/**
 * A settled worker's output and ending. `cut_off` lists the processes that still held its
 * streams long after it had failed. They were stopped, so the output may lack their last
 * lines. `killed`, `cwd` and `shell_warning` are as in its row.
 */
export interface Result {
  id: number;
  title: string;
  elapsed: number;
  stdout: Output;
  stderr: Output;
  outcome: Outcome;
  waited: number;
  usage?: Usage | undefined;
  left?: Process[] | undefined;
  children?: Child[] | undefined;
  cut_off?: Process[] | undefined;
  attempts?: number | undefined;
  cwd?: string | undefined;
  shell_warning?: string | undefined;
  killed?: boolean | undefined;
}

/** Its body runs, or it is collecting its children. */
export interface Running {
  kind: "running";
}

/**
 * What a terminal shows once it has been given stdout up to `next`. `full_screen`: the
 * program draws at places of its own choosing, as an editor does, so its output makes
 * sense only as a screen.
 */
export interface Screen {
  lines: string[];
  cursor: Cursor;
  full_screen: boolean;
  next: number;
}

/** A worker that is meant to run until it is stopped. It is ready once all of these hold. */
export interface Service {
  /** A process of this worker listens on it; 0 is any. */
  port?: number | undefined;
  /** A regex, on the clean text of either stream. */
  pattern?: string | undefined;
  /** A path that answers 2xx or 3xx, on a port of this worker. */
  http?: string | undefined;
}

/** The session itself. */
export interface SessionOwner {
  kind: "session";
}

/** The failures that nobody observed, and the workers that the close stopped. */
export interface SessionReport {
  unobserved: WorkerRow[];
  cancelled: number[];
}

/** An open session. `live` counts the workers that count against its cap. */
export interface SessionRow {
  session: string;
  policy: Policy;
  opened: number;
  live: number;
  closing: boolean;
  tether?: number | undefined;
  queued?: number | undefined;
}

/** A result that is there to be claimed. */
export interface Settled {
  kind: "settled";
  id: number;
  elapsed: number;
  stdout: Output;
  stderr: Output;
  outcome: Outcome;
}

/** The long form of a string body, for a shell command that is not UTF-8. */
export interface ShellBody {
  kind: "shell";
  command: Text;
}

/** A shell. Its next command starts in `cwd`, from a state of `size` bytes. */
export interface ShellRow {
  shell: string;
  cwd: string;
  size: number;
}

/**
 * What a live worker and all under it use: CPU seconds so far, and resident bytes now.
 * `ports` are the TCP ports on which they listen. A field is null if it could not be
 * measured.
 */
export interface Stats {
  id: number;
  cpu: number | null;
  memory: number | null;
  processes: number | null;
  ports: number[] | null;
}

/** The engine's stop, or its session's close, ended it. */
export interface Stopped {
  kind: "stopped";
  cause: "engine_stopped" | "session_closed";
}

/** It was told to stop, and something of it is still alive. */
export interface Stopping {
  kind: "stopping";
}

/** Notifications follow for every event after `next`. */
export interface Subscribed {
  next: number;
  gap: boolean;
}

/** The size of a worker's terminal. */
export interface Terminal {
  rows?: number | undefined;
  cols?: number | undefined;
}

/** The size of a worker's terminal, as it is now. */
export interface TerminalSize {
  rows: number;
  cols: number;
}

/** CPU seconds of the tree and its joined children, and their largest process's peak bytes. */
export interface Usage {
  cpu: number;
  max_rss: number;
}

/** The worker in which it was spawned. */
export interface WorkerOwner {
  kind: "worker";
  id: number;
}

/**
 * The one description of a worker. Its outcome carries no value. `started` is when it was
 * spawned. `elapsed` counts from then, and includes the time it `waited`. `attempts`
 * counts those of a worker with `retries`; each is a child, with its `attempt` number.
 * `cwd` is where its `shell` is now, and `shell_warning` says which of its changes were
 * not kept. `killed`: it was told to stop, and was still running when the grace ended.
 */
export interface WorkerRow {
  id: number;
  session: string;
  title: string;
  command: string;
  owner: Owner;
  state: State;
  started: number;
  elapsed: number;
  claimed: boolean;
  observed: boolean;
  discarded: boolean;
  waited: number;
  pid?: number | undefined;
  meta?: unknown;
  left?: Process[] | undefined;
  settled?: number | undefined;
  retention_left?: number | undefined;
  usage?: Usage | undefined;
  progress?: Progress | undefined;
  pty?: boolean | undefined;
  node?: string | undefined;
  terminal?: TerminalSize | undefined;
  pool?: string | undefined;
  priority?: number | undefined;
  after?: number[] | undefined;
  attempts?: number | undefined;
  attempt?: number | undefined;
  service?: boolean | undefined;
  ready?: boolean | undefined;
  shell?: string | undefined;
  cwd?: string | undefined;
  shell_warning?: string | undefined;
  killed?: boolean | undefined;
}

/** `next` is the size that stdout had before the write: read the answer from there. */
export interface Written {
  written: number;
  next: number;
}

export type ErrorKind = "parse_error" | "invalid_request" | "method_not_found" | "invalid_params" | "internal_error" | "failed" | "claimed" | "timeout" | "unknown_worker" | "unknown_session" | "expired" | "cap" | "policy" | "owner_closed" | "conflict" | "unavailable";

export type Advice = "list_workers" | "list_gathers" | "close_gather" | "open_session" | "wait_for_close" | "raise_cap" | "raise_max_workers" | "raise_max_output" | "raise_retention" | "give_title" | "give_stdin" | "give_pty" | "await_result" | "force_stop";

export interface Methods {
  /** Start a worker. */
  "spawn": {
    params: {
      /** A string is run by `bash -c`, a list directly. */
      body: Body;
      session?: string | undefined;
      /** Makes a retry safe. */
      key?: string | undefined;
      /** A relative one starts from the inherited one. */
      cwd?: Text | undefined;
      /** Overrides what is inherited; null removes. */
      env?: Record<string, Text | null> | undefined;
      /** False starts from nothing. */
      inherit_env?: boolean | undefined;
      umask?: number | undefined;
      caller?: Caller | undefined;
      /** One line; default: the command. */
      title?: string | undefined;
      /** A worker's or gather's id. */
      owner?: number | undefined;
      /** Stops the work after this long. */
      deadline?: number | undefined;
      /** A pid on the engine's machine; this ends with it. */
      tether?: number | undefined;
      /** Nobody wants its ending. */
      discard?: boolean | undefined;
      /** The caller's own JSON, shown in rows and events. */
      meta?: unknown;
      /** Send stderr into stdout. */
      merge?: boolean | undefined;
      /** Give it a pipe for `write`. */
      stdin?: boolean | undefined;
      pty?: Terminal | undefined;
      /** Bytes that its whole tree may use. */
      memory?: number | undefined;
      /** Run it on the cluster: `cpus`, `gpus`, `memory` and custom resources. */
      resources?: Record<string, number> | undefined;
      /** Wait until fewer than this pool's `jobs` run. */
      pool?: string | undefined;
      /** Higher starts first; default 0. */
      priority?: number | undefined;
      /** Start once these have succeeded, or are ready. */
      after?: number[] | undefined;
      /** Attempts after the first, if it fails. */
      retries?: number | undefined;
      /** Bounds each attempt, from its start. */
      time_limit?: number | undefined;
      service?: Service | undefined;
      /** Start from this shell's state, and leave changes for the next. */
      shell?: string | undefined;
      /** After the exit, wait at most this long for processes that hold its streams. */
      linger?: number | undefined;
    };
    result: WorkerRow;
  };
  /** Start a worker whose lines go to subscribers. */
  "watch": {
    params: {
      /** A string is run by `bash -c`, a list directly. */
      body: Body;
      session?: string | undefined;
      /** Makes a retry safe. */
      key?: string | undefined;
      /** A relative one starts from the inherited one. */
      cwd?: Text | undefined;
      /** Overrides what is inherited; null removes. */
      env?: Record<string, Text | null> | undefined;
      /** False starts from nothing. */
      inherit_env?: boolean | undefined;
      umask?: number | undefined;
      caller?: Caller | undefined;
      /** Required: without it the error is `policy`. */
      title?: string | undefined;
      /** A worker's or gather's id. */
      owner?: number | undefined;
      /** Stops the work after this long. */
      deadline?: number | undefined;
      /** A pid on the engine's machine; this ends with it. */
      tether?: number | undefined;
      /** Nobody wants its ending. */
      discard?: boolean | undefined;
      /** The caller's own JSON, shown in rows and events. */
      meta?: unknown;
      /** Send stderr into stdout. */
      merge?: boolean | undefined;
      /** Give it a pipe for `write`. */
      stdin?: boolean | undefined;
      pty?: Terminal | undefined;
      /** Bytes that its whole tree may use. */
      memory?: number | undefined;
      /** Run it on the cluster: `cpus`, `gpus`, `memory` and custom resources. */
      resources?: Record<string, number> | undefined;
      /** Wait until fewer than this pool's `jobs` run. */
      pool?: string | undefined;
      /** Higher starts first; default 0. */
      priority?: number | undefined;
      /** Start once these have succeeded, or are ready. */
      after?: number[] | undefined;
      /** Attempts after the first, if it fails. */
      retries?: number | undefined;
      /** Bounds each attempt, from its start. */
      time_limit?: number | undefined;
      service?: Service | undefined;
      /** Start from this shell's state, and leave changes for the next. */
      shell?: string | undefined;
      /** After the exit, wait at most this long for processes that hold its streams. */
      linger?: number | undefined;
    };
    result: WorkerRow;
  };
  /** Start a worker and await it. */
  "run": {
    params: {
      /** A string is run by `bash -c`, a list directly. */
      body: Body;
      session?: string | undefined;
      /** Makes a retry safe. */
      key?: string | undefined;
      /** A relative one starts from the inherited one. */
      cwd?: Text | undefined;
      /** Overrides what is inherited; null removes. */
      env?: Record<string, Text | null> | undefined;
      /** False starts from nothing. */
      inherit_env?: boolean | undefined;
      umask?: number | undefined;
      caller?: Caller | undefined;
      /** One line; default: the command. */
      title?: string | undefined;
      /** A worker's or gather's id. */
      owner?: number | undefined;
      /** Stops the work after this long. */
      deadline?: number | undefined;
      /** A pid on the engine's machine; this ends with it. */
      tether?: number | undefined;
      /** Nobody wants its ending. */
      discard?: boolean | undefined;
      /** The caller's own JSON, shown in rows and events. */
      meta?: unknown;
      /** Send stderr into stdout. */
      merge?: boolean | undefined;
      /** Give it a pipe for `write`. */
      stdin?: boolean | undefined;
      pty?: Terminal | undefined;
      /** Bytes that its whole tree may use. */
      memory?: number | undefined;
      /** Run it on the cluster: `cpus`, `gpus`, `memory` and custom resources. */
      resources?: Record<string, number> | undefined;
      /** Wait until fewer than this pool's `jobs` run. */
      pool?: string | undefined;
      /** Higher starts first; default 0. */
      priority?: number | undefined;
      /** Start once these have succeeded, or are ready. */
      after?: number[] | undefined;
      /** Attempts after the first, if it fails. */
      retries?: number | undefined;
      /** Bounds each attempt, from its start. */
      time_limit?: number | undefined;
      service?: Service | undefined;
      /** Start from this shell's state, and leave changes for the next. */
      shell?: string | undefined;
      /** After the exit, wait at most this long for processes that hold its streams. */
      linger?: number | undefined;
      /** Bounds the wait, and harms nothing. */
      timeout?: number | undefined;
      /** Observe the result, but leave it claimable. */
      keep?: boolean | undefined;
      /** Bytes a stream; default 1 MiB. */
      limit?: number | undefined;
      /** `text` (default) replaces bad UTF-8; `clean` drops colours and redraws. */
      encoding?: "base64" | "clean" | "text" | undefined;
    };
    result: Result;
  };
  /** Start a process that belongs to nobody. */
  "detach": {
    params: {
      body: Command;
      title: string;
      session?: string | undefined;
      /** Makes a retry safe. */
      key?: string | undefined;
      /** A relative one starts from the inherited one. */
      cwd?: Text | undefined;
      /** Overrides what is inherited; null removes. */
      env?: Record<string, Text | null> | undefined;
      /** False starts from nothing. */
      inherit_env?: boolean | undefined;
      umask?: number | undefined;
      caller?: Caller | undefined;
      /** Start from this shell's state, and change nothing. */
      shell?: string | undefined;
    };
    result: Detached;
  };
  /** Wait for a worker and claim its result. */
  "await": {
    params: {
      id: number;
      session?: string | undefined;
      /** Makes a retry safe. */
      key?: string | undefined;
      /** Bounds the wait, and harms nothing. */
      timeout?: number | undefined;
      /** Bytes a stream; default 1 MiB. */
      limit?: number | undefined;
      /** `text` (default) replaces bad UTF-8; `clean` drops colours and redraws. */
      encoding?: "base64" | "clean" | "text" | undefined;
      /** Observe the result, but leave it claimable. */
      keep?: boolean | undefined;
      /** Who is acting from outside the session. The call then claims nothing. */
      by?: string | undefined;
    };
    result: Result;
  };
  /** Wait for all, and claim them in one step. */
  "await_all": {
    params: {
      ids: number[];
      session?: string | undefined;
      /** Makes a retry safe. */
      key?: string | undefined;
      /** Bounds the wait, and harms nothing. */
      timeout?: number | undefined;
      /** Bytes a stream; default 1 MiB. */
      limit?: number | undefined;
      /** `text` (default) replaces bad UTF-8; `clean` drops colours and redraws. */
      encoding?: "base64" | "clean" | "text" | undefined;
      /** Observe the result, but leave it claimable. */
      keep?: boolean | undefined;
      /** Who is acting from outside the session. The call then claims nothing. */
      by?: string | undefined;
    };
    result: Result[];
  };
  /** Claim the first to settle, and cancel the others. */
  "race": {
    params: {
      ids: number[];
      session?: string | undefined;
      /** Makes a retry safe. */
      key?: string | undefined;
      /** Bounds the wait, and harms nothing. */
      timeout?: number | undefined;
      /** Bytes a stream; default 1 MiB. */
      limit?: number | undefined;
      /** `text` (default) replaces bad UTF-8; `clean` drops colours and redraws. */
      encoding?: "base64" | "clean" | "text" | undefined;
      /** Stops the work after this long. */
      deadline?: number | undefined;
    };
    result: Result;
  };
  /** Wait for the first to settle; give its index. */
  "first_settled": {
    params: {
      /** A gather may be among them. */
      ids: number[];
      session?: string | undefined;
      /** Bounds the wait, and harms nothing. */
      timeout?: number | undefined;
    };
    result: number;
  };
  /** Look at a worker's output so far. */
  "poll": {
    params: {
      id: number;
      session?: string | undefined;
      /** Bytes a stream; default 1 MiB. */
      limit?: number | undefined;
      /** `text` (default) replaces bad UTF-8; `clean` drops colours and redraws. */
      encoding?: "base64" | "clean" | "text" | undefined;
    };
    result: Sample;
  };
  /** Say whether a worker has settled. */
  "is_done": {
    params: {
      id: number;
      session?: string | undefined;
    };
    result: boolean;
  };
  /** Stop a worker and all that is under it. */
  "cancel": {
    params: {
      id: number;
      session?: string | undefined;
      /** Makes a retry safe. */
      key?: string | undefined;
      /** Ask it to stop, and claim nothing. */
      keep?: boolean | undefined;
      /** Until its tree is dead; default: true, unless `keep`. */
      wait?: boolean | undefined;
      /** Who is acting from outside the session. The call then claims nothing. */
      by?: string | undefined;
    };
    result: WorkerRow;
  };
  /** Say that nobody wants a worker's ending. */
  "discard": {
    params: {
      id: number;
      session?: string | undefined;
      /** Makes a retry safe. */
      key?: string | undefined;
    };
    result: WorkerRow;
  };
  /** List a session's workers, by id. */
  "workers": {
    params: {
      /** `*` is every session. */
      session?: string | undefined;
      /** Include claimed ones that are still stored. */
      all?: boolean | undefined;
    };
    result: WorkerRow[];
  };
  /** Describe one worker. */
  "worker": {
    params: {
      id: number;
      session?: string | undefined;
    };
    result: WorkerRow;
  };
  /** List a worker's last 100 attempts, by id. */
  "attempts": {
    params: {
      id: number;
      session?: string | undefined;
    };
    result: WorkerRow[];
  };
  /** Read part of a stream, also after the claim. */
  "read": {
    params: {
      id: number;
      session?: string | undefined;
      /** Bytes a stream; default 1 MiB. */
      limit?: number | undefined;
      /** `text` (default) replaces bad UTF-8; `clean` drops colours and redraws. */
      encoding?: "base64" | "clean" | "text" | undefined;
      /** Default: `stdout`. */
      stream?: "stderr" | "stdout" | undefined;
      /** Negative: from the end. */
      offset?: number | undefined;
      /** Wait this long for more; default 0. */
      timeout?: number | undefined;
    };
    result: Chunk;
  };
  /** Send input to a worker that has `stdin` or a `pty`. */
  "write": {
    params: {
      id: number;
      session?: string | undefined;
      /** Makes a retry safe. */
      key?: string | undefined;
      data?: string | undefined;
      encoding?: "base64" | "text" | undefined;
      /** Pressed after `data`: `Enter`, `Up`, `C-c`, `q`. */
      keys?: string[] | undefined;
      /** Then end its input. */
      close?: boolean | undefined;
    };
    result: Written;
  };
  /** Change the size of a worker's terminal. */
  "resize": {
    params: {
      id: number;
      rows: number;
      cols: number;
      session?: string | undefined;
      /** Makes a retry safe. */
      key?: string | undefined;
    };
    result: null;
  };
  /** Give what a worker's terminal shows. */
  "screen": {
    params: {
      id: number;
      session?: string | undefined;
    };
    result: Screen;
  };
  /** Send a signal to a worker's foreground process group. */
  "signal": {
    params: {
      id: number;
      /** Such as `SIGINT`. */
      signal: string;
      session?: string | undefined;
      /** Makes a retry safe. */
      key?: string | undefined;
    };
    result: null;
  };
  /** Wait for a pattern, a port, an HTTP answer or silence. */
  "wait_for": {
    params: {
      id: number;
      session?: string | undefined;
      /** Bounds the wait, and harms nothing. */
      timeout?: number | undefined;
      /** A regex, on the clean text of either stream. */
      pattern?: string | undefined;
      /** Search only stdout, from here. */
      offset?: number | undefined;
      /** A process of this worker listens on it; 0 is any. */
      port?: number | undefined;
      /** A path that answers 2xx or 3xx, on a port of this worker. */
      http?: string | undefined;
      /** A regex that ends the wait with `conflict`. */
      fail_on?: string | undefined;
      /** This long without output. */
      idle?: number | undefined;
    };
    result: Match;
  };
  /** Give an `open` par more bodies. */
  "par.add": {
    params: {
      id: number;
      session?: string | undefined;
      /** Makes a retry safe. */
      key?: string | undefined;
      bodies?: Body[] | undefined;
      /** One for each body. */
      titles?: string[] | undefined;
      /** These are the last. */
      close?: boolean | undefined;
      /** What its Python bodies have in common; see their `like`. */
      shared?: PythonBody[] | undefined;
    };
    result: null;
  };
  /** Say how many of a pool's workers may run at once. */
  "pool.set": {
    params: {
      pool: string;
      /** How many may run; 0 pauses it. */
      jobs: number;
      /** Makes a retry safe. */
      key?: string | undefined;
    };
    result: PoolRow;
  };
  /** List the pools. */
  "pools": {
    params: Record<never, never>;
    result: PoolRow[];
  };
  /** Forget a shell's state. */
  "shell.reset": {
    params: {
      shell: string;
      session?: string | undefined;
      /** Makes a retry safe. */
      key?: string | undefined;
      /** A relative one starts from the inherited one. */
      cwd?: Text | undefined;
      /** Overrides what is inherited; null removes. */
      env?: Record<string, Text | null> | undefined;
      /** False starts from nothing. */
      inherit_env?: boolean | undefined;
      umask?: number | undefined;
      caller?: Caller | undefined;
      /** Then read the user's start-up files. */
      login?: boolean | undefined;
    };
    result: null;
  };
  /** List a session's shells. */
  "shells": {
    params: {
      session?: string | undefined;
    };
    result: ShellRow[];
  };
  /** List settled workers, newest id first. */
  "history": {
    params: {
      /** `*` is every session. */
      session?: string | undefined;
      /** Only the failures; or if false, the others. */
      failed?: boolean | undefined;
      /** Settled at or after this instant. */
      since?: number | undefined;
      /** Settled at or before this instant. */
      until?: number | undefined;
      /** In the title or the command, in any case. */
      text?: string | undefined;
      /** Members that `meta` must have. */
      meta?: Record<string, unknown> | undefined;
      /** Only ids below this one. */
      before?: number | undefined;
      /** Rows; default 100. */
      limit?: number | undefined;
    };
    result: WorkerRow[];
  };
  /** Measure live workers' CPU, memory and ports. */
  "stats": {
    params: {
      /** `*` is every session. */
      session?: string | undefined;
      /** Default: all of the session's that have started. */
      ids?: number[] | undefined;
    };
    result: Stats[];
  };
  /** Open an owner for workers. */
  "gather.open": {
    params: {
      session?: string | undefined;
      /** Makes a retry safe. */
      key?: string | undefined;
      /** A worker's or gather's id. */
      owner?: number | undefined;
      title?: string | undefined;
      /** Stops the work after this long. */
      deadline?: number | undefined;
      /** A pid on the engine's machine; this ends with it. */
      tether?: number | undefined;
      /** Send events for its workers. */
      announce?: boolean | undefined;
    };
    result: GatherRow;
  };
  /** Join or halt a gather's children. */
  "gather.close": {
    params: {
      id: number;
      session?: string | undefined;
      /** Makes a retry safe. */
      key?: string | undefined;
      /** Bounds the wait, and harms nothing. */
      timeout?: number | undefined;
      /** Bytes a stream; default 1 MiB. */
      limit?: number | undefined;
      /** `text` (default) replaces bad UTF-8; `clean` drops colours and redraws. */
      encoding?: "base64" | "clean" | "text" | undefined;
      /** Cancel the children. The answer is empty, unless a service's failure stopped it. */
      halt?: boolean | undefined;
    };
    result: Result[];
  };
  /** List a session's open gathers. */
  "gathers": {
    params: {
      /** `*` is every session. */
      session?: string | undefined;
    };
    result: GatherRow[];
  };
  /** Open or rejoin a session. */
  "session.open": {
    params: {
      session?: string | undefined;
      /** Makes a retry safe. */
      key?: string | undefined;
      /** A relative one starts from the inherited one. */
      cwd?: Text | undefined;
      /** Overrides what is inherited; null removes. */
      env?: Record<string, Text | null> | undefined;
      /** False starts from nothing. */
      inherit_env?: boolean | undefined;
      umask?: number | undefined;
      policy?: PolicyChanges | undefined;
      /** A pid on the engine's machine; this ends with it. */
      tether?: number | undefined;
    };
    result: SessionRow;
  };
  /** End a session, and report on it. */
  "session.close": {
    params: {
      session?: string | undefined;
      /** Makes a retry safe. */
      key?: string | undefined;
      /** `cancel` (default), or `wait` for all but services and the discarded. */
      running?: "cancel" | "wait" | undefined;
    };
    result: SessionReport;
  };
  /** List the open sessions. */
  "sessions": {
    params: Record<never, never>;
    result: SessionRow[];
  };
  /** Fetch a session's events. */
  "events": {
    params: {
      /** `*` is every session. */
      session?: string | undefined;
      /** The last `seq` seen. */
      after?: number | undefined;
      /** Wait this long for one; default 0. */
      timeout?: number | undefined;
    };
    result: EventPage;
  };
  /** Have events pushed. */
  "subscribe": {
    params: {
      /** `*` is every session. */
      session?: string | undefined;
      /** The last `seq` seen; default: from now. */
      after?: number | undefined;
    };
    result: Subscribed;
  };
  /** End a wait with `timeout`. */
  "rpc.cancel": {
    params: {
      /** The JSON-RPC id of a wait on this WebSocket. */
      request: number | number | string;
    };
    result: null;
  };
  /** Give the OpenRPC document. */
  "rpc.discover": {
    params: Record<never, never>;
    result: Record<string, unknown>;
  };
  /** Describe the engine. */
  "engine.info": {
    params: Record<never, never>;
    result: EngineInfo;
  };
  /** Load the installed code; keep the workers. */
  "engine.restart": {
    params: {
      /** Makes a retry safe. */
      key?: string | undefined;
    };
    result: null;
  };
  /** Stop the engine and its workers. */
  "engine.stop": {
    params: {
      /** Makes a retry safe. */
      key?: string | undefined;
      /** Refuse while workers run. */
      if_idle?: boolean | undefined;
    };
    result: null;
  };
}

/** For each method, the parameters that the client fills in. */
export const FILLED_IN: Record<keyof Methods, readonly string[]> = {
  "spawn": ["caller", "key", "owner", "session"],
  "watch": ["caller", "key", "owner", "session"],
  "run": ["caller", "key", "owner", "session"],
  "detach": ["caller", "key", "session"],
  "await": ["key", "session"],
  "await_all": ["key", "session"],
  "race": ["key", "session"],
  "first_settled": ["session"],
  "poll": ["session"],
  "is_done": ["session"],
  "cancel": ["key", "session"],
  "discard": ["key", "session"],
  "workers": ["session"],
  "worker": ["session"],
  "attempts": ["session"],
  "read": ["session"],
  "write": ["key", "session"],
  "resize": ["key", "session"],
  "screen": ["session"],
  "signal": ["key", "session"],
  "wait_for": ["session"],
  "par.add": ["key", "session"],
  "pool.set": ["key"],
  "pools": [],
  "shell.reset": ["caller", "key", "session"],
  "shells": ["session"],
  "history": ["session"],
  "stats": ["session"],
  "gather.open": ["key", "owner", "session"],
  "gather.close": ["key", "session"],
  "gathers": ["session"],
  "session.open": ["key", "session"],
  "session.close": ["key", "session"],
  "sessions": [],
  "events": ["session"],
  "subscribe": ["session"],
  "rpc.cancel": [],
  "rpc.discover": [],
  "engine.info": [],
  "engine.restart": ["key"],
  "engine.stop": ["key"],
};
