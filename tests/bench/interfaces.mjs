// Makes a call with brood-client for each line of input, for interfaces.py.
// Its one argument is the session. It needs an engine in BROOD_HOME.

import { createInterface } from "node:readline";
import { session } from "brood-client";

const s = await session(process.argv[2]);
for await (const line of createInterface({ input: process.stdin })) {
  await s.call(...JSON.parse(line));
  console.log("done");
}
