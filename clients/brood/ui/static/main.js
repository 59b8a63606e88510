// The page's loops, and what each click and key does.

import { call, Poller } from "./api.js";
import { data, loadAttempts, loadPast, loadSelected, loadStats, loadWorkers } from "./data.js";
import * as details from "./details.js";
import { button, byId, h, patch, typed } from "./dom.js";
import * as list from "./list.js";
import * as output from "./output.js";
import * as overview from "./overview.js";
import * as route from "./route.js";
import { isLive } from "./words.js";

const filters = typed("filters", HTMLFormElement);
const [confirmation, help] = [
  typed("confirm", HTMLDialogElement),
  typed("help", HTMLDialogElement),
];

/** @param {(signal: AbortSignal) => Promise<void>} load @param {number} pause */
function repeat(load, pause) {
  const poller = new Poller((signal) => load(signal).then(render), pause);
  poller.soon();
  return poller;
}

const workers = repeat(async (signal) => {
  await loadWorkers(signal, render);
  render();
  if (!data.samples.size) stats.soon(); // only now, so that measuring does not delay the first view
  const row = selectedRow();
  await loadAttempts([...list.rowsInView(), ...(row ? [row] : [])], signal);
}, 1000);
const selected = repeat(loadSelected, 1000);
const past = repeat(loadPast, 2000);
const stats = new Poller((signal) => loadStats(signal).then(render), 1500);

const selectedRow = () => (typeof data.selected === "string" ? null : data.selected);

function render() {
  details.render();
  list.render(overview.render);
  output.show(selectedRow());
}

function fillFilters() {
  for (const field of filters.elements) {
    if (field instanceof HTMLInputElement || field instanceof HTMLSelectElement) {
      const value = route.get(/** @type {route.Name} */ (field.name));
      if (field.value !== value) field.value = value;
    }
  }
}

route.onChange((changed) => {
  if (changed.delete("worker")) {
    const id = route.getNumber("worker");
    const known = Array.isArray(data.past) ? data.past.find((row) => row.id === id) : null;
    data.selected = data.workers.get(id) ?? known ?? null;
    if (id) list.point(String(id));
    selected.restart();
  }
  if (changed.has("view") || changed.has("zoom")) data.past = null;
  if (changed.has("span")) workers.restart();
  if (changed.size) {
    byId("list").scrollTop = 0;
    past.restart();
  }
  fillFilters();
  render();
});

filters.addEventListener("input", ({ target }) => {
  if (target instanceof HTMLInputElement || target instanceof HTMLSelectElement) {
    route.replace({ [target.name]: target.value, before: null });
  }
});
filters.addEventListener("submit", (event) => event.preventDefault());

/** Ask first, since work that is stopped cannot be resumed. */
function askToCancel() {
  const row = selectedRow() ?? list.current()?.row;
  if (!row || !isLive(row)) return;
  const [verb, effect] = row.settled
    ? ["Stop", "The processes that it left running are stopped. Its result stays as it is."]
    : ["Cancel", `All that runs under it is stopped, and ${row.session} is told that you did it.`];
  patch(
    confirmation,
    h("h2", {}, `${verb} worker ${row.id}?`),
    h("p", {}, h("b", {}, row.title)),
    h("p", {}, effect),
    h("p.problem", { id: "problem", role: "alert" }),
    h(
      ".buttons",
      {},
      button("", "keep", {}, "Leave it running"),
      button(".danger", "confirm", { "data-value": row.id, autofocus: "" }, `${verb} it`),
    ),
  );
  confirmation.showModal();
}

/** @param {string} id */
function cancel(id) {
  call("cancel", { id: Number(id) }).then(
    () => {
      confirmation.close();
      workers.restart();
      selected.restart();
    },
    (error) => patch(byId("problem"), `It may still run: ${error.message}`),
  );
}

/** @param {string | null} theme */
function setTheme(theme) {
  document.documentElement.style.colorScheme = theme ?? "";
}

function toggleTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (localStorage.getItem("theme") ?? system) === "dark" ? "light" : "dark";
  if (next === system) localStorage.removeItem("theme");
  else localStorage.setItem("theme", next);
  setTheme(localStorage.getItem("theme"));
}

/** The details follow the cursor while they are open. @param {number} steps */
function move(steps) {
  list.move(steps);
  byId("list").focus();
  const row = list.current()?.row;
  if (row && route.get("worker")) route.replace({ worker: row.id });
}

function openCurrent() {
  const line = list.current();
  if (line?.row) location.hash = route.link({ worker: line.key });
  else if (line) list.fold(line.key);
}

function close() {
  location.hash = route.link(route.get("worker") ? { worker: null } : { zoom: null });
  byId("list").focus();
}

function zoom() {
  const row = selectedRow() ?? list.current()?.row;
  const id = row?.id === route.getNumber("zoom") ? null : row?.id;
  location.hash = route.link({ ...details.WHOLE_TREE, zoom: id ?? null });
}

function nextFailure() {
  const rows = overview.failures();
  const next = rows[rows.findIndex((row) => row.id === route.getNumber("worker")) + 1] ?? rows[0];
  if (next) location.hash = route.link({ worker: next.id });
}

/** @param {string | null} view */
const showView = (view) => location.assign(route.link({ view, zoom: null, before: null }));

/** @type {Record<string, (value: string) => unknown>} by an element's `data-action` */
const ACTIONS = {
  select: (worker) => location.assign(route.link({ worker })),
  fold: (key) => list.fold(key),
  close,
  cancel: askToCancel,
  confirm: cancel,
  keep: () => confirmation.close(),
  dismiss: overview.dismissFailures,
  expand: (card) => overview.expanded.delete(card) || overview.expanded.add(card),
  stream: (name) => output.choose(/** @type {output.Source} */ (name)),
  start: () => output.goTo(0, false),
  follow: output.toggleFollow,
  match: (offset) => output.goTo(Number(offset), true),
  matches: output.showMatches,
  theme: toggleTheme,
  help: () => help.showModal(),
  "close-help": () => help.close(),
};

/** @type {[key: string, does: string, action: () => unknown][]} */
const KEYS = [
  ["j", "Next line; also ↓", () => move(1)],
  ["k", "Previous line; also ↑", () => move(-1)],
  ["n", "Next failure that nobody has seen", nextFailure],
  ["Escape", "Close the worker, or end the zoom", close],
  ["/", "Filter the workers", () => byId("filter").focus()],
  ["s", "Search the output", () => byId("search").focus()],
  ["o", "Other stream", output.chooseNext],
  ["f", "Follow the output", output.toggleFollow],
  ["z", "Zoom to the worker's time", zoom],
  ["x", "Cancel the worker", askToCancel],
  ["l", "Live", () => showView(null)],
  ["h", "History", () => showView("history")],
  ["t", "Light or dark", toggleTheme],
  ["?", "These keys", () => help.showModal()],
];

/** @type {Record<string, () => unknown>} only while no other control has the focus */
const LIST_KEYS = {
  ArrowDown: () => move(1),
  ArrowUp: () => move(-1),
  PageDown: () => move(list.linesInAPage()),
  PageUp: () => move(-list.linesInAPage()),
  Home: () => move(-Infinity),
  End: () => move(Infinity),
  ArrowLeft: () => list.fold(list.current()?.key ?? "", false),
  ArrowRight: () => list.fold(list.current()?.key ?? "", true),
  Enter: openCurrent,
};

document.addEventListener("click", ({ target }) => {
  const element = target instanceof Element ? target.closest("a, [data-action]") : null;
  if (!(element instanceof HTMLElement && element.dataset.action)) return;
  ACTIONS[element.dataset.action]?.(element.dataset.value ?? "");
  render();
});

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || confirmation.open || help.open) return;
  if (target instanceof HTMLInputElement || target instanceof HTMLSelectElement) {
    const isDone = key === "Escape" ? !target.value : key === "Enter" && filters.contains(target);
    if (isDone) byId("list").focus();
    return;
  }
  const inList =
    target === document.body || (target instanceof Node && byId("list").contains(target));
  const action = KEYS.find(([name]) => name === key)?.[2] ?? (inList ? LIST_KEYS[key] : undefined);
  if (!action) return;
  event.preventDefault();
  action();
  render();
});

/** @type {[string, string, ...unknown[]][]} */
const described = [["Enter", "Open the worker"], ["← →", "Hide or show its children"], ...KEYS];
patch(
  help,
  h("h2", {}, "Keys"),
  h(
    "dl",
    {},
    ...described.flatMap(([key, does]) => [h("dt", {}, h("kbd", {}, key)), h("dd", {}, does)]),
  ),
  h("p.aside", {}, "In the live filter, :3000 finds a port, and pool:NAME a pool's workers."),
  h(".buttons", {}, button("", "close-help", {}, "Close")),
);
setTheme(localStorage.getItem("theme"));
fillFilters();
render();
