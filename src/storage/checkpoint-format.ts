import { crc32 } from "@node-rs/crc32";
import { ByteReader } from "../bytes/byte-reader.ts";
import { ByteWriter } from "../bytes/byte-writer.ts";
import { Chunk } from "./chunk.ts";
import { decodeFileHeader, encodeFileHeader, FILE_HEADER_BYTES } from "./files.ts";
import { type Lane, STREAM_LANE } from "./lane.ts";
import type { Page, SharedBody } from "./page.ts";
import type { QueueLog } from "./queue-log.ts";
import type { Segments } from "./segments.ts";
import { Span } from "./span.ts";

/** Only a checkpoint says where the stored messages are. It is written twice, so that one bad bit cannot lose them. */
export const CHECKPOINT_NAMES = ["checkpoint-a", "checkpoint-b"];

const NO_DEADLINE = 0;

export interface Checkpoint {
  /** The journal generation at which replay starts. The checkpoint includes all earlier ones. */
  readonly generation: number;
  /** Whether a clean stop wrote it. Only then is its record of which messages were delivered complete. */
  readonly isFinal: boolean;
  readonly nextBodyId: number;
  /** The encoded logs, for `restoreLogs`. */
  readonly logs: ByteReader;
}

/** Every page of the logs' durable lanes must already have an extent, except a shared body lost to damage. */
export function encodeCheckpoint(head: Omit<Checkpoint, "logs">, logs: Iterable<QueueLog>): Buffer[] {
  const writer = new ByteWriter().uint8(Number(head.isFinal)).uint64(head.nextBodyId);
  for (const log of logs) {
    const lanes: Lane[] = [];
    for (const lane of log.lanes.values()) if (lane.isDurable) lanes.push(lane);
    writer.shortText(log.id).longText(log.label).longText(log.hardState).uint32(log.metadata.size);
    for (const [key, value] of log.metadata) writer.longText(key).longText(value);
    writer.uint64(log.term).uint64(log.index).uint64(log.nextSequence).uint16(lanes.length);
    for (const lane of lanes) {
      writer.uint16(lane.id).uint64(lane.nextPosition).uint64(lane.takenBelow).uint64(lane.liveSize);
      writer.uint32(lane.chunks.length);
      for (const chunk of lane.chunks) {
        if (lane.id === STREAM_LANE) writer.uint8(Number(chunk instanceof Span)).uint64(chunk.firstSequence);
        writeChunk(writer, chunk);
      }
    }
  }
  return [encodeFileHeader(head.generation, crc32(writer.written())), writer.written()];
}

function writeChunk(writer: ByteWriter, chunk: Chunk): void {
  writer.uint64(chunk.first).uint32(chunk.count).uint32(chunk.liveCount).uint64(chunk.totalSize);
  writer.uint64(chunk.earliestDeadline === Infinity ? NO_DEADLINE : Math.max(1, chunk.earliestDeadline));
  writeExtent(writer, chunk);
  if (chunk instanceof Span) writer.uint32(chunk.extent!.copyOffset!);
  if (chunk.liveCount < chunk.count) writer.longBytes(chunk.states.subarray(0, chunk.count));
  writer.uint32(chunk.deliveryCounts?.length ?? 0);
  if (chunk.deliveryCounts) for (const deliveryCount of chunk.deliveryCounts) writer.uint32(deliveryCount);
  writer.uint32(chunk.bodies?.size ?? 0);
  if (chunk.bodies) for (const [slot, body] of chunk.bodies) writeExtent(writer.uint32(slot).uint64(body.id), body);
}

/** Segments are numbered from 1, and 0 stands for a page that was lost. */
function writeExtent(writer: ByteWriter, { extent }: Page): void {
  writer.uint32(extent?.segment.number ?? 0);
  if (extent) writer.uint32(extent.offset).uint32(extent.length).uint32(extent.checksum).uint32(extent.count);
}

/** Returns nothing if the file is damaged. */
export function decodeCheckpoint(name: string, bytes: Buffer): Checkpoint | undefined {
  const header = decodeFileHeader(name, bytes);
  const body = bytes.subarray(FILE_HEADER_BYTES);
  if (!header || crc32(body) !== header[1]) return undefined;
  const logs = ByteReader.of(body);
  return { generation: header[0], isFinal: logs.uint8() === 1, nextBodyId: logs.uint64(), logs };
}

export interface RestoreTarget {
  readonly segments: Segments;
  log(id: string, label: string): QueueLog;
  body(id: number): SharedBody;
}

/** Rebuilds the logs without reading a single message. */
export function restoreLogs(reader: ByteReader, target: RestoreTarget): void {
  while (reader.remaining > 0) {
    const log = target.log(reader.shortText(), reader.longBytes().toString());
    log.setHardState(reader.longBytes().toString());
    for (let keys = reader.uint32(); keys > 0; keys--) {
      log.applyMetadata(reader.longBytes().toString(), reader.longBytes().toString());
    }
    log.moveTo(reader.uint64(), reader.uint64(), reader.uint64());
    for (let lanes = reader.uint16(); lanes > 0; lanes--) {
      const lane = log.storedLane(reader.uint16());
      lane.restore(reader.uint64(), reader.uint64(), reader.uint64());
      for (let chunks = reader.uint32(); chunks > 0; chunks--) readChunk(reader, log.label, lane, target);
    }
  }
}

function readChunk(reader: ByteReader, label: string, lane: Lane, target: RestoreTarget): void {
  const [isSpan, firstSequence] = lane.id === STREAM_LANE ? [reader.uint8() === 1, reader.uint64()] : [false, 0];
  const chunk = new (isSpan ? Span : Chunk)(label, reader.uint64());
  chunk.firstSequence = firstSequence;
  chunk.restore(reader.uint32(), reader.uint32(), reader.uint64(), reader.uint64() || Infinity);
  readExtent(reader, chunk, target.segments);
  if (isSpan) {
    chunk.extent = { ...chunk.extent!, copyOffset: reader.uint32() };
    chunk.extent.segment.isArchive = true;
  }
  if (chunk.liveCount < chunk.count) chunk.restoreStates(new Uint8Array(reader.longBytes()));
  for (let slot = 0, deliveryCounts = reader.uint32(); slot < deliveryCounts; slot++)
    chunk.setDeliveryCount(slot, reader.uint32());
  for (let bodies = reader.uint32(); bodies > 0; bodies--) {
    const slot = reader.uint32();
    const body = target.body(reader.uint64());
    readExtent(reader, body, target.segments);
    lane.attach(chunk, slot, body);
  }
  lane.restoreChunk(chunk);
}

function readExtent(reader: ByteReader, page: Page, segments: Segments): void {
  const number = reader.uint32();
  page.isDamaged = number === 0;
  if (page.isDamaged) return;
  const segment = segments.get(number);
  segment.markInCheckpoint();
  segments.place(page, {
    segment,
    offset: reader.uint32(),
    length: reader.uint32(),
    checksum: reader.uint32(),
    count: reader.uint32(),
  });
}
