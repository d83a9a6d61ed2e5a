import { type ByteWriter, setUint64 } from "../bytes/byte-writer.ts";
import { fieldName } from "../protocols/amqp091/field-table.ts";
import { PropertyFlag } from "../protocols/amqp091/properties.ts";
import { OFFSET_HEADER } from "../protocols/amqp091/stream-offset.ts";
import type { Message } from "../queue/message.ts";

const NAME = fieldName(OFFSET_HEADER);
const LONG_TAG = "l".charCodeAt(0);
const ENTRY_BYTES = NAME.length + 9;

/** Gives the message the header with its offset. Its properties then lie in `writer`, which is emptied first. */
export function addOffsetHeader(message: Message, offset: number, writer: ByteWriter): void {
  const flags = message.properties.view.getUint16(message.propertiesStart);
  const hasHeaders = (flags & PropertyFlag.headers) !== 0;
  // A message that was copied from another stream has the offset that it had there.
  if (hasHeaders && message.readHeader(NAME)) {
    message.editHeaders(new Map([[OFFSET_HEADER, undefined]]));
    return addOffsetHeader(message, offset, writer);
  }

  const { properties, propertiesStart, propertiesLength } = message;
  let table = propertiesStart + 2;
  if ((flags & PropertyFlag.contentType) !== 0) table += 1 + properties.view.getUint8(table);
  if ((flags & PropertyFlag.contentEncoding) !== 0) table += 1 + properties.view.getUint8(table);
  const tableLength = hasHeaders ? properties.view.getUint32(table) : 0;
  const rest = hasHeaders ? table + 4 : table;
  const headLength = table - propertiesStart;
  const restLength = propertiesStart + propertiesLength - rest;

  writer.length = 0;
  writer.reserve(headLength + 4 + ENTRY_BYTES + restLength);
  const { block } = writer;
  const entry = headLength + 4;
  properties.copyTo(block, 0, propertiesStart, headLength);
  block.view.setUint16(0, flags | PropertyFlag.headers);
  block.view.setUint32(headLength, ENTRY_BYTES + tableLength);
  NAME.copyTo(block, entry, 0, NAME.length);
  block.view.setUint8(entry + NAME.length, LONG_TAG);
  setUint64(block.view, entry + NAME.length + 1, offset);
  properties.copyTo(block, entry + ENTRY_BYTES, rest, restLength);
  message.properties = block;
  message.propertiesStart = 0;
  message.propertiesLength = writer.length;
}
