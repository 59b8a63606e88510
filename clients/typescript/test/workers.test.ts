import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { mkdirSync, writeFileSync } from "node:fs";
import { getPriority } from "node:os";
import { after, test } from "node:test";
import { inspect } from "node:util";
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
  script,
  sleepers,
  until,
} from "./rig.js";

const engine = await Engine.usual();
after(() => engine[Symbol.asyncDispose]());

test("capture gives both streams as text and as exact bytes", async () => {
  await using s = await session();
  const result = await s.capture("echo café; printf '\\377' >&2");

  assert.deepEqual([result.ok, result.status, result.value], [true, 0, null]);
  assert.deepEqual([result.stdout, result.stderr], ["café\n", "\ufffd"]);
  assert.deepEqual(result.bytes.stderr, Buffer.of(255));
  assert.equal(JSON.parse(JSON.stringify(result)).stdout, "café\n");
  assert.match(inspect(result), /stdout: 'café\\n'/);
});

test("capture is whole at every size around what fits in a reply", async () => {
  await using s = await session({ cwd: newFolder() });
  const path = `${newFolder()}/data`;
  for (const size of [0, 1, 65_535, 65_536, 65_537, 5_000_000]) {
    const data = randomBytes(size);
    writeFileSync(path, data);
    const result = await s.capture(`cat ${path}; cat ${path} >&2; exit 1`, { check: false });
    assert.ok(result.bytes.stdout.equals(data) && result.bytes.stderr.equals(data), `${size}`);
    assert.equal(result.omitted, 0);
  }
});

test("a failure is thrown with its status and its whole output", async () => {
  await using s = await session();
  const error = await failure(brood.WorkerFailed, s.capture("seq 30000; exit 3", { title: "it" }));

  assert.match(String(error), /^WorkerFailed: worker \d+ \(it\) failed with status 3$/);
  assert.deepEqual([error.kind, error.status, error.error?.reason], ["failed", 3, "status"]);
  assert.equal(error.result.stdout.split("\n").length, 30_001);
  assert.match(inspect(error), /tail: .*30000/s);
});

test("wait writes all of stdout and of stderr, and the process then ends by itself", async () => {
  const code = `const s = await brood.session();
    await s.par(["seq 200000", "echo last; echo warning >&2"]);`;
  const { stdout, stderr } = await exec(process.execPath, script(code), { maxBuffer: 1e7 });

  const numbers = Array.from({ length: 200_000 }, (_, n) => `${n + 1}\n`).join("");
  assert.ok(stdout === `${numbers}last\n`);
  assert.equal(stderr, "warning\n");
});

test("a worker inherits the caller's directory, environment, umask and limits as they are now", async () => {
  const folder = `${newFolder()}/a b é`;
  mkdirSync(folder);
  const code = `const s = await brood.session();
    process.chdir(${JSON.stringify(folder)}); process.umask(0o27);
    Object.assign(process.env, { KEPT: "é=\\n", GONE: "1" });
    await s.run('pwd; echo "$KEPT|$GONE|$NEW"; umask; ulimit -t; nice', { env: { GONE: null, NEW: "2" } });`;
  const limited = ["-c", 'ulimit -t 777; exec nice -n 1 "$@"', "-", process.execPath];
  const { stdout } = await exec("bash", [...limited, ...script(code)]);

  assert.equal(stdout, `${folder}\né=\n||2\n0027\n777\n${getPriority() + 1}\n`);
});

test("text stays text, and half a character is replaced as child_process would", async () => {
  await using s = await session();
  const words = ["$HOME `x`", "😀", "\\ud83d", "\\\ud83d\ud83d", '"\n'];
  const { stdout } = await s.capture(["printf", "%s|", ...words]);

  assert.equal(stdout, (await exec("printf", ["%s|", ...words])).stdout);
});

test("a Python body's value comes whole, however large", async () => {
  await using s = await session();
  const times = (n: number) => ({
    kind: "python" as const,
    function: "operator:mul",
    args: ["é", n],
  });

  assert.deepEqual(await s.both(times(2), times(2_000_000)), ["éé", "é".repeat(2_000_000)]);
  const handles = [await s.spawn(times(2_000_000)), await s.spawn("exit 1")];
  const { results } = await failure(brood.WorkerFailed, s.awaitAll(handles));
  assert.ok(results[0]?.value === "é".repeat(2_000_000));
});

test("a Python body can have modules preloaded", async () => {
  await using s = await session();
  const args = ["'colorsys' in __import__('sys').modules"];

  assert.equal(
    await s.run({ kind: "python", function: "builtins:eval", args, preload: ["colorsys"] }),
    true,
  );
});

test("a timeout stops nothing, and names the worker", async () => {
  await using s = await session();
  const gate = newGate();
  const { sample, message } = await failure(
    brood.Timeout,
    s.capture(`${gate.wait}; echo late`, { timeout: 0 }),
  );
  const handle = s.worker(sample?.id ?? 0);
  assert.ok(message.includes(`worker(${handle.id})`));
  gate.open();

  assert.equal((await handle.capture()).stdout, "late\n");
  await failure(brood.Claimed, handle.capture());
});

test("a key gives the same worker, and the same result, to another client", async () => {
  await using first = await session("keys");
  await using second = await session("keys");
  const run = async (s: brood.Session) =>
    (await (await s.spawn("echo $$", { key: "a" })).capture({ key: "b" })).stdout;

  assert.equal(await run(first), await run(second));
  await first.close();
});

test("a call with `by` takes nothing from the session", async () => {
  await using s = await session();
  await using outsider = await session(s.name);
  const [quick, slow] = [await s.spawn("echo mine"), await s.spawn(FOREVER)];
  await outsider.worker(quick.id).capture({ by: "a visitor" });
  await outsider.worker(slow.id).cancel({ by: "a visitor" });

  assert.equal((await quick.capture()).stdout, "mine\n");
  assert.equal((await failure(brood.WorkerFailed, slow.wait())).error?.by, "a visitor");
});

test("race and firstOf cancel the losers, and firstSettled touches nothing", async () => {
  await using s = await session();
  const handles = [await s.spawn(FOREVER), await s.spawn("true")];

  assert.equal(await s.firstSettled(handles), 1);
  assert.equal(await handles[0]?.isDone(), false);
  await s.race(handles);
  await s.firstOf([FOREVER, "true"]);
  assert.deepEqual([await s.workers(), sleepers()], [[], 0]);
});

test("writes that are not awaited arrive in order, whatever their size", async () => {
  await using s = await session();
  const cat = await s.spawn("cat", { stdin: true });
  const parts = [randomBytes(2_000_000), Buffer.from("é"), randomBytes(10)];
  await Promise.all([...parts.map((part) => cat.write(part)), cat.write("end", { close: true })]);

  assert.ok(
    (await cat.capture()).bytes.stdout.equals(Buffer.concat([...parts, Buffer.from("end")])),
  );
});

test("a terminal can be typed at, resized, looked at and signalled", async () => {
  await using s = await session();
  const prompt = await s.spawn(`read -p 'Name? ' n; echo "$n $(stty size)"; ${FOREVER}`, {
    pty: true,
  });
  await prompt.waitFor({ pattern: "Name" });
  await prompt.resize(5, 40);
  await prompt.write("Ada", { keys: ["Enter"] });
  await until(sleepers);

  assert.deepEqual((await prompt.screen()).lines.slice(0, 2), ["Name? Ada", "Ada 5 40"]);
  await prompt.signal("SIGINT");
  assert.equal((await prompt.capture({ check: false })).status, 130);
});

test("a shell carries its state until it is reset", async () => {
  await using s = await session();
  const folder = newFolder();
  await s.run(`cd ${folder}; NAME=Ada`, { shell: "main" });
  const result = await s.capture("echo $NAME", { shell: "main" });

  assert.deepEqual([result.stdout, result.cwd], ["Ada\n", folder]);
  assert.equal((await s.shells())[0]?.cwd, folder);
  await s.resetShell("main");
  assert.equal((await s.capture("echo $NAME", { shell: "main" })).stdout, "\n");
});

test("with linger, a command is not held up by what it left in the background", async () => {
  await using s = await session();
  const result = await s.capture(`${FOREVER} & echo hi`, { linger: 5 });

  assert.deepEqual([result.stdout, result.left?.length], ["hi\n", 1]);
});

test("pools, dependencies, services, stats and history take handles and dates", async () => {
  await using s = await session();
  const since = new Date(Date.now() - 1000);
  await s.setPool("builds", 0);
  const server = await s.spawn(FOREVER, { service: true });
  const job = await s.spawn("true", { pool: "builds", after: [server], meta: { job: s.name } });

  await until(async () => (await s.pools())[0]?.queued === 1);
  assert.deepEqual(
    (await s.stats([server])).map(({ id }) => id),
    [server.id],
  );
  await s.setPool("builds", 1);
  await job.wait();
  await using other = await session();
  const rows = await other.history({ since, meta: { job: s.name } });
  assert.deepEqual(
    rows.map(({ id }) => id),
    [job.id],
  );
});

test("an open par takes more bodies", async () => {
  await using s = await session();
  const par = await s.spawn({ kind: "par", bodies: ["echo 1"], open: true });
  await Promise.all([par.add(["echo 2"]), par.add([["echo", "3"]], { close: true })]);

  assert.equal((await par.capture()).stdout, "1\n2\n3\n");
});

test("a wrong call says what is wrong, and starts nothing", async () => {
  await using s = await session({ cap: 1 });
  const refused = (pattern: RegExp, work: Promise<unknown>) => assert.rejects(work, pattern);

  // @ts-expect-error
  await refused(/InvalidParams.*timeLimit/, s.spawn("true", { timeLimit: 1 }));
  // @ts-expect-error
  await refused(/TypeError.*one array/, s.spawn("ls", ["-l"]));
  // @ts-expect-error
  await refused(/TypeError.*no method "nope"/, s.call("nope", {}));
  // @ts-expect-error
  await refused(/TypeError.*is a promise/, s.awaitAll([Promise.resolve(s.worker(1))]));
  await refused(/TypeError.*takes an array/, s.par("make"));
  await refused(/InvalidParams.*`deadline` is NaN/, s.spawn("true", { deadline: Number.NaN }));
  await refused(/InvalidParams.*larger than the limit/, s.spawn("x".repeat(17 << 20)));
  await refused(/UnknownWorker.*workers\(\)/, all(s.worker(1e9).stream()));
  assert.deepEqual(await s.workers({ all: true }), []);

  const only = await s.spawn(FOREVER);
  await refused(/CapReached.*session\(\{ cap: 200 \}\)/, s.spawn("true"));
  await refused(/Conflict.*stdin: true/, only.write("x"));
});
