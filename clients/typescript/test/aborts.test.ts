import assert from "node:assert/strict";
import { after, test } from "node:test";
import { type Session, session } from "brood-client";
import { all, Engine, FOREVER, newGate, relayTo, sleepers, until } from "./rig.js";

const engine = await Engine.usual();
after(() => engine[Symbol.asyncDispose]());

const REASON = new Error("the user pressed Escape");
const isReason = (error: unknown) => error === REASON;

type Action = (s: Session, signal: AbortSignal, home: string) => Promise<unknown>;

/** Each, if it gets to its end before the abort, cleans up after itself. */
const ACTIONS: Record<string, Action> = {
  spawn: async (s, signal) => (await s.spawn(FOREVER, { signal })).cancel(),
  run: (s, signal) => s.run(FOREVER, { signal }),
  par: (s, signal) => s.par([FOREVER, FOREVER], { signal }),
  gather: (s, signal) => s.gather(() => s.spawn(FOREVER), { signal }),
  session: async (_, signal, home) => (await session({ home, signal })).close(),
};

for (const [name, action] of Object.entries(ACTIONS)) {
  for (const fate of ["pass", "cut"] as const) {
    test(`aborting ${name} at any write leaves nothing, if that write is ${fate}`, async () => {
      using relay = await relayTo(engine);
      await using s = await session({ home: relay.home });
      const { sessions } = await engine.info();
      for (let instant = 0, reached = true; reached; instant++) {
        const controller = new AbortController();
        let writes = 0;
        relay.intercept = () => {
          if (++writes !== instant) return "pass";
          controller.abort(REASON);
          return fate;
        };
        if (instant === 0) controller.abort(REASON);
        let ended = false;
        const work = action(s, controller.signal, relay.home)
          .catch((error) => assert.equal(error, REASON))
          .finally(() => {
            ended = true;
          });
        await until(async () => ended || ((await engine.info()).waits && sleepers()));
        reached = controller.signal.aborted;
        relay.intercept = () => "pass";
        controller.abort(REASON);
        await work;

        const left = [await s.workers(), await s.gathers(), sleepers()];
        assert.deepEqual(left, [[], [], 0], `at write ${instant}`);
        assert.equal((await engine.info()).sessions, sessions);
      }
    });
  }
}

test("a command whose request was lost is never started by its abort", async () => {
  using relay = await relayTo(engine);
  await using s = await session({ home: relay.home });
  const controller = new AbortController();
  relay.intercept = () => {
    relay.intercept = () => "pass";
    controller.abort(REASON);
    return "cut";
  };
  await assert.rejects(s.run("true", { signal: controller.signal }), isReason);

  assert.deepEqual(await s.workers({ all: true }), []);
});

test("a wait that is aborted just as it wins the claim loses nothing", async () => {
  using relay = await relayTo(engine);
  await using s = await session({ home: relay.home });
  const gate = newGate();
  const worker = await s.spawn(`${gate.wait}; echo precious`);
  const controller = new AbortController();
  const waiting = worker.capture({ signal: controller.signal });
  await engine.untilWaiting();
  relay.intercept = () => {
    controller.abort(REASON);
    return "pass";
  };
  gate.open();
  await assert.rejects(waiting, isReason);

  assert.equal((await worker.row()).claimed, true);
  assert.equal((await worker.capture()).stdout, "precious\n");
});

test("one signal withdraws any number of waits, and stops no worker", async () => {
  await using s = await session();
  const worker = await s.spawn(FOREVER);
  const controller = new AbortController();
  const { signal } = controller;
  const warnings: Error[] = [];
  process.on("warning", (warning) => warnings.push(warning));
  const waits = [
    ...Array.from({ length: 500 }, () => worker.wait({ signal })),
    worker.waitFor({ pattern: "never", signal }),
    all(worker.stream({ signal })),
    all(s.events({ signal })),
    all(s.events({ signal, lines: true })),
  ].map((wait) => assert.rejects(wait, isReason));
  await until(async () => (await engine.info()).waits >= 502);
  controller.abort(REASON);
  await Promise.all(waits);

  await engine.untilWaiting(0);
  assert.deepEqual([await worker.isDone(), warnings], [false, []]);
});

test("an aborted race, or an aborted close, cancels its workers", async () => {
  await using s = await session();
  const signal = () => AbortSignal.timeout(20);
  const runners = [await s.spawn(FOREVER), await s.spawn(FOREVER)];
  await assert.rejects(s.race(runners, { signal: signal() }), { name: "TimeoutError" });
  assert.deepEqual([await s.workers(), sleepers()], [[], 0]);

  await s.spawn(FOREVER);
  await assert.rejects(s.close({ running: "wait", signal: signal() }), { name: "TimeoutError" });
  assert.equal(sleepers(), 0);
});

test("an aborted spawn with a key keeps its worker", async () => {
  using relay = await relayTo(engine);
  await using s = await session({ home: relay.home });
  const controller = new AbortController();
  relay.intercept = () => {
    controller.abort(REASON);
    return "pass";
  };
  await assert.rejects(s.spawn(FOREVER, { key: "k", signal: controller.signal }), isReason);

  assert.equal(await (await s.spawn(FOREVER, { key: "k" })).isDone(), false);
  assert.equal((await s.workers({ all: true })).length, 1);
});
