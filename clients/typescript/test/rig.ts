/** A real engine in a state folder of its own, and the means to watch and disturb it. */

import assert from "node:assert/strict";
import { type ChildProcess, execFile, spawn } from "node:child_process";
import { once } from "node:events";
import * as fs from "node:fs";
import { connect, createServer, type Socket } from "node:net";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { session } from "brood-client";

const scratch = fs.mkdtempSync(join(tmpdir(), "brood-"));
process.on("exit", () => fs.rmSync(scratch, { recursive: true, force: true }));

for (const name of Object.keys(process.env)) {
  if (name.startsWith("BROOD_")) delete process.env[name];
}
const venv = fileURLToPath(new URL("../../../.venv/bin", import.meta.url));
process.env.PATH = `${venv}${delimiter}${process.env.PATH}`;
process.env.BROOD_HOME = join(scratch, "home");
process.env.BROOD_AUTOSTART = "0";

export const FOREVER = `sleep 900.${process.pid}`;
export const exec = promisify(execFile);

export function newFolder(): string {
  return fs.mkdtempSync(join(scratch, "test-"));
}

export async function until(condition: () => unknown): Promise<void> {
  const deadline = Date.now() + 40_000;
  while (!(await condition())) {
    assert.ok(Date.now() < deadline, `gave up waiting for ${condition}`);
    await sleep(15);
  }
}

/** How many processes run FOREVER. */
export function sleepers(): number {
  const isSleeper = (pid: string) => {
    try {
      return (
        fs.readFileSync(`/proc/${pid}/cmdline`, "utf8") === `${FOREVER} `.replaceAll(" ", "\0")
      );
    } catch {
      return false; // it has ended, or is no process
    }
  };
  return fs.readdirSync("/proc").filter(isSleeper).length;
}

/** `wait` is a shell command that returns once the test calls `open`. */
export function newGate() {
  const path = join(newFolder(), "open");
  return {
    wait: `until [ -e ${path} ]; do sleep 0.03; done`,
    open: () => fs.writeFileSync(path, ""),
  };
}

/** The error with which `work` rejects, which must be a `kind`. */
export async function failure<E>(kind: new (...args: never[]) => E, work: Promise<unknown>) {
  const error = await work.then(
    () => assert.fail(`expected ${kind.name}`),
    (error: unknown) => error,
  );
  assert.ok(error instanceof kind, `expected ${kind.name}, not ${error}`);
  return error;
}

export async function all<T>(items: AsyncIterable<T>): Promise<T[]> {
  const found = [];
  for await (const item of items) found.push(item);
  return found;
}

/** Arguments that make Node run `code`, with the package imported as `brood`. */
export function script(code: string): string[] {
  const library = new URL("../dist/index.js", import.meta.url);
  return ["--input-type=module", "-e", `import * as brood from "${library}";\n${code}`];
}

export class Engine implements AsyncDisposable {
  process!: ChildProcess;

  private constructor(
    readonly home: string,
    private readonly flags: string[],
  ) {}

  /** The one that clients reach by default. */
  static usual(...flags: string[]): Promise<Engine> {
    return new Engine(join(scratch, "home"), flags).start();
  }

  static another(...flags: string[]): Promise<Engine> {
    return new Engine(newFolder(), flags).start();
  }

  async start(): Promise<this> {
    const env = { ...process.env, BROOD_HOME: this.home };
    this.process = spawn("brood", ["serve", ...this.flags], { env, stdio: "ignore" });
    await until(() => this.info().catch(() => assert.equal(this.process.exitCode, null)));
    return this;
  }

  async info() {
    await using s = await session("default", { home: this.home });
    return await s.call("engine.info", {});
  }

  untilWaiting(count = 1): Promise<void> {
    return until(async () => (await this.info()).waits === count);
  }

  async kill(signal: NodeJS.Signals = "SIGKILL"): Promise<void> {
    if (this.process.kill(signal)) await once(this.process, "exit");
  }

  async crash(): Promise<void> {
    await this.kill();
    await this.start();
  }

  async restart(): Promise<void> {
    await exec("brood", ["restart"], { env: { ...process.env, BROOD_HOME: this.home } });
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.kill("SIGTERM");
  }
}

/** A way to `engine`. `intercept` sees each write in either direction, and may cut the connection. */
export async function relayTo(engine: Engine) {
  const sockets = new Set<Socket>();
  const relay = {
    home: newFolder(),
    intercept: (): "pass" | "cut" => "pass",
    [Symbol.dispose]() {
      server.close();
      for (const socket of sockets) socket.destroy();
    },
  };
  const server = createServer((client) => {
    const upstream = connect(join(engine.home, "engine.sock"));
    for (const [from, to] of [
      [client, upstream],
      [upstream, client],
    ] as const) {
      sockets.add(from);
      from.on("data", (data) => (relay.intercept() === "cut" ? from.destroy() : to.write(data)));
      from.on("error", () => {}).on("close", () => to.end());
    }
  });
  await once(server.listen(join(relay.home, "engine.sock")), "listening");
  return relay;
}
