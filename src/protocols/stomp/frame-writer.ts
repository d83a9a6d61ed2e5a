import { FrameError } from "./errors.ts";
import { canWriteHeader, escape, escapingOf } from "./escaping.ts";
import { BACKSLASH, COLON, LF, NO_BYTES, NUL, type TextHeaders, type Version } from "./frame.ts";

const utf8 = new TextEncoder();
const MIN_BUFFER_BYTES = 512;
const MAX_KEPT_BUFFER_BYTES = 1024 * 1024;
/** Room for the `content-length` line, the blank line and the frame's end. */
const TAIL_BYTES = 40;

/** Appends frames to one buffer, so that a turn of the event loop ends in one write. */
export class FrameWriter {
  /** Decides the escaping from the next frame on. */
  version: Version = "1.2";
  #bytes = NO_BYTES;
  #length = 0;
  #lastBatchBytes = 0;

  /** The bytes written since the last `take`. */
  get length(): number {
    return this.#length;
  }

  /**
   * Copies a frame into the buffer, or throws a `FrameError` and adds nothing. `content-length` is the writer's own:
   * it is there, and true, whenever `body` is given. The function is bound, so it can be an endpoint's `out`.
   */
  readonly write = (command: string, headers: TextHeaders, body?: Uint8Array): void => {
    this.#reserve(this.#length, command.length + 1);
    let at = copyAscii(command, this.#bytes, this.#length);
    this.#bytes[at++] = LF;
    for (const name in headers) {
      if (name !== "content-length") at = this.#writeHeader(at, command, name, headers[name]!);
    }
    const bytes = this.#reserve(at, TAIL_BYTES + (body === undefined ? 0 : body.length));
    if (body !== undefined) {
      at = copyAscii(String(body.length), bytes, copyAscii("content-length:", bytes, at));
      bytes[at++] = LF;
      bytes[at++] = LF;
      bytes.set(body, at);
      at += body.length;
    } else {
      bytes[at++] = LF;
    }
    bytes[at++] = NUL;
    bytes[at++] = LF; // Optional, but clients that read by lines wait for it.
    this.#length = at;
  };

  writeHeartBeat(): void {
    this.#reserve(this.#length, 1)[this.#length++] = LF;
  }

  /** Hands over all that was written. The bytes are the caller's: the writer lets go of their buffer. */
  take(): Uint8Array {
    const batch = this.#bytes.subarray(0, this.#length);
    this.#lastBatchBytes = this.#length;
    this.#bytes = NO_BYTES;
    this.#length = 0;
    return batch;
  }

  /** Gives back what `take` returned, once the transport is done with it, to save the next batch an allocation. */
  recycle(batch: Uint8Array): void {
    if (this.#length === 0 && batch.buffer.byteLength <= MAX_KEPT_BUFFER_BYTES) {
      this.#bytes = new Uint8Array(batch.buffer);
    }
  }

  #writeHeader(start: number, command: string, name: string, value: string): number {
    const bytes = this.#reserve(start, name.length + value.length + 2);
    const colon = copyPlain(name, bytes, start);
    const end = colon > start ? copyPlain(value, bytes, colon + 1) : -1;
    if (end === -1) return this.#writeEscapedHeader(start, command, name, value);
    bytes[colon] = COLON;
    bytes[end] = LF;
    return end + 1;
  }

  #writeEscapedHeader(start: number, command: string, name: string, value: string): number {
    const version = escapingOf(command, this.version);
    if (!canWriteHeader(version, name, value)) {
      const reason = name === "" ? "has no name" : "holds a NUL, line break or colon that this frame cannot escape";
      throw new FrameError("invalid-header", reason, { command, header: name });
    }
    const line = `${escape(name, version)}:${escape(value, version)}\n`;
    return start + utf8.encodeInto(line, this.#reserve(start, line.length * 3).subarray(start)).written;
  }

  #reserve(usedBytes: number, moreBytes: number): Uint8Array {
    if (usedBytes + moreBytes > this.#bytes.length) {
      const likelyBytes = Math.min(this.#lastBatchBytes + MIN_BUFFER_BYTES, MAX_KEPT_BUFFER_BYTES);
      const larger = new Uint8Array(Math.max(usedBytes * 2 + moreBytes, likelyBytes));
      larger.set(this.#bytes.subarray(0, usedBytes));
      this.#bytes = larger;
    }
    return this.#bytes;
  }
}

function copyAscii(text: string, bytes: Uint8Array, start: number): number {
  for (let index = 0; index < text.length; index++) bytes[start + index] = text.charCodeAt(index);
  return start + text.length;
}

/** Copies text that is the same in every version and in UTF-8. Returns where it ends, or -1 for any other text. */
function copyPlain(text: string, bytes: Uint8Array, start: number): number {
  const length = text.length;
  for (let index = 0; index < length; index++) {
    const code = text.charCodeAt(index);
    if (code < 32 || code > 126 || code === COLON || code === BACKSLASH) return -1;
    bytes[start + index] = code;
  }
  return start + length;
}
