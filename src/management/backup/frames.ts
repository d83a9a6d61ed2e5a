// A backup travels from the broker to the command as a stream of frames: kind (1), length (4), CRC-32 (4) and payload.
import { crc32 } from "@node-rs/crc32";
import { ByteReader, MalformedError } from "../../bytes/byte-reader.ts";
import { ByteWriter } from "../../bytes/byte-writer.ts";
import type { Definition } from "../../catalog/definitions.ts";
import type { QueueAddress } from "../../vhost/cluster.ts";

const HEAD_BYTES = 9;
const Kind = { event: 1, part: 2, lastPart: 3 } as const;

/** How a queue's messages are stored, which says how its data frames are to be read. */
export type LogKind = "queue-log";

/** What the snapshot of one queue holds. */
export interface QueueContents extends QueueAddress {
  readonly id: string;
  readonly logKind: LogKind;
  readonly records: number;
  /** The sum of its messages' sizes. */
  readonly bytes: number;
}

export type BackupEvent =
  /** Begins a backup, and voids all that came before it. */
  | { readonly type: "begin"; readonly formatVersion: number; readonly source: string; readonly takenAt: number }
  | { readonly type: "definitions"; readonly definitions: readonly Definition[] }
  /** Queues that have no records are not listed. */
  | { readonly type: "queues"; readonly queues: readonly QueueContents[] }
  /** Something that the broker had is not in the backup. */
  | { readonly type: "omitted"; readonly what: string }
  | { readonly type: "damaged"; readonly id: string; readonly records: number }
  | { readonly type: "retrying"; readonly reason: string }
  | { readonly type: "failed"; readonly reason: string }
  | { readonly type: "end" };

export type Frame = BackupEvent | { readonly type: "data"; readonly id: string; readonly data: Buffer };

export function writeEvent(writer: ByteWriter, event: BackupEvent): ByteWriter {
  return writeFrame(writer, Kind.event, Buffer.from(JSON.stringify(event)));
}

/** A queue's id as short text and then some of its data make one item, which may be split over several frames. */
export function writePart(writer: ByteWriter, part: Buffer, isLast: boolean): ByteWriter {
  return writeFrame(writer, isLast ? Kind.lastPart : Kind.part, part);
}

function writeFrame(writer: ByteWriter, kind: number, payload: Buffer): ByteWriter {
  return writer.uint8(kind).uint32(payload.length).uint32(crc32(payload)).bytes(payload);
}

/**
 * A frame's data is valid until the next is asked for. Throws `MalformedError` for a damaged frame, and leaves out one
 * that is cut short by the end of the input.
 */
export async function* readFrames(input: AsyncIterable<Buffer>): AsyncGenerator<Frame> {
  let parts: Buffer[] = [];
  for await (const { kind, payload } of splitFrames(input)) {
    if (kind === Kind.event) {
      parts = [];
      yield JSON.parse(payload.toString()) as BackupEvent;
      continue;
    }
    if (kind === Kind.part) {
      parts.push(Buffer.from(payload));
      continue;
    }
    const reader = ByteReader.of(parts.length === 0 ? payload : Buffer.concat([...parts.splice(0), payload]));
    yield { type: "data", id: reader.shortText(), data: reader.bytes(reader.remaining) };
  }
}

async function* splitFrames(input: AsyncIterable<Buffer>): AsyncGenerator<{ kind: number; payload: Buffer }> {
  const pending = new ByteWriter();
  for await (const bytes of input) {
    let rest = pending.bytes(bytes).written();
    while (rest.length >= HEAD_BYTES) {
      const kind = rest[0]!;
      if (kind < Kind.event || kind > Kind.lastPart) throw new MalformedError("it is not a backup");
      const end = HEAD_BYTES + rest.readUInt32BE(1);
      if (rest.length < end) break;
      const payload = rest.subarray(HEAD_BYTES, end);
      if (crc32(payload) !== rest.readUInt32BE(5)) throw new MalformedError("a checksum does not match");
      yield { kind, payload };
      rest = rest.subarray(end);
    }
    if (rest.length < pending.length) pending.length = rest.copy(pending.block.bytes);
  }
}
