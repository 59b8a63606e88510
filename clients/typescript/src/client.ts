/** Calls to the engine. Each is repeated, under one key, until it has been answered. */

import { randomUUID } from "node:crypto";
import type { Abortable } from "./abort.js";
import { Connection, type Message, type Reply, UNREADABLE } from "./connection.js";
import type { Endpoint } from "./endpoint.js";
import { ConnectionLost, errorFor, Unreachable } from "./errors.js";
import { request, textOf } from "./http.js";
import type { Methods } from "./protocol.js";
import { now, PATIENCE, Retry } from "./retry.js";

export type Method = keyof Methods;
export type Params<M extends Method> = Methods[M]["params"];
export type Answer<M extends Method> = Methods[M]["result"];
export type Json = Record<string, unknown>;

/** Seconds for which an answer may be overdue before the client checks that the engine is alive. */
const SLACK = 3;
/** A longer request goes by HTTP, where neither its size nor its refusal touches other calls. */
const LONGEST_MESSAGE = 1 << 20;
const WAIT_WITHOUT_KEY: Method[] = ["first_settled", "wait_for"];
const LONE_SURROGATE = /(?<!\\)((?:\\\\)*)\\ud[89a-f]../g;

let lastId = 0;

/** A key for one call. The time comes first so that the journal's index grows at its end. */
export function newKey(): string {
  return `${Date.now().toString(16)}-${randomUUID()}`;
}

/** Half of a surrogate pair becomes U+FFFD, as it does wherever else Node writes text. */
export function toJson(value: unknown): string {
  const text = JSON.stringify(value);
  return text.includes("\\ud") ? text.replace(LONE_SURROGATE, "$1\\ufffd") : text;
}

/** One call, through all its tries. */
export class Call<M extends Method = Method> {
  /** Whether any try may have arrived. */
  sent = false;
  byHttp: boolean;
  readonly #text: string; // made at once, since the caller may go on to change its objects
  #began: number | undefined;

  /** A `cleanup` never starts an engine that was stopped, or waits long for a silent one. */
  constructor(
    readonly method: M,
    readonly params: Json,
    readonly cleanup = false,
  ) {
    this.#text = toJson(params);
    this.byHttp = this.#text.length > LONGEST_MESSAGE;
  }

  /** The parameters as they were sent. */
  copyOfParams(): Json {
    return JSON.parse(this.#text);
  }

  nextTry(reached: boolean): Message {
    const { method } = this;
    const [params, encoded] = this.#shortened();
    const timeout = typeof params.timeout === "number" ? params.timeout : undefined;
    const mayBlock = timeout === undefined && (params.key || WAIT_WITHOUT_KEY.includes(method));
    // Giving up early on a `run` would leave a worker whose id nobody knows.
    const patience = timeout === undefined || method === "run" ? PATIENCE : SLACK;
    const watched = !mayBlock || !reached || this.cleanup;
    const id = ++lastId;
    return {
      id,
      text: `{"jsonrpc":"2.0","id":${id},"method":"${method}","params":${encoded}}`,
      onSend: () => {
        this.sent = true;
      },
      watch: watched ? { due: (timeout ?? 0) + SLACK, patience } : undefined,
    };
  }

  /** The parameters of this try, and their JSON. A retry waits only for what is left of the time. */
  #shortened(): [Json, string] {
    if (this.#began === undefined) {
      this.#began = now();
      return [this.params, this.#text];
    }
    const params = this.copyOfParams();
    // The deadline of a spawn counts from the spawn, and is part of what its key stands for.
    for (const clock of this.method === "race" ? ["timeout", "deadline"] : ["timeout"]) {
      const seconds = params[clock];
      if (typeof seconds === "number") params[clock] = Math.max(seconds - now() + this.#began, 0);
    }
    return [params, JSON.stringify(params)];
  }
}

/** All calls share one WebSocket, so no number of waits holds one up. */
export class Client {
  /** Whether the last call to end found no engine, so that cleaning up is not worth the wait. */
  gaveUp = false;
  #connection: Connection | undefined;

  constructor(readonly endpoint: Endpoint) {}

  /** The result. Throws a Refusal, Unreachable, or the signal's reason. */
  async send<M extends Method>(call: Call<M>, { signal }: Abortable = {}): Promise<Answer<M>> {
    const retry = new Retry(this.endpoint, !call.cleanup && call.method !== "engine.stop", signal);
    for (;;) {
      signal?.throwIfAborted();
      try {
        const { result, error } = await this.#try(call, signal);
        this.gaveUp = false;
        if (error) throw errorFor(error, call.method, call.params.encoding);
        return result as Answer<M>;
      } catch (error) {
        call.byHttp ||= error instanceof ConnectionLost && error.code === UNREADABLE;
        await retry.after(error).catch((last) => {
          this.gaveUp ||= last instanceof Unreachable;
          throw last;
        });
      }
    }
  }

  /** Close the connection once it is free. A later call makes a new one. */
  disconnect(): void {
    this.#connection?.close();
    this.#connection = undefined;
  }

  async #try(call: Call, signal: AbortSignal | undefined): Promise<Reply> {
    const message = call.nextTry(this.endpoint.reached);
    // A retry must not reach another journal, and a handshake names it before anything is sent.
    if (call.byHttp && this.endpoint.journal) {
      call.sent = true;
      const timeout = message.watch && message.watch.due + message.watch.patience;
      const response = await request(this.endpoint, "/rpc", {
        body: message.text,
        timeout,
        signal,
      });
      return JSON.parse(await textOf(response));
    }
    if (!this.#connection || this.#connection.error) {
      this.#connection = new Connection(this.endpoint);
    }
    return await this.#connection.exchange(message, signal);
  }
}
