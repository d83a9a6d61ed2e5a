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

const PLACE_BYTES = 6;

/**
 * Definitions in an LMDB file, which must be sound: LMDB ends the process on one that is not. A row holds its own key, so
 * LMDB's key only gives it a place. New places are numbered, which puts rows that are written together on the same page.
 */
export class LmdbPersistence implements Persistence {
  readonly #database: RootDatabase<Buffer, Buffer>;
  /** A file may also have places that are not numbers. */
  readonly #places = new Map<string, number | Buffer>();
  #nextPlace = 0;

  constructor(path: string) {
    this.#database = open({ path, ...LMDB_OPTIONS });
  }

  async readAll(): Promise<Map<string, string>> {
    const entries = new Map<string, string>();
    for (const { key: bytes, value: row } of this.#database.getRange()) {
      const place = bytes.length === PLACE_BYTES ? bytes.readUIntBE(0, PLACE_BYTES) : Buffer.from(bytes);
      if (typeof place === "number") this.#nextPlace = place + 1;
      const [key, value] = decodeRow(row) ?? [];
      if (key === undefined) continue;
      this.#places.set(key, place);
      if (key !== COUNT_KEY) entries.set(key, value!);
    }
    return entries;
  }

  /** One at a time, and after `readAll` unless the file is new. */
  async write(operations: readonly Pick<Operation, "key" | "value">[]): Promise<void> {
    const places = this.#places;
    const outcomes = new Map(operations.map(({ key, value }) => [key, value]));
    let count = places.size - Number(places.has(COUNT_KEY));
    for (const [key, value] of outcomes) count += Number(value !== undefined) - Number(places.has(key));
    outcomes.set(COUNT_KEY, String(count));
    const rows = Array.from(outcomes, ([key, value]) => ({ key, value, place: places.get(key) ?? this.#nextPlace++ }));
    try {
      await this.#database.batch(() => {
        for (const { key, value, place } of rows) {
          void (value === undefined
            ? this.#database.remove(bytesOf(place))
            : this.#database.put(bytesOf(place), encodeRow(key, value)));
        }
      });
    } catch (error) {
      // The cause comes as a second rejected promise.
      await (error as { commitError?: Promise<never> }).commitError;
      throw error;
    }
    for (const { key, value, place } of rows) {
      if (value === undefined) places.delete(key);
      else places.set(key, place);
    }
  }

  close(): Promise<void> {
    return this.#database.close();
  }
}

function bytesOf(place: number | Buffer): Buffer {
  if (typeof place !== "number") return place;
  const bytes = Buffer.alloc(PLACE_BYTES);
  bytes.writeUIntBE(place, 0, PLACE_BYTES);
  return bytes;
}
