// The list of workers. Only the lines in view exist as elements, however many there are.

/** @import { WorkerRow } from "protocol" */
/** @import { Axis, Line } from "./tree.js" */

import { data, lastSample } from "./data.js";
import { button, byId, h, patch } from "./dom.js";
import * as route from "./route.js";
import { arrange, chosen } from "./tree.js";
import { bars, marks } from "./waterfall.js";
import { clock, count, duration, isUnseen, percent, size, stateOf } from "./words.js";

const HEIGHT = 26; // of a line, in pixels
const SPARE = 8;

const [list, holder] = [byId("list"), byId("lines")];
let { lines, axis } = arrange();
/** The key of the line on which the keyboard acts. */
let cursor = route.get("worker");
/** Whether to scroll to the cursor as soon as it has a line. */
let mustReveal = Boolean(cursor);

list.addEventListener("scroll", draw, { passive: true });
new ResizeObserver(draw).observe(list);

/** @param {(lines: number) => void} renderAround fills the rest of the page, and so sizes the list */
export function render(renderAround) {
  const top = Math.floor(list.scrollTop / HEIGHT);
  const topKey = lines[top]?.key;
  ({ lines, axis } = arrange());
  renderAround(lines.length);
  const { labels, style } = marks(axis);
  const isHistory = route.isHistory();
  patch(
    byId("headings"),
    h(".name", {}, "Worker"),
    h(".id", {}, "Id"),
    h(".state", {}, "State"),
    h(".time", {}, "Time"),
    h(".cpu", {}, isHistory ? "CPU" : sortLink("cpu", "CPU")),
    h(".memory", {}, isHistory ? "Peak" : sortLink("memory", "Memory")),
    h(".track", {}, ...(isHistory ? ["Ended"] : labels)),
  );
  holder.style.cssText = `height:${lines.length * HEIGHT}px;${isHistory ? "" : style}`;
  // Lines that come and go above those in view must not move them.
  const newTop = top ? lines.findIndex((line) => line.key === topKey) : -1;
  if (newTop >= 0 && newTop !== top && !route.get("sort"))
    list.scrollTop += (newTop - top) * HEIGHT;
  const at = mustReveal && list.clientHeight ? lines.findIndex((line) => line.key === cursor) : -1;
  if (at >= 0) {
    const [highest, lowest] = [(at - 1) * HEIGHT, (at + 2) * HEIGHT - list.clientHeight];
    list.scrollTop = Math.min(Math.max(list.scrollTop, lowest), highest);
    mustReveal = false;
  }
  draw();
}

export const current = () => lines.find((line) => line.key === cursor);

export const rowsInView = () => lines.slice(...range()).flatMap((line) => line.row ?? []);

/** @param {string} key */
export function point(key) {
  cursor = key;
  mustReveal = true;
}

/** @param {number} steps */
export function move(steps) {
  const at = lines.findIndex((line) => line.key === cursor);
  const line = lines[Math.min(Math.max(at + steps, 0), lines.length - 1)];
  if (line) point(line.key);
}

export const linesInAPage = () => Math.floor(list.clientHeight / HEIGHT) - 1;

/** Open or close an owner's line. Closing any other goes to its owner.
 * @param {string} key @param {boolean} [open] by default, the opposite of what it is */
export function fold(key, open) {
  const line = lines.find((each) => each.key === key);
  if (line?.children.length && open !== line.isOpen) chosen.set(key, !line.isOpen);
  else if (line?.parent && open === false) point(line.parent.key);
}

/** @returns {[number, number]} */
function range() {
  const first = Math.max(Math.floor(list.scrollTop / HEIGHT) - SPARE, 0);
  return [first, first + Math.ceil(list.clientHeight / HEIGHT) + 2 * SPARE];
}

function draw() {
  const [first, last] = range();
  byId("headings").style.setProperty("--scrollbar", `${list.offsetWidth - list.clientWidth}px`);
  const shown = lines.slice(first, last);
  patch(holder, ...shown.map((line, index) => element(line, first + index)));
  const hasCursor = shown.some((line) => line.key === cursor);
  list.setAttribute("aria-activedescendant", hasCursor ? `line-${cursor}` : "");
}

/** @param {string} sort @param {string} label */
function sortLink(sort, label) {
  const isOn = route.get("sort") === sort;
  const title = isOn ? "Back to the tree" : `Sort by ${label}`;
  return h("a", { href: route.link({ sort: isOn ? null : sort }), title }, label, isOn && " ↓");
}

/** @param {Line} line @param {number} index */
function element(line, index) {
  const { key, row, children, isOpen } = line;
  const attributes = {
    id: `line-${key}`,
    role: "treeitem",
    style: `top:${index * HEIGHT}px;--depth:${Math.max(line.depth - 1, 0)}`,
    "aria-level": line.depth + 1,
    "aria-expanded": children.length > 0 && String(isOpen),
    "aria-selected": String(key === route.get("worker")),
    "data-action": row ? "select" : "fold",
    "data-value": key,
  };
  const folding = { "data-value": key, tabindex: -1, "aria-label": isOpen ? "Close" : "Open" };
  const arrow = children.length ? button(".arrow", "fold", folding) : h("span.no-arrow");
  const kind = `.line${key === cursor ? ".cursor" : ""}`;
  if (!row) {
    const name = h(
      ".name",
      {},
      arrow,
      !line.isSurplus && h("span.title", {}, line.title),
      h("span.aside", {}, line.isSurplus ? line.title : about(line)),
    );
    const group = line.session ? `.session${line.isClosed ? ".closed" : ""}` : "";
    return h(`${kind}${group}`, attributes, name, !line.session && h(".track"));
  }
  const { word, tone } = stateOf(row);
  const link = { href: route.link({ worker: row.id }), tabindex: -1, title: row.command };
  const sample = lastSample(row.id);
  const used = route.isHistory() ? row.usage : undefined;
  const share = sample?.share;
  return h(
    kind,
    attributes,
    h(
      ".name",
      {},
      arrow,
      h(`span.dot.${tone}`),
      h("a.title", link, line.title),
      ...tags(line, row),
    ),
    h(".id", {}, String(row.id)),
    h(`.state.${tone}`, { title: word }, word),
    h(".time", {}, duration(row.elapsed)),
    h(
      `.cpu${share && share >= 0.5 ? ".high" : ""}`,
      {},
      used ? duration(used.cpu) : share !== undefined && percent(share),
    ),
    h(".memory", {}, used ? size(used.max_rss) : sample && size(sample.memory)),
    route.isHistory() ? ended(row, axis) : h(".track", {}, ...bars(row, axis)),
  );
}

/** @param {Line} line */
function about({ session, isClosed, children }) {
  if (!session) return "gather";
  const row = data.sessions.find((each) => each.session === session);
  if (isClosed || !row) return `closed · ${count(children.length, "worker")}`;
  const parts = [row.live ? `${row.live} running` : "idle", row.queued && `${row.queued} waiting`];
  return [row.closing && "closing", ...parts].filter(Boolean).join(" · ");
}

/** @param {Line} line @param {WorkerRow} row */
function tags(line, row) {
  /** @param {string} tone @param {string} text */
  const tag = (tone, text) => h(`span.tag.${tone}`, {}, text);
  const ports = line.isOpen && line.children.length ? [] : (lastSample(row.id)?.ports ?? []);
  const { progress, attempts = 0 } = row;
  return [
    !line.parent && h("span.aside", {}, row.session),
    isUnseen(row) && tag("failed", "unseen"),
    row.left && tag("left", `${row.left.length} left`),
    ports.length > 0 && tag("service", ports.map((port) => `:${port}`).join(" ")),
    progress && tag(progress.failed ? "failed" : "", `${progress.done}/${progress.total}`),
    attempts > 1 && tag("", row.settled ? `${attempts} attempts` : `attempt ${attempts}`),
    row.pool && row.pool !== line.parent?.row?.pool && tag("", `pool ${row.pool}`),
    row.pty && tag("", "terminal"),
  ];
}

/** When it ended, and its length beside that of the others. @param {WorkerRow} row
 * @param {Axis} axis */
function ended(row, axis) {
  const own = { start: row.started, end: row.started + axis.end, isZoomed: true };
  const when = h("span", {}, clock(row.settled ?? 0));
  return h(".track.ended", {}, when, h(".length", {}, ...bars({ ...row, left: [] }, own)));
}
