import type { ByteWriter } from "../../bytes/byte-writer.ts";

export const PROTOCOL_HEADER = Buffer.from("AMQP\x00\x00\x09\x01", "latin1");

export const FrameType = { method: 1, header: 2, body: 3, heartbeat: 8 } as const;

/** Type, channel and payload size. */
export const FRAME_HEAD_BYTES = 7;
export const FRAME_END = 0xce;
export const FRAME_OVERHEAD_BYTES = FRAME_HEAD_BYTES + 1;
export const MIN_FRAME_MAX = 4096;

/** Class, weight and body size, which come before the properties in a content header. */
export const CONTENT_HEAD_BYTES = 12;
export const BASIC_CLASS = 60;
/** Properties travel in one frame, which a consumer with the usual frame size must be able to take. */
export const MAX_PROPERTIES_BYTES = 131_072 - FRAME_OVERHEAD_BYTES - CONTENT_HEAD_BYTES;

export function setFrameHead(view: DataView, offset: number, type: number, channel: number, size: number): void {
  view.setUint8(offset, type);
  view.setUint16(offset + 1, channel);
  view.setUint32(offset + 3, size);
}

/** Starts a frame whose size is not known yet. Pass the result to `endFrame`. */
export function beginFrame(writer: ByteWriter, type: number, channel: number): number {
  const start = writer.reserve(FRAME_HEAD_BYTES);
  setFrameHead(writer.block.view, start, type, channel, 0);
  return start;
}

export function endFrame(writer: ByteWriter, start: number): void {
  writer.block.view.setUint32(start + 3, writer.length - start - FRAME_HEAD_BYTES);
  writer.uint8(FRAME_END);
}

export function writeHeartbeat(writer: ByteWriter): void {
  endFrame(writer, beginFrame(writer, FrameType.heartbeat, 0));
}
