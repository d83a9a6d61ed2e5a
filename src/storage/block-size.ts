import { execFile } from "node:child_process";
import type { StatsFs } from "node:fs";
import { promisify } from "node:util";

const USUAL_BLOCK_BYTES = 4096;

/**
 * The unit in which `statfs` counts a folder's blocks. On Linux that is `frsize`, which Node 20 does not pass on.
 * `bsize` is only the best size for a transfer: the same on ext4 and ZFS, but 256 times as large on Docker Desktop's
 * mounts.
 */
export async function blockBytesOf(folder: string, { bsize, blocks }: StatsFs): Promise<number> {
  if (process.platform !== "linux" || bsize <= USUAL_BLOCK_BYTES) return bsize;
  // `df` reports the total size, which gives the true unit. If it fails, assume a small unit: to underestimate the free
  // space is the safer mistake.
  const { stdout } = await promisify(execFile)("df", ["-Pk", "--", folder]).catch(() => ({ stdout: "" }));
  const totalBytes = 1024 * Number(/\s(\d+)\s+\d+\s+\d+\s+\d+%/.exec(stdout)?.[1]);
  // Some file systems change size between the two readings, so round the result to a power of two, as every unit is.
  return totalBytes > 0 && blocks > 0 ? 2 ** Math.round(Math.log2(totalBytes / blocks)) : USUAL_BLOCK_BYTES;
}
