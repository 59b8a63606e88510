// Output as text with colours. Other escapes are dropped, and a redrawn line shows its last state.
// biome-ignore-all lint/suspicious/noControlCharactersInRegex: they are what it looks for

/** @typedef {{ color?: string, background?: string, flags: number[] }} Style */

/** @type {Style} */
export const PLAIN = { flags: [] };

const CONTROL =
  /\x1b\[([0-?]*)[ -/]*([@-~])|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|\x1b[ -/]*[0-~]?|\r+(?!\r*(?:\n|$))|[\0-\x08\x0b-\x1f\x7f]/g;

/** @type {Record<number, string>} */
const FLAGS = { 1: "bold", 2: "faint", 3: "italic", 4: "underline", 7: "inverse", 9: "strike" };

/**
 * @param {string} text
 * @param {Style} style in force at its start
 * @returns {{ nodes: (Node | string)[], style: Style }} with the style in force at its end
 */
export function colour(text, style) {
  /** @type {{ text: string, style: Style }[]} */
  const runs = [];
  let at = 0;
  /** @param {number} end */
  const take = (end) => {
    const last = runs.at(-1);
    if (last?.style === style) last.text += text.slice(at, end);
    else if (end > at) runs.push({ text: text.slice(at, end), style });
  };
  for (const match of text.matchAll(CONTROL)) {
    const [whole, parameters = "", final] = match;
    take(match.index);
    at = match.index + whole.length;
    const isRedraw = whole[0] === "\r" || (final === "G" && Number(parameters) <= 1);
    if (final === "m") style = restyle(style, parameters);
    else if (isRedraw && !endsLine(text, at)) dropLastLine(runs);
    else if (whole === "\b") dropLastCharacter(runs);
  }
  take(text.length);
  return { nodes: runs.map(node), style };
}

const LINE_END = /(?:\r|\x1b\[[\d;]*m)*(?:\n|$)/y;

/** Whether nothing more is drawn on this line. @param {string} text @param {number} at */
function endsLine(text, at) {
  LINE_END.lastIndex = at;
  return LINE_END.test(text);
}

/** @param {{ text: string }[]} runs */
function dropLastLine(runs) {
  for (let last = runs.at(-1); last; last = runs.at(-1)) {
    last.text = last.text.slice(0, last.text.lastIndexOf("\n") + 1);
    if (last.text) return;
    runs.pop();
  }
}

/** @param {{ text: string }[]} runs */
function dropLastCharacter(runs) {
  const last = runs.at(-1);
  if (last && !last.text.endsWith("\n")) last.text = last.text.slice(0, -1);
}

/** @param {{ text: string, style: Style }} run */
function node({ text, style: { color, background, flags } }) {
  if (!(color || background || flags.length)) return text;
  const span = document.createElement("span");
  span.textContent = text;
  span.className = flags.map((flag) => FLAGS[flag]).join(" ");
  const isInverse = flags.includes(7);
  span.style.color = (isInverse ? background : color) ?? "";
  span.style.backgroundColor = (isInverse ? color : background) ?? "";
  return span;
}

/** @param {Style} old @param {string} parameters of a Select Graphic Rendition sequence */
function restyle(old, parameters) {
  let style = { ...old };
  // With colons, a colour may have an empty field for its colour space.
  const codes = parameters.replace("::", ":").split(/[;:]/).map(Number);
  for (let code = codes.shift(); code !== undefined; code = codes.shift()) {
    const [tens, ones] = [Math.floor(code / 10), code % 10];
    const field = tens === 3 || tens === 9 ? "color" : "background";
    if (code === 0) style = { ...PLAIN };
    else if (code in FLAGS) style.flags = [...new Set([...style.flags, code])];
    else if (tens === 2) style.flags = style.flags.filter((flag) => Math.max(flag, 2) !== ones);
    else if (![3, 4, 9, 10].includes(tens)) continue;
    else if (ones === 9) style[field] = "";
    else if (ones < 8) style[field] = indexed(tens > 4 ? ones + 8 : ones);
    else if (codes.shift() === 5) style[field] = indexed(codes.shift() ?? 0);
    else style[field] = `rgb(${codes.splice(0, 3).join(" ")})`;
  }
  return style;
}

/** One of xterm's 256: 16 named colours, a cube of 6 × 6 × 6, and 24 greys. @param {number} index */
function indexed(index) {
  if (index < 16) return `var(--ansi-${index})`;
  if (index > 231) return `rgb(${`${8 + 10 * (index - 232)} `.repeat(3)})`;
  const levels = [36, 6, 1].map((unit) => Math.floor((index - 16) / unit) % 6);
  return `rgb(${levels.map((level) => (level ? 55 + 40 * level : 0)).join(" ")})`;
}
