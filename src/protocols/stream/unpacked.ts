import { type ByteReader, MalformedError } from "../../bytes/byte-reader.ts";
import { ByteWriter } from "../../bytes/byte-writer.ts";

/**
 * The output of Snappy and LZ4, which both alternate literal bytes with repeats of earlier output. Each step is checked
 * against the limit first, so that damaged data costs no more time or memory than sound data. The packages for these
 * formats do not promise that.
 */
export class Unpacked {
  readonly #writer = new ByteWriter();
  readonly #limit: number;

  constructor(limit: number) {
    this.#limit = limit;
  }

  literal(source: ByteReader, length: number): void {
    this.#checkRoom(length);
    this.#writer.copy(source.block, source.skip(length), length);
  }

  /** The repeat may overlap its own output. */
  repeat(distance: number, length: number): void {
    this.#checkRoom(length);
    if (distance === 0 || distance > this.#writer.length) throw new MalformedError("a repeat begins outside the data");
    const start = this.#writer.reserve(length);
    const { bytes } = this.#writer.block;
    for (let index = start; index < start + length; index++) bytes[index] = bytes[index - distance]!;
  }

  finish(): Buffer {
    return this.#writer.written();
  }

  #checkRoom(length: number): void {
    if (this.#writer.length + length > this.#limit)
      throw new MalformedError(`the data unpacks to more than ${this.#limit} bytes`);
  }
}

export function readLittleEndian(reader: ByteReader, byteCount: number): number {
  return reader.block.bytes.readUIntLE(reader.skip(byteCount), byteCount);
}
