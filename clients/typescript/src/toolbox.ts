/** The six tools that give a model a shell. Their logic runs in a child process, `brood tools`. */

import { spawn } from "node:child_process";
import type { Socket } from "node:net";
import { createInterface } from "node:readline";
import { type Abortable, onAbort } from "./abort.js";
import { toJson } from "./client.js";
import type { Address } from "./endpoint.js";
import { BroodError, Unreachable } from "./errors.js";
import { cannotRun } from "./retry.js";

export interface ToolboxOptions extends Address {
  /** A session that stays open. Default: a fresh one, which ends with `close` or this process. */
  session?: string | undefined;
  /** Where commands start. Default: this process's directory. */
  cwd?: string | undefined;
  /** Have the shell read the user's start-up files first. */
  login?: boolean | undefined;
}

export interface ToolDescription {
  description: string;
  /** The JSON schema of its arguments. */
  schema: Record<string, unknown>;
}

/** What to give the model. `failed`: the call was wrong, or a command that it reports failed. */
export interface Reply {
  text: string;
  failed: boolean;
}

/** News of the worker `id`, in a line for the model. */
export interface Notice extends Reply {
  id: number;
}

export type ToolName = "run" | "await" | "output" | "send" | "cancel" | "workers";

/** The tools for one model, in one session. */
export interface Toolbox extends AsyncDisposable {
  readonly tools: Record<ToolName, ToolDescription>;
  /** A few sentences for the model's system prompt. */
  readonly instructions: string;
  /**
   * A wrong call gives a failed reply. An abort stops no command. A `run` that is repeated with
   * the same `key` in the same session reports the first one's command.
   */
  call(
    tool: string,
    args: unknown,
    options?: Abortable & { key?: string | undefined },
  ): Promise<Reply>;
  /**
   * A notice for each command that ends while no call is waiting for it. Each is given once: here,
   * or else in the next reply. They end at `close` or, with `until_idle`, once only servers run.
   */
  notices(options?: Abortable & { until_idle?: boolean | undefined }): AsyncGenerator<Notice>;
  /** End a fresh session and its commands. A named session stays as it is. */
  close(): Promise<void>;
}

/** The tools as plain functions, for any framework. */
export async function toolbox({
  executable = "brood",
  ...options
}: ToolboxOptions = {}): Promise<Toolbox> {
  const server = new ToolServer(executable);
  const description = await server.start<Pick<Toolbox, "tools" | "instructions">>(options);
  const close = () => server.close();
  return {
    ...description,
    async call(tool, args, { key, signal } = {}) {
      if (typeof args !== "object" || Array.isArray(args)) {
        return {
          text: `${tool}: its arguments must be an object. Nothing was done.`,
          failed: true,
        };
      }
      const request = { tool: String(tool), arguments: args ?? {}, key };
      const reply = await server.ask<Reply>(request, signal);
      if (!reply) throw new BroodError("the toolbox is closed; make another with toolbox()");
      return reply;
    },
    async *notices({ until_idle, signal } = {}) {
      for (;;) {
        const notice = await server.ask<Notice>({ until_idle }, signal);
        if (!notice) return;
        yield notice;
      }
    },
    close,
    [Symbol.asyncDispose]: close,
  };
}

type Answer = { result: unknown } | { error: Error };

/** The child process. It keeps this one alive only while a request is waiting. */
class ToolServer {
  readonly #child;
  readonly #ended: Promise<void>;
  readonly #waiting = new Map<number, (answer: Answer) => void>();
  #lastId = 0;
  #closing = false;
  #lastAnswer: Answer | undefined;

  constructor(executable: string) {
    // In a process group of its own, since the harness may handle Ctrl-C and go on.
    const child = spawn(executable, ["tools"], { detached: true });
    this.#child = child;
    let stderr = "";
    let failure: Error | undefined;
    child.on("error", (error) => {
      failure = cannotRun(executable, error);
    });
    child.stdin.on("error", () => {}); // its end is reported below
    child.stderr.setEncoding("utf8").on("data", (text) => {
      stderr = (stderr + text).slice(-2000);
    });
    createInterface(child.stdout).on("line", (line) => {
      const { id, result, error } = JSON.parse(line);
      this.#waiting.get(id)?.(error ? { error: new BroodError(error) } : { result });
    });
    this.#ended = new Promise((resolve) => {
      child.on("close", (status, signal) => {
        failure ??= new Unreachable(`brood tools ended (${signal ?? status}) ${stderr}`.trim());
        this.#lastAnswer = this.#closing ? { result: null } : { error: failure };
        for (const answer of this.#waiting.values()) answer(this.#lastAnswer);
        resolve();
      });
    });
  }

  start<T>(options: object): Promise<T> {
    return this.#exchange(0, options) as Promise<T>;
  }

  /** Null once it is closed. An answer that was already made wins over an abort, or it is lost. */
  async ask<T>(request: object, signal: AbortSignal | undefined): Promise<T | null> {
    signal?.throwIfAborted();
    const id = ++this.#lastId;
    const withdraw = onAbort(signal, () => this.#write({ id, cancel: true }));
    const result = await this.#exchange(id, { id, ...request }).finally(withdraw);
    if (result === null) signal?.throwIfAborted();
    return result as T | null;
  }

  close(): Promise<void> {
    this.#closing = true;
    this.#holdProcess();
    this.#child.stdin.end();
    return this.#ended;
  }

  async #exchange(id: number, message: object): Promise<unknown> {
    const answer =
      this.#lastAnswer ??
      (await new Promise<Answer>((resolve) => {
        this.#write(message);
        this.#waiting.set(id, resolve);
        this.#holdProcess();
      }));
    this.#waiting.delete(id);
    this.#holdProcess();
    if ("error" in answer) throw answer.error;
    return answer.result;
  }

  #write(message: object): void {
    if (!this.#closing) this.#child.stdin.write(`${toJson(message)}\n`);
  }

  #holdProcess(): void {
    const child = this.#child;
    for (const handle of [child, child.stdout as Socket, child.stderr as Socket]) {
      if (this.#closing || this.#waiting.size) handle.ref();
      else handle.unref();
    }
  }
}
