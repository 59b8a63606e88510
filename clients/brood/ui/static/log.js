// A window on one stream. It holds a few pages, whatever the size of the stream, and fetches the
// ones beside them as the user scrolls.

/** @import { Style } from "./ansi.js" */
/** @import { Stream } from "./api.js" */

import { colour, PLAIN } from "./ansi.js";
import { call } from "./api.js";
import { h } from "./dom.js";
import { size } from "./words.js";

/**
 * Whole lines, from byte `start` to `end`. One that `isOpen` is the last line, which may yet grow.
 * @typedef {{ start: number, end: number, element: HTMLElement, style: Style, isOpen: boolean }} Page
 */
/** @typedef {{ start: number, bytes: Uint8Array<ArrayBuffer> }} Piece */

const PAGE = 32 << 10;
const MOST_BYTES = 8 * PAGE;
const MOST_PAGES = 1000;
const NEAR = 400; // pixels from an edge, at which more is fetched
const NEWLINE = 10;

export class Log {
  size = 0;
  isFollowing = true;
  #box;
  #place;
  /** @type {Page[]} */
  #pages = [];
  /** Where to go at the next update. @type {{ offset: number, mark: boolean } | "end" | null} */
  #target = "end";
  /** The bytes before the first page are no longer stored. */
  #isAtGap = false;

  /** @param {HTMLElement} box @param {number} id @param {Stream} stream */
  constructor(box, id, stream) {
    this.#box = box;
    this.#place = { id, stream };
    box.replaceChildren();
  }

  follow() {
    this.isFollowing = true;
    this.stickToEnd();
  }

  /** @param {number} offset where a line begins @param {boolean} mark whether to highlight it */
  goTo(offset, mark) {
    this.isFollowing = false;
    this.#target = { offset, mark };
  }

  stickToEnd() {
    if (this.isFollowing) this.#box.scrollTop = this.#box.scrollHeight;
  }

  /** Scrolling away from the end stops following. @returns {boolean} whether to update now */
  onScroll() {
    if (this.#target || !this.#box.clientHeight) return false;
    if (this.#below > 4) this.isFollowing = false;
    else if (this.#end >= this.size && this.#box.scrollTop > 0) this.isFollowing = true;
    return this.#wantsEarlier || (!this.isFollowing && this.#below < NEAR && this.#end < this.size);
  }

  /** @param {AbortSignal} signal */
  async update(signal) {
    const isFarBehind = () => this.isFollowing && this.size - this.#end > MOST_BYTES / 2;
    while (!(this.#target || isFarBehind()) && (this.isFollowing || this.#below < NEAR)) {
      const [last, end] = [this.#pages.at(-1), this.#end];
      const piece = await this.#read(last?.isOpen ? last.start : end, PAGE, signal);
      if (piece.start + piece.bytes.length <= end) break;
      this.#append(piece);
      if (this.#end >= this.size || this.#end <= end) break;
    }
    if (this.#target || isFarBehind()) await this.#jump(this.#target ?? "end", signal);
    if (this.#wantsEarlier) await this.#prepend(signal);
  }

  get #end() {
    return this.#pages.at(-1)?.end ?? 0;
  }

  get #below() {
    return this.#box.scrollHeight - this.#box.clientHeight - this.#box.scrollTop;
  }

  get #wantsEarlier() {
    return (
      this.#box.scrollTop < NEAR &&
      !this.#isAtGap &&
      Boolean(this.#pages[0]?.start) &&
      !this.#isFull
    );
  }

  /** Earlier pages would push out the last, which is in view. */
  get #isFull() {
    return this.#below < NEAR && this.#end - (this.#pages[0]?.start ?? 0) > MOST_BYTES - PAGE;
  }

  /** @param {number} offset @param {number} limit @param {AbortSignal} signal */
  async #read(offset, limit, signal) {
    const chunk = await call("read", { ...this.#place, offset, limit, encoding: "base64" }, signal);
    const bytes = Uint8Array.from(atob(chunk.data), (character) => character.charCodeAt(0));
    this.size = chunk.size;
    return { start: chunk.next - bytes.length, bytes };
  }

  /** @param {{ offset: number, mark: boolean } | "end"} target @param {AbortSignal} signal */
  async #jump(target, signal) {
    let piece = await this.#read(target === "end" ? -PAGE : target.offset, PAGE, signal);
    this.#box.replaceChildren();
    this.#pages = [];
    this.#isAtGap = false;
    this.#target = null;
    const firstLine = piece.bytes.indexOf(NEWLINE) + 1;
    if (target === "end") piece = fromWholeLine(piece);
    else if (target.mark && firstLine) {
      this.#add(part(piece, 0, firstLine), false).classList.add("found");
      piece = part(piece, firstLine);
    }
    this.#append(piece);
    if (target === "end") return;
    this.#box.scrollTop = 0;
    if (this.#wantsEarlier) await this.#prepend(signal);
    this.#box.scrollTop -= this.#box.clientHeight / 3;
  }

  /** @param {Piece} piece */
  #append(piece) {
    const { start, bytes } = piece;
    if (this.#pages.at(-1)?.isOpen) this.#pages.pop()?.element.remove();
    const missing = this.#pages.length ? start - this.#end : 0;
    const isLast = start + bytes.length >= this.size;
    const cut = bytes.lastIndexOf(NEWLINE) + 1 || (isLast ? 0 : lastCharacter(bytes));
    const added = [
      cut > 0 && this.#add(part(piece, 0, cut), false),
      isLast && cut < bytes.length && this.#add(part(piece, cut), true),
    ];
    if (missing > 0) added.find((element) => element !== false)?.prepend(gap(size(missing)));
    this.#keepingPlace(() => this.#trim(() => this.#pages.shift()));
    this.stickToEnd();
  }

  /** @param {Piece} piece @param {boolean} isOpen */
  #add(piece, isOpen) {
    const page = render(piece, this.#pages.at(-1)?.style ?? PLAIN, isOpen);
    this.#pages.push(page);
    this.#box.append(page.element);
    return page.element;
  }

  /** @param {AbortSignal} signal */
  async #prepend(signal) {
    const first = this.#pages[0];
    if (!first) return;
    const piece = await this.#read(
      Math.max(first.start - PAGE, 0),
      Math.min(first.start, PAGE),
      signal,
    );
    const length = first.start - piece.start;
    this.#keepingPlace(() => {
      if (length <= 0 || piece.bytes.length < length) {
        this.#isAtGap = true;
        first.element.prepend(gap("Earlier bytes"));
        return;
      }
      const page = render(fromWholeLine(part(piece, 0, length)), PLAIN, false);
      this.#pages.unshift(page);
      this.#box.prepend(page.element);
    });
    if (!this.isFollowing) this.#trim(() => this.#pages.pop());
  }

  /** @param {() => Page | undefined} remove */
  #trim(remove) {
    const held = () => this.#pages.reduce((all, page) => all + page.end - page.start, 0);
    const first = this.#pages[0];
    while (this.#pages.length > MOST_PAGES || held() > MOST_BYTES) remove()?.element.remove();
    this.#isAtGap &&= first === this.#pages[0];
  }

  /** Make a change above what is in view, without moving that. @param {() => void} change */
  #keepingPlace(change) {
    const fromEnd = this.#box.scrollHeight - this.#box.scrollTop;
    change();
    this.#box.scrollTop = this.#box.scrollHeight - fromEnd;
  }
}

/** @param {Piece} piece @param {Style} before @param {boolean} isOpen @returns {Page} */
function render({ start, bytes }, before, isOpen) {
  const text = new TextDecoder().decode(bytes, { stream: isOpen });
  const { nodes, style } = colour(text, before);
  return { start, end: start + bytes.length, element: h("div", {}, ...nodes), style, isOpen };
}

/** @param {string} amount */
const gap = (amount) => h(".gap", {}, `${amount}: no longer stored`);

/** @param {Piece} piece @param {number} from @param {number} [to] @returns {Piece} */
const part = ({ start, bytes }, from, to) => ({
  start: start + from,
  bytes: bytes.subarray(from, to),
});

/** Without the end of a line that began earlier, unless that is all there is. @param {Piece} piece */
function fromWholeLine(piece) {
  const line = piece.bytes.subarray(0, -1).indexOf(NEWLINE) + 1;
  return piece.start
    ? part(piece, line || Math.max(piece.bytes.findIndex(beginsCharacter), 0))
    : piece;
}

/** Where a line that is longer than a page can be cut. @param {Uint8Array} bytes */
function lastCharacter(bytes) {
  const at = bytes.findLastIndex(beginsCharacter);
  return bytes.length === PAGE && at > 0 ? at : bytes.length;
}

/** @param {number} byte of UTF-8 */
const beginsCharacter = (byte) => (byte & 0xc0) !== 0x80;
