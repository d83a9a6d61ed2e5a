import { gunzipSync } from "node:zlib";
import { MalformedError } from "../../bytes/byte-reader.ts";

/** Throws unless the data of a sub-batch unpacks to at most `length` bytes. */
export function unpack(compression: number, data: Buffer, length: number): Buffer {
  if (compression === 0) return data;
  if (compression === 1) return gunzipSync(data, { maxOutputLength: length });
  throw new MalformedError(`unknown compression ${compression}`);
}
