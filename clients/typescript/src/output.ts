/** A worker's raw output, read across restarts of the engine. */

import type { IncomingMessage } from "node:http";
import type { Abortable } from "./abort.js";
import type { Endpoint } from "./endpoint.js";
import { Expired, UnknownWorker } from "./errors.js";
import { partsOf, request, textOf } from "./http.js";
import type { Stream } from "./result.js";
import { PATIENCE, Retry } from "./retry.js";

/** Part of a stream. */
export interface Piece<Data = Buffer> {
  data: Data;
  /** Where in the stream it begins, in bytes. */
  offset: number;
  /** The offset from which to resume. */
  next: number;
  /** How many bytes before it are no longer stored, because of the engine's output limits. */
  dropped: number;
  /** With `retries`, the id of the attempt that wrote it. Offsets start again in each. */
  attempt: number | undefined;
}

export interface Source extends Abortable {
  endpoint: Endpoint;
  id: number;
  stream: Stream | "value";
}

/** Stop at `size`, or with none when the worker has settled. Gives the attempt that it read. */
export async function* readOutput(
  source: Source,
  offset: number,
  size?: number,
): AsyncGenerator<Piece, number | undefined> {
  const retry = new Retry(source.endpoint, false, source.signal);
  let attempt: number | undefined;
  let dropped = 0;
  while (size === undefined || offset < size) {
    try {
      const response = await open({ ...source, id: attempt ?? source.id }, offset, !size);
      const start = Number(response.headers["brood-offset"]);
      const asked = offset < 0 ? start : offset;
      dropped += Math.max(start - asked, 0);
      [attempt, offset] = [attemptOf(response), start];
      for await (const part of partsOf(response)) {
        const data = size === undefined ? part : part.subarray(0, Math.max(size - offset, 0));
        offset += data.length;
        source.signal?.throwIfAborted();
        yield { data, offset: offset - data.length, next: offset, dropped, attempt };
        dropped = 0;
      }
      // A response also ends at a gap, so ask again until one is empty.
      if (offset === asked) break;
    } catch (error) {
      await retry.after(error);
    }
  }
  return attempt;
}

/** The latest attempt of a worker with retries. This waits out the pause before the next one. */
export async function latestAttempt(source: Source): Promise<number | undefined> {
  const retry = new Retry(source.endpoint, false, source.signal);
  for (;;) {
    try {
      return attemptOf((await open(source, 0, true)).destroy());
    } catch (error) {
      await retry.after(error);
    }
  }
}

/** Pass the first `size` bytes of a stream to `write`, and give how many of them are still stored. */
export async function copyOutput(
  source: Source,
  size: number,
  write: (data: Buffer) => unknown,
): Promise<number> {
  let count = 0;
  try {
    for await (const { data } of readOutput(source, 0, size)) {
      await write(data);
      count += data.length;
    }
  } catch (error) {
    if (!(error instanceof Expired || error instanceof UnknownWorker)) throw error;
  }
  return count;
}

/** Tell the engine that all `size` bytes have been read. Without this it assumes so, in time. */
export async function fetchEnd(source: Source, size: number): Promise<void> {
  await open(source, size, false)
    .then(textOf)
    .catch(() => "");
}

/** The pieces as UTF-8 text. None ends inside a character, so each `next` is safe to resume from. */
export async function* asText(pieces: AsyncIterable<Piece>): AsyncGenerator<Piece<string>> {
  let held: Piece | undefined;
  for await (let piece of pieces) {
    if (held && piece.attempt === held.attempt && !piece.dropped) {
      piece = { ...held, data: Buffer.concat([held.data, piece.data]), next: piece.next };
    } else if (held) {
      yield { ...held, data: held.data.toString() };
    }
    const end = endOfCharacters(piece.data);
    const next = piece.offset + end;
    if (end) yield { ...piece, data: piece.data.toString("utf8", 0, end), next };
    const rest = { ...piece, data: piece.data.subarray(end), offset: next };
    held = next < piece.next ? { ...rest, dropped: end ? 0 : piece.dropped } : undefined;
  }
  if (held) yield { ...held, data: held.data.toString() };
}

/** The length of `data`, less a last character that is not yet whole. */
function endOfCharacters(data: Buffer): number {
  for (let have = 1; have <= Math.min(3, data.length); have++) {
    // A character's first byte has as many leading ones as the character has bytes.
    const ones = Math.clz32(~(data.readUInt8(data.length - have) << 24));
    if (ones !== 1) return data.length - (ones > have ? have : 0);
  }
  return data.length;
}

function open({ endpoint, id, stream, signal }: Source, offset: number, follow: boolean) {
  const path = `/workers/${id}/${stream}?offset=${offset}&follow=${Number(follow)}`;
  return request(endpoint, path, { timeout: follow ? undefined : PATIENCE, signal });
}

function attemptOf(response: IncomingMessage): number | undefined {
  return Number(response.headers["brood-attempt"]) || undefined;
}
