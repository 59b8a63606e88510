/** Hands claimed results to the caller: every byte, and then the outcome. */

import { abortable } from "./abort.js";
import type { CallArguments, Channel } from "./channel.js";
import { OutputLost, WorkerFailed } from "./errors.js";
import { copyOutput, fetchEnd, type Source } from "./output.js";
import type * as wire from "./protocol.js";
import { type Result, STREAMS, toResult } from "./result.js";

/** Longer output is cheaper to fetch raw than in base64. */
const VIEW = { encoding: "base64", limit: 1 << 16 };

type Claiming = "run" | "await" | "await_all" | "race" | "gather.close";

export interface Delivery {
  /** Write it to this process's streams, put all of it in the results, or do neither. */
  output?: "replay" | "capture" | "skip";
  /** False returns a failure instead of throwing it. */
  check?: boolean | undefined;
}

/** Make a claiming call. If it is aborted, a `run`, a race or a gather is cancelled. */
export async function claim<T>(
  channel: Channel,
  method: Claiming,
  options: CallArguments,
  { output = "replay", check = true }: Delivery = {},
): Promise<Result<T>[]> {
  let answers: wire.Result[];
  let failure: WorkerFailed | undefined;
  try {
    answers = [await channel.call(method, { ...options, ...VIEW }, true)].flat();
  } catch (error) {
    if (!(error instanceof WorkerFailed)) throw error;
    [failure, answers] = [error, error.data.results ?? [error.data.result]];
  }
  const results: Result[] = [];
  const losses: OutputLost[] = [];
  for (const [at, answer] of answers.entries()) {
    const result = failure?.results[at] ?? toResult(answer, VIEW.encoding);
    const source = { endpoint: channel.endpoint, id: answer.id, signal: options.signal };
    const missing = await { replay, capture, skip }[output](source, answer, result);
    results.push(result);
    if (missing) losses.push(new OutputLost(result, missing));
  }
  if (failure && check) {
    if (losses[0]) failure.cause = losses[0];
    throw failure;
  }
  if (losses[0]) throw losses[0];
  return results as Result<T>[];
}

/** As `claim`, for a call that gives one result. */
export async function claimOne<T>(...args: Parameters<typeof claim>): Promise<Result<T>> {
  const [result] = await claim<T>(...args);
  return result as Result<T>;
}

type Worker = Omit<Source, "stream">;

/** Put the whole output in `result`, and give the count of missing bytes. */
async function capture(worker: Worker, answer: wire.Result, result: Result): Promise<number> {
  for (const stream of STREAMS) {
    const { size, dropped = 0 } = answer[stream];
    const shown = result.bytes[stream].length;
    if (shown === size) continue;
    const whole = Buffer.allocUnsafe(size - dropped);
    let filled = 0;
    await copyOutput({ ...worker, stream }, size, (data) => {
      filled += data.copy(whole, filled);
    });
    result.bytes[stream] = whole.subarray(0, filled);
    result.omitted += shown - filled;
  }
  return result.omitted;
}

/** Write the whole output to this process's streams, and give the count of missing bytes. */
async function replay(worker: Worker, answer: wire.Result, result: Result): Promise<number> {
  let missing = 0;
  for (const stream of STREAMS) {
    const { size } = answer[stream];
    const write = (data: Buffer) => abortable(written(process[stream], data), worker.signal);
    if (result.bytes[stream].length < size) {
      missing += size - (await copyOutput({ ...worker, stream }, size, write));
    } else if (size) {
      await write(result.bytes[stream]);
    }
  }
  if (answer.cut_off?.length) {
    const stopped = answer.cut_off.map(({ pid, command }) => `${pid} (${JSON.stringify(command)})`);
    console.error(
      `brood: the output of worker ${answer.id} may lack its last lines: a command had failed, ` +
        `and what still held its streams was stopped: ${stopped.join(", ")}`,
    );
  }
  return missing;
}

/** Until a claimer has fetched a long stream's end, the engine deletes other output first. */
async function skip(worker: Worker, answer: wire.Result): Promise<number> {
  for (const stream of STREAMS) {
    const { size } = answer[stream];
    if (size > VIEW.limit) await fetchEnd({ ...worker, stream }, size);
  }
  return 0;
}

function written(target: NodeJS.WriteStream, data: Buffer): Promise<void> {
  return new Promise((resolve, reject) => {
    target.write(data, (error) => (error ? reject(error) : resolve()));
  });
}
