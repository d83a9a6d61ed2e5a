import { createHash } from "node:crypto";
import { crc32 } from "node:zlib";
import { open, type RootDatabase } from "lmdb";
import type { Persistence } from "./local-store.ts";
import type { Operation } from "./store.ts";

const FORMAT_VERSION = 1;
/** A row is a checksum, the format version, and a JSON pair of key and value. */
const VERSION_OFFSET = 4;
const TEXT_OFFSET = 5;

/** Definitions in an LMDB file. LMDB limits the length of keys and notices no damage, so keys are hashed and rows checksummed. */
export class LmdbPersistence implements Persistence {
  readonly #path: string;
  readonly #onDamage: (row: Buffer) => void;
  readonly #database: RootDatabase<Buffer, Buffer>;

  constructor(path: string, onDamage: (row: Buffer) => void) {
    this.#path = path;
    this.#onDamage = onDamage;
    // Without overlapping syncs, a write resolves only once it is on disk.
    this.#database = open({ path, noSubdir: true, encoding: "binary", keyEncoding: "binary", overlappingSync: false });
  }

  async readAll(): Promise<Map<string, string>> {
    const entries = new Map<string, string>();
    for (const { value: row } of this.#database.getRange()) {
      if (row.length < TEXT_OFFSET || row.readUInt32BE() !== crc32(row.subarray(VERSION_OFFSET))) {
        this.#onDamage(row);
      } else if (row[VERSION_OFFSET]! > FORMAT_VERSION) {
        throw new Error(
          `${this.#path} has format version ${row[VERSION_OFFSET]}: start a newer Leveret on this folder.`,
        );
      } else {
        entries.set(...(JSON.parse(row.toString("utf8", TEXT_OFFSET)) as [string, string]));
      }
    }
    return entries;
  }

  async write(operations: readonly Operation[]): Promise<void> {
    await this.#database.batch(() => {
      for (const { key, value } of operations) {
        const hashed = createHash("sha256").update(key).digest();
        void (value === undefined ? this.#database.remove(hashed) : this.#database.put(hashed, encodeRow(key, value)));
      }
    });
  }

  close(): Promise<void> {
    return this.#database.close();
  }
}

function encodeRow(key: string, value: string): Buffer {
  const row = Buffer.concat([Buffer.alloc(TEXT_OFFSET), Buffer.from(JSON.stringify([key, value]))]);
  row[VERSION_OFFSET] = FORMAT_VERSION;
  row.writeUInt32BE(crc32(row.subarray(VERSION_OFFSET)));
  return row;
}
