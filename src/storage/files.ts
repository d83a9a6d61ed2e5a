import { crc32 } from "@node-rs/crc32";
import { ByteReader } from "../bytes/byte-reader.ts";
import { ByteWriter } from "../bytes/byte-writer.ts";

export const FORMAT_VERSION = 2;

const MAGIC = Buffer.from("LEVERET\n");
/** Magic, version, two numbers whose meaning depends on the kind of file, and a checksum. */
export const FILE_HEADER_BYTES = 32;

export class NewerFormatError extends Error {
  override readonly name = "NewerFormatError";

  constructor(file: string, version: number) {
    super(
      `${file} has format version ${version}, and this Leveret reads up to version ${FORMAT_VERSION}. ` +
        "Nothing was changed: start a newer Leveret on this folder.",
    );
  }
}

export function encodeFileHeader(first = 0, second = 0): Buffer {
  const writer = new ByteWriter().bytes(MAGIC).uint32(FORMAT_VERSION).uint64(first).uint64(second);
  return writer.uint32(crc32(writer.written())).written();
}

/** Returns the header's two numbers, or nothing if it is damaged. */
export function decodeFileHeader(name: string, bytes: Buffer): [first: number, second: number] | undefined {
  if (bytes.length < FILE_HEADER_BYTES) return undefined;
  const reader = ByteReader.of(bytes);
  const isOurs = reader.bytes(MAGIC.length).equals(MAGIC);
  const version = reader.uint32();
  const numbers: [number, number] = [reader.uint64(), reader.uint64()];
  if (!isOurs || crc32(bytes.subarray(0, reader.position)) !== reader.uint32()) return undefined;
  if (version > FORMAT_VERSION) throw new NewerFormatError(name, version);
  return numbers;
}

/**
 * `running-N` is a marker: an empty file that a clean stop removes. `N` is the generation of the latest journal file,
 * or 0 for none, so recovery notices if that file is missing.
 */
type NumberedKind = "journal" | "segment" | "running";

export function numberedName(kind: NumberedKind, number: number): string {
  return `${kind}-${String(number).padStart(10, "0")}`;
}

/** The numbers of the files of one kind, in rising order. */
export function numbersOf(kind: NumberedKind, names: readonly string[]): number[] {
  const pattern = new RegExp(`^${kind}-\\d{10}$`);
  const numbers = names.filter((name) => pattern.test(name)).map((name) => Number(name.slice(kind.length + 1)));
  return numbers.toSorted((left, right) => left - right);
}
