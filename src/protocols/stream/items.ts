import type { Block } from "../../bytes/block.ts";
import { MalformedError } from "../../bytes/byte-reader.ts";
import type { ByteWriter } from "../../bytes/byte-writer.ts";
import { COMPRESSION_COUNT } from "./compression.ts";
import {
  compressionOf,
  entryLength,
  isSubBatch,
  messageCountOf,
  SIMPLE_HEAD_BYTES,
  SUB_BATCH_HEAD_BYTES,
  unpackedLengthOf,
} from "./entries.ts";
import { MAX_TEXT_BYTES, NULL_TEXT } from "./fields.ts";

export const ID_BYTES = 8;
/** A sub-batch is unpacked in one piece for the consumers of other protocols. */
export const MAX_UNPACKED_BYTES = 16 * 2 ** 20;

/**
 * Checks the items of a publish frame: each is a publishing id, in version 2 a filter value, and an entry. It takes them
 * in runs, so that one which must be refused does not take its neighbours with it. It is reused for each frame.
 */
export class Items {
  /** The run that was read last. */
  start = 0;
  end = 0;
  count = 0;
  messageCount = 0;
  /** Why the item after the run is refused, if there is one. Its id is at `end`. */
  refusal: string | undefined = undefined;
  readonly #maxMessageBytes: number;
  #next = 0;
  #frameEnd = 0;
  #left = 0;
  #hasFilterValues = false;

  constructor(maxMessageBytes: number) {
    this.#maxMessageBytes = maxMessageBytes;
  }

  begin(start: number, end: number, count: number, hasFilterValues: boolean): void {
    this.#next = start;
    this.#frameEnd = end;
    this.#left = count;
    this.#hasFilterValues = hasFilterValues;
  }

  /** Reads the next run, which may be empty, and appends its ids. Throws `MalformedError`. */
  readRun({ view }: Block, ids: ByteWriter): void {
    const frameEnd = this.#frameEnd;
    const hasFilterValues = this.#hasFilterValues;
    const maxMessageBytes = this.#maxMessageBytes;
    const left = this.#left;
    let position = (this.start = this.#next);
    if (left * (ID_BYTES + SIMPLE_HEAD_BYTES) > frameEnd - position) overrun();
    const idsStart = ids.reserve(left * ID_BYTES);
    const idsView = ids.block.view;
    let refusal: string | undefined;
    let count = 0;
    let messageCount = 0;
    let itemEnd = position;
    for (; count < left; count++) {
      let entry = position + ID_BYTES;
      if (hasFilterValues) entry = skipFilterValue(view, entry, frameEnd);
      if (entry + SIMPLE_HEAD_BYTES > frameEnd) overrun();
      if (isSubBatch(view, entry) && entry + SUB_BATCH_HEAD_BYTES > frameEnd) overrun();
      itemEnd = entry + entryLength(view, entry);
      if (itemEnd > frameEnd) overrun();
      refusal = judgeEntry(view, entry, itemEnd, maxMessageBytes);
      if (refusal !== undefined) break;
      messageCount += messageCountOf(view, entry);
      idsView.setInt32(idsStart + count * ID_BYTES, view.getInt32(position));
      idsView.setInt32(idsStart + count * ID_BYTES + 4, view.getInt32(position + 4));
      position = itemEnd;
    }
    if (refusal === undefined && position < frameEnd) throw new MalformedError("bytes follow a publish's last item");
    ids.length = idsStart + count * ID_BYTES;
    this.end = position;
    this.count = count;
    this.messageCount = messageCount;
    this.refusal = refusal;
    this.#next = itemEnd;
    this.#left = left - count - 1;
  }
}

function skipFilterValue(view: DataView, start: number, end: number): number {
  if (start + 2 > end) overrun();
  const length = view.getUint16(start);
  if (length === NULL_TEXT) return start + 2;
  if (length > MAX_TEXT_BYTES) throw new MalformedError("a filter value has a negative length");
  return start + 2 + length;
}

/** Returns the reason to refuse it. */
export function judgeEntry(view: DataView, start: number, end: number, maxMessageBytes: number): string | undefined {
  if (isSubBatch(view, start)) return judgeSubBatch(view, start, end, maxMessageBytes);
  return end - start - SIMPLE_HEAD_BYTES > maxMessageBytes ? tooLarge(maxMessageBytes) : undefined;
}

/** Compressed data is not looked into, but is never unpacked past its stated length. */
function judgeSubBatch(view: DataView, start: number, end: number, maxMessageBytes: number): string | undefined {
  const compression = compressionOf(view, start);
  const length = compression === 0 ? end - start - SUB_BATCH_HEAD_BYTES : unpackedLengthOf(view, start);
  const limit = Math.min(MAX_UNPACKED_BYTES, maxMessageBytes);
  let count = messageCountOf(view, start);
  if (compression >= COMPRESSION_COUNT) return `a sub-batch has the unknown compression ${compression}`;
  if (length > limit) return `a sub-batch unpacks to ${length} bytes, which is over the limit of ${limit}`;
  if (count === 0) return "a sub-batch is empty";
  const miscounted = "a sub-batch does not hold as many messages as it says";
  if (compression !== 0) return count * SIMPLE_HEAD_BYTES > length ? miscounted : undefined;
  let position = start + SUB_BATCH_HEAD_BYTES;
  for (; count > 0 && position + SIMPLE_HEAD_BYTES <= end; count--)
    position += SIMPLE_HEAD_BYTES + view.getUint32(position);
  return count === 0 && position === end ? undefined : miscounted;
}

function tooLarge(limit: number): string {
  return `a message is larger than the limit of ${limit} bytes`;
}

function overrun(): never {
  throw new MalformedError("the items of a publish pass the end of its frame");
}
