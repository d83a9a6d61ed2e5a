import { gunzipSync } from "node:zlib";
import type { ZSTDDecoder } from "zstddec";
import { MalformedError } from "../../bytes/byte-reader.ts";
import { unpackLz4 } from "./lz4.ts";
import { unpackSnappy } from "./snappy.ts";

/** By the number that a sub-batch gives. */
const UNPACKERS: readonly ((data: Buffer, length: number) => Buffer)[] = [
  (data) => data,
  (data, length) => gunzipSync(data, { maxOutputLength: length }),
  unpackSnappy,
  unpackLz4,
  unpackZstd,
];
export const COMPRESSION_COUNT = UNPACKERS.length;

let zstd: ZSTDDecoder | undefined;
let zstdFailure: unknown;
let hasTriedZstd = false;
let loadingZstd: Promise<void> | undefined;

/** If this returns a promise, `unpack` must wait for it: Zstandard's decoder is WebAssembly, compiled on first use. */
export function loadUnpacker(compression: number): Promise<void> | undefined {
  if (UNPACKERS[compression] !== unpackZstd || hasTriedZstd) return undefined;
  return (loadingZstd ??= loadZstd()
    .catch((error: unknown) => void (zstdFailure = error))
    .then(() => void (hasTriedZstd = true)));
}

async function loadZstd(): Promise<void> {
  const decoder = new (await import("zstddec")).ZSTDDecoder();
  await decoder.init();
  zstd = decoder;
}

/** Throws unless the data of a sub-batch unpacks to at most `length` bytes. */
export function unpack(compression: number, data: Buffer, length: number): Buffer {
  const unpacker = UNPACKERS[compression];
  if (unpacker === undefined) throw new MalformedError(`unknown compression ${compression}`);
  return unpacker(data, length);
}

function unpackZstd(data: Buffer, length: number): Buffer {
  if (zstd === undefined) throw new Error("the decoder of Zstandard is not loaded", { cause: zstdFailure });
  // The decoder returns no bytes for an error, and would take a length of 0 for no limit.
  const bytes = length === 0 ? undefined : zstd.decode(data, length);
  if (!bytes?.length) throw new MalformedError(`the data is not Zstandard of at most ${length} bytes`);
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
}
