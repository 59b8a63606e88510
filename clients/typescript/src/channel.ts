/** One session's calls, with their parameters filled in. */

import { AsyncLocalStorage } from "node:async_hooks";
import { type Abortable, abortable } from "./abort.js";
import { describeCaller, isTooLimited, pidNamespace } from "./caller.js";
import { quietly, undo } from "./cleanup.js";
import { type Answer, Call, Client, type Json, type Method, newKey } from "./client.js";
import type { Endpoint } from "./endpoint.js";
import { Conflict, InvalidParams, Refusal, WorkerFailed } from "./errors.js";
import { readOutput } from "./output.js";
import { type Caller, FILLED_IN, type Outcome } from "./protocol.js";
import { startEngine } from "./retry.js";

const GIVE_RESULTS: Method[] = ["run", "await", "await_all", "race", "gather.close", "poll"];
const MOST_INTERRUPTED = 10_000;

/** The id of the innermost open gather, by engine and session. */
const currentGathers = new AsyncLocalStorage<Record<string, number>>();

/** A handle or a gather: an id, and the engine in whose journal that id has its meaning. */
export const endpoints = new WeakMap<object, Endpoint>();

/** A call's parameters, and maybe an AbortSignal. */
export type CallArguments = Abortable | (Abortable & Json);

export interface CallOptions extends Abortable {
  /** If the call is aborted, cancel what it has started. */
  undo?: boolean;
}

export class Channel {
  readonly client: Client;
  readonly #scope: string;
  readonly #interrupted = new Map<string, string>();
  #sharesPids = false;

  constructor(
    readonly endpoint: Endpoint,
    readonly session: string,
    private readonly owner?: number,
  ) {
    this.client = new Client(endpoint);
    this.#scope = `${session}:${endpoint.address}`;
  }

  /** Reach the engine, and so learn its journal and whether it can watch this process. */
  async connect({ signal }: Abortable): Promise<void> {
    const info = await this.call("engine.info", { signal });
    this.#sharesPids = info.pid_namespace === pidNamespace();
  }

  call<M extends Method>(method: M, options: CallArguments, undo = false): Promise<Answer<M>> {
    const { signal, ...params } = options;
    return this.send(method, params, { signal, undo });
  }

  async send<M extends Method>(method: M, given: object, options: CallOptions): Promise<Answer<M>> {
    const call = new Call(method, this.#fillIn(method, given));
    const { endpoint, client } = this;
    const { signal } = options;
    const limits = (call.params.caller as Caller | undefined)?.limits;
    // No engine can raise its own hard limits, so a less limited caller replaces it.
    if (limits && endpoint.autostart && !signal?.aborted && isTooLimited(endpoint.home, limits)) {
      await abortable(startEngine(endpoint, true), signal);
    }
    let answer: Answer<M>;
    try {
      answer = await client.send(call, options);
    } catch (error) {
      if (error instanceof WorkerFailed) await this.#fetchValues(error.results, signal);
      else if (options.undo && signal?.aborted) await quietly(undo(client, call));
      throw error;
    }
    if (GIVE_RESULTS.includes(method)) await this.#fetchValues([answer as Settled].flat(), signal);
    return answer;
  }

  /** Run `block` with the gather `id` as the owner of what it starts in this session. */
  inGather<T>(id: number, block: () => T): T {
    return currentGathers.run({ ...currentGathers.getStore(), [this.#scope]: id }, block);
  }

  /** Run `claim` with a key: that of an interrupted try at `what`, which may have won the claim. */
  async resumable<T>(what: unknown, claim: (key: string) => Promise<T>): Promise<T> {
    const name = JSON.stringify(what);
    const key = this.#interrupted.get(name) ?? newKey();
    this.#interrupted.delete(name);
    try {
      return await claim(key);
    } catch (error) {
      if (!(error instanceof Refusal)) this.#interrupted.set(name, key);
      const [oldest = ""] = this.#interrupted.keys();
      if (this.#interrupted.size > MOST_INTERRUPTED) this.#interrupted.delete(oldest);
      throw error;
    }
  }

  /** The id of a handle or a gather. Anything else is left for the engine to judge. */
  idOf(given: unknown): unknown {
    if (given instanceof Promise) {
      throw new TypeError(
        "a handle was expected, but this is a promise; write: await s.spawn(...)",
      );
    }
    const endpoint = endpoints.get(given as object);
    if (!endpoint) return given;
    const { id } = given as { id: number };
    if (endpoint.journal === this.endpoint.journal) return id;
    throw new Conflict(
      `id ${id} is from another engine, or from a state folder that has since been replaced; ` +
        "here it would name a different worker",
      { kind: "conflict" },
    );
  }

  #fillIn(method: Method, given: object): Json {
    if (!Object.hasOwn(FILLED_IN, method)) {
      const known = Object.keys(FILLED_IN).join(", ");
      throw new TypeError(`there is no method "${method}"; the methods are ${known}`);
    }
    const params: Json = {};
    for (const [name, value] of Object.entries(given)) params[name] = this.#encode(name, value);
    const takes = FILLED_IN[method];
    // `history` is of every session, unless it is given one.
    if (takes.includes("session") && method !== "history") params.session ??= this.session;
    if (takes.includes("key")) params.key ??= newKey();
    if (takes.includes("caller")) params.caller ??= describeCaller(this.endpoint);
    if (takes.includes("owner") && params.session === this.session) {
      params.owner ??= currentGathers.getStore()?.[this.#scope] ?? this.owner;
    }
    return params;
  }

  #encode(name: string, value: unknown): unknown {
    if (typeof value === "number" && !Number.isFinite(value)) {
      // JSON would make it null, which the engine reads as absent.
      const message = `\`${name}\` is ${value}; give a finite number, or leave it out`;
      throw new InvalidParams(message, { kind: "invalid_params" });
    }
    switch (name) {
      case "id":
      case "owner":
        return this.idOf(value);
      case "ids":
      case "after":
        return Array.isArray(value) ? value.map((each) => this.idOf(each)) : value;
      case "pty":
      case "service":
        return value === true ? {} : value || undefined;
      case "tether":
        return (value === true ? this.#sharesPids && process.pid : value) || undefined;
      case "since":
      case "until":
        return value instanceof Date ? this.#encode(name, value.getTime() / 1000) : value;
      default:
        return value;
    }
  }

  /** Put into each outcome the value that the engine left out to keep its reply small. */
  async #fetchValues(results: Settled[], signal: AbortSignal | undefined): Promise<void> {
    for (const { id, outcome } of results) {
      if (outcome?.kind !== "ok" || !outcome.omitted) continue;
      const source = { endpoint: this.endpoint, id, stream: "value", signal } as const;
      const parts = [];
      for await (const { data } of readOutput(source, 0, outcome.omitted)) parts.push(data);
      outcome.value = JSON.parse(Buffer.concat(parts).toString());
      delete outcome.omitted;
    }
  }
}

interface Settled {
  id: number;
  outcome?: Outcome;
}
