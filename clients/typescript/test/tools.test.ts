import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { after, test } from "node:test";
import { toolbox } from "brood-client";
import { all, Engine, exec, FOREVER, newFolder, newGate, script, sleepers, until } from "./rig.js";

const engine = await Engine.usual();
after(() => engine[Symbol.asyncDispose]());

test("the tools run commands, and a wrong call is a failed reply", async () => {
  const cwd = newFolder();
  await using box = await toolbox({ cwd });
  const reply = await box.call("run", {
    title: "where",
    command: "pwd; echo 'é\u2028\ud83d'; exit 3",
  });

  assert.deepEqual(Object.keys(box.tools), ["run", "await", "output", "send", "cancel", "workers"]);
  assert.ok(
    reply.failed && reply.text.includes(cwd) && reply.text.includes("status 3"),
    reply.text,
  );
  for (const [tool, args] of [
    ["nope", {}],
    ["run", { x: 1 }],
    ["run", "ls"],
    ["run", []],
  ] as const) {
    assert.equal((await box.call(tool, args)).failed, true);
  }
});

test("an abort stops no command and loses no notice, across a crash too", async () => {
  await using box = await toolbox();
  const gate = newGate();
  const controller = new AbortController();
  const { signal } = controller;
  const command = `${FOREVER} & ${gate.wait}; kill $!; exit 2`;
  const aborted = [
    box.call("run", { title: "slow", command, timeout: 60 }, { signal }),
    all(box.notices({ signal })),
  ];
  await until(sleepers);
  controller.abort();
  await Promise.all(aborted.map((work) => assert.rejects(work, { name: "AbortError" })));
  await engine.crash();
  gate.open();

  const notices = await all(box.notices({ until_idle: true }));
  const endings = notices.filter(({ failed }) => failed); // another may say that it went on
  assert.equal(endings.length, 1);
  assert.match(endings[0]?.text ?? "", /status 2/);
});

test("closing ends its commands and its notices", async () => {
  const box = await toolbox();
  await box.call("run", { title: "slow", command: FOREVER, timeout: 0 });
  const notices = all(box.notices());
  await box.close();

  assert.deepEqual([await notices, sleepers()], [[], 0]);
  await assert.rejects(box.call("workers", {}), /closed/);
  await assert.rejects(toolbox({ executable: "no-such-brood" }), /Unreachable: cannot run/);
});

test("its commands end when the process ends or is killed", async () => {
  const run = (timeout: number) =>
    script(
      `await (await brood.toolbox()).call("run", { title: "t", command: "${FOREVER}", timeout: ${timeout} });`,
    );
  const child = spawn(process.execPath, run(60), { stdio: "inherit" });
  await until(sleepers).finally(() => child.kill("SIGKILL"));
  await exec(process.execPath, run(0));

  await until(async () => (await engine.info()).sessions === 1 && !sleepers());
});
