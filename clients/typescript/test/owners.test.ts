import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { existsSync } from "node:fs";
import { after, test } from "node:test";
import * as brood from "brood-client";
import { session } from "brood-client";
import { Engine, FOREVER, failure, newFolder, newGate, script, sleepers, until } from "./rig.js";

const engine = await Engine.usual();
after(() => engine[Symbol.asyncDispose]());

test("the end of its block closes a fresh session, and leaves a named one open", async () => {
  {
    await using fresh = await session();
    await using named = await session("kept");
    await fresh.spawn(`setsid ${FOREVER} & ${FOREVER}`);
    await named.spawn(FOREVER);
    await until(() => sleepers() === 3);
  }
  assert.equal(sleepers(), 1);
  assert.equal((await (await session("kept")).close()).cancelled.length, 1);
  assert.equal(sleepers(), 0);
});

test("a failure that nobody collected is thrown at the end of the block", async () => {
  const block = async () => {
    await using s = await session();
    await using worker = await s.spawn("exit 4", { title: "forgotten" });
    await until(() => worker.isDone());
  };
  const error = await failure(brood.UnobservedFailures, block());

  assert.match(error.message, /\(forgotten\).*4/);
  assert.equal(error.unobserved.length, 1);
});

test("close can wait for what runs", async () => {
  const cwd = newFolder();
  await using s = await session({ cwd });
  await s.spawn("sleep 0.1; touch done");

  assert.deepEqual((await s.close({ running: "wait" })).cancelled, []);
  assert.ok(existsSync(`${cwd}/done`));
});

test("the end of its block cancels a worker", async () => {
  await using s = await session();
  {
    await using _server = await s.spawn(FOREVER);
    await until(sleepers);
  }
  assert.deepEqual([sleepers(), await s.workers()], [0, []]);
});

test("a gather owns what its callback starts, side by side with another", async () => {
  await using s = await session();
  const ownersIn = async (g: brood.Gather) => {
    const handles = [await s.spawn("true"), await g.spawn("true")];
    await s.spawn(FOREVER, { discard: true });
    for (const handle of handles) {
      assert.deepEqual((await handle.row()).owner, { kind: "gather", id: g.id });
    }
    return g;
  };
  const gathers = await Promise.all([s.gather(ownersIn), s.gather(ownersIn)]);

  assert.deepEqual(
    gathers.map((g) => g.results.length),
    [2, 2],
  );
  assert.deepEqual([sleepers(), await s.workers(), await s.gathers()], [0, [], []]);
  assert.equal((await (await s.spawn("true")).row()).owner.kind, "session");
});

test("a gather's first failure, or its callback's error, cancels the rest", async () => {
  await using s = await session();
  const failing = s.gather(async () => {
    await s.spawn("exit 5");
    await s.spawn(FOREVER);
  });
  assert.equal((await failure(brood.WorkerFailed, failing)).status, 5);
  const throwing = s.gather(async () => {
    await s.spawn(FOREVER);
    throw new RangeError();
  });
  await failure(RangeError, throwing);

  assert.deepEqual([sleepers(), await s.workers(), await s.gathers()], [0, [], []]);
});

test("killing the process ends its fresh session, its gathers and what is tethered", async () => {
  const code = `const [fresh, named] = [await brood.session(), await brood.session("survivor")];
    await fresh.spawn("${FOREVER}");
    await named.spawn("${FOREVER}", { tether: true });
    await named.spawn("${FOREVER}", { title: "stays" });
    await named.gather(() => named.run("${FOREVER}"));`;
  const child = spawn(process.execPath, script(code), { stdio: "inherit" });
  await until(() => sleepers() === 4).finally(() => child.kill("SIGKILL"));

  await using s = await session("survivor");
  const running = async () => (await s.workers()).filter(({ state }) => state.kind !== "done");
  await until(async () => sleepers() === 1 && (await running()).length === 1);
  assert.equal((await running())[0]?.title, "stays");
  await s.close().catch((error) => assert.ok(error instanceof brood.UnobservedFailures));
});

test("inside a worker, current() spawns that worker's children", async () => {
  await using s = await session();
  const code = `const child = await (await brood.current()).spawn("true");
    console.log(JSON.stringify((await child.row()).owner));`;
  const { id, stdout } = await s.capture([process.execPath, ...script(code)]);

  assert.deepEqual(JSON.parse(stdout), { kind: "worker", id });
  await assert.rejects(brood.current(), /runs in a worker/);
});

test("a service that ends is the failure of its gather, whatever the callback threw", async () => {
  await using s = await session();
  const gate = newGate();
  const gathering = s.gather(async () => {
    await s.spawn(gate.wait, { service: true, title: "database" });
    const job = await s.spawn(FOREVER);
    gate.open();
    await job.wait();
  });
  const error = await failure(brood.WorkerFailed, gathering);

  assert.deepEqual([error.result.title, error.error?.reason], ["database", "service_ended"]);
  assert.ok(error.cause instanceof brood.BroodError);
});

test("a block can close its session before its handles go", async () => {
  await using s = await session();
  await using worker = await s.spawn(FOREVER);

  assert.deepEqual((await s.close()).cancelled, [worker.id]);
});
