import type { BlockSource } from "../../bytes/block-pool.ts";
import type { Block } from "../../bytes/block.ts";
import type { ByteWriter } from "../../bytes/byte-writer.ts";
import { type Framing, PartialFrame } from "../../bytes/partial-frame.ts";
import { ProtocolError } from "./errors.ts";
import { type Value, writeValue } from "./values.ts";

export const AMQP_HEADER = Buffer.from("AMQP\x00\x01\x00\x00", "latin1");
export const SASL_HEADER = Buffer.from("AMQP\x03\x01\x00\x00", "latin1");
export const FrameType = { amqp: 0, sasl: 1 } as const;
const FRAME_HEAD_BYTES = 8;
export const MIN_FRAME_BYTES = 512;
/** The data offset of a frame with no extended header, in words of four bytes. */
const PLAIN_OFFSET = 2;
/** "AMQP". No frame may be so large, so these bytes begin a protocol header. */
const HEADER_MAGIC = 0x41_4d_51_50;

export interface FrameHandler {
  header(bytes: Buffer): void;
  /** The frame's body is valid during the call only. Returning false stops the reader after this frame. */
  frame(type: number, channel: number, block: Block, start: number, end: number): boolean;
}

/** Cuts a byte stream into protocol headers and frames, in place. It copies only a frame that is incomplete. */
export class FrameReader implements Framing {
  readonly headBytes = FRAME_HEAD_BYTES;
  maxFrameBytes: number;
  readonly #handler: FrameHandler;
  readonly #partial: PartialFrame;

  constructor(handler: FrameHandler, maxFrameBytes: number, pool?: BlockSource) {
    this.#handler = handler;
    this.maxFrameBytes = maxFrameBytes;
    this.#partial = new PartialFrame(this, pool);
  }

  /** Returns how far it read: `end`, unless the handler stopped it. Throws `ProtocolError` if the framing is broken. */
  read(block: Block, start: number, end: number): number {
    const partial = this.#partial.writer;
    let position = start;
    if (partial.length > 0) {
      position = this.#partial.fill(block, position, end);
      if (!this.#partial.isWhole) return end;
      const wantsMore = this.#emit(partial.block, 0, partial.length);
      partial.release();
      if (!wantsMore) return position;
    }
    while (end - position >= FRAME_HEAD_BYTES) {
      const size = this.measure(block.view, position);
      if (size > end - position) break;
      position += size;
      if (!this.#emit(block, position - size, size)) return position;
    }
    if (position < end) partial.copy(block, position, end - position);
    return end;
  }

  measure(view: DataView, start: number): number {
    const size = view.getUint32(start);
    if (size === HEADER_MAGIC) return AMQP_HEADER.length;
    if (size > this.maxFrameBytes)
      throw framingError(`frame of ${size} bytes is larger than the limit of ${this.maxFrameBytes}`);
    const offset = view.getUint8(start + 4);
    if (offset < PLAIN_OFFSET || offset * 4 > size)
      throw framingError(`frame of ${size} bytes has a data offset of ${offset}`);
    return size;
  }

  #emit(block: Block, start: number, size: number): boolean {
    const { view } = block;
    if (view.getUint32(start) === HEADER_MAGIC) {
      this.#handler.header(block.bytes.subarray(start, start + size));
      return true;
    }
    const body = start + view.getUint8(start + 4) * 4;
    return this.#handler.frame(view.getUint8(start + 5), view.getUint16(start + 6), block, body, start + size);
  }
}

export function framingError(problem: string): ProtocolError {
  return new ProtocolError("connection:framing-error", problem);
}

export function setFrameHead(view: DataView, start: number, size: number, channel: number, type = 0): void {
  view.setUint32(start, size);
  view.setUint32(start + 4, (PLAIN_OFFSET << 24) | (type << 16) | channel);
}

/** A frame without a body is a heartbeat. */
export function writeFrame(writer: ByteWriter, channel: number, body?: Value, type: number = FrameType.amqp): void {
  const start = writer.reserve(FRAME_HEAD_BYTES);
  if (body !== undefined) writeValue(writer, body);
  setFrameHead(writer.block.view, start, writer.length - start, channel, type);
}
