// A worker's bar on the time axis, and the marks of that axis.

/** @import { WorkerRow } from "protocol" */
/** @import { Axis } from "./tree.js" */

import { data } from "./data.js";
import { h } from "./dom.js";
import { duration, roundDuration, stateOf } from "./words.js";

const STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 86400];

/** @param {WorkerRow} row @param {Axis} axis */
export function bars(row, axis) {
  /** @param {string} tone @param {number} from @param {number} to @param {string} what */
  function bar(tone, from, to, what) {
    if (to < axis.start || from > axis.end) return null;
    /** @param {number} instant */
    const place = (instant) =>
      Math.min(Math.max((instant - axis.start) / (axis.end - axis.start), 0), 1);
    const [left, width] = [100 * place(from), 100 * (place(to) - place(from))];
    const style = `left:min(${left.toFixed(2)}%,100% - 3px);width:${width.toFixed(2)}%`;
    const cut = from < axis.start - 0.001 ? ".cut" : "";
    return h(`.bar.${tone}${cut}`, { style, title: `${what} for ${duration(to - from)}` });
  }

  /** @param {WorkerRow} of */
  const end = (of) => (of.state.kind === "done" ? of.started + of.elapsed : data.now);
  /** @param {WorkerRow} of @param {string} what */
  function running(of, what) {
    const { tone } = stateOf(of);
    return tone === "queued" ? null : bar(tone, of.started + of.waited, end(of), what);
  }

  const attempts = data.attempts.get(row.id) ?? [];
  const waitsNow = row.state.kind === "queued";
  const waitedUntil = waitsNow || attempts.length ? end(row) : row.started + row.waited;
  return [
    (waitsNow || row.waited > 0.01) && waiting(bar("queued", row.started, waitedUntil, ""), row),
    ...(attempts.length
      ? attempts.map((attempt) => running(attempt, `attempt ${attempt.attempt} ran`))
      : [running(row, "ran")]),
    Boolean(row.left?.length) && bar("left", end(row), data.now, "left running"),
  ];
}

/** @param {HTMLElement | null} bar @param {WorkerRow} row */
function waiting(bar, row) {
  bar?.setAttribute("title", `waited for ${duration(row.waited)}`);
  return bar;
}

/**
 * The labels of the axis, and the style that draws a line under each.
 * @param {Axis} axis
 */
export function marks({ start, end, isZoomed }) {
  const span = end - start;
  const fine = [0.001, 0.005, 0.02, 0.05, 0.1, 0.25, 0.5];
  const step = [...fine, ...STEPS].find((each) => span / each <= 4) ?? span / 4;
  const side = isZoomed ? "left" : "right";
  const labels = [];
  for (let at = 0; at < span * 0.9; at += step) {
    const text = isZoomed ? (at ? roundDuration(at) : "0") : at ? `−${roundDuration(at)}` : "now";
    labels.push(h("span.mark", { style: `${side}:${(100 * at) / span}%` }, text));
  }
  return {
    labels,
    style: `--step:${(100 * step) / span}%;--towards:${isZoomed ? "right" : "left"}`,
  };
}
