import assert from "node:assert/strict";
import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { after, test } from "node:test";
import * as brood from "brood-client";
import { session } from "brood-client";
import {
  all,
  Engine,
  exec,
  FOREVER,
  failure,
  newFolder,
  newGate,
  relayTo,
  script,
  until,
} from "./rig.js";

const engine = await Engine.usual("--listen", "127.0.0.1:0", "--max-request", "256K");
after(() => engine[Symbol.asyncDispose]());

/** A state folder with no engine, in which clients may start one. */
function unstarted(home = newFolder()) {
  const env = { ...process.env, BROOD_HOME: home, BROOD_AUTOSTART: "1" };
  const stop = () => exec("brood", ["stop", "--force"], { env });
  process.env.BROOD_AUTOSTART = "1";
  return {
    home,
    env,
    stop,
    async [Symbol.asyncDispose]() {
      process.env.BROOD_AUTOSTART = "0";
      await stop();
    },
  };
}

test("blocked calls ride out a crash and a restart, and each command runs once", async () => {
  const cwd = newFolder();
  await using s = await session({ cwd });
  const gate = newGate();
  const runs = [1, 2, 3].map((n) => s.capture(`echo ran >>runs; ${gate.wait}; echo ${n}`));
  await engine.untilWaiting(3);
  await engine.crash();
  await engine.untilWaiting(3);
  await engine.restart();
  gate.open();

  assert.deepEqual(
    (await Promise.all(runs)).map(({ stdout }) => stdout),
    ["1\n", "2\n", "3\n"],
  );
  assert.equal(readFileSync(`${cwd}/runs`, "utf8"), "ran\n".repeat(3));
});

test("whichever request or answer is lost, each call takes effect once", async () => {
  using relay = await relayTo(engine);
  for (let lost = 1, writes = 1; lost <= writes; lost++) {
    writes = 0;
    relay.intercept = () => (++writes === lost ? "cut" : "pass");
    await using s = await session({ home: relay.home });
    const cat = await s.spawn("cat", { stdin: true });
    await Promise.all([cat.write("a"), cat.write("b", { close: true })]);

    assert.equal((await cat.capture()).stdout, "ab", `write ${lost} was lost`);
    assert.equal((await s.workers({ all: true })).length, 1);
  }
});

test("a retry never reaches a state folder that replaced the first", async () => {
  await using own = await Engine.another();
  const old = await session("work", { home: own.home });
  const worker = await old.spawn("echo old");
  await until(() => worker.isDone());
  await own.kill("SIGTERM");
  rmSync(own.home, { recursive: true });
  const retried = failure(brood.Conflict, old.run("echo again"));
  await own.start();
  await using fresh = await session("work", { home: own.home });
  const namesake = await fresh.spawn("echo new");

  assert.equal(namesake.id, worker.id);
  assert.match((await retried).message, /replaced/);
  await failure(brood.Conflict, worker.capture());
  await failure(brood.Conflict, all(old.events({ lines: true })));
  await failure(brood.Conflict, fresh.awaitAll([worker]));
  assert.equal((await fresh.workers()).length, 1);
});

test("a call with a timeout gives up on a suspended engine, and other waits go on", async () => {
  await using s = await session();
  const gate = newGate();
  const worker = await s.spawn(`${gate.wait}; echo back`);
  const patient = worker.capture();
  engine.process.kill("SIGSTOP");
  const error = await failure(brood.Unreachable, worker.wait({ timeout: 0 })).finally(() =>
    engine.process.kill("SIGCONT"),
  );
  gate.open();

  assert.match(error.message, /does not answer.*SIGCONT/);
  assert.equal((await patient).stdout, "back\n");
});

test("a request that the engine cannot read fails alone", async () => {
  await using s = await session();
  const gate = newGate();
  const bystander = s.capture(`${gate.wait}; echo fine`);
  const meta = JSON.parse("[".repeat(3000) + "]".repeat(3000));

  assert.match((await failure(brood.InvalidParams, s.run("x".repeat(300_000)))).message, /256 KiB/);
  await failure(brood.Refusal, s.run("true", { meta }));
  gate.open();
  assert.equal((await bystander).stdout, "fine\n");
});

test("an engine on TCP is reached with its token", async () => {
  const { url } = await engine.info();
  const token = readFileSync(`${engine.home}/token`, "utf8");
  await using s = await session({ url, token });

  assert.equal((await s.capture("head -c 100000 /dev/zero")).stdout.length, 100_000);
  await assert.rejects(session({ url, token: "wrong" }), /Unreachable.*BROOD_TOKEN is wrong/);
  await assert.rejects(session({ url }), /Unreachable.*BROOD_TOKEN is not set/);
  await assert.rejects(session({ url: `${url}/elsewhere`, token }), /WebSocket is at/);
  await assert.rejects(session({ url: "127.0.0.1:1" }), /Unreachable.*write it like/);
});

test("clients start one engine, again after a crash, and after a stop only for new work", async () => {
  await using place = unstarted(`${newFolder()}/${"long-".repeat(30)}`);
  const { home } = place;
  const [s] = await Promise.all([session("a", { home }), session("b", { home })]);
  const gate = newGate();
  const worker = await s.spawn(`${gate.wait}; echo survived`);
  process.kill((await s.call("engine.info", {})).pid, "SIGKILL");
  gate.open();
  assert.equal((await worker.capture()).stdout, "survived\n");

  const following = (await s.spawn(`echo up; ${FOREVER}`)).stream();
  await following.next();
  await place.stop();
  await all(following).catch((error) => assert.ok(error instanceof brood.BroodError));
  assert.equal(existsSync(`${home}/engine.sock`), false);
  await using later = await session({ home });
  assert.equal((await s.call("engine.info", {})).pid, (await later.call("engine.info", {})).pid);
});

test("the first client's limits do not become everybody's", async () => {
  await using place = unstarted();
  // Without this capability even root cannot raise a hard limit.
  const unprivileged = process.getuid?.() ? [] : ["setpriv", "--bounding-set=-sys_resource"];
  const first = [...unprivileged, process.execPath, ...script("await brood.session();")];
  await exec("bash", ["-c", 'ulimit -t 500; exec "$@"', "-", ...first], { env: place.env });
  await using s = await session({ home: place.home });

  assert.equal(
    (await s.capture("ulimit -Ht")).stdout,
    (await exec("bash", ["-c", "ulimit -Ht"])).stdout,
  );
});

test("when no engine can be started, the error says why", async () => {
  await assert.rejects(session({ home: newFolder() }), /no engine answers.*brood serve/);
  await using place = unstarted();
  const { home } = place;
  await assert.rejects(session({ home, executable: "no-such-brood" }), /cannot run no-such.*PATH/);
  writeFileSync(`${home}/notes.txt`, "mine");
  await assert.rejects(session({ home }), /Unreachable: the engine could not start: .*BROOD_HOME/);
});
