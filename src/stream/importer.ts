import { Block } from "../bytes/block.ts";
import { getUint64 } from "../bytes/byte-reader.ts";
import { ChunkField } from "../protocols/stream/chunk-header.ts";
import { BrokerError } from "../runtime/broker-error.ts";
import { MetadataKey } from "../storage/metadata.ts";
import type { QueueLog } from "../storage/queue-log.ts";
import { NO_FILTER, UNKNOWN_FILTER } from "./records.ts";
import type { ImportPart, ImportState } from "./requests.ts";
import type { Tracking } from "./tracking.ts";

export const IMPORT_STATE = new MetadataKey<ImportState>("import");

/** Appends checked entries from `offset` on, which is not below the stream's next. */
type Append = (offset: number, time: number, filter: number, block: Block, start: number, end: number) => void;

/**
 * Takes in another broker's stream, part by part. How far it has come is metadata of the log, and is committed in the
 * same entry as the messages, so no part is ever taken twice. A message keeps its offset unless a publisher has taken
 * that meanwhile. The offsets that the other stream has no message for stay unused.
 */
export class Importer {
  readonly #log: QueueLog;
  readonly #tracking: Tracking;
  readonly #append: Append;

  constructor(log: QueueLog, tracking: Tracking, append: Append) {
    this.#log = log;
    this.#tracking = tracking;
    this.#append = append;
  }

  /** Does nothing unless the part begins where the last one ended. Its chunks must have passed `checkChunks`. */
  take(part: ImportPart): ImportState {
    const log = this.#log;
    const state = { ...(IMPORT_STATE.read(log) ?? this.#begin()) };
    if (state.next !== part.from) return state;
    if (log.nextSequence !== state.end) state.mixedFrom ??= state.end;

    // A consumer of the other broker has not seen what was published here, so it must go on before that.
    const highest = BigInt(state.mixedFrom ?? Number.MAX_SAFE_INTEGER) - 1n;
    // These come first, since they can be refused.
    for (const [name, offset] of highest < 0 ? [] : part.offsets)
      this.#tracking.importOffset(name, BigInt(offset) > highest ? String(highest) : offset);

    const block = new Block(Buffer.from(part.chunks, "base64"));
    const { view } = block;
    for (let start = 0, end; start < block.length; start = end) {
      end = start + ChunkField.entries + view.getUint32(start + ChunkField.length);
      const original = getUint64(view, start + ChunkField.firstOffset);
      const offset = Math.max(original, log.nextSequence);
      const filter = view.getUint8(start + ChunkField.filterLength) === 0 ? NO_FILTER : UNKNOWN_FILTER;
      this.#append(offset, getUint64(view, start + ChunkField.time), filter, block, start + ChunkField.entries, end);
      if (offset !== original) state.renumbered += log.nextSequence - offset;
    }
    for (const [name, sequence] of part.sequences) {
      if (BigInt(sequence) > BigInt(this.#tracking.sequenceOf(name) ?? -1))
        this.#tracking.storeSequence(name, BigInt(sequence));
    }
    const after = { ...state, next: part.to, mark: part.mark, end: log.nextSequence };
    IMPORT_STATE.write(log, after);
    return after;
  }

  #begin(): ImportState {
    if (this.#log.nextSequence > 0)
      throw new BrokerError(
        "precondition-failed",
        "the stream has given its first offsets to other messages: delete it first",
      );
    return { next: 0, mark: "", renumbered: 0, end: 0 };
  }
}
