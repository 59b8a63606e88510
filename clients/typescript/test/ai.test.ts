import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, test } from "node:test";
import { generateText, type ModelMessage, stepCountIs } from "ai";
import { MockLanguageModelV4 } from "ai/test";
import { session } from "brood-client";
import { broodTools } from "brood-client/ai";
import { Engine, FOREVER, newFolder, newGate, sleepers, until } from "./rig.js";

const engine = await Engine.usual();
after(() => engine[Symbol.asyncDispose]());

const usage = {
  inputTokens: { total: 1, noCache: 1, cacheRead: 0, cacheWrite: 0 },
  outputTokens: { total: 1, text: 1, reasoning: 0 },
};

/** At each turn it says the next string, or makes the next call. Every call has the same id. */
function scripted(...turns: (string | [tool: string, input: object])[]) {
  return new MockLanguageModelV4({
    doGenerate: turns.map((turn) => ({
      usage,
      warnings: [],
      finishReason: { unified: typeof turn === "string" ? "stop" : "tool-calls", raw: undefined },
      content: [
        typeof turn === "string"
          ? { type: "text", text: turn }
          : {
              type: "tool-call",
              toolCallId: "call-0",
              toolName: turn[0],
              input: JSON.stringify(turn[1]),
            },
      ],
    })),
  });
}

/** What the tools had told the model by its last turn. */
function heardBy(model: MockLanguageModelV4) {
  const prompt = model.doGenerateCalls.at(-1)?.prompt ?? [];
  return prompt
    .flatMap((message) => (message.role === "tool" ? message.content : []))
    .map((part) =>
      part.type === "tool-result" && "value" in part.output
        ? `${part.output.type}: ${part.output.value}`
        : "",
    );
}

const stopWhen = stepCountIs(10);

test("a long command goes to the background, and its notice wakes the model once", async () => {
  await using box = await broodTools();
  const gate = newGate();
  const model = scripted(
    ["run", { title: "quick", command: "echo $((6 * 7))" }],
    [
      "run",
      { title: "tests", command: `${gate.wait}; echo $((9 * 9)) failed; exit 3`, timeout: 0 },
    ],
    "I will wait.",
    ["await", {}],
    "The tests fail.",
  );
  const messages: ModelMessage[] = [];
  const turn = async (content: string) => {
    messages.push({ role: "user", content });
    const { tools, instructions } = box;
    const result = await generateText({ model, instructions, tools, messages, stopWhen });
    messages.push(...result.responseMessages);
    return result.text;
  };
  const said = [await turn("Run the tests.")];
  gate.open();
  for await (const notice of box.notices({ until_idle: true })) said.push(await turn(notice.text));

  assert.deepEqual(said, ["I will wait.", "The tests fail."]);
  assert.equal(model.doGenerateCalls[0]?.tools?.length, 6);
  const [quick = "", slow = "", awaited = ""] = heardBy(model);
  assert.match(quick, /^text: worker \d+.*\b42\b/s);
  assert.match(slow, /^text: .*is running/s);
  assert.match(awaited, /^error-text: .*status 3.*81 failed/s);
});

test("a resumed run gets its results again, and a reused call id still runs its command", async () => {
  const cwd = newFolder();
  const call: [string, object] = [
    "run",
    { title: "count", command: "echo ran >>runs; wc -l <runs" },
  ];
  for (const _ of ["first", "resumed"]) {
    await using box = await broodTools({ session: "conversation", cwd });
    const model = scripted(call, call, "Done.");
    await generateText({ model, tools: box.tools, prompt: "Count twice.", stopWhen });

    assert.deepEqual(
      heardBy(model).map((text) => /^\d$/m.exec(text)?.[0]),
      ["1", "2"],
    );
  }
  assert.equal(readFileSync(`${cwd}/runs`, "utf8"), "ran\nran\n");
  await (await session("conversation")).close();
});

test("aborting a generation ends its wait at once, and closing ends its command", async () => {
  const box = await broodTools();
  const controller = new AbortController();
  const model = scripted(["run", { title: "slow", command: FOREVER, timeout: 600 }], "Unreached.");
  const generation = generateText({
    model,
    tools: box.tools,
    prompt: "Go.",
    stopWhen,
    abortSignal: controller.signal,
  });
  await until(sleepers);
  controller.abort();

  await assert.rejects(generation, { name: "AbortError" });
  await box.close();
  assert.equal(sleepers(), 0);
});
