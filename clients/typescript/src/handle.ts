/** A worker, seen from its client. */

import { type Abortable, abortable } from "./abort.js";
import { type Channel, endpoints } from "./channel.js";
import type { Answer, Method } from "./client.js";
import { claimOne, type Delivery } from "./delivery.js";
import { Expired, UnknownWorker } from "./errors.js";
import type { Body, Check, Options, Replay, WaitOptions } from "./options.js";
import { asText, latestAttempt, type Piece, readOutput } from "./output.js";
import type * as wire from "./protocol.js";
import { type Result, STREAMS, type Stream } from "./result.js";

export interface StreamOptions extends Abortable {
  /** Default: `stdout`. */
  stream?: Stream | undefined;
  /** In bytes; negative counts from the end. Default: 0. */
  offset?: number | undefined;
  /** With `retries`, the `attempt` of the piece that `offset` came from. Default: the latest. */
  attempt?: number | undefined;
}

/** A worker whose value is a `T`. With `await using`, it is cancelled if it outlasts the block. */
export class Handle<T = unknown> implements AsyncDisposable {
  readonly #channel: Channel;
  #lastInput: Promise<unknown> = Promise.resolve();

  constructor(
    channel: Channel,
    readonly id: number,
  ) {
    this.#channel = channel;
    endpoints.set(this, channel.endpoint);
  }

  /**
   * Claim the result, write its stdout and stderr to ours, and give its value. A timeout or an
   * abort stops nothing, and the next wait still gets the result.
   */
  async wait({ replay, ...options }: WaitOptions & Replay = {}): Promise<T> {
    return (await this.#claim(options, { output: replay === false ? "skip" : "replay" })).value;
  }

  /** Like `wait`, but give the output instead of writing it. */
  capture({ check, ...options }: WaitOptions & Check = {}): Promise<Result<T>> {
    return this.#claim(options, { output: "capture", check });
  }

  /**
   * Its output as it comes, until it has settled. No byte is skipped or repeated, across restarts
   * of the engine too. Claims nothing. With `text`, each piece is a string of whole characters.
   */
  stream(options: StreamOptions & { text: true }): AsyncGenerator<Piece<string>>;
  stream(options?: StreamOptions & { text?: false }): AsyncGenerator<Piece>;
  stream(options: StreamOptions & { text?: boolean } = {}): AsyncGenerator<Piece<unknown>> {
    const { stream = "stdout", offset = 0, attempt, signal, text } = options;
    if (typeof options !== "object" || !STREAMS.includes(stream) || !Number.isInteger(offset)) {
      throw new TypeError('stream takes options, as in stream({ stream: "stderr", offset: 0 })');
    }
    const pieces = this.#follow(stream, offset, attempt, signal);
    return text ? asText(pieces) : pieces;
  }

  /** The output so far and, once it has settled, the outcome. Claims nothing. */
  poll(options: Options<"poll"> = {}): Promise<wire.Sample> {
    return this.#call("poll", options);
  }

  /** Whether it has settled. Claims nothing. */
  isDone(options: Abortable = {}): Promise<boolean> {
    return this.#call("is_done", options);
  }

  /** Its title, state, owner and times. */
  row(options: Abortable = {}): Promise<wire.WorkerRow> {
    return this.#call("worker", options);
  }

  /** With `retries`, the rows of its last 100 attempts. Each has output of its own. */
  attempts(options: Abortable = {}): Promise<wire.WorkerRow[]> {
    return this.#call("attempts", options);
  }

  /** Stop it and all that is under it, and claim its result. Returns once all is dead. */
  cancel(options: Options<"cancel"> = {}): Promise<wire.WorkerRow> {
    return this.#call("cancel", options);
  }

  /** Say that nobody wants its result. It runs on until its owner ends. */
  discard(options: Abortable = {}): Promise<wire.WorkerRow> {
    return this.#call("discard", options);
  }

  /** Part of a stream, also after the claim. Go on from the chunk's `next`. */
  read(options: Options<"read"> = {}): Promise<wire.Chunk> {
    return this.#call("read", options);
  }

  /** Wait for a pattern, a port, an HTTP answer or silence. Throws Conflict if it ends first. */
  waitFor(options: Options<"wait_for">): Promise<wire.Match> {
    if (typeof options !== "object" || options instanceof RegExp) {
      throw new TypeError('waitFor takes options, as in waitFor({ pattern: "ready" })');
    }
    return this.#call("wait_for", options);
  }

  /** Send input to a worker that has `stdin` or a `pty`. Writes arrive in the order made. */
  write(
    data: string | Uint8Array = "",
    options: Options<"write", "data" | "encoding"> = {},
  ): Promise<wire.Written> {
    const input =
      typeof data === "string"
        ? { data }
        : { data: Buffer.from(data).toString("base64"), encoding: "base64" };
    return this.#inOrder("write", { ...options, ...input });
  }

  /** Give more bodies to a par that was spawned with `open`. With `close`, they are its last. */
  async add(bodies: Iterable<Body>, options: Options<"par.add", "bodies"> = {}): Promise<void> {
    await this.#inOrder("par.add", { ...options, bodies: listOf("add", bodies) });
  }

  /** What its terminal shows now. */
  screen(options: Abortable = {}): Promise<wire.Screen> {
    return this.#call("screen", options);
  }

  /** Change the size of its terminal. */
  async resize(rows: number, cols: number, options: Abortable = {}): Promise<void> {
    await this.#call("resize", { ...options, rows, cols });
  }

  /** Send a signal to its foreground process group. */
  async signal(name: NodeJS.Signals, options: Abortable = {}): Promise<void> {
    await this.#channel.send("signal", { id: this.id, signal: name }, options);
  }

  /** One that has already ended is left alone, so that its session still reports a failure. */
  async [Symbol.asyncDispose](): Promise<void> {
    if (this.#channel.client.gaveUp) return;
    try {
      if ((await this.row()).state.kind !== "done") await this.cancel();
    } catch (error) {
      if (!(error instanceof UnknownWorker || error instanceof Expired)) throw error;
    }
  }

  #call<M extends Method, O extends Abortable>(method: M, options: O): Promise<Answer<M>> {
    return this.#channel.call(method, { ...options, id: this.id });
  }

  /** Calls that are not awaited could overtake each other while they are retried. */
  #inOrder<M extends Method, O extends Abortable>(method: M, options: O): Promise<Answer<M>> {
    const sending = this.#lastInput.then(() => this.#call(method, options));
    this.#lastInput = sending.catch(() => {}); // its own caller gets the error
    return abortable(sending.then(), options.signal);
  }

  #claim(options: WaitOptions, delivery: Delivery): Promise<Result<T>> {
    const { id } = this;
    return this.#channel.resumable([id, options.keep, options.by], (key) =>
      claimOne<T>(this.#channel, "await", { ...options, id, key: options.key ?? key }, delivery),
    );
  }

  async *#follow(stream: Stream, offset: number, from?: number, signal?: AbortSignal) {
    const source = { endpoint: this.#channel.endpoint, id: this.id, stream, signal };
    await this.row({ signal }); // the route for raw output does not check the session
    let attempt = yield* readOutput({ ...source, id: from ?? this.id }, offset);
    while (attempt !== undefined && attempt !== this.id) {
      const latest = await latestAttempt(source);
      if (latest === undefined || latest === attempt) return;
      // A slow reader may be several attempts behind the latest.
      const ids = (await this.attempts({ signal })).map(({ id }) => id);
      const last: number = attempt;
      attempt = yield* readOutput({ ...source, id: ids.find((id) => id > last) ?? latest }, 0);
    }
  }
}

/** A string is iterable too, and each of its characters would be run as a command. */
export function listOf<T>(verb: string, items: Iterable<T>): T[] {
  if (typeof items !== "object" || !(Symbol.iterator in items)) {
    throw new TypeError(`${verb} takes an array, as in ${verb}([a, b])`);
  }
  return [...items];
}
