// What the page knows of the engine. Each `load` function replaces one part, so nothing piles up.

/** @import { GatherRow, Methods, PoolRow, SessionRow, Stats, WorkerRow } from "protocol" */

import { call, Offline, refusal } from "./api.js";
import * as route from "./route.js";
import { isUnseen, ownerOf } from "./words.js";

/** @typedef {Stats & { share: number | null | undefined }} Sample `share` needs two samples */

export const RECENT_ROWS = 500;
export const HISTORY_ROWS = 200;
export const ZOOM_ROWS = 2000;
export const SAMPLES_KEPT = 40;
export const LONGEST_FIT = 900;
const MOST_OWNERS = 12;
const DAY = 86400;
const SLOW = 5000;

export const data = {
  loaded: false,
  /** @type {Offline | null} */
  offline: null,
  /** The engine's clock when the rows were listed. */
  now: Date.now() / 1000,
  /** @type {SessionRow[]} */
  sessions: [],
  /** @type {GatherRow[]} */
  gathers: [],
  /** @type {PoolRow[]} */
  pools: [],
  /** The listed workers, and those that ended lately. @type {Map<number, WorkerRow>} */
  workers: new Map(),
  /** Whether more ended lately than were fetched. */
  isCut: false,
  /** Newest first. @type {WorkerRow[]} */
  unseen: [],
  /** Of each worker that runs, oldest first. @type {Map<number, Sample[]>} */
  samples: new Map(),
  /** Of the workers with retries that are in view. @type {Map<number, WorkerRow[]>} */
  attempts: new Map(),
  /** A page of history, or what ran beside the worker zoomed to. A string says why there is none.
   * @type {WorkerRow[] | string | null} */
  past: null,
  /** @type {WorkerRow | string | null} */
  selected: null,
};

let clockOffset = 0;
let sampledAt = 0;

/** @param {number} id */
export const lastSample = (id) => data.samples.get(id)?.at(-1);

/** @param {AbortSignal} signal @param {() => void} onSlow */
export async function loadWorkers(signal, onSlow) {
  const now = Date.now() / 1000 + clockOffset;
  const since = now - (route.getNumber("span") || LONGEST_FIT);
  const timer = setTimeout(() => {
    data.offline = new Offline("engine", "it is slow to answer");
    onSlow();
  }, SLOW);
  try {
    // The listing is first, so that a worker which leaves it meanwhile is in the history.
    const [listed, sessions, gathers, pools] = await Promise.all([
      call("workers", { session: "*" }, signal),
      call("sessions", {}, signal),
      call("gathers", { session: "*" }, signal),
      call("pools", {}, signal),
    ]);
    const [recent, failed] = await Promise.all([
      call("history", { since, limit: RECENT_ROWS }, signal),
      call("history", { since: now - DAY, failed: true, limit: HISTORY_ROWS }, signal),
    ]);
    const rows = [...listed, ...failed.filter(isUnseen), ...recent];
    const workers = new Map(rows.map((row) => [row.id, row]));
    await addOwners(workers, signal);
    // The engine may be on a machine whose clock differs.
    const newest = listed.findLast((row) => row.state.kind !== "done");
    if (newest) clockOffset = newest.started + newest.elapsed - Date.now() / 1000;
    Object.assign(data, { sessions, gathers, pools, workers, loaded: true, offline: null });
    data.now = Date.now() / 1000 + clockOffset;
    data.isCut = recent.length === RECENT_ROWS;
    data.unseen = unseenAmong(workers);
  } catch (error) {
    if (signal.aborted) throw error;
    data.offline = error instanceof Offline ? error : new Offline("engine", refusal(error));
  } finally {
    clearTimeout(timer);
  }
}

/**
 * An owner is older than its children, so a page of history can end before it.
 * @param {Map<number, WorkerRow>} workers
 * @param {AbortSignal} signal
 */
async function addOwners(workers, signal) {
  const owners = [...workers.values()].flatMap(({ owner }) =>
    owner.kind === "worker" ? owner.id : [],
  );
  const missing = [...new Set(owners)].filter((id) => !workers.has(id)).slice(0, MOST_OWNERS);
  const found = await Promise.all(missing.map((id) => findWorker(id, signal).catch(refusal)));
  for (const row of found) if (typeof row !== "string") workers.set(row.id, row);
}

/** A failure that an owner has passed on is listed once. @param {Map<number, WorkerRow>} workers */
function unseenAmong(workers) {
  const unseen = [...workers.values()].filter(isUnseen);
  const ids = new Set(unseen.map((row) => row.id));
  const topmost = unseen.filter((row) => !ids.has(ownerOf(row)));
  return topmost.sort((a, b) => (b.settled ?? 0) - (a.settled ?? 0));
}

/** @param {AbortSignal} signal */
export async function loadStats(signal) {
  if (document.hidden) return;
  const measured = await call("stats", { session: "*" }, signal);
  const [now, before] = [performance.now() / 1000, data.samples];
  if (now - sampledAt < 0.25) return;
  data.samples = new Map();
  for (const stats of measured) {
    const kept = before.get(stats.id)?.slice(1 - SAMPLES_KEPT) ?? [];
    const last = kept.at(-1)?.cpu;
    /** @type {Sample["share"]} */
    let share = stats.cpu === null ? null : undefined;
    if (stats.cpu !== null && last != null)
      share = Math.max(stats.cpu - last, 0) / (now - sampledAt);
    data.samples.set(stats.id, [...kept, { ...stats, share }]);
  }
  sampledAt = now;
}

/** @param {WorkerRow[]} inView @param {AbortSignal} signal */
export async function loadAttempts(inView, signal) {
  const loading = inView
    .filter((row) => row.attempts)
    .map(async ({ id, attempts, state }) => {
      const known = data.attempts.get(id);
      const last = known?.at(-1);
      const isCurrent = last ? last.attempt === attempts && last.settled : state.kind === "done";
      const rows =
        known && isCurrent ? known : await call("attempts", { id }, signal).catch(refusal);
      return /** @type {const} */ ([id, typeof rows === "string" ? [] : rows]);
    });
  data.attempts = new Map(await Promise.all(loading));
}

/** @param {AbortSignal} signal */
export async function loadSelected(signal) {
  const id = route.getNumber("worker");
  data.selected = id ? await findWorker(id, signal).catch(refusal) : null;
}

/** `worker` refuses a result that has expired, which history has. @param {number} id
 * @param {AbortSignal} signal */
async function findWorker(id, signal) {
  try {
    return await call("worker", { id }, signal);
  } catch (error) {
    const [row] = await call("history", { before: id + 1, limit: 1 }, signal);
    if (row?.id === id) return row;
    throw error;
  }
}

/** @param {AbortSignal} signal */
export async function loadPast(signal) {
  const zoom = route.getNumber("zoom");
  if (route.isHistory()) {
    const filters = historyFilters();
    data.past =
      typeof filters === "string" ? filters : await call("history", filters, signal).catch(refusal);
  } else {
    data.past = zoom ? await ranBeside(zoom, signal).catch(refusal) : null;
  }
}

/** The worker, and then what ended in its session while it lived. @param {number} id
 * @param {AbortSignal} signal */
async function ranBeside(id, signal) {
  const row = await findWorker(id, signal);
  const during = { session: row.session, since: row.started, until: row.settled, limit: ZOOM_ROWS };
  return [row, ...(await call("history", during, signal))];
}

/** @returns {Methods["history"]["params"] | string} */
function historyFilters() {
  const until = new Date(route.get("until")).getTime() / 1000 || undefined;
  const within = route.getNumber("within");
  const pairs = route
    .get("meta")
    .split(",")
    .filter((pair) => pair.trim());
  if (pairs.some((pair) => !pair.includes("="))) return "Write meta like turn=3, agent=review.";
  const session = route.get("session").trim();
  if (!/^[\p{L}\p{N}_.*-]*$/u.test(session)) return `No session can be named ${session}.`;
  return {
    session: session || undefined,
    text: route.get("text").trim() || undefined,
    failed: route.get("failed") ? route.get("failed") === "true" : undefined,
    since: within ? (until ?? data.now) - within : undefined,
    until,
    meta: pairs.length ? Object.fromEntries(pairs.map(member)) : undefined,
    before: route.getNumber("before") || undefined,
    limit: HISTORY_ROWS,
  };
}

/** `name=value`, whose value is JSON or else a string. @param {string} pair */
function member(pair) {
  const at = pair.indexOf("=");
  const [name, value] = [pair.slice(0, at).trim(), pair.slice(at + 1).trim()];
  try {
    return [name, JSON.parse(value)];
  } catch {
    return [name, value];
  }
}
