/** What a worker inherits from this process: its directory, environment, umask and limits. */

import { readFileSync, readlinkSync } from "node:fs";
import { getPriority } from "node:os";
import type { Endpoint } from "./endpoint.js";
import type { Caller, ProcessLimits } from "./protocol.js";

/** The rows of /proc/self/limits, in the order in which an engine publishes its ceiling. */
const RESOURCES = {
  as: "address space",
  core: "core file size",
  cpu: "cpu time",
  data: "data size",
  fsize: "file size",
  memlock: "locked memory",
  msgqueue: "msgqueue size",
  nice: "nice priority",
  nofile: "open files",
  nproc: "processes",
  rtprio: "realtime priority",
  rttime: "realtime timeout",
  sigpending: "pending signals",
  stack: "stack size",
};
const SCHEDULERS: Record<string, ProcessLimits["scheduler"]> = {
  0: "other",
  3: "batch",
  5: "idle",
};

let fixedLimits: ProcessLimits | undefined; // Node has no way to change these

/** The `caller` parameter. Limits mean nothing to an engine on another machine. */
export function describeCaller(endpoint: Endpoint): Caller {
  const status = readIfThere("/proc/self/status");
  // `process.umask()` reads it only by setting it, which affects other threads.
  const umask = /^Umask:\s*(\d+)/m.exec(status)?.[1];
  const entries = Object.entries(process.env).map(([name, value]) => `${name}=${value}`);
  return {
    cwd: process.cwd(),
    environ: Buffer.from(entries.join("\0")).toString("base64"),
    umask: umask ? Number.parseInt(umask, 8) : process.umask(),
    limits: endpoint.url ? undefined : currentLimits(status),
  };
}

function currentLimits(status: string): ProcessLimits {
  fixedLimits ??= readLimits();
  const cpus = /^Cpus_allowed:\s*(\S+)/m.exec(status)?.[1]?.replaceAll(",", "");
  return { ...fixedLimits, nice: getPriority(), cpus: cpus?.replace(/^0+/, "") };
}

function readLimits(): ProcessLimits {
  const table = readIfThere("/proc/self/limits");
  const amount = (text = "") =>
    text === "unlimited" ? null : Math.min(Number(text), Number.MAX_SAFE_INTEGER);
  const resources: NonNullable<ProcessLimits["resources"]> = {};
  for (const [name, label] of Object.entries(RESOURCES)) {
    const row = new RegExp(`^Max ${label} +(\\w+) +(\\w+)`, "m").exec(table);
    if (row) resources[name] = [amount(row[1]), amount(row[2])];
  }
  // The scheduling policy is the 41st field. The second is a name, which may hold spaces.
  const policy = readIfThere("/proc/self/stat")
    .replace(/^.*\) /s, "")
    .split(" ")[38];
  return { resources, scheduler: SCHEDULERS[policy ?? ""] };
}

/** Equal in two processes exactly when a pid means the same to both. Undefined without /proc. */
export function pidNamespace(): string | undefined {
  const boot = readIfThere("/proc/sys/kernel/random/boot_id").trim();
  return boot ? `${boot}:${readlinkSync("/proc/self/ns/pid").slice(5, -1)}` : undefined;
}

/** Whether the engine in `home` cannot give `limits`, and may be replaced by one that can. */
export function isTooLimited(home: string, limits: ProcessLimits): boolean {
  const [, namespace, , ceiling = ""] = readIfThere(`${home}/engine.info`).split("\n");
  const hard = Object.keys(RESOURCES).map((name) => limits.resources?.[name]?.[1]);
  const ours = [-Math.max(limits.nice ?? 0, 0), Number(limits.scheduler !== "idle"), ...hard];
  const exceeds = (most: string, at: number) =>
    most !== "" && (ours[at] === null ? 2 ** 64 : (ours[at] ?? 0)) > Number(most);
  // From another container, the replacement would run every later worker in there.
  return ceiling.split(" ").some(exceeds) && namespace === pidNamespace();
}

function readIfThere(path: string): string {
  try {
    return readFileSync(path, "utf8");
  } catch (error) {
    const { code = "" } = error as NodeJS.ErrnoException;
    if (["ENOENT", "EACCES", "EPERM"].includes(code)) return ""; // macOS, or a sandbox
    throw error;
  }
}
