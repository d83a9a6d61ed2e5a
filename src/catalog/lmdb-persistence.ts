import { createHash } from "node:crypto";
import { open, type RootDatabase } from "lmdb";
import type { Persistence } from "./local-store.ts";
import { COUNT_KEY, decodeRows, encodeRow } from "./rows.ts";
import type { Operation } from "./store.ts";

export const LMDB_OPTIONS = {
  noSubdir: true,
  permissionsMode: 0o600,
  encoding: "binary",
  keyEncoding: "binary",
  // Without overlapping syncs, a write resolves only once it is on disk.
  overlappingSync: false,
  // Batching by turn has a promise of its own, which nobody could catch when a commit fails.
  eventTurnBatching: false,
} as const;

/** Definitions in an LMDB file, which must be sound: LMDB ends the process on one that is not. Keys are hashed, as it limits their length. */
export class LmdbPersistence implements Persistence {
  readonly #database: RootDatabase<Buffer, Buffer>;
  #keys = new Set<string>();

  constructor(path: string) {
    this.#database = open({ path, ...LMDB_OPTIONS });
  }

  async readAll(): Promise<Map<string, string>> {
    const { entries } = decodeRows(this.#database.getRange().map(({ value }) => value));
    this.#keys = new Set(entries.keys());
    return entries;
  }

  /** One at a time, and after `readAll` unless the file is new. */
  async write(operations: readonly Pick<Operation, "key" | "value">[]): Promise<void> {
    const outcomes = new Map(operations.map(({ key, value }) => [key, value]));
    let count = this.#keys.size;
    for (const [key, value] of outcomes) count += Number(value !== undefined) - Number(this.#keys.has(key));
    try {
      await this.#database.batch(() => {
        for (const [key, value] of [...outcomes, [COUNT_KEY, String(count)] as const]) {
          const hashed = createHash("sha256").update(key).digest();
          void (value === undefined
            ? this.#database.remove(hashed)
            : this.#database.put(hashed, encodeRow(key, value)));
        }
      });
    } catch (error) {
      // The cause comes as a second rejected promise.
      await (error as { commitError?: Promise<never> }).commitError;
      throw error;
    }
    for (const [key, value] of outcomes) {
      if (value === undefined) this.#keys.delete(key);
      else this.#keys.add(key);
    }
  }

  close(): Promise<void> {
    return this.#database.close();
  }
}
