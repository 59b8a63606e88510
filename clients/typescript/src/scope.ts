/** Starting workers: what a session and a gather both offer. */

import { abortable } from "./abort.js";
import { type Channel, endpoints } from "./channel.js";
import { haltGather, quietly } from "./cleanup.js";
import { claim, claimOne } from "./delivery.js";
import { stoppedBy, Unreachable } from "./errors.js";
import { Handle, listOf } from "./handle.js";
import type {
  Body,
  Check,
  GatherOptions,
  ParOptions,
  RunOptions,
  SpawnOptions,
} from "./options.js";
import type { Result } from "./result.js";

/** A session or a gather, as the owner of new workers. */
export class Scope {
  readonly #channel: Channel;
  readonly #owner: number | undefined;

  constructor(channel: Channel, owner?: number) {
    this.#channel = channel;
    this.#owner = owner;
  }

  /** Start a worker. If this is aborted, the worker is cancelled unless it has a `key`. */
  spawn<T = unknown>(body: Body, options: SpawnOptions = {}): Promise<Handle<T>> {
    return this.#start("spawn", body, options);
  }

  /** Start a worker whose lines also go, live, to `events({ lines: true })`. */
  watch<T = unknown>(body: Body, options: SpawnOptions & { title: string }): Promise<Handle<T>> {
    return this.#start("watch", body, options);
  }

  /**
   * `spawn` and `wait` in one call. If this is aborted, the worker is cancelled. After a Timeout
   * the worker runs on, and the error's `sample` has its id.
   */
  async run<T = unknown>(body: Body, options: RunOptions = {}): Promise<T> {
    return (await claimOne<T>(this.#channel, "run", this.#params(options, body))).value;
  }

  /** Like `run`, but give the output instead of writing it. */
  async capture<T = unknown>(body: Body, options: RunOptions & Check = {}): Promise<Result<T>> {
    const { check, ...params } = this.#params(options, body);
    return await claimOne<T>(this.#channel, "run", params, { output: "capture", check });
  }

  /**
   * Run `bodies`, `jobs` at a time. Output and values come in input order. The first failure
   * cancels the rest, unless `keep_going`.
   */
  async par<T = unknown>(bodies: Iterable<Body>, options: ParOptions = {}): Promise<T[]> {
    const { jobs, keep_going, titles, ...rest } = options;
    const body = { kind: "par", bodies: listOf("par", bodies), jobs, keep_going, titles };
    return await this.run(body as Body, rest);
  }

  /** Run `bodies` at once, and end as the first to settle does. The others are cancelled. */
  async firstOf<T = unknown>(bodies: Iterable<Body>, options: RunOptions = {}): Promise<T> {
    return await this.run({ kind: "first_of", bodies: listOf("firstOf", bodies) } as Body, options);
  }

  /** Run two bodies at once, and give both values. A failure of one cancels the other. */
  both<T = unknown, U = unknown>(a: Body, b: Body, options: RunOptions = {}): Promise<[T, U]> {
    return this.par([a, b], { ...options, jobs: 0 }) as Promise<[T, U]>;
  }

  /**
   * Run `block` as the owner of the workers that it starts, none of which outlives it. When it
   * returns, this waits for those not yet collected, writes their output, and throws the first
   * failure. If it throws or is aborted, they are cancelled instead.
   */
  async gather<T>(block: (g: Gather) => T | Promise<T>, options: GatherOptions = {}): Promise<T> {
    if (typeof block !== "function") {
      throw new TypeError("gather takes a function, as in gather(async (g) => { ... })");
    }
    const channel = this.#channel;
    const { signal, tether = true } = options;
    const { id } = await channel.call("gather.open", { ...this.#params(options), tether }, true);
    const gather = new Gather(channel, id);
    let value: T;
    try {
      signal?.throwIfAborted();
      value = await abortable(Promise.resolve(channel.inGather(id, () => block(gather))), signal);
    } catch (error) {
      if (!(error instanceof Unreachable)) {
        const [service] = (await quietly(haltGather(channel.client, channel.session, id))) ?? [];
        // That service's failure had stopped the gather, and nothing else will report it.
        if (service) throw stoppedBy(service, error);
      }
      throw error;
    }
    gather.results = await claim(channel, "gather.close", { id, signal });
    return value;
  }

  async #start<T>(method: "spawn" | "watch", body: Body, options: SpawnOptions) {
    // Without a key, nobody could find the worker of an aborted spawn again.
    const { id } = await this.#channel.call(method, this.#params(options, body), !options.key);
    return new Handle<T>(this.#channel, id);
  }

  #params<O extends GatherOptions>(options: O, body?: Body) {
    if (Array.isArray(options)) {
      throw new TypeError('arguments go in one array with the program, as in ["ls", "-l"]');
    }
    return { ...options, body, owner: options.owner ?? this.#owner };
  }
}

/** An owner for the length of a callback. */
export class Gather extends Scope {
  /** What it collected, once it has ended well. */
  results: Result[] = [];

  constructor(
    channel: Channel,
    readonly id: number,
  ) {
    super(channel, id);
    endpoints.set(this, channel.endpoint);
  }
}
