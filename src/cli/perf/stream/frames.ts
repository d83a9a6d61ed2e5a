import type { Block } from "../../../bytes/block.ts";
import { ByteWriter, setUint64 } from "../../../bytes/byte-writer.ts";
import { Key } from "../../../protocols/stream/commands.ts";
import { beginFrame } from "../../../protocols/stream/fields.ts";
import { ID_BYTES } from "../../../protocols/stream/items.ts";
import type { Template } from "../message-batch.ts";

/** All of a publish frame but its items. */
export const PUBLISH_HEAD_BYTES = 13;

/** Makes an item of a message: room for a publishing id, and the message behind its length. */
export function itemOf({ bytes, bodyStart }: Template): Template {
  const item = new ByteWriter().uint64(0).longBytes(bytes).written();
  return { bytes: item, bodyStart: bodyStart + ID_BYTES + 4 };
}

/** Numbers a publisher's items and puts them in frames. They go to the streams in turn, each under its own id. */
export class PublishFrames {
  readonly #writer = new ByteWriter();
  readonly #itemBytes: number;
  readonly #itemsPerFrame: number;
  readonly #streamCount: number;
  #sent = 0;

  constructor(itemBytes: number, itemsPerFrame: number, streamCount: number) {
    this.#itemBytes = itemBytes;
    this.#itemsPerFrame = itemsPerFrame;
    this.#streamCount = streamCount;
  }

  /** The bytes are valid until the next call. */
  encode(items: Block): Buffer {
    const writer = this.#writer;
    const itemBytes = this.#itemBytes;
    const streamCount = this.#streamCount;
    const total = items.length / itemBytes;
    for (let index = 0; index < total; index++) setUint64(items.view, index * itemBytes, this.#sent + index);
    writer.length = 0;
    for (let first = 0; first < Math.min(streamCount, total); first++) {
      for (let index = first; index < total;) {
        const count = Math.min(this.#itemsPerFrame, Math.ceil((total - index) / streamCount));
        const frame = beginFrame(writer, Key.publish);
        writer.uint8((this.#sent + first) % streamCount).uint32(count);
        if (streamCount === 1) writer.copy(items, index * itemBytes, count * itemBytes);
        else
          for (let each = 0; each < count; each++)
            writer.copy(items, (index + each * streamCount) * itemBytes, itemBytes);
        writer.endLength(frame);
        index += count * streamCount;
      }
    }
    this.#sent += total;
    return writer.written();
  }
}
