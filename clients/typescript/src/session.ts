/** A session: its opening and closing, and the calls that are about several of its workers. */

import { randomBytes } from "node:crypto";
import { resolve } from "node:path";
import type { Abortable } from "./abort.js";
import { Channel } from "./channel.js";
import { change, quietly } from "./cleanup.js";
import type { Answer, Method, Params } from "./client.js";
import { claim, claimOne } from "./delivery.js";
import { Endpoint } from "./endpoint.js";
import { UnobservedFailures } from "./errors.js";
import { type EventOptions, Events } from "./events.js";
import { Handle, listOf } from "./handle.js";
import type {
  InSession,
  Options,
  RaceOptions,
  SessionOptions,
  WaitOptions,
  Worker,
} from "./options.js";
import type * as wire from "./protocol.js";
import { Scope } from "./scope.js";

/**
 * Workers that end together, with no failure unseen. With `await using`, a fresh session is closed
 * at the end of the block, which cancels what still runs. A named one is left open.
 */
export class Session extends Scope implements AsyncDisposable {
  readonly name: string;
  readonly #channel: Channel;
  #closesWithBlock: boolean;

  constructor(channel: Channel, fresh: boolean) {
    super(channel);
    this.name = channel.session;
    this.#channel = channel;
    this.#closesWithBlock = fresh;
  }

  /**
   * End the session, named or not, and throw UnobservedFailures if there are any. If waiting for
   * the `running` workers is aborted, they are cancelled.
   */
  async close(options: Options<"session.close"> = {}): Promise<wire.SessionReport> {
    try {
      return this.#closed(await this.#channel.call("session.close", options));
    } catch (error) {
      if (options.signal?.aborted && error === options.signal.reason) {
        const closing = change(this.#channel.client, "session.close", { session: this.name });
        const report = await quietly(closing);
        if (report) this.#closed(report);
      }
      throw error;
    } finally {
      this.disconnect();
    }
  }

  /** Close the connection, and leave the session as it is. Later calls reconnect. */
  disconnect(): void {
    this.#channel.client.disconnect();
  }

  async [Symbol.asyncDispose](): Promise<void> {
    if (this.#closesWithBlock && !this.#channel.client.gaveUp) await this.close();
    else this.disconnect();
  }

  /**
   * Call any method of the protocol, with the same retries. `session`, `key`, `owner` and `caller`
   * are filled in where the method takes them. Nothing is replayed, and an abort undoes nothing.
   */
  call<M extends Method>(method: M, params: Params<M>, { signal }: Abortable = {}) {
    return this.#channel.send(method, params ?? {}, { signal }) as Promise<Answer<M>>;
  }

  /** A handle from an id. */
  worker<T = unknown>(id: number): Handle<T> {
    if (!Number.isInteger(id)) throw new TypeError("worker takes an id, as in worker(handle.id)");
    return new Handle(this.#channel, id);
  }

  /** Start a process that belongs to nobody, and that outlives the session and the engine. */
  detach(body: wire.Command, options: Options<"detach">): Promise<wire.Detached> {
    return this.#channel.call("detach", { ...options, body });
  }

  /**
   * Wait for them all, claim them in one step, write their output, and give their values. Cancels
   * none. Throws the first failure in list order, with all the results.
   */
  async awaitAll<T>(
    workers: Iterable<Handle<T> | number>,
    options: WaitOptions = {},
  ): Promise<T[]> {
    const ids = this.#ids("awaitAll", workers);
    const results = await this.#channel.resumable([ids, options.keep, options.by], (key) =>
      claim<T>(this.#channel, "await_all", { ...options, ids, key: options.key ?? key }),
    );
    return results.map(({ value }) => value);
  }

  /** `wait` for the first to settle, and cancel the others. An abort cancels them all. */
  async race<T>(workers: Iterable<Handle<T> | number>, options: RaceOptions = {}): Promise<T> {
    const ids = this.#ids("race", workers);
    return (await claimOne<T>(this.#channel, "race", { ...options, ids })).value;
  }

  /** The index of the first to settle. Claims nothing and cancels nothing. */
  async firstSettled(workers: Iterable<Worker>, options: Options<"first_settled"> = {}) {
    const ids = this.#ids("firstSettled", workers);
    return await this.#channel.call("first_settled", { ...options, ids });
  }

  /** The session's workers, by id. */
  workers(options: Options<"workers"> & InSession = {}): Promise<wire.WorkerRow[]> {
    return this.#channel.call("workers", options);
  }

  /** The session's open gathers. */
  gathers(options: Abortable & InSession = {}): Promise<wire.GatherRow[]> {
    return this.#channel.call("gathers", options);
  }

  /** The settled workers of every session, newest id first. Page on with `before`. */
  history(options: Options<"history"> & InSession = {}): Promise<wire.WorkerRow[]> {
    return this.#channel.call("history", options);
  }

  /** The CPU, memory and ports of those that are live; by default, of all that run. */
  async stats(workers?: Iterable<Worker>, options: Abortable & InSession = {}) {
    const ids = workers && this.#ids("stats", workers);
    return await this.#channel.call("stats", { ...options, ids });
  }

  /** Let `jobs` of a pool's workers run at once, in all sessions together. 0 pauses it. */
  setPool(pool: string, jobs: number, options: Abortable = {}): Promise<wire.PoolRow> {
    return this.#channel.call("pool.set", { ...options, pool, jobs });
  }

  /** The engine's pools, with how many workers run and wait in each. */
  pools(options: Abortable = {}): Promise<wire.PoolRow[]> {
    return this.#channel.call("pools", options);
  }

  /** Forget a shell's state. With `login`, it starts again from the user's start-up files. */
  async resetShell(shell: string, options: Options<"shell.reset", "shell"> = {}): Promise<void> {
    await this.#channel.call("shell.reset", { ...options, shell });
  }

  /** The session's shells, and the directory of each. */
  shells(options: Abortable = {}): Promise<wire.ShellRow[]> {
    return this.#channel.call("shells", options);
  }

  /** The session's events, each once, across restarts too. They end when the session closes. */
  events(options?: EventOptions & { lines?: false }): Events;
  events(options: EventOptions): Events<wire.Event | wire.LineEvent>;
  events(options: EventOptions = {}): Events<wire.Event | wire.LineEvent> {
    return new Events(this.#channel, options);
  }

  #closed(report: wire.SessionReport): wire.SessionReport {
    this.#closesWithBlock = false;
    if (report.unobserved.length) throw new UnobservedFailures(report.unobserved);
    return report;
  }

  #ids(verb: string, workers: Iterable<Worker>): unknown[] {
    return listOf(verb, workers).map((worker) => this.#channel.idOf(worker));
  }
}

/** Open a fresh session, which ends with this process at the latest. Starts an engine if none runs. */
export function session(options?: SessionOptions): Promise<Session>;
/** Open or rejoin the session of this name. It stays open until somebody closes it. */
export function session(name: string | undefined, options?: SessionOptions): Promise<Session>;
export async function session(first?: string | SessionOptions, second?: SessionOptions) {
  const [name, options = {}] = typeof first === "object" ? [undefined, first] : [first, second];
  const { home, url, token, executable, cap, grace, retention, titles, ...rest } = options;
  const endpoint = new Endpoint({ home, url, token, executable });
  const fresh = name === undefined;
  // Named here, not by the engine, so that a repeated `session.open` finds the same one.
  const channel = fresh
    ? new Channel(endpoint, `js-${process.pid}-${randomBytes(5).toString("hex")}`)
    : new Channel(endpoint, name, endpoint.scope(name).owner);
  const policy = { cap, grace, retention, titles };
  const params = {
    ...rest,
    policy,
    tether: rest.tether ?? fresh,
    cwd: rest.cwd && resolve(rest.cwd),
  };
  try {
    await channel.connect(options);
    await channel.call("session.open", params, fresh);
  } catch (error) {
    channel.client.disconnect();
    throw error;
  }
  return new Session(channel, fresh);
}

/** The session of the worker that this code runs in. What it spawns are that worker's children. */
export async function current(options: Abortable = {}): Promise<Session> {
  const endpoint = new Endpoint({});
  const { session, owner } = endpoint.scope();
  if (session === undefined) {
    throw new TypeError(
      "current() is for code that runs in a worker, or under `brood gather` or " +
        "`brood session run`; elsewhere, write: await using s = await session()",
    );
  }
  const channel = new Channel(endpoint, session, owner);
  await channel.connect(options);
  return new Session(channel, false);
}
