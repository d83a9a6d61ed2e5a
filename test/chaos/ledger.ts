/** What the broker promises for one flow of messages, besides losing, changing and inventing none. */
export interface Promises {
  /** `marked`: all deliveries of a message but one say that they are redeliveries. */
  repeats: "never" | "marked" | "allowed";
  /**
   * Of the first arrivals of confirmed messages with one key. With `unless-marked`, a redelivery may come late, because a
   * lost consumer can hold it while its successor gets later ones.
   */
  order: "strict" | "unless-marked" | "none";
  keys?: number;
  delayMilliseconds?: number;
}

export interface Entry {
  readonly id: number;
  readonly key: string;
  readonly body: Buffer;
}

/** A message is `in-doubt` after a nack or a lost connection, and `withdrawn` after a rollback. */
export type Outcome = "confirmed" | "in-doubt" | "withdrawn";

interface Fate {
  readonly sentAt: number;
  outcome?: Outcome;
  deliveries: number;
  hasComeUnmarked?: boolean;
  /** Its place among the first arrivals, and whether that was marked as a redelivery. */
  arrival?: { rank: number; isMarked: boolean };
  isSettled?: boolean;
}

const usualBytes = (id: number) => (id % 97 === 96 ? 150_000 : 60 + (id % 300));

/** Each message of one flow: what its publisher was told, and how it arrived. It knows no protocol. */
export class Ledger {
  readonly name: string;
  readonly #promises: Promises;
  readonly #bytesOf: (id: number) => number;
  readonly #fates: Fate[] = [];
  /** The first example of each kind, and how many there were. */
  readonly #breaches = new Map<string, { first: string; count: number }>();
  #arrivals = 0;

  constructor(name: string, promises: Promises, bytesOf = usualBytes) {
    this.name = name;
    this.#promises = promises;
    this.#bytesOf = bytesOf;
  }

  get sentCount(): number {
    return this.#fates.length;
  }

  /** Call it just before publishing. */
  next(): Entry {
    const id = this.#fates.push({ sentAt: Date.now(), deliveries: 0 }) - 1;
    return { id, key: this.#keyOf(id), body: this.#bodyOf(id) };
  }

  answer(id: number, outcome: Outcome): void {
    this.#fates[id].outcome ??= outcome;
  }

  /** Returns the message's id, unless it is none of this flow's. */
  identify(body: Buffer): number | undefined {
    const id = Number(/^\S+ (\d+);/.exec(body.toString("latin1", 0, 60))?.[1]);
    if (id in this.#fates && body.equals(this.#bodyOf(id))) return id;
    this.breach("invented or changed", JSON.stringify(body.toString("latin1", 0, 60)));
    return undefined;
  }

  /** Returns what `identify` does. */
  receive(body: Buffer, isMarked: boolean): number | undefined {
    const id = this.identify(body);
    if (id === undefined) return undefined;
    const fate = this.#fates[id];
    const { repeats, delayMilliseconds = 0 } = this.#promises;
    if (Date.now() < fate.sentAt + delayMilliseconds) this.breach("early", id);
    if (fate.isSettled) this.breach("back after a committed ack", id);
    if (repeats === "never" && fate.deliveries > 0) this.breach("repeated", id);
    if (repeats === "marked" && fate.hasComeUnmarked && !isMarked) this.breach("repeated without a mark", id);
    fate.deliveries++;
    fate.hasComeUnmarked ||= !isMarked;
    fate.arrival ??= { rank: this.#arrivals++, isMarked };
    return id;
  }

  /** The broker has said that the ack is stored. */
  settle(id: number): void {
    this.#fates[id].isSettled = true;
  }

  /** Whether a message from `id` on has been confirmed and has arrived. */
  hasFlowedSince(id: number): boolean {
    return this.#fates.slice(id).some(({ outcome, arrival }) => outcome === "confirmed" && arrival);
  }

  /** What the broker still owes. Once it has had its time, these are breaches too. */
  debts(): string[] {
    return [
      ...this.#list("never answered", ({ outcome }) => !outcome),
      ...this.#list("lost", ({ outcome, arrival }) => outcome === "confirmed" && !arrival),
    ];
  }

  breaches(): string[] {
    const late = this.#overtaken();
    return [
      ...[...this.#breaches].map(([what, { first, count }]) => `${this.name}: ${what}: ${first} (${count} in all)`),
      ...this.#list("delivered after a rollback", ({ outcome, arrival }) => outcome === "withdrawn" && arrival),
      ...this.#list("overtaken", (fate) => late.has(fate)),
    ];
  }

  figures() {
    const count = (outcome: Outcome) => this.#fates.filter((fate) => fate.outcome === outcome).length;
    return {
      sent: this.sentCount,
      confirmed: count("confirmed"),
      "in doubt": count("in-doubt"),
      arrived: this.#arrivals,
      repeats: this.#fates.reduce((sum, { deliveries }) => sum + deliveries, 0) - this.#arrivals,
    };
  }

  breach(what: string, example: string | number): void {
    const { first = `${example} at ${new Date().toISOString()}`, count = 0 } = this.#breaches.get(what) ?? {};
    this.#breaches.set(what, { first, count: count + 1 });
  }

  #overtaken(): Set<Fate> {
    const { order } = this.#promises;
    const late = new Set<Fate>();
    if (order === "none") return late;
    const firstOfLater = new Map<string, number>();
    for (const [id, fate] of [...this.#fates.entries()].toReversed()) {
      if (fate.outcome !== "confirmed" || !fate.arrival) continue;
      const { rank, isMarked } = fate.arrival;
      if (rank < (firstOfLater.get(this.#keyOf(id)) ?? Infinity)) firstOfLater.set(this.#keyOf(id), rank);
      else if (order === "strict" || !isMarked) late.add(fate);
    }
    return late;
  }

  #list(what: string, isListed: (fate: Fate) => unknown): string[] {
    const ids = this.#fates.flatMap((fate, id) => (isListed(fate) ? [id] : []));
    if (ids.length === 0) return [];
    const since = new Date(this.#fates[ids[0]].sentAt).toISOString();
    return [`${this.name}: ${what}: ${ids.slice(0, 10).join(", ")} (${ids.length} in all, the first sent at ${since})`];
  }

  #keyOf(id: number): string {
    return `key ${id % (this.#promises.keys ?? 1)}`;
  }

  #bodyOf(id: number): Buffer {
    return Buffer.alloc(this.#bytesOf(id), `${this.name} ${id};`);
  }
}
