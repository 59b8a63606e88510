/** Undoing an aborted call, so that it starts nothing more and leaves nothing behind. */

import { type Answer, Call, type Client, type Json, type Method, newKey } from "./client.js";
import { BroodError, Conflict, Refusal, Timeout } from "./errors.js";

/** Run `cleanup` while another error is on its way, which stays the one to be thrown. */
export async function quietly<T>(cleanup: Promise<T>): Promise<T | undefined> {
  try {
    return await cleanup;
  } catch (error) {
    if (!(error instanceof BroodError)) throw error;
    return undefined; // it is over already, or there is no engine to tell
  }
}

/** Only a repeat of a call, under its key, tells what it made. A plain wait needs no undoing. */
export async function undo(client: Client, call: Call): Promise<void> {
  const { method } = call;
  const params = call.copyOfParams();
  const { session } = params;
  const cancel = (id: number | undefined) => change(client, "cancel", { session, id });

  if (method === "race") {
    await Promise.all((params.ids as number[]).map((id) => quietly(cancel(id))));
  } else if (method === "gather.close") {
    await haltGather(client, session, params.id);
  } else if (!call.sent) {
    return;
  } else if (method === "gather.open") {
    await haltGather(client, session, (await change(client, method, params)).id);
  } else if (method === "session.open") {
    await change(client, method, params);
    await change(client, "session.close", { session });
  } else if (method === "spawn" || method === "watch" || method === "run") {
    if (!(await hasArrived(client, params))) return;
    const atOnce = method === "run" ? { timeout: 0, limit: 0 } : {};
    const worker = await change(client, method, { ...params, ...atOnce }).catch((error) => {
      if (error instanceof Timeout) return error.sample;
      throw error;
    });
    await cancel(worker?.id);
  }
}

/**
 * Whether a spawn's key is taken. Repeating one that never arrived would start its command, so an
 * empty gather tries to take the key. If it can, the spawn is refused should it still arrive.
 */
async function hasArrived(client: Client, { session, owner, key }: Json): Promise<boolean> {
  try {
    const probe = { session, owner, key, title: "an aborted spawn" };
    await haltGather(client, session, (await change(client, "gather.open", probe)).id);
    return false;
  } catch (error) {
    if (error instanceof Refusal) return error instanceof Conflict;
    throw error;
  }
}

export function haltGather(client: Client, session: unknown, id: unknown) {
  return change(client, "gather.close", { session, id, halt: true, limit: 0 });
}

export function change<M extends Method>(
  client: Client,
  method: M,
  params: Json,
): Promise<Answer<M>> {
  return client.send(new Call(method, { key: newKey(), ...params }, true));
}
