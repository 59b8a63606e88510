/** One WebSocket to the engine, from the try at opening it to its loss. */

import type { Socket } from "node:net";
import { onAbort, startTimer } from "./abort.js";
import type { Endpoint } from "./endpoint.js";
import { ConnectionLost, NO_ANSWER, type RpcError } from "./errors.js";
import { errorIn } from "./http.js";
import WebSocket from "./ws.cjs";

/** The `code` when the engine could not read one of the messages, and cannot say which. */
export const UNREADABLE = "UNREADABLE";
const MESSAGE_TOO_BIG = 1009;

export interface Reply {
  result?: unknown;
  error?: RpcError;
}

/** One try of a call. */
export interface Message {
  id: number;
  text: string;
  /** Called just before the text leaves this process. */
  onSend?: () => void;
  /** After `due` seconds with no reply, the engine has `patience` seconds to answer a ping. */
  watch?: { due: number; patience: number } | undefined;
}

interface Pending extends Message {
  settle(reply: Promise<Reply> | Reply): void;
}

/** It keeps the process alive only while a call is waiting. */
export class Connection {
  /** Why it has ended, if it has. */
  error: Error | undefined;
  onNotification: (params: unknown) => void = () => {};
  onEnd: () => void = () => {};

  readonly #endpoint: Endpoint;
  readonly #socket: WebSocket;
  readonly #pending = new Map<number, Pending>();
  #stream: Socket | undefined;
  #heard = 0; // grows with each sign of life
  #closing = false;

  constructor(endpoint: Endpoint) {
    const [url, options] = endpoint.route("/ws");
    const plain = { perMessageDeflate: false, maxPayload: 0, skipUTF8Validation: true };
    this.#endpoint = endpoint;
    try {
      this.#socket = new WebSocket(url.replace(/^http/, "ws"), { ...options, ...plain });
    } catch (error) {
      throw ConnectionLost.from(error);
    }
    this.#socket
      .on("upgrade", (response) => {
        endpoint.noteResponse(response);
        this.#stream = response.socket;
      })
      .on("unexpected-response", (_, response) => {
        const end = (error: Error) => this.#end(error);
        errorIn(endpoint, response).then(end, end);
      })
      .on("open", () => {
        this.#heard++;
        for (const pending of this.#pending.values()) this.#send(pending);
      })
      .on("message", (data) => this.#receive(String(data)))
      .on("pong", () => this.#heard++)
      .on("error", (error) => this.#end(ConnectionLost.from(error)))
      .on("close", (code) => {
        const why = code === MESSAGE_TOO_BIG ? UNREADABLE : undefined;
        this.#end(new ConnectionLost("the engine closed the connection", why));
      });
  }

  /** Calls begin in the order in which they are made. Aborting one withdraws its wait. */
  exchange(message: Message, signal: AbortSignal | undefined): Promise<Reply> {
    return new Promise((resolve) => {
      const giveUp = (error: unknown) => {
        const params = { request: message.id };
        if (this.#isOpen()) {
          this.#socket.send(JSON.stringify({ jsonrpc: "2.0", method: "rpc.cancel", params }));
        }
        pending.settle(Promise.reject(error));
      };
      const withdraw = onAbort(signal, () => giveUp(signal?.reason));
      const unwatch = message.watch && this.#watch(message.watch, giveUp);
      const pending: Pending = {
        ...message,
        settle: (reply) => {
          withdraw();
          unwatch?.();
          resolve(reply);
          this.#pending.delete(message.id);
          if (!this.#pending.size) this.#idle();
        },
      };
      this.#pending.set(message.id, pending);
      this.#stream?.ref();
      if (this.#isOpen()) this.#send(pending);
    });
  }

  /** Stop or resume reading, for a subscriber that is behind. */
  setPaused(paused: boolean): void {
    if (paused) this.#socket.pause();
    else this.#socket.resume();
  }

  /** Close it once no call is waiting. */
  close(): void {
    this.#closing = true;
    if (!this.#pending.size) this.#idle();
  }

  #isOpen(): boolean {
    return this.#socket.readyState === WebSocket.OPEN;
  }

  #send(pending: Pending): void {
    pending.onSend?.();
    this.#socket.send(pending.text);
  }

  #receive(text: string): void {
    const message = JSON.parse(text);
    this.#heard++;
    if (message.method) this.onNotification(message.params);
    else if (message.id === null) this.#end(new ConnectionLost(message.error.message, UNREADABLE));
    else this.#pending.get(message.id)?.settle(message);
  }

  #idle(): void {
    if (this.#stream && !this.#closing) this.#stream.unref();
    else this.#end(new ConnectionLost("the connection was closed"));
  }

  #end(error: Error): void {
    if (this.error) return;
    this.error = error;
    this.#socket.terminate();
    for (const pending of this.#pending.values()) pending.settle(Promise.reject(error));
    this.onEnd();
  }

  /** Gives the function that ends the watch. */
  #watch({ due, patience }: NonNullable<Message["watch"]>, giveUp: (error: Error) => void) {
    const ping = () => {
      const heard = this.#heard;
      const judge = () => {
        if (this.#heard !== heard) return ping();
        giveUp(new ConnectionLost("it does not answer", NO_ANSWER));
        // On TCP the fault may be this connection's, so the other calls try a new one.
        if (this.#endpoint.url) this.#end(new ConnectionLost("the engine did not answer a ping"));
      };
      if (this.#isOpen()) this.#socket.ping();
      // If this process was busy meanwhile, the second timer lets it read the answer first.
      timer = startTimer(patience, () => {
        timer = startTimer(0.05, judge);
      });
    };
    let timer = startTimer(due, ping);
    return () => clearTimeout(timer);
  }
}
