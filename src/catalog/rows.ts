import { crc32 } from "@node-rs/crc32";

const ROW_VERSION = 1;
/** A row is a checksum, its version, and a JSON pair of key and value. LMDB itself notices no damage. */
const VERSION_OFFSET = 4;
const TEXT_OFFSET = 5;

/** The row that says how many others there are, so that a lost one is noticed. */
export const COUNT_KEY = "";

export interface Rows {
  readonly entries: Map<string, string>;
  /** How many rows are missing or damaged. Unset if the row that counts them is itself lost. */
  readonly lostCount: number | undefined;
}

export function encodeRow(key: string, value: string): Buffer {
  const row = Buffer.concat([Buffer.alloc(TEXT_OFFSET), Buffer.from(JSON.stringify([key, value]))]);
  row[VERSION_OFFSET] = ROW_VERSION;
  row.writeUInt32BE(crc32(row.subarray(VERSION_OFFSET)));
  return row;
}

/** Returns nothing for a row that is damaged. */
export function decodeRow(row: Buffer): [key: string, value: string] | undefined {
  const isIntact = row[VERSION_OFFSET] === ROW_VERSION && row.readUInt32BE() === crc32(row.subarray(VERSION_OFFSET));
  return isIntact ? (JSON.parse(row.toString("utf8", TEXT_OFFSET)) as [string, string]) : undefined;
}

/** Leaves out the rows that are damaged. */
export function decodeRows(rows: Iterable<Buffer>): Rows {
  const entries = new Map<string, string>();
  for (const row of rows) {
    const entry = decodeRow(row);
    if (entry) entries.set(...entry);
  }
  const count = entries.get(COUNT_KEY);
  entries.delete(COUNT_KEY);
  return { entries, lostCount: count === undefined ? undefined : Math.abs(Number(count) - entries.size) };
}
