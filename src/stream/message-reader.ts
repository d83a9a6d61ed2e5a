import { Block } from "../bytes/block.ts";
import { ByteReader, MalformedError } from "../bytes/byte-reader.ts";
import { ByteWriter } from "../bytes/byte-writer.ts";
import { field } from "../protocols/amqp091/field-value.ts";
import { ProtocolError } from "../protocols/amqp10/errors.ts";
import { Projector } from "../protocols/amqp10/projection.ts";
import { unpack } from "../protocols/stream/compression.ts";
import {
  compressionOf,
  entryLength,
  isSubBatch,
  messageCountOf,
  SIMPLE_HEAD_BYTES,
  SUB_BATCH_HEAD_BYTES,
  unpackedLengthOf,
} from "../protocols/stream/entries.ts";
import { Message } from "../queue/message.ts";
import { restoreBasicProperties } from "./basic-headers.ts";
import type { Cursor } from "./cursor.ts";
import { recordEndAt } from "./records.ts";

const NO_PROPERTIES = Buffer.alloc(2);

/** The messages of a sub-batch. `starts` has where each begins, and where the last ends. */
interface Unpacked {
  readonly firstOffset: number;
  readonly block: Block;
  readonly starts: readonly number[];
}

/** Reads the message at a cursor as the rest of the broker knows messages, whichever protocol published it. */
export class MessageReader {
  readonly #message = new Message();
  /** What was published to the stream itself looks as if it had come through the default exchange. */
  readonly #route: ByteWriter;
  #projector: Projector | undefined = undefined;
  #unpacked: Unpacked | undefined = undefined;
  #unpackedBytes = 0;

  constructor(streamName: string) {
    this.#route = new ByteWriter().shortText("").shortText(streamName);
  }

  /** The message is valid until the next call. */
  read(cursor: Cursor): Message {
    const { chunk, slot } = cursor.records;
    const message = this.#message;
    if (cursor.isInRun) {
      this.#readEntry(cursor, chunk.block, cursor.entryStart);
      message.enqueuedAt = chunk.deadline(slot);
    } else {
      message.readFrom(cursor.lane, chunk, slot);
      message.bodyLength = recordEndAt(chunk, slot) - message.bodyStart;
    }
    message.isRedelivered = message.mayRepeat;
    message.lane = 0;
    message.position = cursor.offset;
    message.nextOffset = cursor.offset + 1;
    return message;
  }

  /** For the budget of whoever reads. */
  takeUnpackedBytes(): number {
    const bytes = this.#unpackedBytes;
    this.#unpackedBytes = 0;
    return bytes;
  }

  /** Lets go of the last message's bytes. A sub-batch is kept until it has been passed, so that it is unpacked once. */
  release({ offset, entryOffset }: Cursor): void {
    this.#message.forget();
    this.#projector?.release();
    if (this.#unpacked?.firstOffset !== entryOffset || offset === entryOffset) this.#unpacked = undefined;
  }

  #readEntry({ offset, entryOffset }: Cursor, block: Block, start: number): void {
    const message = this.#message;
    const end = start + entryLength(block.view, start);
    message.route = this.#route.block;
    message.routeStart = 0;
    message.routeLength = this.#route.length;
    message.blindKeys = undefined;
    message.mayRepeat = false;
    message.isStored = true;
    if (!isSubBatch(block.view, start)) return this.#project(block, start + SIMPLE_HEAD_BYTES, end);

    if (this.#unpacked?.firstOffset !== entryOffset) {
      this.#unpacked = { firstOffset: entryOffset, ...unpackSubBatch(block, start, end) };
      this.#unpackedBytes += this.#unpacked.block.length;
    }
    const { block: unpacked, starts } = this.#unpacked;
    const index = offset - entryOffset;
    if (index + 1 < starts.length) this.#project(unpacked, starts[index]! + SIMPLE_HEAD_BYTES, starts[index + 1]!);
    // No offset goes missing in silence. The first unreadable one carries the sub-batch as it was stored.
    else this.#setUnreadable("sub-batch", block, start, index === 0 ? end : start);
  }

  #project(block: Block, start: number, end: number): void {
    try {
      const projector = (this.#projector ??= new Projector());
      projector.project(this.#message, block, start, end);
      // Only a message that has been through a broker has a route of its own.
      if (!projector.route) return;
      this.#message.setRoute(projector.route.exchange, projector.route.routingKey);
      restoreBasicProperties(this.#message);
    } catch (error) {
      // The stream protocol takes any bytes for a message.
      if (!(error instanceof MalformedError || error instanceof ProtocolError)) throw error;
      this.#setUnreadable("message", block, start, end);
    }
  }

  #setUnreadable(what: string, block: Block, start: number, end: number): void {
    const message = this.#message;
    message.envelopeLength = 0;
    message.setProperties(NO_PROPERTIES);
    message.editHeaders(new Map([["x-stream-unreadable", field.text(what)]]));
    message.body = block;
    message.bodyStart = start;
    message.bodyLength = end - start;
  }
}

/** Finds no message if the publisher's data is not what it claims to be. */
function unpackSubBatch({ bytes, view }: Block, start: number, end: number): Omit<Unpacked, "firstOffset"> {
  try {
    const data = bytes.subarray(start + SUB_BATCH_HEAD_BYTES, end);
    const plain = unpack(compressionOf(view, start), data, unpackedLengthOf(view, start));
    // Data that was not compressed is still a view of the chunk, which may be evicted.
    const reader = ByteReader.of(plain === data ? Buffer.from(data) : plain);
    const starts = [0];
    for (let left = messageCountOf(view, start); left > 0; left--) {
      reader.skip(reader.uint32());
      starts.push(reader.position);
    }
    return { block: reader.block, starts };
  } catch {
    return { block: Block.EMPTY, starts: [] };
  }
}
