import assert from "node:assert/strict";
import { after, test } from "node:test";
import * as brood from "brood-client";
import { session } from "brood-client";
import { all, Engine, exec, failure, newGate, relayTo, script, until } from "./rig.js";

const engine = await Engine.usual("--max-stream", "4M");
after(() => engine[Symbol.asyncDispose]());

const numbers = (count: number) => Array.from({ length: count }, (_, n) => `${n + 1}\n`).join("");
const joined = (pieces: brood.Piece<unknown>[]) => pieces.map(({ data }) => data).join("");

function assertContiguous(pieces: brood.Piece<unknown>[], from = 0) {
  let next = from;
  for (const piece of pieces) {
    assert.equal(piece.offset, next + piece.dropped);
    next = piece.next;
  }
}

test("a stream has no gap and no repeat across a crash and a restart", async () => {
  await using s = await session();
  const gates = [newGate(), newGate()] as const;
  const worker = await s.spawn(
    `seq 1000; ${gates[0].wait}; seq 1001 200000; ${gates[1].wait}; seq 200001 300000`,
  );
  const pieces = [];
  let restarted = false;
  for await (const piece of worker.stream()) {
    if (pieces.push(piece) === 1) {
      await engine.kill();
      gates[0].open();
      await engine.start();
    } else if (piece.next > 100_000 && !restarted) {
      restarted = true;
      await engine.restart();
      gates[1].open();
    }
  }

  assertContiguous(pieces);
  assert.ok(joined(pieces) === numbers(300_000));
  assert.equal((await worker.row()).claimed, false);
});

test("text is whole, and can be resumed from any piece, however connections are cut", async () => {
  using relay = await relayTo(engine);
  await using s = await session({ home: relay.home });
  const text = "aé€😀".repeat(50_000);
  const worker = await s.spawn("cat", { stdin: true });
  await worker.write(text, { close: true });
  let seed = 7;
  relay.intercept = () => {
    seed = (seed * 48_271) % 2_147_483_647;
    return seed % 6 ? "pass" : "cut";
  };
  const pieces = await all(worker.stream({ text: true }));

  assertContiguous(pieces);
  assert.ok(joined(pieces) === text);
  const rest = await all(worker.stream({ text: true, offset: pieces[0]?.next }));
  assert.ok(pieces[0]?.data + joined(rest) === text);
  assert.ok((await worker.capture()).stdout === text);
});

test("a character that is written a byte at a time is given once it is whole", async () => {
  await using s = await session();
  const worker = await s.spawn("cat >&2", { stdin: true });
  const reading = all(worker.stream({ stream: "stderr", text: true }));
  for (const [at, byte] of [...Buffer.from("😀é"), 0xe2].entries()) {
    await worker.write(Uint8Array.of(byte));
    await worker.read({ stream: "stderr", offset: at, timeout: 30, encoding: "base64" });
  }
  await worker.write("", { close: true });

  assert.equal(joined(await reading), "😀é\ufffd");
  assert.equal((await all(worker.stream({ stream: "stderr", offset: -3 })))[0]?.offset, 4);
});

test("bytes that are no longer stored are counted, never passed over in silence", async () => {
  await using s = await session();
  const worker = await s.spawn("head -c 20000000 /dev/zero");
  await until(() => worker.isDone());
  const pieces = await all(worker.stream());
  const lost = await failure(brood.OutputLost, worker.capture());

  assertContiguous(pieces);
  assert.equal(pieces.at(-1)?.next, 20_000_000);
  assert.equal(
    lost.missing,
    pieces.reduce((sum, { dropped }) => sum + dropped, 0),
  );
  assert.equal(lost.result.bytes.stdout.length, 20_000_000 - lost.missing);
});

test("a slow reader gets every attempt of a worker with retries, and can resume in one", async () => {
  await using s = await session();
  const gate = newGate();
  const worker = await s.spawn(`echo try; ${gate.wait}; exit 1`, { retries: 3 });
  const pieces = [];
  for await (const piece of worker.stream({ text: true })) {
    pieces.push(piece);
    gate.open();
    await until(() => worker.isDone());
  }

  assert.equal(joined(pieces), "try\n".repeat(4));
  assert.equal(new Set(pieces.map(({ attempt }) => attempt)).size, 4);
  assert.equal(
    joined(await all(worker.stream({ attempt: pieces[2]?.attempt, offset: 2 }))),
    "y\ntry\n",
  );
  assert.equal((await worker.capture({ check: false })).attempts, 4);
});

test("polled and pushed events each come once, across a crash, and end with the session", async () => {
  await using s = await session();
  const readers = [all(s.events()), all(await s.events({ lines: true }).open())];
  const gate = newGate();
  const worker = await s.spawn(gate.wait);
  await engine.kill();
  gate.open();
  await engine.start();
  await worker.wait();
  await s.close();

  for (const events of await Promise.all(readers)) {
    assert.deepEqual(events.map(({ kind }) => kind).slice(0, 2), ["born", "done"]);
    assert.equal(events.filter(({ kind }) => kind !== "closed").length, 2);
  }
});

test("events go on from a saved position, and end after a timeout or when closed", async () => {
  await using s = await session();
  await s.run("true");
  const first = s.events();
  await first.next();

  for (const lines of [false, true]) {
    const rest = await all(s.events({ after: first.after, timeout: lines ? 0.5 : 0, lines }));
    assert.deepEqual(
      rest.map(({ kind }) => kind),
      ["done"],
    );
  }
  const reading = all(first);
  await engine.untilWaiting();
  first.close();
  assert.equal((await reading).length, 1);
});

test("a watched worker's lines all come, in order", async () => {
  await using s = await session();
  await using events = await s.events({ lines: true }).open();
  await s.watch("seq 5000", { title: "numbers" });
  let text = "";
  for await (const event of events) {
    if (event.kind === "line") text += `${event.line}\n`;
    if (event.kind === "done") break;
  }

  assert.equal(text, numbers(5000));
});

test("expired events are reported once, and the iterator goes on", async () => {
  await using forgetful = await Engine.another("--event-retention", "0.1");
  await using s = await session({ home: forgetful.home });
  await s.run("true");
  await s.run("true");
  await until(async () => (await s.call("events", { after: 1 })).gap);

  for (const lines of [false, true]) {
    await using events = s.events({ after: 1, lines });
    await failure(brood.Expired, events.next());
    const next = events.next();
    await s.spawn("true");
    assert.equal((await next).done, false);
  }
});

test("output that was streamed is not written again, and is the first to make room", async () => {
  await using small = await Engine.another("--max-output", "10M");
  await using s = await session({ home: small.home });
  const flood = () => s.spawn("head -c 4M /dev/zero");
  const unread = await flood();
  await s.call("await", { id: unread.id, limit: 0 });
  const code = `const s = await brood.session("${s.name}", { home: "${small.home}" });
    const worker = await s.spawn("head -c 4M /dev/zero");
    for await (const piece of worker.stream());
    await worker.wait({ replay: false });
    console.log(worker.id);`;
  const { stdout } = await exec(process.execPath, script(code));
  assert.match(stdout, /^\d+\n$/);
  const streamed = s.worker(Number(stdout));
  await s.firstSettled([await flood()]);

  await until(async () => (await small.info()).output_bytes < 10 << 20);
  await failure(brood.Expired, streamed.read());
  assert.equal((await unread.read({ limit: 1 })).size, 4 << 20);
});
