/** HTTP requests to the engine, and what its responses mean. */

import http, { type IncomingMessage } from "node:http";
import https from "node:https";
import { onAbort } from "./abort.js";
import type { Endpoint } from "./endpoint.js";
import { ConnectionLost, errorFor, NO_ANSWER, Unreachable } from "./errors.js";

const GATEWAY_ERRORS = [502, 503, 504]; // what a reverse proxy answers while the engine restarts

interface RequestOptions {
  /** POST this; by default, GET. */
  body?: string;
  /** Seconds of silence after which to hang up. */
  timeout?: number | undefined;
  signal: AbortSignal | undefined;
}

/** A response of status 200. The caller reads it with `partsOf`, or destroys it. */
export async function request(
  endpoint: Endpoint,
  path: string,
  { body, timeout = 0, signal }: RequestOptions,
): Promise<IncomingMessage> {
  signal?.throwIfAborted();
  const [url, options] = endpoint.route(path);
  const response = await new Promise<IncomingMessage>((resolve, reject) => {
    const { request } = url.startsWith("https") ? https : http;
    const sent = request(url, { ...options, method: body ? "POST" : "GET" }, resolve);
    const withdraw = onAbort(signal, () => sent.destroy());
    sent.on("error", reject).on("close", withdraw);
    sent.setTimeout(timeout * 1000, () => {
      reject(new ConnectionLost("it does not answer", NO_ANSWER));
      sent.destroy();
    });
    sent.end(body);
  }).catch((error) => Promise.reject(ConnectionLost.from(error)));
  if (response.statusCode !== 200) throw await errorIn(endpoint, response);
  endpoint.noteResponse(response);
  return response;
}

export async function* partsOf(response: IncomingMessage): AsyncGenerator<Buffer> {
  try {
    yield* response;
  } catch (error) {
    throw ConnectionLost.from(error);
  }
}

export async function textOf(response: IncomingMessage): Promise<string> {
  const parts = [];
  for await (const part of partsOf(response)) parts.push(part);
  return Buffer.concat(parts).toString();
}

/** The error for a response that does not hold what was asked for. */
export async function errorIn(endpoint: Endpoint, response: IncomingMessage): Promise<Error> {
  const { address, token } = endpoint;
  const { statusCode: status = 0, headers } = response;
  const body = await textOf(response);
  if (status === 401) {
    return new Unreachable(
      `the engine at ${address} wants its token (401), and BROOD_TOKEN ` +
        `${token ? "is wrong" : "is not set"}; set it to what the file \`token\` in the ` +
        "engine's state folder holds",
    );
  }
  if (status === 403) {
    return new Unreachable(
      `the engine at ${address} refused access (403); ` +
        "check that no proxy on the way blocks the request or adds an Origin header",
    );
  }
  if (headers["brood-journal"] && headers["content-type"]?.includes("json")) {
    const answer = JSON.parse(body);
    return errorFor(answer.error ?? answer);
  }
  if (GATEWAY_ERRORS.includes(status)) return new ConnectionLost(`HTTP ${status}`);
  const wayOut =
    status === 413
      ? "send less at once"
      : "check that a Brood engine is there, and that any proxy passes WebSockets on";
  return new Unreachable(`${address} answered with HTTP ${status}; ${wayOut}`);
}
