// The selected worker's output: which stream is shown, its search, and a terminal's screen.

/** @import { Screen, WorkerRow } from "protocol" */
/** @import { FoundLine, Stream } from "./api.js" */

import { call, Poller, refusal } from "./api.js";
import { button, byId, h, patch, typed } from "./dom.js";
import { Log } from "./log.js";
import { count, size, stateOf } from "./words.js";

/** @typedef {Stream | "screen"} Source */

const MOST_MATCHES = 1000;

const [box, panel, input] = [byId("log"), byId("panel"), typed("search", HTMLInputElement)];
const poller = new Poller(update, 400);

/** @type {WorkerRow | null} */
let row = null;
/** Null until the user has chosen one, or there is output to choose by. @type {Source | null} */
let source = null;
/** @type {Log | null} */
let log = null;
/** @type {{ text: string, lines: FoundLine[], next: number, done: boolean } | null} */
let search = null;
/** Whether the matches are hidden, to show one of them in its place. */
let showsMatch = false;
let sizes = { stdout: 0, stderr: 0 };
/** @type {string | null} why there is nothing to show, or null while that is not known */
let problem = null;

box.addEventListener("scroll", () => {
  const wasFollowing = log?.isFollowing;
  if (log?.onScroll()) poller.soon();
  if (wasFollowing !== log?.isFollowing) render();
});
new ResizeObserver(() => log?.stickToEnd()).observe(box);
input.addEventListener("input", beginSearch);
input.addEventListener("keydown", (event) => {
  if (event.key !== "Enter") return;
  showMatches();
  panel.querySelector("button")?.focus();
  event.preventDefault();
});

/** @param {WorkerRow | null} selected */
export function show(selected) {
  const old = row;
  row = selected;
  if (old?.id !== row?.id) {
    input.value = "";
    sizes = { stdout: 0, stderr: 0 };
    choose(row?.pty ? "screen" : null);
  } else if (old?.attempts !== row?.attempts) choose(source); // each has streams of its own
}

/** @param {Source | null} wanted */
export function choose(wanted) {
  source = wanted;
  problem = null;
  log = row && new Log(box, row.id, stream());
  beginSearch();
}

export function chooseNext() {
  const all = sources();
  choose(all[(all.indexOf(source ?? "stdout") + 1) % all.length] ?? null);
}

export function toggleFollow() {
  if (log?.isFollowing) log.isFollowing = false;
  else log?.follow();
  showsMatch = true;
  refresh();
}

/** @param {number} offset @param {boolean} mark */
export function goTo(offset, mark) {
  if (source === "screen") {
    source = "stdout";
  }
  log?.goTo(offset, mark);
  showsMatch = true;
  refresh();
  box.focus();
}

export function showMatches() {
  showsMatch = false;
  refresh();
}

const stream = () => (source === "stderr" ? source : "stdout");

/** @returns {Source[]} */
const sources = () => (row?.pty ? ["screen", "stdout"] : ["stdout", "stderr"]);

const showsMatches = () => search !== null && !showsMatch;

function beginSearch() {
  search = input.value ? { text: input.value, lines: [], next: 0, done: false } : null;
  showMatches();
}

function refresh() {
  patch(panel);
  render();
  if (row) poller.restart();
  else poller.stop();
}

/** @param {AbortSignal} signal */
async function update(signal) {
  if (!row || document.hidden) return;
  const { id } = row;
  try {
    /** @param {Stream} stream */
    const sizeOf = async (stream) => (await call("read", { id, stream, limit: 0 }, signal)).size;
    const [stdout, stderr] = await Promise.all([sizeOf("stdout"), sizeOf("stderr")]);
    sizes = { stdout, stderr };
    if (!source && stdout + stderr) {
      source = stderr && (!stdout || stateOf(row).tone === "failed") ? "stderr" : "stdout";
      log = new Log(box, id, source);
    }
    if (showsMatches()) await searchOn(id, signal);
    else if (source === "screen") drawScreen(await call("screen", { id }, signal));
    else await log?.update(signal);
    problem = "";
  } catch (error) {
    problem = refusal(error);
  }
  render();
}

/** @param {number} id @param {AbortSignal} signal */
async function searchOn(id, signal) {
  while (search && search.lines.length < MOST_MATCHES) {
    const { text, next: offset } = search;
    const found = await call("search", { id, stream: stream(), offset, text }, signal);
    const lines = [...search.lines.filter((line) => line.offset < offset), ...found.lines];
    search = { text, lines: lines.slice(0, MOST_MATCHES), next: found.next, done: found.done };
    if (found.lines.length || !panel.firstChild) drawMatches();
    if (found.done) return;
    render();
  }
  if (!panel.firstChild) drawMatches();
}

function drawMatches() {
  const wanted = search?.text.toLowerCase() ?? "";
  const buttons = (search?.lines ?? []).map(({ offset, text }) => {
    const at = Math.max(text.toLowerCase().indexOf(wanted), 0);
    const [before, match, after] = [
      text.slice(0, at),
      text.slice(at, at + wanted.length),
      text.slice(at + wanted.length),
    ];
    return button(".match", "match", { "data-value": offset }, before, h("mark", {}, match), after);
  });
  patch(panel, ...buttons);
}

/** @param {Screen} screen */
function drawScreen({ lines, cursor }) {
  const drawn = lines.map((line, index) => {
    if (index !== cursor.row || row?.settled) return h("div", {}, line || " ");
    const cells = [...line.padEnd(cursor.col + 1)];
    const [before, after] = [cells.slice(0, cursor.col), cells.slice(cursor.col + 1)];
    return h(
      "div",
      {},
      before.join(""),
      h("span.inverse", {}, cells[cursor.col] ?? " "),
      after.join(""),
    );
  });
  patch(panel, h(".screen", { style: `--columns:${row?.terminal?.cols ?? 80}` }, ...drawn));
}

function render() {
  if (!row) return;
  const usesPanel = showsMatches() || source === "screen";
  if (box.hidden !== usesPanel) {
    [box.hidden, panel.hidden] = [usesPanel, !usesPanel];
    log?.stickToEnd();
  }
  const tabs = sources().map((name) => {
    const attributes = {
      "data-value": name,
      "aria-pressed": String(name === (source ?? "stdout")),
    };
    const amount = name !== "screen" && sizes[name] > 0 && h("span.aside", {}, size(sizes[name]));
    return button("", "stream", attributes, name, amount);
  });
  patch(byId("streams"), ...tabs);
  const following = { "aria-pressed": String(log?.isFollowing), title: "Stay at the end (f)" };
  patch(
    byId("output-actions"),
    source !== "screen" && button("", "start", { title: "Go to the first line" }, "Start"),
    source !== "screen" && button("", "follow", following, "Follow"),
    h("a.button", { href: `download?id=${row.id}&stream=${stream()}`, download: "" }, "Download"),
  );
  patch(byId("output-note"), note(row));
}

/** @param {WorkerRow} row */
function note(row) {
  if (problem) return problem;
  if (search && showsMatch) return button("", "matches", {}, "← Matches");
  if (search) {
    const { lines, done, next } = search;
    if (lines.length >= MOST_MATCHES) return `The first ${count(MOST_MATCHES, "matching line")}`;
    const found = `${count(lines.length, "matching line")} in ${stream()}`;
    return done
      ? found
      : `Searching, ${Math.floor((100 * next) / (sizes[stream()] || 1))}%: ${found}`;
  }
  if (problem === null || source === "screen" || sizes[stream()]) return null;
  if (row.settled) return `It wrote nothing to ${stream()}.`;
  return row.progress ? "Its bodies' output shows here in order, as they end." : "No output yet.";
}
