import type { BlockSource } from "../../bytes/block-pool.ts";
import type { Block } from "../../bytes/block.ts";
import { type Framing, PartialFrame } from "../../bytes/partial-frame.ts";
import { AmqpError } from "./errors.ts";
import { FRAME_END, FRAME_HEAD_BYTES, FRAME_OVERHEAD_BYTES, FrameType } from "./frames.ts";
import { methodCode } from "./methods.ts";

const PUBLISH = methodCode("basic.publish");
const SHORTEST_PUBLISH_BYTES = FRAME_OVERHEAD_BYTES + 8;

export interface FrameHandler {
  /**
   * Takes one frame, whose payload is `block` from `start` to `end`. The bytes stay valid until `release` is next
   * called. Returning false stops the reader after this frame.
   */
  frame(type: number, channel: number, block: Block, start: number, end: number): boolean;
  /**
   * A fast path, called where a `basic.publish` frame begins. It consumes any number of whole messages, and returns
   * where it stopped. The next frame then goes to `frame`, even if it is another publish.
   */
  takePublishes?(channel: number, block: Block, start: number, end: number): number;
  /** The bytes of all frames so far are about to be reused: copy what is still needed. */
  release(): void;
}

/** Where the frame at `start` ends, if it is whole, well formed, and of this type and channel. Otherwise -1. */
export function endOfFrame(view: DataView, start: number, end: number, type: number, channel: number): number {
  if (start < 0 || end - start < FRAME_OVERHEAD_BYTES || view.getInt32(start) >> 8 !== ((type << 16) | channel))
    return -1;
  const size = view.getInt32(start + 3);
  const fits = size >= 0 && size <= end - start - FRAME_OVERHEAD_BYTES;
  return fits && view.getUint8(start + FRAME_HEAD_BYTES + size) === FRAME_END
    ? start + FRAME_OVERHEAD_BYTES + size
    : -1;
}

/** Cuts a byte stream into frames, in place. Between reads it holds at most one incomplete frame, which it copies. */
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

  /** Returns how far it read: `end`, unless the handler stopped it. Throws `AmqpError` if the framing is broken. */
  read(block: Block, start: number, end: number): number {
    const view = block.view;
    const partial = this.#partial.writer;
    let position = start;
    let wantsMore = true;
    let mayTake = true;

    if (partial.length > 0) {
      position = this.#partial.fill(block, position, end);
      if (!this.#partial.isWhole) return end;
      wantsMore = this.#emit(partial.block, 0, partial.length);
    }

    while (wantsMore && end - position >= FRAME_HEAD_BYTES) {
      const frameBytes = this.measure(view, position);
      if (frameBytes > end - position) break;
      if (frameBytes > SHORTEST_PUBLISH_BYTES && view.getUint32(position + FRAME_HEAD_BYTES) === PUBLISH && mayTake) {
        const next = this.#handler.takePublishes?.(view.getUint16(position + 1), block, position, end) ?? position;
        mayTake = false;
        position = next;
        continue;
      }
      mayTake = true;
      wantsMore = this.#emit(block, position, frameBytes);
      position += frameBytes;
    }

    this.#handler.release();
    partial.release();
    if (!wantsMore) return position;
    if (position < end) partial.copy(block, position, end - position);
    return end;
  }

  measure(view: DataView, start: number): number {
    const type = view.getUint8(start);
    if ((type < FrameType.method || type > FrameType.body) && type !== FrameType.heartbeat) {
      throw new AmqpError("FRAME_ERROR", `unknown frame type ${type}`);
    }
    // Some clients leave a frame's eight bytes of overhead out of the limit. Like RabbitMQ, check only the payload.
    const size = view.getUint32(start + 3);
    if (size > this.maxFrameBytes) {
      throw new AmqpError("FRAME_ERROR", `frame of ${size} bytes is larger than the limit of ${this.maxFrameBytes}`);
    }
    return size + FRAME_OVERHEAD_BYTES;
  }

  #emit(block: Block, start: number, frameBytes: number): boolean {
    const view = block.view;
    const end = start + frameBytes - 1;
    if (view.getUint8(end) !== FRAME_END) {
      throw new AmqpError("FRAME_ERROR", `frame ends with byte ${view.getUint8(end)} instead of ${FRAME_END}`);
    }
    return this.#handler.frame(view.getUint8(start), view.getUint16(start + 1), block, start + FRAME_HEAD_BYTES, end);
  }
}
