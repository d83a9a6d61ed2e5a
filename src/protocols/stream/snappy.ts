import { ByteReader, MalformedError } from "../../bytes/byte-reader.ts";
import { readLittleEndian, Unpacked } from "./unpacked.ts";

const ChunkType = { compressed: 0, plain: 1, firstSkippable: 0x80 } as const;
const Tag = { literal: 0, nearCopy: 1, copy: 2 } as const;
const CHECKSUM_BYTES = 4;
/** A literal's length of this or more is in the next one to four bytes. */
const LONG_LITERAL = 60;

/** Reads Snappy's framing format. Its checksums are passed over, since the stream has its own. */
export function unpackSnappy(data: Buffer, maxLength: number): Buffer {
  const output = new Unpacked(maxLength);
  for (const reader = ByteReader.of(data); reader.remaining > 0;) {
    const type = reader.uint8();
    const start = reader.skip(readLittleEndian(reader, 3));
    if (type >= ChunkType.firstSkippable) continue;
    const chunk = new ByteReader(reader.block, start, reader.position);
    chunk.skip(CHECKSUM_BYTES);
    if (type === ChunkType.compressed) readBlock(chunk, output);
    else if (type === ChunkType.plain) output.literal(chunk, chunk.remaining);
    else throw new MalformedError(`unknown type ${type} of Snappy chunk`);
  }
  return output.finish();
}

function readBlock(reader: ByteReader, output: Unpacked): void {
  // The block begins with its unpacked length, seven bits to a byte.
  while (reader.uint8() >= 0x80);
  while (reader.remaining > 0) {
    const byte = reader.uint8();
    const tag = byte & 3;
    const size = byte >> 2;
    if (tag === Tag.literal)
      output.literal(reader, 1 + (size < LONG_LITERAL ? size : readLittleEndian(reader, size - LONG_LITERAL + 1)));
    else if (tag === Tag.nearCopy) output.repeat(((size >> 3) << 8) | reader.uint8(), 4 + (size & 7));
    else output.repeat(readLittleEndian(reader, tag === Tag.copy ? 2 : 4), 1 + size);
  }
}
