import { ByteWriter } from "../bytes/byte-writer.ts";
import { type Chunk, Record, State } from "./chunk.ts";
import { beginFact, Fact, writeNote } from "./entry.ts";
import type { Lane } from "./lane.ts";
import type { QueueLog } from "./queue-log.ts";

export interface SnapshotPiece {
  readonly facts: Buffer;
  readonly isLast: boolean;
}

/**
 * Copies a log that keeps changing, as facts that rebuild it in an empty one. It chases the ends of the lanes, and the
 * last piece settles what has gone since it was sent. So the copy is exactly the log at that moment, and nothing had to
 * be frozen or kept for it.
 */
export class Snapshot {
  readonly #log: QueueLog;
  readonly #pieceBytes: number;
  /** By lane, the position up to which records have been sent. */
  readonly #sent = new Map<Lane, number>();

  constructor(log: QueueLog, pieceBytes: number) {
    this.#log = log;
    this.#pieceBytes = pieceBytes;
  }

  /** The log must be sealed. Returns a promise if the disk must be read first: call it again after that. */
  next(): SnapshotPiece | Promise<void> {
    const log = this.#log;
    const writer = new ByteWriter();
    for (const lane of log.lanes.values()) {
      const loading = this.#writeRecords(writer, lane);
      if (loading && writer.length === 0) return loading;
      if (loading || writer.length >= this.#pieceBytes) return { facts: writer.written(), isLast: false };
    }
    for (const lane of log.lanes.values()) writeSummary(writer, lane, log.nextSequence);
    for (const [key, value] of log.notes) writeNote(writer, key, value);
    return { facts: writer.written(), isLast: true };
  }

  #writeRecords(writer: ByteWriter, lane: Lane): Promise<void> | undefined {
    let position = this.#sent.get(lane) ?? 0;
    let loading: Promise<void> | undefined;
    for (let chunk; !loading && writer.length < this.#pieceBytes && (chunk = lane.findFrom(position));) {
      let slot = Math.max(0, position - chunk.first);
      for (; slot < chunk.count && writer.length < this.#pieceBytes; slot++) {
        if (chunk.state(slot) === State.settled) continue;
        if ((loading = lane.fetch(chunk, slot, true))) break;
        writeRecord(writer, lane, chunk, slot);
      }
      position = chunk.first + slot;
    }
    this.#sent.set(lane, position);
    return loading;
  }
}

/** A shared body belongs at the end of its record's payload. */
function writeRecord(writer: ByteWriter, lane: Lane, chunk: Chunk, slot: number): void {
  const offset = chunk.offsets[slot]!;
  const ownLength = chunk.block.view.getUint32(offset + Record.length, true);
  const body = chunk.bodies?.get(slot)?.block;
  const length = ownLength + (body?.length ?? 0);
  const start = beginFact(writer, Fact.enqueued, lane.id, chunk.first + slot).uint32(length).length;
  writer.copy(chunk.block, offset, ownLength);
  if (body) writer.bytes(body.bytes);
  writer.block.view.setUint32(start + Record.length, length, true);
}

function writeSummary(writer: ByteWriter, lane: Lane, nextSequence: number): void {
  let goneFrom = 0;
  const keep = (first: number, end: number): void => {
    if (first > goneFrom)
      beginFact(writer, Fact.settled, lane.id, goneFrom)
        .uint64(first - goneFrom)
        .uint64(0);
    goneFrom = end;
  };
  for (const chunk of lane.chunks) {
    if (chunk.liveCount === chunk.count && !chunk.marks) {
      keep(chunk.first, chunk.first + chunk.count);
      continue;
    }
    for (let slot = 0; slot < chunk.count; slot++) {
      if (chunk.state(slot) === State.settled) continue;
      keep(chunk.first + slot, chunk.first + slot + 1);
      if (chunk.mark(slot) > 0) beginFact(writer, Fact.marked, lane.id, chunk.first + slot).uint32(chunk.mark(slot));
    }
  }
  keep(lane.nextPosition, lane.nextPosition);
  beginFact(writer, Fact.summed, lane.id, lane.nextPosition).uint64(lane.liveSize).uint64(nextSequence);
}
