// Amounts, times and states, as people read them.

/** @import { WorkerRow } from "protocol" */

/** @typedef {"queued" | "running" | "service" | "ok" | "failed" | "stopped"} Tone */

const WAITING = {
  pool: "a place in its pool",
  after: "other workers",
  retry: "its next attempt",
  cluster: "room on the cluster",
  cap: "room in its session",
};

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)}ms`;
  if (seconds < 9.95) return `${Number(seconds.toFixed(1))}s`;
  const [whole, minutes] = [Math.round(seconds), Math.floor(Math.round(seconds) / 60)];
  if (whole < 60) return `${whole}s`;
  if (minutes < 60) return `${minutes}m ${whole % 60}s`;
  if (minutes < 2880) return `${Math.floor(minutes / 60)}h ${minutes % 60}m`;
  return `${Math.floor(minutes / 1440)}d ${Math.floor(minutes / 60) % 24}h`;
}

/** With no part that is 0, such as `5m`. @param {number} seconds */
export const roundDuration = (seconds) => duration(seconds).replace(/ 0\w$/, "");

/** @param {number} seconds */
export function ago(seconds) {
  return seconds < 1 ? "just now" : `${duration(Math.floor(seconds)).split(" ")[0]} ago`;
}

/** `?` if it could not be measured. @param {number | null} bytes */
export function size(bytes) {
  if (bytes === null) return "?";
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1) * 1.0245) / 10), 4);
  const amount = bytes / 1024 ** power;
  const unit = ["B", "KiB", "MiB", "GiB", "TiB"][power];
  return `${amount.toFixed(power && amount < 9.95 ? 1 : 0)} ${unit}`;
}

/** Of one CPU. `?` if it could not be measured. @param {number | null} share */
export const percent = (share) => (share === null ? "?" : `${Math.round(share * 100)}%`);

const TIME = new Intl.DateTimeFormat([], { timeStyle: "medium" });
const DAY = new Intl.DateTimeFormat([], { month: "short", day: "numeric" });

/** The time, with the day if that is not today. @param {number} instant Unix seconds */
export function clock(instant) {
  const date = new Date(instant * 1000);
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? TIME.format(date) : `${DAY.format(date)}, ${TIME.format(date)}`;
}

/** @param {number} number @param {string} one @param {string} many */
export function count(number, one, many = `${one}s`) {
  return `${number.toLocaleString()} ${number === 1 ? one : many}`;
}

/**
 * A worker's state in a word or two, its colour, and a longer text if there is more to say.
 * @param {WorkerRow} row
 * @returns {{ word: string, tone: Tone, more?: string }}
 */
export function stateOf({ state, service, ready }) {
  if (state.kind === "queued") {
    const word = state.waiting === "retry" ? "will retry" : "waiting";
    return { word, tone: "queued", more: `It waits for ${WAITING[state.waiting]}.` };
  }
  if (state.kind === "stopping") return { word: "stopping", tone: "stopped" };
  if (state.kind === "running") {
    if (!service) return { word: "running", tone: "running" };
    return { word: ready ? "ready" : "starting", tone: "service" };
  }
  const { outcome } = state;
  if (outcome.kind === "ok") {
    return { word: outcome.partial ? "partial" : "ok", tone: "ok" };
  }
  if (outcome.kind === "exited") return { word: `exit ${outcome.status}`, tone: "failed" };
  if (outcome.kind === "panic") return { word: "lost", tone: "failed", more: outcome.message };
  if (outcome.kind === "stopped") {
    const why = outcome.cause === "session_closed" ? "Its session closed." : "The engine stopped.";
    return { word: "stopped", tone: "stopped", more: why };
  }
  const { reason, status, signal, type, message } = outcome.error;
  /** @type {Record<string, string | undefined>} */
  const words = {
    status: `exit ${status}`,
    signal,
    spawn: "not started",
    exception: type,
    dependency: "dependency failed",
  };
  const word = words[reason] ?? reason.replaceAll("_", " ");
  return { word, tone: reason === "cancelled" ? "stopped" : "failed", more: message };
}

/** Whether it has failed, and no program has been given that. @param {WorkerRow} row */
export const isUnseen = (row) => !row.observed && stateOf(row).tone === "failed";

/** Whether there is anything of it to stop. @param {WorkerRow} row */
export const isLive = (row) => row.state.kind !== "done" || Boolean(row.left);

/** @param {{ owner: WorkerRow["owner"] }} row */
export const ownerOf = ({ owner }) => (owner.kind === "session" ? 0 : owner.id);
