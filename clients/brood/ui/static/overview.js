// All around the list: the totals, what needs attention, ports and pools, and the empty states.

/** @import { WorkerRow } from "protocol" */
/** @import { Child } from "./dom.js" */

import { engine } from "./api.js";
import { data, HISTORY_ROWS, lastSample, RECENT_ROWS, ZOOM_ROWS } from "./data.js";
import { button, byId, h, patch } from "./dom.js";
import * as route from "./route.js";
import { ago, count, ownerOf, percent, size, stateOf } from "./words.js";

const FEW = 3;
const MOST_LISTED = 100;
const MOST_CHIPS = 8;
const NO_FILTERS = {
  text: "",
  session: "",
  failed: "",
  within: "",
  until: "",
  meta: "",
  before: "",
};

/** The cards that show all their entries. @type {Set<string>} */
export const expanded = new Set();

/** The unseen failures that have not been dismissed in this browser. */
export function failures() {
  const until = Number(localStorage.getItem(`dismissed ${engine.journal}`));
  return data.unseen.filter((row) => (row.settled ?? 0) > until);
}

export function dismissFailures() {
  localStorage.setItem(`dismissed ${engine.journal}`, String(data.unseen[0]?.settled ?? 0));
}

/** @param {number} lines how many the list has */
export function render(lines) {
  const rows = [...data.workers.values()].filter((row) => !row.attempt);
  const [unseen, left] = [failures(), rows.filter((row) => row.left)];
  document.title = data.offline
    ? "Brood (not connected)"
    : `${unseen.length ? `(${unseen.length}) ` : ""}Brood`;
  document.body.dataset.view = route.isHistory() ? "history" : "live";
  document.body.classList.toggle("offline", Boolean(data.offline));
  document.body.classList.toggle("no-lines", !lines);
  patch(byId("views"), viewLink("", "Live"), viewLink("history", "History"));
  patch(byId("connection"), ...connection());
  patch(byId("totals"), ...(data.loaded ? totals(rows) : []));
  patch(byId("attention"), failuresCard(unseen), leftCard(left));
  patch(byId("resources"), ...ports(rows), ...pools());
  const names = data.sessions.slice(0, MOST_LISTED).map((row) => row.session);
  patch(byId("sessions"), ...names.map((value) => h("option", { value })));
  patch(byId("empty"), ...(lines ? [] : empty()));
  patch(byId("footnote"), ...footnote());
}

/** @param {string} view @param {string} label */
function viewLink(view, label) {
  const isCurrent = route.isHistory() === Boolean(view);
  const href = route.link({ view, zoom: null, before: null });
  return h("a", { href, "aria-current": isCurrent && "page" }, label);
}

function connection() {
  const { offline } = data;
  if (!offline) return [];
  const stale = data.loaded ? " What you see is from before." : "";
  const text =
    offline.who === "engine"
      ? ` The engine does not answer, and this page will carry on when it does.${stale}`
      : ` brood ui has ended. Run it again, and open the address that it prints.${stale}`;
  return [h("strong", { title: offline.message }, "Not connected."), text];
}

/** @param {WorkerRow[]} rows */
function totals(rows) {
  /** @param {string} amount @param {string} label @param {string} [sort] */
  const total = (amount, label, sort) => {
    const href = sort && route.link({ view: null, zoom: null, sort });
    return h(sort ? "a" : "span", { href }, h("b", {}, amount), ` ${label}`);
  };
  const waiting = rows.filter((row) => row.state.kind === "queued").length;
  const running = rows.filter((row) => row.state.kind !== "done").length - waiting;
  const gathers = new Map(data.gathers.map((row) => [row.id, ownerOf(row)]));
  /** A live owner's figures include its children's. @param {number} id @returns {boolean} */
  const isCounted = (id) => {
    const above = gathers.get(id);
    return above ? isCounted(above) : data.samples.has(id) && !data.workers.get(id)?.settled;
  };
  const samples = rows.flatMap((row) =>
    isCounted(ownerOf(row)) ? [] : (lastSample(row.id) ?? []),
  );
  /** @param {"share" | "memory"} field @param {(amount: number) => string} format */
  const sum = (field, format) => {
    const known = format(samples.reduce((all, sample) => all + (sample[field] ?? 0), 0));
    return samples.some((sample) => sample[field] === null) ? `≥ ${known}` : known;
  };
  return [
    total(running.toLocaleString(), "running"),
    waiting > 0 && total(waiting.toLocaleString(), "waiting"),
    samples.some((sample) => sample.share != null) && total(sum("share", percent), "CPU", "cpu"),
    samples.length > 0 && total(sum("memory", size), "memory", "memory"),
  ];
}

/** @param {WorkerRow[]} rows */
function failuresCard(rows) {
  const title = "Hide these in this browser. Their sessions are told nothing.";
  return card(
    "failed",
    `${count(rows.length, "failure")} that nobody has seen`,
    button(".quiet", "dismiss", { title }, "Dismiss"),
    rows,
    (row) => [
      row.title,
      `${stateOf(row).word} · ${row.session} · ${ago(data.now - (row.settled ?? 0))}`,
    ],
  );
}

/** @param {WorkerRow[]} rows */
function leftCard(rows) {
  const processes = rows.reduce((all, row) => all + (row.left?.length ?? 0), 0);
  const heading = `${count(processes, "process", "processes")} left running`;
  return card("left", heading, null, rows, (row) => {
    const held = (lastSample(row.id)?.ports ?? []).map((port) => `:${port}`);
    const commands = (row.left ?? []).map((process) => process.command).join(", ");
    return [commands, [...held, `by ${row.title}`].join(" · ")];
  });
}

/**
 * @param {string} tone
 * @param {string} heading
 * @param {Child} action
 * @param {WorkerRow[]} rows
 * @param {(row: WorkerRow) => [string, string]} describe
 */
function card(tone, heading, action, rows, describe) {
  if (!rows.length) return null;
  const isExpanded = expanded.has(tone);
  const entries = rows.slice(0, isExpanded ? MOST_LISTED : FEW).map((row) => {
    const [main, aside] = describe(row);
    const href = route.link({ worker: row.id });
    return h("a", { href }, h("span.title", {}, main), h("span.aside", {}, aside));
  });
  const more = isExpanded ? "Fewer" : "More";
  return h(
    `section.card.${tone}`,
    {},
    h(
      ".heading",
      {},
      h("h2", {}, heading),
      rows.length > FEW && button(".quiet", "expand", { "data-value": tone }, more),
      action,
    ),
    h(".entries", {}, ...entries),
  );
}

/** Each port, with the lowest worker that holds it. @param {WorkerRow[]} rows */
function ports(rows) {
  /** @type {Map<number, WorkerRow>} */
  const holders = new Map();
  for (const row of rows) {
    for (const port of lastSample(row.id)?.ports ?? []) {
      if (row.id > (holders.get(port)?.id ?? 0)) holders.set(port, row);
    }
  }
  const chips = [...holders]
    .sort(([a], [b]) => a - b)
    .map(([port, { id, title, session }]) => {
      const attributes = { href: route.link({ worker: id }), title: `${title}, in ${session}` };
      return h("a.chip.port", attributes, `:${port}`);
    });
  return atMost(chips, "port");
}

function pools() {
  const inUse = data.pools.filter((row) => row.running || row.queued);
  const chips = inUse.map(({ pool, jobs, running, queued }) =>
    h(
      "a.chip",
      { href: route.link({ text: `pool:${pool}` }), title: `The pool ${pool}` },
      h("b", {}, pool),
      jobs ? ` ${running}/${jobs}` : " paused",
      queued > 0 && ` · ${queued.toLocaleString()} waiting`,
    ),
  );
  return atMost(chips, "pool");
}

/** @param {HTMLElement[]} chips @param {string} what */
function atMost(chips, what) {
  const more = chips.length - MOST_CHIPS;
  return [
    ...chips.slice(0, MOST_CHIPS),
    more > 0 && h("span.aside", {}, count(more, `more ${what}`)),
  ];
}

function empty() {
  /** @param {string} heading @param {Child[]} advice */
  const say = (heading, ...advice) => [h("h2", {}, heading), h("p", {}, ...advice)];
  const clear = h("a", { href: route.link({ ...NO_FILTERS, zoom: null }) }, "Clear the filters");
  const usesPast = route.isHistory() || route.getNumber("zoom");
  if (!data.loaded || (usesPast && data.past === null))
    return data.offline ? [] : [h("p", {}, "Loading…")];
  if (typeof data.past === "string") return say(data.past, clear);
  if (route.isHistory()) {
    const isFiltered = route.link(NO_FILTERS) !== route.link({});
    if (isFiltered) return say("No worker matches", clear);
    return say("Nothing has ended yet", "Workers are listed here once they have ended.");
  }
  const history = h("a", { href: route.link({ view: "history" }) }, "History");
  if (route.get("text") || route.get("session")) {
    return say("No recent worker matches", clear, ", or look in ", history, ".");
  }
  return [
    h("img", { src: "icon.svg", alt: "", width: 44, height: 44 }),
    ...say("Nothing is running", "Work shows here as soon as an agent, or you, starts some. Try:"),
    h("pre", {}, "brood spawn -t hello 'for n in $(seq 20); do echo $n; sleep 1; done'"),
    h("p", {}, "What ended earlier is in ", history, "."),
  ];
}

function footnote() {
  const past = Array.isArray(data.past) ? data.past : [];
  if (route.isHistory()) {
    const older = past.length === HISTORY_ROWS && route.link({ before: past.at(-1)?.id ?? null });
    return [
      route.get("before") && h("a", { href: route.link({ before: null }) }, "← Newest"),
      older && h("a", { href: older }, "Older →"),
    ];
  }
  if (route.getNumber("zoom") && past[0]) {
    const part = past.length > ZOOM_ROWS ? `The newest ${count(ZOOM_ROWS, "worker")} that` : "What";
    return [
      h("span", {}, `${part} ran in ${past[0].session} during `, h("b", {}, past[0].title)),
      h("a", { href: route.link({ zoom: null }) }, "Back to now"),
    ];
  }
  if (!data.isCut) return [];
  const history = h("a", { href: route.link({ view: "history" }) }, "History");
  return [
    h(
      "span",
      {},
      `Of the workers that have ended, the newest ${RECENT_ROWS} are shown. `,
      history,
      " has all.",
    ),
  ];
}
