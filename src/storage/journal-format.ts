import { crc32 } from "@node-rs/crc32";
import type { Block } from "../bytes/block.ts";
import { type ByteWriter, setUint64 } from "../bytes/byte-writer.ts";
import { continueChecksum } from "../bytes/checksum.ts";

/**
 * The offsets in a journal record's header. Salt and generation together are the signature that starts every record of
 * one file. Old records in a reused file have another signature, and the salt is random, so a publisher cannot forge a
 * record inside a message. `batchStart` is the file offset of the first record that was synced together with this one.
 * The checksum covers all that follows it.
 */
export const Field = {
  salt: 0,
  generation: 4,
  checksum: 8,
  length: 12,
  batchStart: 16,
  kind: 24,
  payload: 25,
} as const;
export const SIGNATURE_BYTES = Field.checksum;

export const RecordKind = {
  /** Log id and label. */
  opened: 1,
  /** Log id, term, index and facts. */
  entry: 2,
  /** Log id. */
  dropped: 3,
  /** Body id and bytes. */
  body: 4,
  /** Log id and hard state. */
  hardState: 5,
  /** Log id, and the id of the log that takes its place. Only format 1 writes it. */
  replaced: 6,
  /** Log id, how its staging log is merged into it, and facts. */
  merged: 7,
} as const;

/** Starts a record in an empty writer. */
export function beginRecord(writer: ByteWriter, kind: number): ByteWriter {
  writer.reserve(Field.kind);
  return writer.uint8(kind);
}

export interface RecordPlace {
  readonly salt: number;
  readonly generation: number;
  readonly batchStart: number;
}

/** Fills in the header of a record that consists of the writer's bytes and then `tail`. */
export function finishRecord(writer: ByteWriter, tail: Block | undefined, place: RecordPlace): void {
  const { view, bytes } = writer.block;
  view.setUint32(Field.salt, place.salt);
  view.setUint32(Field.generation, place.generation);
  view.setUint32(Field.length, writer.length + (tail?.length ?? 0));
  setUint64(view, Field.batchStart, place.batchStart);
  const checksum = crc32(bytes.subarray(Field.length, writer.length), place.generation);
  view.setUint32(Field.checksum, tail ? continueChecksum(tail, checksum) : checksum);
}

export function hasValidChecksum(record: Buffer, generation: number): boolean {
  return crc32(record.subarray(Field.length), generation) === record.readUInt32BE(Field.checksum);
}
