import type { BlockPool } from "../bytes/block-pool.ts";
import { ByteWriter } from "../bytes/byte-writer.ts";
import { fieldName } from "../protocols/amqp091/field-table.ts";
import { asText } from "../protocols/amqp091/field-value.ts";
import { compileFilter } from "../protocols/amqp10/filters.ts";
import { MessageWriter } from "../protocols/amqp10/message-writer.ts";
import { ChunkField, finishChunk, MAX_CHUNK_ENTRIES } from "../protocols/stream/chunk-header.ts";
import { Message } from "../queue/message.ts";
import { type Budget, Cost } from "../runtime/budget.ts";
import type { Cursor } from "./cursor.ts";
import { MessageReader } from "./message-reader.ts";
import { addOffsetHeader } from "./offset-header.ts";
import type { Reader, Reading } from "./reading.ts";
import { entryCountAt, filterValueAt, hasUnknownFilterAt, MAX_RUN_ENTRIES, recordEndAt } from "./records.ts";

const FILTER_VALUE = fieldName("x-stream-filter-value");
/** Records are joined into one chunk up to this length, so that a stream replays as fast however it was written. */
const CHUNK_BYTES = 128 * 1024;

/** Delivers a stream's messages to one subscriber, from its cursor on. */
export abstract class Feed {
  readonly subscriber: Reader;
  readonly cursor: Cursor;
  protected readonly reader: MessageReader;
  protected readonly writer: ByteWriter;
  readonly #filterValues: ReadonlySet<string | undefined> | undefined;

  constructor(subscriber: Reader, cursor: Cursor, reading: Reading, streamName: string, pool: BlockPool) {
    const { filterValues, matchesUnfiltered } = reading;
    this.subscriber = subscriber;
    this.cursor = cursor;
    this.reader = new MessageReader(streamName);
    this.writer = new ByteWriter(pool);
    this.#filterValues = filterValues && new Set(matchesUnfiltered ? [...filterValues, undefined] : filterValues);
  }

  /** Delivers messages below the offset `end`, and says why it has stopped. A promise is that of a read from disk. */
  run(end: number, budget: Budget): "caught-up" | "no-room" | "budget" | Promise<void> {
    const { cursor } = this;
    let hasRoom = this.subscriber.canTake(0);
    while (hasRoom && !budget.isSpent && cursor.seek(end)) {
      if (this.passesFilter(budget)) hasRoom = this.deliver(end, budget);
      else cursor.passRecord();
    }
    cursor.pause();
    this.reader.release(cursor);
    this.writer.release();
    return !hasRoom ? "no-room" : budget.isSpent ? "budget" : (cursor.loading ?? "caught-up");
  }

  /** Delivers what is at the cursor, and passes it. Returns false if the subscriber has no more room. */
  protected abstract deliver(end: number, budget: Budget): boolean;

  /** Whether the subscriber wants the filter value of the record at the cursor. */
  protected passesFilter(budget: Budget): boolean {
    const { cursor } = this;
    if (this.#filterValues === undefined) return true;
    budget.spend(Cost.filterCheck);
    if (cursor.isInRun && hasUnknownFilterAt(cursor.records.chunk, cursor.records.slot)) return true;
    return this.#filterValues.has(
      cursor.isInRun
        ? filterValueAt(cursor.records.chunk, cursor.records.slot)
        : asText(this.reader.read(cursor).readHeader(FILTER_VALUE)),
    );
  }

  /** A copied run does not tell its filter values, but a message that was published over AMQP has its own in a header. */
  protected hasUnwantedHeader(message: Message): boolean {
    const { isInRun, records } = this.cursor;
    if (this.#filterValues === undefined || !isInRun || !hasUnknownFilterAt(records.chunk, records.slot)) return false;
    const value = asText(message.readHeader(FILTER_VALUE));
    return value !== undefined && !this.#filterValues.has(value);
  }
}

/** Delivers one message at a time. */
export class MessageFeed extends Feed {
  readonly #matches: ((message: Message) => boolean) | undefined;
  readonly #addsHeader: boolean;

  constructor(subscriber: Reader, cursor: Cursor, reading: Reading, streamName: string, pool: BlockPool) {
    super(subscriber, cursor, reading, streamName, pool);
    const { propertyFilter } = reading;
    this.#addsHeader = reading.withoutOffsetHeader !== true;
    this.#matches = propertyFilter === undefined ? undefined : compileFilter(Buffer.from(propertyFilter, "base64"));
  }

  protected deliver(_end: number, budget: Budget): boolean {
    const { cursor, subscriber } = this;
    const message = this.reader.read(cursor);
    const bytes = message.bodyLength + this.reader.takeUnpackedBytes() * 16;
    budget.spend(Cost.delivery + (this.#matches ? Cost.browse : 0) + Math.floor(bytes * Cost.copiedByte));
    if (!this.hasUnwantedHeader(message) && (this.#matches === undefined || this.#matches(message))) {
      if (!subscriber.canTake(message.bodyLength)) return false;
      if (this.#addsHeader) addOffsetHeader(message, cursor.offset, this.writer);
      subscriber.deliver(message);
    }
    cursor.passMessage();
    return true;
  }
}

/**
 * Delivers chunks of the stream protocol. A chunk has consecutive offsets, so one ends where a filter leaves a gap. A
 * sub-batch has a chunk to itself, since RabbitMQ's JavaScript client would pass over whatever else the chunk held.
 */
export class ChunkFeed extends Feed {
  readonly #delivery = new Message();
  readonly #messageWriter = new MessageWriter();
  readonly #lastBatchOffset: () => number;

  constructor(lastBatchOffset: () => number, ...parts: ConstructorParameters<typeof MessageFeed>) {
    super(...parts);
    this.#lastBatchOffset = lastBatchOffset;
  }

  protected deliver(end: number, budget: Budget): boolean {
    const { cursor, writer, subscriber } = this;
    const { records } = cursor;
    const firstOffset = cursor.entryOffset;
    const time = records.chunk.deadline(records.slot);
    const isAlone = cursor.isAtSubBatch;
    let entryCount = 0;
    let nextOffset: number;
    writer.length = 0;
    writer.reserve(ChunkField.entries);
    do {
      entryCount += this.#writeRecord();
      budget.spend(cursor.isInRun ? 1 : Cost.delivery);
      cursor.passRecord();
      nextOffset = cursor.offset;
    } while (
      !isAlone &&
      entryCount <= MAX_CHUNK_ENTRIES - MAX_RUN_ENTRIES &&
      cursor.seek(end) &&
      cursor.offset === nextOffset &&
      !cursor.isAtSubBatch &&
      writer.length + records.chunk.size(records.slot) <= CHUNK_BYTES &&
      this.passesFilter(budget)
    );
    finishChunk(writer.block, writer.length, { entryCount, messageCount: nextOffset - firstOffset, time, firstOffset });
    writer.uint64(this.#lastBatchOffset());
    budget.spend(Cost.delivery + Math.floor(writer.length * Cost.checksummedByte));

    const delivery = this.#delivery;
    delivery.body = writer.block;
    delivery.bodyLength = writer.length;
    delivery.position = firstOffset;
    delivery.nextOffset = nextOffset;
    delivery.lane = 0;
    subscriber.deliver(delivery);
    delivery.forget();
    return subscriber.canTake(0);
  }

  /** Appends the entries from the cursor to the end of its record, and returns their number. */
  #writeRecord(): number {
    const { cursor, writer } = this;
    const { chunk, slot } = cursor.records;
    if (cursor.isInRun) {
      writer.copy(chunk.block, cursor.entryStart, recordEndAt(chunk, slot) - cursor.entryStart);
      return entryCountAt(chunk, slot) - cursor.entryIndex;
    }
    const start = writer.reserve(4);
    this.#messageWriter.write(writer, this.reader.read(cursor), false);
    writer.endLength(start);
    return 1;
  }
}
