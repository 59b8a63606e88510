/** Which engine this process talks to, and in which session. */

import { closeSync, openSync } from "node:fs";
import type { ClientRequestArgs, IncomingMessage } from "node:http";
import { connect, type Socket } from "node:net";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { Unreachable } from "./errors.js";

export interface Address {
  /** The engine's state folder. Default: `BROOD_HOME`. */
  home?: string | undefined;
  /** An engine on TCP. Default: `BROOD_URL`. */
  url?: string | undefined;
  /** Default: `BROOD_TOKEN`. */
  token?: string | undefined;
  /** The `brood` command, which starts an engine if none runs. Default: the one on `PATH`. */
  executable?: string | undefined;
}

const LONGEST_SOCKET_PATH = 103; // bytes, on macOS; Node would cut a longer one short

/** One engine: at `url` with a `token`, or else on the socket in `home`. */
export class Endpoint {
  readonly home: string;
  readonly url: string | undefined;
  readonly token: string;
  readonly executable: string;
  readonly address: string;
  readonly inWorker: boolean;
  readonly autostart: boolean;
  /** Whether a connection was ever made. From then on, a failure means a lost engine. */
  reached = false;
  /** The id of the journal first found there, which every later request names. */
  journal: string | undefined;

  constructor({ home, url, token, executable }: Address) {
    const { env } = process;
    const state = () => env.XDG_STATE_HOME || join(homedir(), ".local/state");
    this.home = resolve(home || env.BROOD_HOME || join(state(), "brood"));
    this.url = url || (home ? undefined : env.BROOD_URL) || undefined;
    this.token = (token || env.BROOD_TOKEN || "").trim();
    this.executable = executable ?? "brood";
    this.address = this.url ?? this.home;
    this.inWorker = env.BROOD_KEEPER?.replace(/^[^:]*:/, "") === this.address;
    this.autostart = !this.url && !this.inWorker && env.BROOD_AUTOSTART !== "0";
    if (this.url && !(/^https?:\/\//.test(this.url) && URL.canParse(this.url))) {
      throw new Unreachable(`${this.url} is not an engine's URL; write it like http://host:7700`);
    }
    if (this.url && /[^ -~]/.test(this.token)) {
      throw new Unreachable("BROOD_TOKEN is not a token; copy the engine's `token` file");
    }
  }

  /** The URL and the options for a request or a WebSocket handshake, on a new connection. */
  route(path: string): [string, Pick<ClientRequestArgs, "createConnection"> & HeaderOption] {
    const headers: Record<string, string> = this.journal ? { "Brood-Journal": this.journal } : {};
    if (!this.url) {
      return [`http://brood${path}`, { headers, createConnection: () => this.#connect() }];
    }
    if (this.token) headers.Authorization = `Bearer ${this.token}`;
    return [this.url.replace(/\/+$/, "") + path, { headers }];
  }

  noteResponse(response: IncomingMessage): void {
    this.reached = true;
    this.journal ??= response.headers["brood-journal"] as string | undefined;
    // So that a wait notices when the engine's machine has vanished.
    if (this.url) response.socket.setKeepAlive(true, 10_000);
  }

  /** The session and owner of the workers that this process starts, given its `session`. */
  scope(session?: string): { session: string | undefined; owner: number | undefined } {
    let { BROOD_SESSION: named = "", BROOD_OWNER: owner = "", BROOD_SCOPE = "" } = process.env;
    const [, givenSession = named, givenOwner = "", address = ""] =
      /^([^:]*):([^:]*):(.*)$/s.exec(BROOD_SCOPE) ?? [];
    const foreign = address !== "" && address !== this.address;
    if (foreign && named === givenSession) named = "";
    const name = session || named;
    if (owner === givenOwner && (foreign || name !== givenSession)) owner = "";
    if (!/^\d*$/.test(owner)) {
      throw new TypeError(`BROOD_OWNER is "${owner}"; unset it, or give a worker's id`);
    }
    return { session: name || undefined, owner: owner ? Number(owner) : undefined };
  }

  #connect(): Socket {
    const path = join(this.home, "engine.sock");
    if (Buffer.byteLength(path) <= LONGEST_SOCKET_PATH) return connect(path);
    const folder = openSync(this.home, "r");
    return connect(`/proc/self/fd/${folder}/engine.sock`).once("close", () => closeSync(folder));
  }
}

interface HeaderOption {
  headers: Record<string, string>;
}
