import { open, type RootDatabase } from "lmdb";
import type { Persistence } from "./local-store.ts";
import { COUNT_KEY, decodeRow, encodeRow } from "./rows.ts";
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

const ROW_ID_BYTES = 6;

/**
 * Definitions in an LMDB file, which must be sound: LMDB ends the process on one that is not. A row holds its own key, so
 * LMDB's key only gives it a rowId. New rowIds are numbered, which puts rows that are written together on the same page.
 */
export class LmdbPersistence implements Persistence {
  readonly #database: RootDatabase<Buffer, Buffer>;
  /** A file may also have rowIds that are not numbers. */
  readonly #rowIds = new Map<string, number | Buffer>();
  #nextRowId = 0;

  constructor(path: string) {
    this.#database = open({ path, ...LMDB_OPTIONS });
  }

  async readAll(): Promise<Map<string, string>> {
    const entries = new Map<string, string>();
    for (const { key: bytes, value: row } of this.#database.getRange()) {
      const rowId = bytes.length === ROW_ID_BYTES ? bytes.readUIntBE(0, ROW_ID_BYTES) : Buffer.from(bytes);
      if (typeof rowId === "number") this.#nextRowId = rowId + 1;
      const [key, value] = decodeRow(row) ?? [];
      if (key === undefined) continue;
      this.#rowIds.set(key, rowId);
      if (key !== COUNT_KEY) entries.set(key, value!);
    }
    return entries;
  }

  /** One at a time, and after `readAll` unless the file is new. */
  async write(operations: readonly Pick<Operation, "key" | "value">[]): Promise<void> {
    const rowIds = this.#rowIds;
    const outcomes = new Map(operations.map(({ key, value }) => [key, value]));
    let count = rowIds.size - Number(rowIds.has(COUNT_KEY));
    for (const [key, value] of outcomes) count += Number(value !== undefined) - Number(rowIds.has(key));
    outcomes.set(COUNT_KEY, String(count));
    const rows = Array.from(outcomes, ([key, value]) => ({ key, value, rowId: rowIds.get(key) ?? this.#nextRowId++ }));
    try {
      await this.#database.batch(() => {
        for (const { key, value, rowId } of rows) {
          void (value === undefined
            ? this.#database.remove(bytesOf(rowId))
            : this.#database.put(bytesOf(rowId), encodeRow(key, value)));
        }
      });
    } catch (error) {
      // The cause comes as a second rejected promise.
      await (error as { commitError?: Promise<never> }).commitError;
      throw error;
    }
    for (const { key, value, rowId } of rows) {
      if (value === undefined) rowIds.delete(key);
      else rowIds.set(key, rowId);
    }
  }

  close(): Promise<void> {
    return this.#database.close();
  }
}

function bytesOf(rowId: number | Buffer): Buffer {
  if (typeof rowId !== "number") return rowId;
  const bytes = Buffer.alloc(ROW_ID_BYTES);
  bytes.writeUIntBE(rowId, 0, ROW_ID_BYTES);
  return bytes;
}
