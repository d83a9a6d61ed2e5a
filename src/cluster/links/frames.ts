import type { BlockPool } from "../../bytes/block-pool.ts";
import type { Block } from "../../bytes/block.ts";
import { MalformedError } from "../../bytes/byte-reader.ts";
import { ByteWriter } from "../../bytes/byte-writer.ts";

/** A frame is the length of its header, the length of its payload, the header in UTF-8, and the payload. */
const LENGTHS_BYTES = 8;
/** The largest message, with room for its properties and the rest of its batch. */
export const MAX_FRAME_BYTES = 544 * 2 ** 20;

const NO_PAYLOAD = Buffer.alloc(0);

export function frameBytesOf(header: string, payload: Uint8Array = NO_PAYLOAD): number {
  return LENGTHS_BYTES + Buffer.byteLength(header) + payload.length;
}

export function writeFrame(writer: ByteWriter, header: string, payload: Uint8Array = NO_PAYLOAD): void {
  const headerBytes = Buffer.byteLength(header);
  const frameBytes = LENGTHS_BYTES + headerBytes + payload.length;
  if (frameBytes > MAX_FRAME_BYTES) throw new RangeError(tooLarge(frameBytes, MAX_FRAME_BYTES));
  const start = writer.reserve(frameBytes);
  const { view, bytes } = writer.block;
  view.setUint32(start, headerBytes);
  view.setUint32(start + 4, payload.length);
  bytes.write(header, start + LENGTHS_BYTES, headerBytes);
  if (payload.length > 0) bytes.set(payload, start + LENGTHS_BYTES + headerBytes);
}

/** Cuts a byte stream into frames, in place. Only a frame that straddles two reads is copied. */
export class FrameReader {
  maxFrameBytes: number;
  readonly #partial: ByteWriter;
  readonly #receive: (header: string, payload: Buffer) => void;

  /** A payload is valid only during the call of `receive`. */
  constructor(pool: BlockPool, maxFrameBytes: number, receive: (header: string, payload: Buffer) => void) {
    this.maxFrameBytes = maxFrameBytes;
    this.#partial = new ByteWriter(pool);
    this.#receive = receive;
  }

  /** Throws `MalformedError` as soon as a frame is known to be too large. */
  read(block: Block, start: number, end: number): void {
    let position = start;
    while (position < end) {
      const isInPlace = this.#partial.length === 0 && end - position >= LENGTHS_BYTES;
      const frameEnd = isInPlace ? position + this.#measure(block, position) : Infinity;
      if (frameEnd > end) position = this.#gather(block, position, end);
      else {
        this.#emit(block, position, frameEnd);
        position = frameEnd;
      }
    }
  }

  /** Adds to the straddling frame, first its lengths and then the rest, and returns how far it read. */
  #gather(block: Block, start: number, end: number): number {
    const partial = this.#partial;
    const wantedBytes = partial.length < LENGTHS_BYTES ? LENGTHS_BYTES : this.#measure(partial.block, 0);
    const count = Math.min(wantedBytes - partial.length, end - start);
    if (partial.block.length < wantedBytes) partial.grow(wantedBytes);
    partial.copy(block, start, count);
    if (partial.length >= LENGTHS_BYTES && partial.length === this.#measure(partial.block, 0)) {
      this.#emit(partial.block, 0, partial.length);
      partial.release();
    }
    return start + count;
  }

  #measure({ view }: Block, start: number): number {
    const frameBytes = LENGTHS_BYTES + view.getUint32(start) + view.getUint32(start + 4);
    if (frameBytes > this.maxFrameBytes) throw new MalformedError(tooLarge(frameBytes, this.maxFrameBytes));
    return frameBytes;
  }

  #emit({ view, bytes }: Block, start: number, end: number): void {
    const headerEnd = start + LENGTHS_BYTES + view.getUint32(start);
    const header = bytes.toString("utf8", start + LENGTHS_BYTES, headerEnd);
    this.#receive(header, headerEnd === end ? NO_PAYLOAD : bytes.subarray(headerEnd, end));
  }
}

function tooLarge(frameBytes: number, limit: number): string {
  return `a frame of ${frameBytes} bytes is larger than the limit of ${limit}`;
}
