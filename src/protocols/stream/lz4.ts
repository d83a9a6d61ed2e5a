import { ByteReader, MalformedError } from "../../bytes/byte-reader.ts";
import { readLittleEndian, Unpacked } from "./unpacked.ts";

const MAGIC = 0x18_4d_22_04;
const Flag = { dictionary: 1, contentSize: 8, blockChecksums: 16 } as const;
const PLAIN_BLOCK = 2 ** 31;
const SHORTEST_REPEAT = 4;

/** Reads one frame of LZ4. Its checksums are passed over, since the stream has its own. */
export function unpackLz4(data: Buffer, maxLength: number): Buffer {
  const output = new Unpacked(maxLength);
  const reader = ByteReader.of(data);
  if (readLittleEndian(reader, 4) !== MAGIC) throw new MalformedError("the data is not a frame of LZ4");
  const flags = reader.uint8();
  if (flags & Flag.dictionary) throw new MalformedError("a frame of LZ4 needs a dictionary");
  // The size of blocks, perhaps that of the content, and the checksum of this header.
  reader.skip(flags & Flag.contentSize ? 10 : 2);
  for (let size = readLittleEndian(reader, 4); size !== 0; size = readLittleEndian(reader, 4)) {
    if (size >= PLAIN_BLOCK) output.literal(reader, size - PLAIN_BLOCK);
    else readBlock(new ByteReader(reader.block, reader.skip(size), reader.position), output);
    if (flags & Flag.blockChecksums) reader.skip(4);
  }
  return output.finish();
}

function readBlock(reader: ByteReader, output: Unpacked): void {
  for (;;) {
    const token = reader.uint8();
    output.literal(reader, readLength(reader, token >> 4));
    if (reader.remaining === 0) return;
    output.repeat(readLittleEndian(reader, 2), SHORTEST_REPEAT + readLength(reader, token & 15));
  }
}

/** A length that fills its four bits goes on in further bytes, up to one that is not full. */
function readLength(reader: ByteReader, bits: number): number {
  let length = bits;
  for (let byte = bits === 15 ? 255 : 0; byte === 255; length += byte) byte = reader.uint8();
  return length;
}
