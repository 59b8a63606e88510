// Times brood-client against its floors, for typescript.py. Prints the median seconds as JSON.
// Its one argument scales the work. It needs an engine in BROOD_HOME.

import { execFile, spawn } from "node:child_process";
import { Agent, request } from "node:http";
import { json } from "node:stream/consumers";
import { promisify } from "node:util";
import { session } from "brood-client";

const scaled = (count) => Math.ceil(count * Number(process.argv[2]));
const exec = promisify(execFile);
const agent = new Agent({ keepAlive: true });
const s = await session({ cap: 256 });

function http(path, body) {
  const options = { socketPath: `${process.env.BROOD_HOME}/engine.sock`, agent, path };
  return new Promise((resolve, reject) => {
    request({ ...options, method: body ? "POST" : "GET" }, resolve)
      .on("error", reject)
      .end(body);
  });
}

async function raw(method, given) {
  const call = { jsonrpc: "2.0", id: 1, method, params: { session: s.name, ...given } };
  const { result, error } = await json(await http("/rpc", JSON.stringify(call)));
  if (error) throw new Error(error.message);
  return result;
}

function expectSize(got, wanted) {
  if (got !== wanted) throw new Error(`expected ${wanted} bytes, but got ${got}`);
}

async function sizeOf(parts) {
  let size = 0;
  for await (const part of parts) size += (part.data ?? part).length;
  return size;
}

/** The trials take turns, because a machine's speed drifts. The first round only warms up. */
async function medians(trials, rounds, burst = 1) {
  const samples = Object.fromEntries(Object.keys(trials).map((name) => [name, []]));
  for (let round = 0; round <= rounds; round++) {
    for (const [name, trial] of Object.entries(trials)) {
      for (let turn = 0; turn < burst; turn++) {
        const began = performance.now();
        await trial();
        if (round) samples[name].push((performance.now() - began) / 1000);
      }
    }
  }
  const median = (values) => values.sort((a, b) => a - b)[values.length >> 1];
  return Object.fromEntries(Object.entries(samples).map(([name, all]) => [name, median(all)]));
}

const small = {
  client: () => s.capture(["/bin/true"]),
  http: () => raw("run", { body: ["/bin/true"] }),
  child_process: () => exec("/bin/true"),
};
const atOnce = ([name, trial]) => [name, () => Promise.all(Array.from({ length: 200 }, trial))];

const size = scaled(128) << 20;
const flood = ["head", "-c", `${size}`, "/dev/zero"];
const captured = {
  client: async () => expectSize((await s.capture(flood)).bytes.stdout.length, size),
  http: async () => {
    const { id } = await raw("run", { body: flood, limit: 0 });
    const parts = await (await http(`/workers/${id}/stdout`)).toArray();
    expectSize(Buffer.concat(parts).length, size);
  },
  child_process: async () => {
    const { stdout } = await exec(flood[0], flood.slice(1), { maxBuffer: size, encoding: null });
    expectSize(stdout.length, size);
  },
};
const streamed = {
  client: async () => expectSize(await sizeOf((await s.spawn(flood)).stream()), size),
  http: async () => {
    const { id } = await raw("spawn", { body: flood });
    expectSize(await sizeOf(await http(`/workers/${id}/stdout?follow=1`)), size);
  },
  child_process: async () => expectSize(await sizeOf(spawn(flood[0], flood.slice(1)).stdout), size),
};
const idle = await s.spawn("true");
const asked = { client: () => idle.isDone(), http: () => raw("is_done", { id: idle.id }) };

const times = {
  "`isDone`": await medians(asked, scaled(30), 50),
  "`capture` of `true`": await medians(small, scaled(30), 20),
  "200 of them at once": await medians(
    Object.fromEntries(Object.entries(small).map(atOnce)),
    scaled(7),
  ),
  [`\`capture\` of ${size >> 20} MiB`]: await medians(captured, scaled(3)),
  [`\`stream\` of ${size >> 20} MiB`]: await medians(streamed, scaled(3)),
};
await s.close();
agent.destroy();
console.log(JSON.stringify(times));
