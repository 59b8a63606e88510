/** The options of each call. They are the protocol's parameters, so they follow its types. */

import type { Abortable } from "./abort.js";
import type { Method, Params } from "./client.js";
import type { Address } from "./endpoint.js";
import type * as wire from "./protocol.js";

/** A string is run by `bash -c`, and an array directly. */
export type Body = wire.Body | readonly string[];

/** A handle or an id. */
export type Worker = { readonly id: number } | number;

/** The parameters that may be given in a more convenient form than the protocol's. */
interface Convenient {
  /** Laid over the caller's environment; null removes a name. */
  env: Record<string, wire.Text | null | undefined>;
  /** Default: the innermost gather, else the worker that the session was joined from. */
  owner: Worker;
  /** Start once these have succeeded or, if they are services, are ready. */
  after: readonly Worker[];
  /** It ends when this process (true) or that pid does. */
  tether: boolean | number;
  /** Give it a terminal; true is 24 by 80. */
  pty: boolean | wire.Terminal;
  /** It runs until it is stopped, and fails if it ends by itself. True is ready at once. */
  service: boolean | wire.Service;
  /** Settled at or after this: a Date, or Unix seconds. */
  since: Date | number;
  until: Date | number;
}

/** The parameters of `M`, less `Left` and those that the client fills in, and an AbortSignal. */
export type Options<M extends Method, Left extends string = never> = Abortable &
  Omit<
    Params<M>,
    Left | keyof Convenient | "id" | "ids" | "body" | "session" | "caller" | "signal"
  > & {
    [Name in keyof Convenient as Name & keyof Params<M>]?: Convenient[Name] | undefined;
  };

type View = "limit" | "encoding";

export interface Check {
  /** False returns a failure instead of throwing it. */
  check?: boolean | undefined;
}

export interface Replay {
  /** False writes no output, for a caller that has already streamed it. */
  replay?: boolean | undefined;
}

export interface InSession {
  /** Another session's name, or `*` for all of them. */
  session?: string | undefined;
}

export type SpawnOptions = Options<"spawn">;
export type RunOptions = Options<"run", View | "keep">;
export type ParOptions = RunOptions & Pick<wire.ParBody, "jobs" | "keep_going" | "titles">;
export type WaitOptions = Options<"await", View>;
export type RaceOptions = Options<"race", View>;
export type GatherOptions = Options<"gather.open", "key">;
export type SessionOptions = Options<"session.open", "key" | "policy" | "cwd"> &
  wire.PolicyChanges &
  Address & {
    /** Where its workers start. Default: this process's directory, at each spawn. */
    cwd?: string | undefined;
  };
