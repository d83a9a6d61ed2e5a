import { crc32 } from "@node-rs/crc32";
import type { Block } from "./block.ts";

/** Checksumming more than this without a pause holds up other clients. */
const CHECKSUM_SLICE_BYTES = 4 * 2 ** 20;

/** CRC-32's polynomial. In these numbers the highest bit stands for x^0. */
const POLYNOMIAL = 0xedb8_8320;
const X_TO_THE_8 = 0x0080_0000;

/** The CRC-32 of a whole block, continued from `seed`. If `block.checksum` is set, the bytes are not read again. */
export function continueChecksum(block: Block, seed: number): number {
  if (block.checksum === undefined) return crc32(block.bytes, seed);
  // A CRC is linear, so the result is the block's own CRC plus the seed times x^8 for each byte of the block.
  let seedTerm = seed;
  for (let left = block.length, power = X_TO_THE_8; left > 0; left >>>= 1, power = multiply(power, power)) {
    if ((left & 1) === 1) seedTerm = multiply(seedTerm, power);
  }
  return (seedTerm ^ block.checksum) >>> 0;
}

/** Awaits `pause` between slices. */
export async function checksumInSlices(bytes: Buffer, pause: () => Promise<void>): Promise<number> {
  let checksum = 0;
  for (let start = 0; start < bytes.length; start += CHECKSUM_SLICE_BYTES) {
    if (start > 0) await pause();
    checksum = crc32(bytes.subarray(start, start + CHECKSUM_SLICE_BYTES), checksum);
  }
  return checksum;
}

/** Multiplies two polynomials modulo CRC-32's. */
function multiply(left: number, right: number): number {
  let product = 0;
  for (let bits = left | 0, term = right; bits !== 0; bits <<= 1) {
    if (bits < 0) product ^= term;
    term = (term >>> 1) ^ ((term & 1) === 1 ? POLYNOMIAL : 0);
  }
  return product;
}
