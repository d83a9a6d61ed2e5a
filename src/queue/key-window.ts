import { hash } from "node:crypto";
import { fieldName } from "../amqp/field-table.ts";
import { fingerprint } from "../amqp/field-value.ts";
import { Block } from "../bytes/block.ts";
import type { Turn } from "../runtime/turn.ts";
import { type Chunk, State } from "../storage/chunk.ts";
import { Commit } from "../storage/commit.ts";
import type { Lane } from "../storage/lane.ts";
import type { QueueLog } from "../storage/queue-log.ts";
import { Backlog, Rank } from "./backlog.ts";
import { Expiry, type Reaper } from "./expiry.ts";
import { KEY_BYTES, KeySet } from "./key-set.ts";
import type { Message } from "./message.ts";
import type { DeduplicationSettings } from "./settings.ts";
import type { Undertaker } from "./undertaker.ts";

const KEY_HEADER = fieldName("x-deduplication-header");
/** What looking up or forgetting a key is worth, in records looked at. */
const LOOKS_PER_KEY = 8;

/** The hash that a message is told apart by, if it has one. */
export function keyOf(message: Message): Block | undefined {
  const value = message.readHeader(KEY_HEADER);
  if (value === undefined || value.tag === "V" || message.wasQueued) return undefined;
  return new Block(hash("sha256", fingerprint(value), "buffer"));
}

/**
 * The keys of the latest messages of a queue. Each is a record in the queue's log, written in the same entry as its
 * message, so the two survive or are lost together. The set in memory is only an index of those records.
 */
export class KeyWindow implements Reaper {
  readonly needsBody = false;
  readonly expiry: Expiry;
  readonly #log: QueueLog;
  readonly #settings: DeduplicationSettings;
  readonly #undertaker: Undertaker;
  readonly #records: Backlog;
  readonly #keys = new KeySet();
  /** What was in the log when the queue started, and is not in the index yet. */
  readonly #unread: [Lane, Chunk][];
  #lastCommit = Commit.FAILED;

  constructor(log: QueueLog, settings: DeduplicationSettings, turn: Turn, undertaker: Undertaker, onDue: () => void) {
    this.#log = log;
    this.#settings = settings;
    this.#undertaker = undertaker;
    this.#records = new Backlog(log, Rank.keys);
    this.expiry = new Expiry(this.#records, turn, onDue);
    this.#unread = this.#records.lanes.flatMap((lane) => lane.chunks.map((chunk): [Lane, Chunk] => [lane, chunk]));
  }

  /** Until then, only `load` may be called. */
  get isLoaded(): boolean {
    return this.#unread.length === 0;
  }

  get isTired(): boolean {
    return this.#undertaker.isTired;
  }

  /** Works until tired. Returns a promise if it must wait for the disk. */
  load(): Promise<void> | undefined {
    for (; !this.isLoaded && !this.isTired; this.#unread.pop()) {
      const [lane, chunk] = this.#unread.at(-1)!;
      if (chunk.isDropped) continue;
      const loading = lane.fetch(chunk, 0, false);
      if (loading) return loading;
      for (let slot = 0; slot < chunk.count; slot++) {
        if (chunk.state(slot) !== State.settled) this.#keys.add(chunk.block.view, chunk.payloadStart(slot));
      }
      this.looked(chunk.count * LOOKS_PER_KEY);
    }
    if (this.isLoaded) this.#lastCommit = this.#log.barrier();
    return undefined;
  }

  has(key: Block): boolean {
    if (this.expiry.isDue) void this.expiry.sweep(this);
    return this.#keys.has(key.view, 0);
  }

  /** Succeeds once every key so far is committed, and so its message. A duplicate must not be confirmed sooner. */
  get commit(): Commit {
    if (!this.#lastCommit.isPending && !this.#lastCommit.succeeded) this.#lastCommit = this.#log.barrier();
    return this.#lastCommit;
  }

  add(key: Block, isDurable: boolean, now: number): void {
    const deadline = now + this.#settings.timeToLive;
    const appendTo = (lane: Lane, sequence: number): void => {
      const offset = lane.append(KEY_BYTES, 0, sequence, deadline);
      key.copyTo(lane.tail!.block, offset, 0, KEY_BYTES);
    };
    const commit = this.#records.append({ appendTo }, Rank.keys, isDurable, now, deadline);
    if (isDurable) this.#lastCommit = commit;
    this.#keys.add(key.view, 0);
    this.expiry.expect(deadline);
    void this.trim();
  }

  /** Forgets the oldest keys that the window has no room for. Returns a promise if it must wait for the disk. */
  trim(): Promise<void> | undefined {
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
    this.looked(LOOKS_PER_KEY);
  }

  looked(records: number): void {
    this.#undertaker.looked(records);
  }
}
