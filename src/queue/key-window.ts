import type { Block } from "../bytes/block.ts";
import { fieldName } from "../protocols/amqp091/field-table.ts";
import { toJson } from "../protocols/amqp091/field-value.ts";
import { type Budget, Cost } from "../runtime/budget.ts";
import type { Turn } from "../runtime/turn.ts";
import { type Chunk, State } from "../storage/chunk.ts";
import type { Lane } from "../storage/lane.ts";
import type { QueueLog } from "../storage/queue-log.ts";
import { Backlog, Rank } from "./backlog.ts";
import type { Discarder } from "./discarder.ts";
import { Expiry, type ExpiryHandler } from "./expiry.ts";
import type { KeyMemory } from "./key-memory.ts";
import { KEY_BYTES, KeySet } from "./key-set.ts";
import type { Message } from "./message.ts";
import type { KeyWindowSettings } from "./settings.ts";

const TIME_TO_LIVE_HEADER = fieldName("x-cache-ttl");

/**
 * The keys of the latest messages of a queue. Each is a record in the queue's log, written in the same entry as its
 * message, so the two survive or are lost together. The set in memory is only an index of those records.
 */
export class KeyWindow implements KeyMemory, ExpiryHandler {
  readonly needsBody = false;
  readonly #expiry: Expiry;
  readonly #wake: () => void;
  readonly #settings: KeyWindowSettings;
  readonly #discarder: Discarder;
  readonly #records: Backlog;
  readonly #keys = new KeySet();
  /** What was in the log when the queue started, and is not in the index yet. */
  readonly #unread: [Lane, Chunk][];

  constructor(log: QueueLog, settings: KeyWindowSettings, turn: Turn, discarder: Discarder, wake: () => void) {
    this.#wake = wake;
    this.#settings = settings;
    this.#discarder = discarder;
    this.#records = new Backlog(log, Rank.keys);
    this.#expiry = new Expiry(this.#records, turn, wake);
    this.#unread = this.#records.lanes.flatMap((lane) => lane.chunks.map((chunk): [Lane, Chunk] => [lane, chunk]));
  }

  get isLoaded(): boolean {
    return this.#unread.length === 0;
  }

  get budget(): Budget {
    return this.#discarder.budget;
  }

  work(): Promise<void> | undefined {
    const loading = this.#load();
    if (!this.isLoaded) return loading;
    const sweeping = this.#expiry.isDue ? this.#expiry.sweep(this) : undefined;
    if (!sweeping && this.#expiry.isDue) this.#wake();
    return this.#trim() ?? sweeping;
  }

  close(): void {
    this.#expiry.close();
  }

  #load(): Promise<void> | undefined {
    for (; !this.isLoaded && !this.budget.isSpent; this.#unread.pop()) {
      const [lane, chunk] = this.#unread.at(-1)!;
      if (chunk.isDropped) continue;
      const loading = lane.fetch(chunk, 0, false);
      if (loading) return loading;
      for (let slot = 0; slot < chunk.count; slot++) {
        if (chunk.state(slot) !== State.settled) this.#keys.add(chunk.block.view, chunk.payloadStart(slot));
      }
      this.budget.spend(chunk.count * Cost.keyLookup);
    }

    return undefined;
  }

  has(key: Block): boolean {
    if (this.#expiry.isDue) void this.#expiry.sweep(this);
    return this.#keys.has(key.view, 0);
  }

  admitted(key: Block, message: Message, isDurable: boolean, now: number): void {
    const header = message.readHeader(TIME_TO_LIVE_HEADER);
    const stated = header ? Number(toJson(header)) : 0;
    const deadline = now + (stated > 0 ? Math.ceil(stated) : this.#settings.timeToLive);
    const appendTo = (lane: Lane, sequence: number): void => {
      const offset = lane.append(KEY_BYTES, 0, sequence, deadline);
      key.copyTo(lane.tail!.block, offset, 0, KEY_BYTES);
    };
    this.#records.append({ appendTo }, Rank.keys, isDurable, now, deadline);
    this.#keys.add(key.view, 0);
    this.#expiry.expect(deadline);
    void this.#trim();
  }

  /** Forgets the oldest keys that the window has no room for. Returns a promise if it must wait for the disk. */
  #trim(): Promise<void> | undefined {
    const records = this.#records;
    while (records.count > this.#settings.size) {
      if (!records.seekFirst(false)) return records.loading;
      this.expire(records.lane, records.chunk, records.slot);
    }
    return undefined;
  }

  expire(lane: Lane, chunk: Chunk, slot: number): void {
    this.#keys.delete(chunk.block.view, chunk.payloadStart(slot));
    lane.settleRecord(chunk, slot);
    this.budget.spend(Cost.keyLookup);
  }
}
