/** A session's events, as an iterator that loses and repeats none. */

import { type Abortable, onAbort, startTimer } from "./abort.js";
import type { Channel } from "./channel.js";
import { Call } from "./client.js";
import { Connection } from "./connection.js";
import { Expired, errorFor, UnknownSession } from "./errors.js";
import type { InSession } from "./options.js";
import type { Event, LineEvent, Subscribed } from "./protocol.js";
import { Retry } from "./retry.js";

const LONG_POLL = 3600;
const MOST_UNREAD = 1024;

export interface EventOptions extends Abortable, InSession {
  /** The `seq` of the last event that was handled. Default: 0, for all that are kept. */
  after?: number | undefined;
  /** End after this many seconds without an event. */
  timeout?: number | undefined;
  /** Also give the lines of `watch` workers, from the moment at which the iterator is opened. */
  lines?: boolean | undefined;
}

/** If events that it was asked for have expired, it throws Expired once, and can then go on. */
export class Events<E extends Event | LineEvent = Event>
  implements AsyncIterableIterator<E>, AsyncDisposable
{
  /** The `seq` of the last event that it gave. Save it to resume in another process. */
  after: number;

  readonly #channel: Channel;
  readonly #options: EventOptions;
  #unread: E[] = [];
  #fetched: number;
  #gap = false;
  #began = false;
  #connection: Connection | undefined;
  #wake = () => {};
  readonly #ended = new AbortController();

  constructor(channel: Channel, options: EventOptions) {
    this.#channel = channel;
    this.#options = options;
    this.after = this.#fetched = options.after ?? 0;
  }

  /** With `lines`, subscribe now, so that no line of a worker started afterwards is missed. */
  async open(): Promise<this> {
    if (this.#options.lines) await this.#untilClosed((signal) => this.#subscribe(signal));
    return this;
  }

  async next(): Promise<IteratorResult<E, undefined>> {
    const { signal } = this.#options;
    if (signal?.aborted) this.close();
    signal?.throwIfAborted();
    while (!(this.#unread.length || this.#gap || this.#ended.signal.aborted)) {
      await this.#untilClosed((s) => (this.#options.lines ? this.#receive(s) : this.#poll(s)));
    }
    if (this.#gap) {
      this.#gap = false;
      const message = `some events after ${this.after} have expired`;
      const wayOut = "workers() gives the present state, and this iterator can go on";
      throw new Expired(`${message}; ${wayOut}`, { kind: "expired" });
    }
    const event = this.#unread.shift();
    if (!event) return { done: true, value: undefined };
    if (event.kind !== "line") this.after = event.seq;
    if (event.kind === "closed" && this.#options.session !== "*") this.close();
    return { done: false, value: event };
  }

  /** End the iterator, also while it is waiting. Leaving a `for await` loop does this. */
  close(): void {
    this.#unread = [];
    this.#ended.abort();
    this.#connection?.close();
  }

  async return(): Promise<IteratorResult<E, undefined>> {
    this.close();
    return { done: true, value: undefined };
  }

  [Symbol.asyncIterator](): this {
    return this;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.close();
  }

  /** Run `step` under a signal that the caller's signal and `close` both abort. */
  async #untilClosed(step: (signal: AbortSignal) => Promise<unknown>): Promise<void> {
    const { signal } = this.#options;
    const withdraw = onAbort(signal, () => this.close());
    try {
      signal?.throwIfAborted();
      await step(this.#ended.signal);
    } catch (error) {
      if (error instanceof UnknownSession && this.#began) this.close();
      if (!this.#ended.signal.aborted) throw error;
    } finally {
      withdraw();
    }
    signal?.throwIfAborted();
  }

  /** Polled, so that `wake` is as of the moment at which the caller asks. */
  async #poll(signal: AbortSignal): Promise<void> {
    const { session, timeout } = this.#options;
    const params = { session, after: this.#fetched, timeout: timeout ?? LONG_POLL, signal };
    const page = await this.#channel.call("events", params);
    this.#advance(page);
    this.#unread.push(...(page.events as E[]));
    if (!(page.events.length || this.#gap) && timeout !== undefined) this.close();
  }

  async #receive(signal: AbortSignal): Promise<void> {
    const { timeout } = this.#options;
    const connection = await this.#subscribe(signal);
    if (this.#unread.length || this.#gap || connection.error) return;
    connection.setPaused(false);
    // The timer also keeps the process alive, which an idle connection does not.
    const timer = startTimer(timeout ?? LONG_POLL, () =>
      timeout === undefined ? this.#wake() : this.close(),
    );
    await new Promise<void>((resolve) => {
      this.#wake = resolve;
    });
    clearTimeout(timer);
  }

  /** On a connection of its own, so that a slow reader holds up nothing else. */
  async #subscribe(signal: AbortSignal): Promise<Connection> {
    const { endpoint } = this.#channel;
    const session = this.#options.session ?? this.#channel.session;
    const retry = new Retry(endpoint, !this.#began, signal);
    while (!this.#connection || this.#connection.error) {
      signal.throwIfAborted();
      try {
        const message = new Call("subscribe", { session, after: this.#fetched }).nextTry(true);
        const after = this.#fetched;
        const { result, error } = await this.#connect().exchange(message, signal);
        if (error) throw errorFor(error, "subscribe");
        this.#advance(result as Subscribed, after);
      } catch (error) {
        this.#connection?.close();
        await retry.after(error);
      }
    }
    return this.#connection;
  }

  #connect(): Connection {
    const connection = new Connection(this.#channel.endpoint);
    connection.onEnd = () => this.#wake();
    connection.onNotification = (params) => {
      const event = params as E;
      if (event.kind !== "line") this.#fetched = event.seq;
      if (this.#unread.push(event) === MOST_UNREAD) connection.setPaused(true);
      this.#wake();
    };
    this.#connection = connection;
    return connection;
  }

  #advance({ next, gap }: Subscribed, asked = this.#fetched): void {
    this.#began = true;
    this.#gap ||= gap && asked > 0; // 0 asks for whatever there is
    this.#fetched = Math.max(this.#fetched, next);
  }
}
