/** A worker's result as callers get it. */

import { inspect } from "node:util";
import type * as wire from "./protocol.js";

export const STREAMS = ["stdout", "stderr"] as const;
export type Stream = (typeof STREAMS)[number];

/**
 * How a worker ended and what it wrote. From `capture`, the streams are whole. Elsewhere a long one
 * is cut to its start and its end, and `omitted` counts the bytes that are left out.
 */
export interface Result<T = unknown> extends Omit<wire.Result, Stream> {
  readonly ok: boolean;
  /** The exit status that `brood await` would give. */
  readonly status: number;
  /** Null for a command, and unless it ended `ok`. */
  readonly value: T;
  /** Decoded as UTF-8. */
  readonly stdout: string;
  readonly stderr: string;
  /** The same streams, exactly as they were written. */
  readonly bytes: Record<Stream, Buffer>;
  omitted: number;
}

const OWN_ERROR = 125;

function statusOf(outcome: wire.Outcome): number {
  if (outcome.kind !== "err" && outcome.kind !== "exited") {
    return outcome.kind === "ok" ? 0 : OWN_ERROR;
  }
  const { status } = outcome.kind === "err" ? outcome.error : outcome;
  return status & 255 || 1; // a shell sees only the low byte, and 0 would pass for success
}

function plainCopy(this: object): object {
  return { ...this };
}

/** `answer` has its output in `encoding`. Text is decoded when it is first used. */
export function toResult<T>(answer: wire.Result, encoding: unknown): Result<T> {
  const { stdout, stderr, ...rest } = answer;
  const from = encoding === "base64" ? "base64" : "utf8";
  const decode = ({ data, tail }: wire.Output) =>
    tail ? Buffer.concat([data, tail].map((s) => Buffer.from(s, from))) : Buffer.from(data, from);
  const bytes = { stdout: decode(stdout), stderr: decode(stderr) };
  const text: Partial<Record<Stream, string>> = {};
  const result = {
    ...rest,
    ok: rest.outcome.kind === "ok",
    status: statusOf(rest.outcome),
    get value() {
      return (rest.outcome.kind === "ok" ? (rest.outcome.value ?? null) : null) as T;
    },
    get stdout() {
      text.stdout ??= bytes.stdout.toString();
      return text.stdout;
    },
    get stderr() {
      text.stderr ??= bytes.stderr.toString();
      return text.stderr;
    },
    omitted:
      from === "base64"
        ? stdout.size + stderr.size - bytes.stdout.length - bytes.stderr.length
        : stdout.omitted + stderr.omitted,
  };
  // Not enumerable, so that printing a result or turning it into JSON gives its text once.
  const hidden = { bytes: { value: bytes }, [inspect.custom]: { value: plainCopy } };
  return Object.defineProperties(result, hidden) as Result<T>;
}
