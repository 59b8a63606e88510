// Building and updating elements. A string is only ever a text node, so nothing becomes markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined>} Attributes */

/**
 * @param {string} selector a tag and its classes, such as `a.chip.red`
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  if (classes.length) element.className = classes.join(" ").trim();
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value != null) setAttribute(element, name, String(value));
  }
  element.append(...nodes(children));
  return element;
}

/**
 * Make `parent` hold `children`, changing only what differs, so that the focus, the selected text
 * and a click in progress all survive a refresh.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function patch(parent, ...children) {
  const [old, wanted] = [[...parent.childNodes], nodes(children)];
  wanted.forEach((node, index) => {
    const present = old[index];
    if (!present) parent.append(node);
    else if (present.nodeName !== node.nodeName) present.replaceWith(node);
    else if (present.isEqualNode(node)) return;
    else if (present instanceof HTMLElement && node instanceof HTMLElement) update(present, node);
    else present.nodeValue = node.nodeValue;
  });
  for (const node of old.slice(wanted.length)) node.remove();
}

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 */
export function typed(id, type) {
  const element = document.getElementById(id);
  if (!(element instanceof type)) throw new Error(`the page has no ${type.name} #${id}`);
  return element;
}

/** @param {string} id */
export const byId = (id) => typed(id, HTMLElement);

/**
 * A button for the action of this name in `main.js`.
 * @param {string} classes
 * @param {string} action
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function button(classes, action, attributes, ...children) {
  return h(
    `button${classes}`,
    { type: "button", "data-action": action, ...attributes },
    ...children,
  );
}

/** @param {Child[]} children */
function nodes(children) {
  return children.flatMap((child) => {
    if (!child) return [];
    return typeof child === "string" ? document.createTextNode(child) : child;
  });
}

/** @param {HTMLElement} present @param {HTMLElement} wanted */
function update(present, wanted) {
  for (const name of present.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) present.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (present.getAttribute(name) !== value) setAttribute(present, name, value);
  }
  patch(present, ...wanted.childNodes);
}

/** @param {HTMLElement} element @param {string} name @param {string} value */
function setAttribute(element, name, value) {
  // The content security policy refuses a `style` attribute, but not this.
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
}
