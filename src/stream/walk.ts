import type { Place, Walk } from "../queue/walk.ts";
import { STREAM_LANE } from "../storage/lane.ts";
import type { QueueLog } from "../storage/queue-log.ts";
import { Cursor } from "./cursor.ts";
import { MessageReader } from "./message-reader.ts";

/** The offset in a message's id or a walk's cursor. Both are spelt as those of a queue are. */
export function offsetIn(idOrCursor: string): number {
  return Number(idOrCursor.split("-")[1]);
}

/** Visits a stream's messages from the offset `first` up to `end`. Each place has its message. */
export class StreamWalk implements Walk {
  readonly #cursor: Cursor;
  readonly #reader: MessageReader;
  readonly #end: number;

  constructor(log: QueueLog, name: string, first: number, end: number) {
    this.#cursor = new Cursor(log.lane(STREAM_LANE), first);
    this.#reader = new MessageReader(name);
    this.#end = end;
  }

  /** Where a later walk can go on. */
  get cursor(): string {
    return `0-${this.#cursor.offset}-0`;
  }

  seek(): Place | Promise<void> | "end" {
    const cursor = this.#cursor;
    cursor.pause();
    if (!cursor.seek(this.#end)) return cursor.loading ?? "end";
    const { chunk, slot } = cursor.records;
    return { lane: cursor.lane, chunk, slot, message: this.#reader.read(cursor) };
  }

  advance(): void {
    this.#cursor.passMessage();
  }
}
