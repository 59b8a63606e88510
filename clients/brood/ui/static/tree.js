// Which lines the list has, in which order, and the time that its waterfall covers.

/** @import { GatherRow, WorkerRow } from "protocol" */

import { data, LONGEST_FIT, lastSample } from "./data.js";
import * as route from "./route.js";
import { isLive, isUnseen, ownerOf } from "./words.js";

/**
 * A worker, or with no `row` a session, a gather or a count of workers.
 * @typedef {object} Line
 * @property {string} key
 * @property {string} title
 * @property {Line[]} children
 * @property {WorkerRow} [row]
 * @property {string} [session] set on a session's own line
 * @property {Line} [parent]
 * @property {number} depth
 * @property {boolean} isOpen
 * @property {boolean} [isSurplus] it stands for some of its owner's many children
 * @property {boolean} [isClosed] a session that has ended
 */
/** @typedef {{ start: number, end: number, isZoomed: boolean }} Axis */

const FEW = 6;
const SPANS = [15, 20, 30, 45, 60, 90, 120, 180, 240, 300, 420, 600, LONGEST_FIT];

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
  const since = zoomed?.started ?? data.now - (route.getNumber("span") || LONGEST_FIT);
  const session = route.get("session").trim();
  const words = route.get("text").toLowerCase().split(/\s+/).filter(Boolean);
  const found = all.filter(
    (row) =>
      !row.attempt &&
      (isLive(row) || (row.settled ?? 0) >= since) &&
      row.session.includes(session) &&
      words.every((word) => matches(row, word)),
  );
  const lines = byUsage(found) ?? asTree(found, all, words.length > 0 || Boolean(zoomed));
  return { lines, axis: axisFor(lines, zoomed) };
}

/** The workers that run, if they are to be sorted by what they use. @param {WorkerRow[]} rows */
function byUsage(rows) {
  const sort = route.get("sort");
  if (sort !== "cpu" && sort !== "memory") return null;
  /** @param {WorkerRow} row */
  const amount = (row) => lastSample(row.id)?.[sort === "cpu" ? "share" : sort] ?? 0;
  const running = rows.filter((row) => data.samples.has(row.id));
  return running.sort((a, b) => amount(b) - amount(a) || a.id - b.id).map(workerLine);
}

/** @param {WorkerRow[]} shown @param {WorkerRow[]} all @param {boolean} openAll */
function asTree(shown, all, openAll) {
  /** @type {Line[]} */
  const lines = [];
  /** @param {Line} line @param {number} depth */
  function add(line, depth) {
    line.depth = depth;
    lines.push(line);
    if (!line.isOpen) return;
    const children = openAll || line.isSurplus ? line.children : shortened(line);
    for (const child of children) add(child, depth + 1);
  }
  const sessions = grow(shown, all);
  for (const line of sessions) {
    markOpen(line, openAll);
    line.isOpen = chosen.get(line.key) ?? (line.isOpen || !line.isClosed || sessions.length < FEW);
    add(line, 0);
  }
  return lines;
}

/**
 * An owner's children, with one line for those that ended earlier and one for a long queue, so
 * that what runs stays in view.
 * @param {Line} owner
 */
function shortened(owner) {
  /** @param {string} what @param {(row: WorkerRow) => boolean} belongs @param {boolean} keepLast */
  function surplus(what, belongs, keepLast) {
    const key = `${owner.key}-${keepLast ? "earlier" : "later"}`;
    const isOpen = chosen.get(key) ?? false;
    const alike = owner.children.filter(({ row }) => row && belongs(row));
    const children = (keepLast ? alike.slice(0, -FEW) : alike.slice(FEW)).filter(
      (line) => isOpen || line.key !== route.get("worker"),
    );
    const title = `${children.length.toLocaleString()} ${what}`;
    const line = { ...newLine(key, title), children, isOpen, isSurplus: true, parent: owner };
    return children.length > 2 ? [line] : [];
  }
  const earlier = surplus("ended earlier", (row) => !(isLive(row) || isUnseen(row)), true);
  const later = surplus("more are waiting", (row) => row.state.kind === "queued", false);
  const hidden = new Set([...earlier, ...later].flatMap((line) => line.children));
  return [...earlier, ...owner.children.filter((line) => !hidden.has(line)), ...later];
}

/** @param {WorkerRow} zoomed @param {WorkerRow[]} past */
function beside(zoomed, past) {
  const end = zoomed.settled ?? Infinity;
  const others = [...data.workers.values()].filter((row) => row.session === zoomed.session);
  const rows = [...past, ...others].filter((row) => row.started <= end);
  return [...new Map(rows.map((row) => [row.id, row])).values()];
}

/** @param {Line[]} lines @param {WorkerRow | undefined} zoomed @returns {Axis} */
function axisFor(lines, zoomed) {
  if (zoomed) {
    return { start: zoomed.started, end: zoomed.started + (zoomed.elapsed || 1), isZoomed: true };
  }
  // A service, or whatever else has run for long, would squeeze all the rest against the edge.
  const ages = lines.map(({ row }) => (row && !row.service ? data.now - row.started : 0));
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
