/** What the client does when no engine answers: start one, wait for one, or give up. */

import { existsSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { abortable } from "./abort.js";
import type { Endpoint } from "./endpoint.js";
import { ConnectionLost, NO_ANSWER, Unreachable } from "./errors.js";

/** Seconds for which the client retries after losing its engine. */
export const PATIENCE = 30;

const FIRST_PAUSE = 0.005;
const LONGEST_PAUSE = 0.25;
const SOCKET_GRACE = 2; // seconds; a new engine removes a crashed one's socket before making its own

const FORBIDDEN = "if this process runs in a sandbox, allow it there; otherwise check who owns it";
const NO_DESCRIPTORS = "close some files, or raise `ulimit -n`";
const BAD_PATH = "set BROOD_HOME to a folder with a shorter, valid path";
/** For the errors that neither waiting nor a new engine would mend. */
const WAYS_OUT: Record<string, string> = {
  EPERM: FORBIDDEN,
  EACCES: FORBIDDEN,
  EMFILE: NO_DESCRIPTORS,
  ENFILE: NO_DESCRIPTORS,
  ENAMETOOLONG: BAD_PATH,
  ENOTDIR: BAD_PATH,
  ELOOP: BAD_PATH,
  [NO_ANSWER]: "it is overloaded, or was suspended and needs SIGCONT; its workers go on",
};

export function now(): number {
  return performance.now() / 1000;
}

/**
 * The pauses between the tries of one call. An engine that was stopped on purpose is started again
 * only for `newWork`, so that a client that is just following or cleaning up leaves it stopped.
 */
export class Retry {
  #began = 0;
  #lastTry = Number.NEGATIVE_INFINITY;
  #pause = FIRST_PAUSE;

  constructor(
    private readonly endpoint: Endpoint,
    private readonly newWork: boolean,
    private readonly signal: AbortSignal | undefined,
  ) {}

  /** Return when it is time to try again after `error`, or throw if that is of no use. */
  async after(error: unknown): Promise<void> {
    if (!(error instanceof ConnectionLost)) throw error;
    this.signal?.throwIfAborted();
    const starts = this.#needsEngine(error);
    await abortable(starts ? startEngine(this.endpoint) : sleep(this.#pause * 1000), this.signal);
    this.#lastTry = now();
  }

  #needsEngine(error: ConnectionLost): boolean {
    const { endpoint } = this;
    const { address } = endpoint;
    if (now() - this.#lastTry > 1) {
      // The last try held for a while, so this is a new outage.
      [this.#began, this.#pause] = [now(), FIRST_PAUSE];
    }
    this.#pause = Math.min(this.#pause * 2, LONGEST_PAUSE);
    endpoint.reached ||= ["ECONNRESET", "EPIPE", "EAGAIN"].includes(error.code);
    // An engine that is stopped removes its socket; one that crashes leaves it.
    const stopped = error.code === "ENOENT";
    const lasted = now() - this.#began;
    const giveUp = (problem: string, wayOut = "start one with: brood serve") =>
      new Unreachable(`${problem}; ${wayOut}`, { cause: error });

    const wayOut = WAYS_OUT[error.code];
    if (wayOut) throw giveUp(`cannot reach the engine at ${address} (${error.message})`, wayOut);
    if (lasted > PATIENCE) {
      throw giveUp(
        `the engine at ${address} did not come back in ${PATIENCE} s (${error.message})`,
      );
    }
    if ((stopped || error.code === "ECONNREFUSED") && this.#mayStart(stopped)) return true;
    if (!(endpoint.reached || endpoint.inWorker)) {
      throw giveUp(`no engine answers at ${address} (${error.message})`);
    }
    if (stopped && !this.newWork && lasted > SOCKET_GRACE) {
      throw giveUp(`the engine at ${address} was stopped`);
    }
    return false;
  }

  /** A crashed engine that somebody started by hand is theirs, or their service manager's. */
  #mayStart(stopped: boolean): boolean {
    const { autostart, reached, home } = this.endpoint;
    if (!autostart) return false;
    return !reached || (stopped && this.newWork) || existsSync(join(home, "autostarted"));
  }
}

/** By state folder, so that calls which all find no engine start only one. */
const starting = new Map<string, Promise<void>>();

/** Return once an engine serves. With `replace`, one that is too limited makes way for it. */
export function startEngine(endpoint: Endpoint, replace = false): Promise<void> {
  const { home } = endpoint;
  const start = starting.get(home) ?? serve(endpoint, replace).finally(() => starting.delete(home));
  starting.set(home, start);
  return start;
}

async function serve({ executable, home }: Endpoint, replace: boolean): Promise<void> {
  const { execFile } = await import("node:child_process");
  const args = ["serve", "--for-client", ...(replace ? ["--replace"] : [])];
  const env = { ...process.env, BROOD_HOME: home };
  return new Promise((resolve, reject) => {
    execFile(executable, args, { env }, (error, _, stderr) => {
      if (!error) return resolve();
      const reason = stderr.trim().replace(/^brood: /, "");
      reject(reason ? new Unreachable(reason) : cannotRun(executable, error));
    });
  });
}

export function cannotRun(executable: string, cause: Error): Unreachable {
  return new Unreachable(
    `cannot run ${executable} (${cause.message.trim()}); install Brood's Python package, and ` +
      "put its `brood` command on PATH or give its path as `executable`",
    { cause },
  );
}
