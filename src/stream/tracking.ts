import { BrokerError } from "../runtime/broker-error.ts";
import type { QueueLog } from "../storage/queue-log.ts";

const OFFSET = "offset ";
const IMPORTED = " imported";
const PUBLISHER = "publisher ";
/** Of offsets and publishers together, for one stream. */
export const MAX_TRACKED_NAMES = 50_000;

export function isTracked(metadataKey: string): boolean {
  return metadataKey.startsWith(OFFSET) || metadataKey.startsWith(PUBLISHER);
}

/**
 * The offsets that consumers have stored, and the highest publishing id of each named publisher. They are metadata of the
 * stream's log, so a publisher's id is committed in the same entry as its messages.
 */
export class Tracking {
  readonly #log: QueueLog;

  constructor(log: QueueLog) {
    this.#log = log;
  }

  offsetOf(name: string): string | undefined {
    return this.#log.metadata.get(OFFSET + name)?.split(" ")[0];
  }

  storeOffset(name: string, offset: string): void {
    if (!this.#makeRoomFor(OFFSET + name))
      throw new BrokerError("precondition-failed", `a stream stores offsets for at most ${MAX_TRACKED_NAMES} names`);
    this.#log.setMetadata(OFFSET + name, offset);
  }

  /** An offset from another broker. It replaces only another such, since a consumer that stores here has switched. */
  importOffset(name: string, offset: string): void {
    const isOwn = this.#log.metadata.get(OFFSET + name)?.endsWith(IMPORTED) === false;
    if (!isOwn) this.storeOffset(name, offset + IMPORTED);
  }

  sequenceOf(name: string): string | undefined {
    return this.#log.metadata.get(PUBLISHER + name)?.split(" ")[0];
  }

  /** The value also says where the stream ended, which tells how long ago the publisher last wrote. */
  storeSequence(name: string, sequence: bigint): void {
    this.#makeRoomFor(PUBLISHER + name);
    this.#log.setMetadata(PUBLISHER + name, `${sequence} ${this.#log.nextSequence}`);
  }

  list(): { offsets: Record<string, string>; sequences: Record<string, string> } {
    return {
      offsets: Object.fromEntries(this.#named(OFFSET).map(([name]) => [name, this.offsetOf(name)!])),
      sequences: Object.fromEntries(this.#named(PUBLISHER).map(([name]) => [name, this.sequenceOf(name)!])),
    };
  }

  #named(prefix: string): [name: string, value: string][] {
    const matching = [...this.#log.metadata].filter(([key]) => key.startsWith(prefix));
    return matching.map(([key, value]) => [key.slice(prefix.length), value]);
  }

  /** At the limit, the older half of the publishers is forgotten, if they are many. Offsets are never forgotten. */
  #makeRoomFor(key: string): boolean {
    const { metadata } = this.#log;
    if (metadata.size < MAX_TRACKED_NAMES || metadata.has(key)) return true;
    const publishers = this.#named(PUBLISHER).map(([name, value]) => ({ name, end: Number(value.split(" ")[1]) }));
    if (publishers.length < MAX_TRACKED_NAMES / 10) return false;
    publishers.sort((left, right) => left.end - right.end);
    for (const { name } of publishers.slice(0, publishers.length / 2)) this.#log.setMetadata(PUBLISHER + name, "");
    return true;
  }
}
