// Calls to `brood ui`, which passes them on to the engine, and the loops that repeat them.

/** @import { Methods } from "protocol" */

/** @typedef {"stdout" | "stderr"} Stream */
/** @typedef {{ offset: number, text: string }} FoundLine */
/**
 * @typedef {Methods & { search: {
 *   params: { id: number, stream: Stream, offset: number, text: string },
 *   result: { lines: FoundLine[], next: number, size: number, done: boolean },
 * } }} Calls
 */

const HIDDEN_PAUSE = 10_000;

/** The engine answered, and said no. */
export class Refused extends Error {}

/** There was no answer from `who`. */
export class Offline extends Error {
  /** @param {"engine" | "server"} who @param {string} message */
  constructor(who, message) {
    super(message);
    this.who = who;
  }
}

/** `journal` names the state folder in which this page's ids have their meaning. */
export const engine = { journal: "", remote: false };

/**
 * @template {keyof Calls} M
 * @param {M} method
 * @param {Calls[M]["params"]} params
 * @param {AbortSignal | null} signal
 * @returns {Promise<Calls[M]["result"]>}
 */
export async function call(method, params, signal = null) {
  const headers = new Headers(engine.journal ? { "Brood-Journal": engine.journal } : {});
  const request = { method: "POST", headers, body: JSON.stringify(params), signal };
  const response = await fetch(`api/${method}`, request).catch(() => null);
  const reply = await response?.json().catch(() => null);
  signal?.throwIfAborted();
  if (!reply) throw new Offline("server", "brood ui does not answer");
  if (response?.status === 409) location.replace(location.pathname);
  if (response?.status === 409 || response?.status === 503)
    throw new Offline("engine", reply.error);
  if ("error" in reply) throw new Refused(reply.error);
  engine.journal = reply.journal;
  engine.remote = reply.remote;
  return reply.result;
}

/** Repeats a task, less often if it is slow or nobody is looking. */
export class Poller {
  #task;
  #pause;
  /** @type {AbortController | null} */
  #running = null;
  #timer = 0;

  /** @param {(signal: AbortSignal) => Promise<void>} task @param {number} pause milliseconds */
  constructor(task, pause) {
    this.#task = task;
    this.#pause = pause;
    document.addEventListener("visibilitychange", () => this.#timer && this.soon());
  }

  /** Give up the run in progress, whose answer is no longer wanted, and begin another. */
  restart() {
    this.stop();
    this.soon();
  }

  /** Run now, unless a run is in progress. */
  soon() {
    if (!this.#running) void this.#run();
  }

  stop() {
    this.#running?.abort();
    clearTimeout(this.#timer);
    this.#running = null;
    this.#timer = 0;
  }

  async #run() {
    this.stop();
    this.#running = new AbortController();
    const [signal, began] = [this.#running.signal, performance.now()];
    try {
      await this.#task(signal);
    } catch (error) {
      if (!(signal.aborted || error instanceof Offline)) reportError(error);
    }
    if (signal.aborted) return;
    const rest = Math.min(Math.max(this.#pause, 2 * (performance.now() - began)), HIDDEN_PAUSE);
    this.#running = null;
    this.#timer = setTimeout(() => this.soon(), document.hidden ? HIDDEN_PAUSE : rest);
  }
}

/**
 * For `catch`: the engine's reason, if it refused. Any other error goes on.
 * @param {unknown} error
 */
export function refusal(error) {
  if (error instanceof Refused) return error.message;
  throw error;
}
