// A small, complete harness for Node 20, with no dependencies. docs/harness.md walks through it.
// It needs a running engine (brood serve).
//
// A command that outlasts HARNESS_PATIENCE seconds (default 3) goes on in the background, and the
// harness wakes once when it ends. What a model would be told goes into the state's transcript.

import { randomUUID } from "node:crypto";
import { existsSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { request } from "node:http";
import { homedir } from "node:os";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

const USAGE = `node harness.mjs STATE_FILE COMMAND...    run these commands, as a model would ask for them
node harness.mjs STATE_FILE               go on from where the last run was stopped or killed`;

const { env } = process;
const HOME = env.BROOD_HOME || `${env.XDG_STATE_HOME || `${homedir()}/.local/state`}/brood`;
const PATIENCE = Number(env.HARNESS_PATIENCE ?? 3);
const FOR_A_MODEL = { limit: 16000, encoding: "clean" };

const [path, ...commands] = process.argv.slice(2);
if (!path) {
  console.error(USAGE);
  process.exit(1);
}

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

function post(body) {
  return new Promise((resolve, reject) => {
    const options = { socketPath: `${HOME}/engine.sock`, path: "/rpc", method: "POST" };
    request(options, (response) => resolve(json(response)))
      .on("error", reject)
      .end(body);
  });
}

// Rides out a restart of the engine. That is safe because a call that changes something has a key.
async function call(method, given) {
  const params = { session: state.session, ...given };
  const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method, params });
  for (let tries = 1; ; tries++) {
    const { result, error } = await post(body).catch((lost) => ({
      error: { message: `no engine answers (${lost.message})`, data: { retry: true } },
    }));
    if (!error) return result;
    if (!error.data.retry || tries === 150)
      throw Object.assign(new Error(error.message), error.data);
    await sleep(200);
  }
}

// A worker's failure is an error of the call, but to a model it is one more result.
async function collect(method, params) {
  try {
    return report(await call(method, { ...params, ...FOR_A_MODEL }));
  } catch (error) {
    if (error.kind === "failed") return report(error.result);
    // Somebody took it, or we came too late.
    if (["claimed", "expired"].includes(error.kind)) return `there is no result: ${error.message}`;
    throw error;
  }
}

function report({ id, title, outcome, stdout }) {
  const why = outcome.error ? `with status ${outcome.error.status}` : `(${outcome.kind})`;
  const ending = outcome.kind === "ok" ? "finished" : `failed ${why}`;
  const gap = stdout.omitted ? `\n[${stdout.omitted} bytes left out]\n` : "";
  return `worker ${id} (${title}) ${ending}\n${stdout.data}${gap}${stdout.tail}`.trimEnd();
}

async function runNext() {
  try {
    tell(await collect("run", { ...state.todo.shift(), merge: true, timeout: PATIENCE }));
  } catch (error) {
    if (error.kind !== "timeout") throw error;
    state.background.push(error.sample.id);
    tell(`worker ${error.sample.id} goes on in the background`);
  }
}

async function sleepUntilWoken() {
  const page = await call("events", { after: state.after, timeout: 3600 });
  for (const { kind, id } of page.events) {
    // Our list decides, not `wake`, which is false if we claimed it and were then killed.
    if (kind === "done" && state.background.includes(id)) {
      const result = await collect("await", { id, key: `result-${id}` });
      state.background = state.background.filter((other) => other !== id);
      tell(`woken: ${result}`);
    }
  }
  state.after = page.next;
  save();
}

// Each key is saved before it is used, so no crash can start a command twice.
state.todo.push(...commands.map((body) => ({ body, key: randomUUID() })));
save();

await call("session.open", { cwd: process.cwd(), env, inherit_env: false, key: randomUUID() });
while (state.todo.length) await runNext();
while (state.background.length) await sleepUntilWoken();
await call("session.close", { key: randomUUID() });
