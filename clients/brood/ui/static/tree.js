// Which lines the list has, in which order, and the time that its waterfall covers.

/** @import { GatherRow, WorkerRow } from "protocol" */

import { data, LONGEST_FIT, lastSample } from "./data.js";
import * as route from "./route.js";
import { isLive, isUnseen, ownerOf } from "./words.js";

/**
 * A worker, or with no `row` a session or a gather.
 * @typedef {object} Line
 * @property {string} key
 * @property {string} title
 * @property {Line[]} children
 * @property {WorkerRow} [row]
 * @property {string} [session] set on a session's own line
 * @property {Line} [parent]
 * @property {number} depth
 * @property {boolean} isOpen
 * @property {boolean} [isClosed] a session that has ended
 */
/** @typedef {{ start: number, end: number, isZoomed: boolean }} Axis */

const SPANS = [15, 30, 60, 120, 300, 600, LONGEST_FIT];

/** What the user has opened or closed, by key. @type {Map<string, boolean>} */
export const chosen = new Map();

/** @returns {{ lines: Line[], axis: Axis }} */
export function arrange() {
  const past = Array.isArray(data.past) ? data.past : [];
  if (route.isHistory()) {
    const longest = Math.max(0.001, ...past.map((row) => row.elapsed));
    return { lines: past.map(workerLine), axis: { start: 0, end: longest, isZoomed: false } };
  }
  const zoomed = route.getNumber("zoom") ? past[0] : undefined;
  const all = zoomed ? beside(zoomed, past) : [...data.workers.values()];
  const session = route.get("session").trim();
  const rows = all.filter((row) => !row.attempt && row.session.includes(session));
  const axis = axisFor(rows, zoomed);
  const inTime = rows.filter((row) => isLive(row) || (row.settled ?? 0) >= axis.start);
  const words = route.get("text").toLowerCase().split(/\s+/).filter(Boolean);
  const found = inTime.filter((row) => words.every((word) => matches(row, word)));
  const sort = route.get("sort");
  if (sort === "cpu" || sort === "memory") {
    /** @param {WorkerRow} row */
    const amount = (row) => lastSample(row.id)?.[sort === "cpu" ? "share" : sort] ?? 0;
    const running = found.filter((row) => data.samples.has(row.id));
    return {
      lines: running.sort((a, b) => amount(b) - amount(a) || a.id - b.id).map(workerLine),
      axis,
    };
  }
  /** @type {Line[]} */
  const lines = [];
  const sessions = grow(found, all);
  const openAll = words.length > 0 || Boolean(zoomed);
  for (const line of sessions) {
    markOpen(line, openAll);
    line.isOpen = chosen.get(line.key) ?? (line.isOpen || !line.isClosed || sessions.length < 4);
    flatten(line, 0, lines);
  }
  return { lines, axis };
}

/** @param {WorkerRow} zoomed @param {WorkerRow[]} past */
function beside(zoomed, past) {
  const end = zoomed.settled ?? Infinity;
  const others = [...data.workers.values()].filter((row) => row.session === zoomed.session);
  const rows = [...past, ...others].filter((row) => row.started <= end);
  return [...new Map(rows.map((row) => [row.id, row])).values()];
}

/** @param {WorkerRow[]} rows @param {WorkerRow | undefined} zoomed @returns {Axis} */
function axisFor(rows, zoomed) {
  if (zoomed) {
    return { start: zoomed.started, end: zoomed.started + (zoomed.elapsed || 1), isZoomed: true };
  }
  // A service, or whatever else has run for long, would squeeze all the rest against the edge.
  const ages = rows.map((row) => data.now - row.started);
  const oldest = ages.reduce((most, age) => (age < LONGEST_FIT && age > most ? age : most), 0);
  const fit = SPANS.find((span) => oldest && span >= oldest) ?? LONGEST_FIT;
  return { start: data.now - (route.getNumber("span") || fit), end: data.now, isZoomed: false };
}

/** @param {WorkerRow} row @param {string} word */
function matches(row, word) {
  if (/^:\d+$/.test(word)) return lastSample(row.id)?.ports?.includes(Number(word.slice(1)));
  if (word.startsWith("pool:")) return row.pool?.toLowerCase() === word.slice(5);
  return `${row.id} ${row.title} ${row.command}`.toLowerCase().includes(word);
}

/** @param {string} key @param {string} title @returns {Line} */
const newLine = (key, title) => ({ key, title, children: [], depth: 0, isOpen: false });

/** @param {WorkerRow} row @returns {Line} */
const workerLine = (row) => ({ ...newLine(String(row.id), row.title), row });

/**
 * The sessions of `shown`, each with its tree. Open ones are first, and all keep their places.
 * @param {WorkerRow[]} shown
 * @param {WorkerRow[]} all where their owners are found
 */
function grow(shown, all) {
  /** @type {Map<number, WorkerRow | GatherRow>} */
  const known = new Map([...all, ...data.gathers].map((row) => [row.id, row]));
  const ranks = new Map(data.sessions.map((row, rank) => [row.session, rank]));
  /** @type {Map<string | number, Line>} */
  const made = new Map();

  /** @param {string} session */
  function sessionLine(session) {
    const isClosed = !ranks.has(session);
    const line = made.get(session) ?? { ...newLine(`s-${session}`, session), session, isClosed };
    made.set(session, line);
    return line;
  }

  /** @param {WorkerRow | GatherRow} row @returns {Line} */
  function lineOf(row) {
    const found = made.get(row.id);
    if (found) return found;
    const owner = known.get(ownerOf(row));
    const parent = owner ? lineOf(owner) : sessionLine(row.session);
    // An attempt has no line: it is drawn in its worker's, and its children go there too.
    if ("attempt" in row && row.attempt) return parent;
    const line = "state" in row ? workerLine(row) : newLine(String(row.id), row.title);
    line.parent = parent;
    parent.children.push(line);
    made.set(row.id, line);
    return line;
  }

  for (const row of shown.sort((a, b) => a.id - b.id)) lineOf(row);
  const sessions = [...made.values()].filter((line) => line.session).reverse();
  /** @param {Line} line */
  const rank = (line) => ranks.get(line.title) ?? ranks.size;
  return sessions.sort((a, b) => rank(a) - rank(b));
}

/**
 * An owner is open while something under it is live or wants attention.
 * @param {Line} line
 * @param {boolean} openAll
 * @returns {boolean} whether that is so of the line or of anything under it
 */
function markOpen(line, openAll) {
  const { row } = line;
  const within = line.children.filter((child) => markOpen(child, openAll)).length > 0;
  line.isOpen = chosen.get(line.key) ?? (openAll || within || Boolean(row && isLive(row)));
  return (
    within || Boolean(row && (isLive(row) || isUnseen(row) || line.key === route.get("worker")))
  );
}

/** @param {Line} line @param {number} depth @param {Line[]} lines */
function flatten(line, depth, lines) {
  line.depth = depth;
  lines.push(line);
  if (line.isOpen) for (const child of line.children) flatten(child, depth + 1, lines);
}
