// What is shown is all in the address, after the `#`, so every worker and filter has a link.

/**
 * @typedef {"view" | "worker" | "text" | "session" | "span" | "sort" | "zoom" | "failed" | "within"
 *   | "until" | "meta" | "before"} Name
 */
/** @typedef {Partial<Record<Name, string | number | null>>} Changes */

let current = new URLSearchParams(location.hash.slice(1));

/** @param {Name} name */
export const get = (name) => current.get(name) ?? "";

/** 0 if it is missing, or is not a whole number. @param {Name} name */
export const getNumber = (name) => (/^\d{1,15}$/.test(get(name)) ? Number(get(name)) : 0);

export const isHistory = () => get("view") === "history";

/** The present address with some changes. @param {Changes} changes */
export function link(changes) {
  const next = new URLSearchParams(current);
  for (const [name, value] of Object.entries(changes)) {
    if (value) next.set(name, String(value));
    else next.delete(name);
  }
  return `#${next}`;
}

/** Change the address without adding a step for the Back button. @param {Changes} changes */
export function replace(changes) {
  location.replace(link(changes));
  current = new URLSearchParams(location.hash.slice(1));
}

/** @param {(changed: Set<string>) => void} listener is given the names whose values changed */
export function onChange(listener) {
  let last = current;
  addEventListener("hashchange", () => {
    current = new URLSearchParams(location.hash.slice(1));
    const names = [...last.keys(), ...current.keys()];
    const changed = new Set(names.filter((name) => last.get(name) !== current.get(name)));
    last = current;
    listener(changed);
  });
}
