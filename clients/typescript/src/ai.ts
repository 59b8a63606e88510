/** The six tools, for Vercel's `ai`. */

import { type JSONSchema7, jsonSchema, type Tool } from "ai";
import {
  type Reply,
  type Toolbox,
  type ToolboxOptions,
  type ToolName,
  toolbox,
} from "./toolbox.js";

export interface BroodTools extends Omit<Toolbox, "tools"> {
  /** For the `tools` of `generateText`, `streamText` or an agent. */
  readonly tools: Record<ToolName, Tool<Record<string, unknown>, Reply>>;
}

export async function broodTools(options: ToolboxOptions = {}): Promise<BroodTools> {
  const box = await toolbox(options);
  const tools = Object.entries(box.tools).map(([name, { description, schema }]) => {
    const tool: BroodTools["tools"][ToolName] = {
      description,
      inputSchema: jsonSchema(schema as JSONSchema7),
      strict: false, // a provider's strict mode allows no optional arguments
      execute(input, { toolCallId, messages, abortSignal }) {
        // Only a named session can be resumed. Some providers number their calls afresh each turn.
        const key = options.session ? `${messages.length}-${toolCallId}` : undefined;
        return box.call(name, input, { key, signal: abortSignal });
      },
      toModelOutput: ({ output }) => ({
        type: output.failed ? "error-text" : "text",
        value: output.text,
      }),
    };
    return [name, tool];
  });
  return { ...box, tools: Object.fromEntries(tools) };
}
