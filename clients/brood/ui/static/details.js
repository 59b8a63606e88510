// The selected worker: its command, its ending, what it uses, and where it belongs.

/** @import { WorkerRow } from "protocol" */
/** @import { Child } from "./dom.js" */

import { engine } from "./api.js";
import { data, SAMPLES_KEPT } from "./data.js";
import { button, byId, h, patch } from "./dom.js";
import * as route from "./route.js";
import { clock, duration, isLive, isUnseen, ownerOf, percent, size, stateOf } from "./words.js";

const MOST_LINKS = 20;
/** The changes of the address after which no part of a zoomed tree is hidden. */
export const WHOLE_TREE = { view: null, sort: null, text: null, session: null };

export function render() {
  const row = data.selected;
  byId("details").hidden = !route.get("worker");
  byId("output").hidden = !row || typeof row === "string";
  const close = button(".quiet", "close", { "aria-label": "Close", title: "Close (Esc)" }, "✕");
  if (!row || typeof row === "string") {
    const heading = h(".heading", {}, h("h2", {}, `Worker ${route.get("worker")}`), close);
    patch(byId("about"), heading, h("p.aside", {}, row));
    return;
  }
  const { word, tone } = stateOf(row);
  const zoom = route.link({ ...WHOLE_TREE, zoom: row.id });
  patch(
    byId("about"),
    h(
      ".heading",
      {},
      h(`span.tag.${tone}`, {}, word),
      h("h2", { title: row.title }, row.title),
      h("a.button", { href: zoom, title: "Show what ran while it did (z)" }, "Zoom"),
      isLive(row) &&
        button(".danger", "cancel", { title: "Cancel it (x)" }, row.settled ? "Stop" : "Cancel"),
      close,
    ),
    h("pre.command", {}, row.command),
    ending(row),
    row.left &&
      h(
        ".notice.left",
        {},
        "Its command has ended, and left these running:",
        h("pre", {}, row.left.map(({ pid, command }) => `${pid}  ${command}`).join("\n")),
      ),
    h(".tiles", {}, ...tiles(row)),
    h("dl", {}, ...facts(row)),
  );
}

/** @param {number} id @param {string} [label] @param {string} [classes] */
function workerLink(id, label = `#${id}`, classes = "") {
  return h(`a${classes}`, { href: route.link({ worker: id }) }, label);
}

/** @param {WorkerRow} row */
function ending(row) {
  const { tone, more } = stateOf(row);
  const outcome = row.state.kind === "done" ? row.state.outcome : null;
  const error = outcome?.kind === "err" ? outcome.error : null;
  const origin = error?.worker ?? (outcome?.kind === "exited" && outcome.worker);
  if (!more && tone !== "failed") return null;
  const sentence = more && `${more[0]?.toUpperCase()}${more.slice(1)}`;
  return h(
    `.notice.${tone}`,
    {},
    h("p", {}, error?.reason === "exception" ? `${error.type}: ${more}` : sentence),
    Boolean(origin) &&
      origin !== row.id &&
      h("p", {}, "It began with ", workerLink(Number(origin)), ": ", h("code", {}, error?.command)),
    error?.traceback && h("pre", {}, error.traceback),
    isUnseen(row) &&
      h("p.aside", {}, "No program has collected this failure. Looking at it here does not count."),
  );
}

/** @param {WorkerRow} row */
function tiles(row) {
  /** @param {string} label @param {Child} value @param {Child} below */
  const tile = (label, value, below) =>
    h(".tile", {}, h("span.aside", {}, label), h("b", {}, value), below);
  /** @param {string | false} text */
  const note = (text) => h("span.aside", {}, text);
  const samples = data.samples.get(row.id) ?? [];
  const [last, { usage }] = [samples.at(-1), row];
  const time = tile(
    "Time",
    duration(row.elapsed),
    note(row.waited > 0.01 && `${duration(row.waited)} waiting`),
  );
  if (!last || !isLive(row)) {
    return [
      time,
      usage && tile("CPU time", duration(usage.cpu), null),
      usage && tile("Peak memory", size(usage.max_rss), null),
    ];
  }
  const [shares, memory] = [samples.map((each) => each.share), samples.map((each) => each.memory)];
  const label = last.cpu === null ? "CPU" : `CPU · ${duration(last.cpu)}`;
  return [
    time,
    tile(label, last.share === undefined ? "…" : percent(last.share), chart(shares, 1)),
    tile("Memory", size(last.memory), chart(memory, 1)),
    tile(
      "Processes",
      String(last.processes ?? "?"),
      h("span.ports", {}, ...portLinks(row, last.ports)),
    ),
  ];
}

/** @param {WorkerRow} row @param {number[] | null} ports */
function portLinks(row, ports) {
  if (!ports) return ["ports unknown"];
  return ports.slice(0, MOST_LINKS).map((port) => {
    if (engine.remote || row.node) return h("span", {}, `:${port}`);
    const link = { href: `http://localhost:${port}/`, target: "_blank", rel: "noreferrer" };
    return h("a", link, `:${port}`);
  });
}

/** A column for each sample, and none where there was no measurement.
 * @param {(number | null | undefined)[]} values @param {number} least the lowest top of the scale */
function chart(values, least) {
  const top = Math.max(least, ...values.map((value) => value ?? 0));
  const heights = values.map((value) => (value == null ? "0" : `max(1px,${(100 * value) / top}%)`));
  const columns = heights.map((height) => h("i", { style: `height:${height}` }));
  return h(".chart", { style: `--columns:${SAMPLES_KEPT}`, "aria-hidden": true }, ...columns);
}

/** @param {WorkerRow} row */
function facts(row) {
  /** @param {string} name @param {Child[]} values */
  const fact = (name, ...values) =>
    values.some(Boolean) && h("div", {}, h("dt", {}, name), h("dd", {}, ...values));
  const owner = ownerOf(row);
  const attempts = (data.attempts.get(row.attempt ? owner : row.id) ?? []).slice(-MOST_LINKS);
  const result = row.claimed ? "claimed" : row.discarded ? "discarded" : "not claimed";
  return [
    fact("Id", workerLink(row.id)),
    fact("Session", h("a", { href: route.link({ session: row.session }) }, row.session)),
    fact("Owner", row.owner.kind === "gather" ? `gather ${owner}` : owner > 0 && workerLink(owner)),
    fact("Started", clock(row.started)),
    fact("Result", row.state.kind === "done" && result),
    fact("Pool", row.pool),
    fact("Priority", Boolean(row.priority) && String(row.priority)),
    fact("After", ...(row.after ?? []).slice(0, MOST_LINKS).map((id) => workerLink(id))),
    fact(
      "Bodies",
      row.progress &&
        `${row.progress.done} of ${row.progress.total} ended, ${row.progress.failed} failed`,
    ),
    fact("Shell", row.shell),
    fact("Node", row.node),
    fact("Pid", !row.settled && row.pid?.toString()),
    fact("Attempt", row.attempt?.toString()),
    fact(
      "Attempts",
      ...attempts.map((each) =>
        workerLink(each.id, `${each.attempt}: ${stateOf(each).word}`, `.tag.${stateOf(each).tone}`),
      ),
    ),
    fact("Meta", row.meta !== undefined && h("code", {}, JSON.stringify(row.meta))),
  ];
}
