import { ByteWriter } from "../../bytes/byte-writer.ts";
import { BrokerError } from "../../runtime/broker-error.ts";
import { type Clock, yieldTurn } from "../../runtime/clock.ts";
import { LogSnapshot } from "../../storage/snapshot.ts";
import { Stream } from "../../stream/stream.ts";
import type { Engine } from "../../vhost/queue-handle.ts";
import { type QueueContents, writeEvent, writePart } from "./frames.ts";

/** About how much is read in one turn, and sent between nodes in one call. */
const PIECE_BYTES = 256 * 1024;

/** A queue's messages at one moment. Each `LogKind` has one of these, and a reader of its data in `FolderWriter`. */
export interface QueueSnapshot extends Pick<QueueContents, "logKind" | "records" | "bytes"> {
  /** Appends data until the writer has `maxBytes`. Resolves to whether that was all. */
  read(writer: ByteWriter, maxBytes: number): Promise<boolean>;
  /** The records that were left out so far, because the node's own copy of them is damaged. */
  countDamaged(): number;
  close(): void;
}

export function takeSnapshot(engine: Engine): QueueSnapshot {
  const { log } = engine;
  const snapshot = new LogSnapshot(log);
  const state = engine instanceof Stream ? engine.stateAsFacts() : undefined;
  return {
    logKind: "queue-log",
    records: snapshot.recordCount,
    bytes: snapshot.size,
    async read(writer, maxBytes) {
      const isAtEnd = await snapshot.read(writer, maxBytes);
      // The queue moves to a sound copy once the damage is known, so another attempt gets all of it.
      if (snapshot.damagedCount > 0 && log.isReplicated) throw new BrokerError("unavailable", "a copy is damaged");
      if (isAtEnd && state) writer.bytes(state);
      return isAtEnd;
    },
    countDamaged: () => snapshot.damagedCount,
    close: () => snapshot.close(),
  };
}

/** Reads snapshots, by their queues' ids, into pieces of whole frames. A message that is larger than a piece is split. */
export async function* readPieces(snapshots: ReadonlyMap<string, QueueSnapshot>, clock: Clock): AsyncGenerator<Buffer> {
  // Both are reused: growing new ones for each piece would keep the garbage collector busier than all the copying.
  const [writer, piece] = [new ByteWriter(), new ByteWriter()];
  for (const [id, snapshot] of snapshots) {
    for (let isAtEnd = false; !isAtEnd;) {
      writer.length = 0;
      isAtEnd = await snapshot.read(writer.shortText(id), PIECE_BYTES);
      for (let rest = writer.written(); rest.length > 0;) {
        const part = rest.subarray(0, 2 * PIECE_BYTES);
        rest = rest.subarray(part.length);
        if (writePart(piece, part, rest.length === 0).length < PIECE_BYTES) continue;
        yield Buffer.from(piece.written());
        piece.length = 0;
        await yieldTurn(clock);
      }
    }
    if (snapshot.countDamaged() > 0) writeEvent(piece, { type: "damaged", id, records: snapshot.countDamaged() });
  }
  if (piece.length > 0) yield piece.written();
}
