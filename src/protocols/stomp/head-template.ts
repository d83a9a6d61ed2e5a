import { BACKSLASH, createHeaders, LF } from "./frame.ts";
import type { Head, ParsedHead } from "./head-parser.ts";

const MAX_HEAD_BYTES = 2048;
const MAX_VALUE_BYTES = 128;
/** After this many inexact matches the template is made afresh, in case the peer has settled on other values. */
const MAX_VARIATIONS = 256;

/**
 * An earlier head and its bytes. A peer's next head is mostly the same, or differs only in values such as an id,
 * and comparing bytes is several times cheaper than parsing them.
 */
export class HeadTemplate {
  #head: ParsedHead | undefined;
  #view = new DataView(new ArrayBuffer(0));
  #isShared = false;
  #variations = 0;

  get command(): string | undefined {
    return this.#head?.command;
  }

  remember(head: ParsedHead, view: DataView, start: number): void {
    const length = head.byteLength;
    this.#head = length >= 4 && length <= MAX_HEAD_BYTES ? head : undefined;
    if (this.#head === undefined) return;
    this.#isShared = false;
    this.#variations = 0;
    if (this.#view.byteLength < length) this.#view = new DataView(new ArrayBuffer(length + 32));
    const own = this.#view;
    for (let at = 0; at < length - 4; at += 4) own.setInt32(at, view.getInt32(start + at, true), true);
    own.setInt32(length - 4, view.getInt32(start + length - 4, true), true);
  }

  forget(): void {
    this.#head = undefined;
  }

  /** The head at `start`, if all of it lies before `end` and it fits the template. */
  match(view: DataView, start: number, end: number): Head | undefined {
    const head = this.#head;
    if (head === undefined) return undefined;
    if (!this.#equals(0, head.byteLength, view, start, end)) return this.#matchVariation(head, view, start, end);
    if (!this.#isShared) Object.freeze(head.headers);
    this.#isShared = true;
    return head;
  }

  #matchVariation({ command, lines, byteLength }: ParsedHead, view: DataView, start: number, end: number) {
    if (lines === undefined || lines.length === 0 || !this.#equals(0, lines[0]!.start, view, start, end)) return;
    const headers = createHeaders<string>();
    let at = start + lines[0]!.start;
    for (const line of lines) {
      if (this.#equals(line.start, line.end, view, at, end)) {
        headers[line.name] = line.value;
        at += line.end - line.start;
        continue;
      }
      if (!this.#equals(line.start, line.valueStart, view, at, end)) return;
      at += line.valueStart - line.start;
      const value = readPlainValue(view, at, Math.min(end, at + MAX_VALUE_BYTES));
      if (value === undefined) return;
      headers[line.name] = value;
      at += value.length + 1;
    }
    const blankLine = lines[lines.length - 1]!.end;
    if (!this.#equals(blankLine, byteLength, view, at, end) || ++this.#variations > MAX_VARIATIONS) return;
    return { command, headers, byteLength: at - start + byteLength - blankLine };
  }

  /** Whether the template's bytes from `from` to `to` stand at `start`. */
  #equals(from: number, to: number, view: DataView, start: number, end: number): boolean {
    const length = to - from;
    if (start + length > end) return false;
    const own = this.#view;
    let at = 0;
    for (; at + 4 <= length; at += 4) {
      if (view.getInt32(start + at, true) !== own.getInt32(from + at, true)) return false;
    }
    for (; at < length; at++) {
      if (view.getUint8(start + at) !== own.getUint8(from + at)) return false;
    }
    return true;
  }
}

/** Printable ASCII without escapes, up to a line feed. */
function readPlainValue(view: DataView, start: number, end: number): string | undefined {
  const codes: number[] = [];
  for (let at = start; at < end; at++) {
    const code = view.getUint8(at);
    if (code === LF) return String.fromCharCode(...codes);
    if (code < 32 || code > 126 || code === BACKSLASH) break;
    codes.push(code);
  }
  return undefined;
}
