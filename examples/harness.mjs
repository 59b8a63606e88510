// A small, complete harness on the package brood-client. docs/harness.md walks through it.
//
//     node harness.mjs STATE_FILE COMMAND...    run these commands, as a model would ask for them
//     node harness.mjs STATE_FILE               go on from where the last run was stopped or killed
//
// A command that outlasts HARNESS_PATIENCE seconds (default 3) goes on in the background, and the
// harness wakes once when it ends. What a model would be told goes into the state's transcript.

import { randomUUID } from "node:crypto";
import { existsSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { Claimed, Expired, session, Timeout, WorkerFailed } from "brood-client";

const PATIENCE = Number(process.env.HARNESS_PATIENCE ?? 3);
const [path, ...commands] = process.argv.slice(2);
if (!path) throw new Error("usage: node harness.mjs STATE_FILE [COMMAND...]");

// All that the harness knows. It is saved whole, so each step has happened or has not.
const state = existsSync(path)
  ? JSON.parse(readFileSync(path, "utf8"))
  : { session: `harness-${randomUUID()}`, todo: [], background: [], after: 0, transcript: [] };

function save() {
  writeFileSync(`${path}.draft`, JSON.stringify(state, null, 2));
  renameSync(`${path}.draft`, path);
}

// A real harness would give its model a turn here.
function tell(message) {
  state.transcript.push(message);
  save();
  console.log(message);
}

// A worker's failure is an error of the call, but to a model it is one more result.
async function collect(method, params) {
  const report = (ending, { stdout: { data, omitted, tail } }) =>
    `${ending}\n${data}${omitted ? `\n[${omitted} bytes left out]\n` : ""}${tail}`.trimEnd();
  try {
    const result = await s.call(method, { ...params, limit: 16_000, encoding: "clean" });
    return report(`worker ${result.id} (${result.title}) finished`, result);
  } catch (error) {
    if (error instanceof WorkerFailed) return report(error.message, error.data.result);
    // Somebody took it, or we came too late.
    if (error instanceof Claimed || error instanceof Expired) {
      return `there is no result: ${error.message}`;
    }
    throw error;
  }
}

// Each key is saved before it is used, so no crash can start a command twice.
state.todo.push(...commands.map((body) => ({ body, key: randomUUID() })));
save();
const s = await session(state.session);

while (state.todo.length) {
  try {
    tell(await collect("run", { ...state.todo.shift(), merge: true, timeout: PATIENCE }));
  } catch (error) {
    if (!(error instanceof Timeout)) throw error;
    state.background.push(error.sample.id);
    tell(`worker ${error.sample.id} goes on in the background`);
  }
}

const events = s.events({ after: state.after });
if (!state.background.length) events.close();
for await (const { kind, id, seq } of events) {
  // Our list decides, not `wake`, which is false if we claimed it and were then killed.
  if (kind !== "done" || !state.background.includes(id)) continue;
  const report = await collect("await", { id, key: `result-${id}` });
  state.background = state.background.filter((other) => other !== id);
  state.after = seq;
  tell(`woken: ${report}`);
  if (!state.background.length) break;
}
await s.close();
