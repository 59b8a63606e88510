/** Brood's client for Node. It begins with `await using s = await session()`. */

/// <reference lib="esnext.disposable" preserve="true" />
/// <reference types="node" preserve="true" />

export type { Abortable } from "./abort.js";
export type { Address } from "./endpoint.js";
export {
  BroodError,
  CapReached,
  Claimed,
  Conflict,
  type ErrorData,
  Expired,
  InvalidParams,
  OutputLost,
  OwnerClosed,
  PolicyViolated,
  Refusal,
  Timeout,
  Unavailable,
  UnknownSession,
  UnknownWorker,
  UnobservedFailures,
  Unreachable,
  WorkerFailed,
} from "./errors.js";
export type { EventOptions, Events } from "./events.js";
export type { Handle, StreamOptions } from "./handle.js";
export type * from "./options.js";
export type { Piece } from "./output.js";
export type * as protocol from "./protocol.js";
export type { Result, Stream } from "./result.js";
export type { Gather, Scope } from "./scope.js";
export { current, type Session, session } from "./session.js";
export * from "./toolbox.js";
