import { Ledger } from "./ledger.ts";

/** One consumer's place in a stream. It must get the offset `next`, and then each that follows. */
export interface Reader {
  next: number;
  take(offset: number, body: Buffer): void;
}

/**
 * A flow through a stream. A message arrives when its offset is first seen, so a repeat is a message that has two offsets.
 * Whoever reads that offset later must find the same message.
 */
export class StreamLedger extends Ledger {
  /** By offset. */
  readonly #ids: (number | undefined)[] = [];
  readonly #readers = new Map<string, Reader>();
  /** Those that may still take effect, since nobody has read them back. */
  readonly #pendingStores = new Set<{ offset: number }>();
  #highestStore = -1;
  /** The highest that has been stored and read back. */
  #storedOffset = -1;

  /** It must have reached the end of the stream when the run is over. */
  reader(name: string): Reader {
    const reader = this.readerFrom(0);
    this.#readers.set(name, reader);
    return reader;
  }

  readerFrom(next: number): Reader {
    const take = (offset: number, body: Buffer) => {
      if (offset !== reader.next) this.breach("out of step", `offset ${offset} in place of ${reader.next}`);
      reader.next = offset + 1;
      if (!(offset in this.#ids)) this.#ids[offset] = this.receive(body, false);
      else if (this.identify(body) !== this.#ids[offset]) this.breach("another message at an offset", offset);
    };
    const reader = { next, take };
    return reader;
  }

  /** `store` sends the offset, and resolves to the one that the broker has afterwards. */
  async storeOffset(offset: number, store: () => Promise<number>): Promise<void> {
    const pending = { offset };
    this.#pendingStores.add(pending);
    this.#highestStore = Math.max(this.#highestStore, offset);
    // One that is out of date may lower the stored offset, and so it stays pending.
    if ((await this.queryOffset(store)) !== offset || offset !== this.#highestStore) return;
    this.#storedOffset = offset;
    this.#pendingStores.delete(pending);
  }

  /** `query` resolves to the stored offset, or to -1 if there is none. */
  async queryOffset(query: () => Promise<number>): Promise<number> {
    const least = this.#storedOffset;
    const offset = await query();
    const isPending = [...this.#pendingStores].some((store) => store.offset === offset);
    if (!isPending && (offset < least || offset > this.#highestStore))
      this.breach("wrong stored offset", `${offset} after ${least}`);
    return offset;
  }

  override debts(): string[] {
    const end = this.#ids.length;
    const behind = [...this.#readers].filter(([, { next }]) => next < end);
    return [
      ...super.debts(),
      ...behind.map(([name, { next }]) => `${this.name}: unread: ${name} is at ${next} of ${end}`),
    ];
  }
}
