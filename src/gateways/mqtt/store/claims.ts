import type { Claimant, ClaimAnswer } from "./protocol.ts";
import type { Row, Table } from "./table.ts";

export const CLAIM = "claim";
/** A claim that is never released goes after this long. */
const HELD_MILLISECONDS = 86_400_000;
/** A released one is remembered for the requests that are still on their way. */
const RELEASED_MILLISECONDS = 30_000;

interface Claim extends Claimant {
  readonly expiresAt: number;
  /** The message goes through its member's own queue, which knows it if it comes again. */
  readonly isHandedOver?: boolean;
}

/** Which member of a shared subscription each QoS 2 message belongs to, while it is under way. */
export class Claims {
  readonly #table: Table;
  readonly #isLive: (claimant: Claimant) => boolean;
  readonly #held = new Map<string, { claim: Claim; row: Row }>();
  /** When each is forgotten. */
  readonly #released = new Map<string, number>();

  constructor(table: Table, isLive: (claimant: Claimant) => boolean) {
    this.#table = table;
    this.#isLive = isLive;
  }

  loaded(key: string, value: unknown, row: Row): void {
    this.#held.set(key, { claim: value as Claim, row });
  }

  claim(key: string, claimant: Claimant | undefined, now: number): ClaimAnswer {
    if (this.#released.has(key)) return "settled";
    const claim = this.#held.get(key)?.claim;
    if (!claim && claimant) this.#put(key, { ...claimant, expiresAt: now + HELD_MILLISECONDS });
    if (!claim || (claim.sessionId === claimant?.sessionId && !claim.isHandedOver)) return "send";
    if (!this.#isLive(claim)) return "orphaned";
    if (!claim.isHandedOver) this.#put(key, { ...claim, isHandedOver: true });
    return { handTo: claim.clientId };
  }

  release(key: string, now: number): void {
    const held = this.#held.get(key);
    if (!held) return;
    this.#table.remove(held.row);
    this.#held.delete(key);
    this.#released.set(key, now + RELEASED_MILLISECONDS);
  }

  sweep(now: number): void {
    for (const [key, { claim }] of this.#held) if (claim.expiresAt <= now) this.release(key, -Infinity);
    for (const [key, until] of this.#released) if (until <= now) this.#released.delete(key);
  }

  #put(key: string, claim: Claim): void {
    this.#held.set(key, { claim, row: this.#table.put(CLAIM, key, claim, this.#held.get(key)?.row) });
  }
}
