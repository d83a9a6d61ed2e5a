// RabbitMQ keeps stored offsets and publishers' sequences in a stream's own log: in chunks of their own, which take an
// offset each, and in the trailers of chunks of messages. A subscription with `chunk_selector` `all` is sent both.
import type { Block } from "../../bytes/block.ts";
import { ChunkField } from "./chunk-header.ts";
import { SIMPLE_HEAD_BYTES } from "./entries.ts";
import { FieldReader } from "./fields.ts";

export const ChunkType = { messages: 0, changes: 1, snapshot: 2 } as const;
const Kind = { sequence: 0, offset: 1 } as const;
/** RabbitMQ also keeps a sequence for each AMQP channel that publishes, under the id of its Erlang process. */
const CHANNEL_NAME = /^<\d+\.\d+\.\d+>_/;

export interface Tracked {
  readonly offsets: Map<string, string>;
  readonly sequences: Map<string, string>;
}

/** Adds what the chunk tells to `tracked`. The block is one chunk, with its trailer. Throws `MalformedError`. */
export function readTracking(chunk: Block, tracked: Tracked): void {
  const type = chunk.view.getUint8(ChunkField.type);
  const skipped = type === ChunkType.messages ? chunk.view.getUint32(ChunkField.length) : SIMPLE_HEAD_BYTES;
  for (const reader = new FieldReader(chunk, ChunkField.entries + skipped); reader.remaining > 0;) {
    const kind = reader.uint8();
    const name = reader.bytes(reader.uint8()).toString();
    // A snapshot also says in which chunk the publisher last wrote.
    if (type === ChunkType.snapshot && kind === Kind.sequence) reader.skip(8);
    const value = String(reader.bigUint64());
    if (kind === Kind.sequence && !CHANNEL_NAME.test(name)) tracked.sequences.set(name, value);
    else if (kind === Kind.offset) tracked.offsets.set(name, value);
  }
}
