/** Waiting under an `AbortSignal`. An aborted wait rejects with the signal's reason. */

export interface Abortable {
  signal?: AbortSignal | undefined;
}

// Node warns of a leak at 11 listeners on a signal, so all calls that share one share a listener.
const listeners = new WeakMap<AbortSignal, Set<() => void>>();

/** Call `listener` when `signal` aborts. Gives the function that withdraws it. */
export function onAbort(signal: AbortSignal | undefined, listener: () => void): () => void {
  if (!signal) return () => {};
  const known = listeners.get(signal);
  const all = known ?? new Set();
  if (!known) {
    listeners.set(signal, all);
    signal.addEventListener("abort", () => {
      for (const each of all) each();
    });
  }
  all.add(listener);
  return () => all.delete(listener);
}

/** Stop waiting for `work` when `signal` aborts. The work itself goes on. */
export function abortable<T>(work: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  if (!signal) return work;
  return new Promise((resolve, reject) => {
    const withdraw = onAbort(signal, () => reject(signal.reason));
    work.then(resolve, reject).finally(withdraw);
    signal.throwIfAborted();
  });
}

/** Call `action` after `seconds`, or after 24 days, which is the most that Node's timers allow. */
export function startTimer(seconds: number, action: () => void): NodeJS.Timeout {
  return setTimeout(action, Math.min(seconds * 1000, 2 ** 31 - 1));
}
