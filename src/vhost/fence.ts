import { BrokerError } from "../runtime/broker-error.ts";
import type { Timer } from "../runtime/clock.ts";
import type { Logger } from "../runtime/logger.ts";
import type { Turn } from "../runtime/turn.ts";

/**
 * What a node knows of its definitions.
 * - `current`: it has every change that has been answered.
 * - `unverified`: it has lost etcd and nobody is known to have it, but some nodes cannot be asked.
 * - `stale`: it may have missed a change.
 */
export type Freshness = "current" | "unverified" | "stale";

const POLL_MILLISECONDS = 50;
/** A node is fenced for a moment whenever it wakes from a pause, or etcd goes down. Longer than this is a fault. */
const LASTING_MILLISECONDS = 2000;
/** How long a login or a request waits for the fence to be lifted. */
const MAX_WAIT_MILLISECONDS = 5000;

export const FENCED_REASON = "this node is out of touch with etcd, and may have missed a change of definitions";

/**
 * Is raised while this node may have missed a change of definitions, because it is out of touch with etcd. Logins,
 * publishes, deliveries and queue rules then wait, since a user or a policy may be gone. A single node never raises it.
 */
export class Fence {
  /** It has been raised for so long that the node should hand over its queues. */
  isLasting = false;
  readonly #turn: Turn;
  readonly #logger: Logger;
  readonly #observers = new Set<() => void>();
  #assess: (() => Freshness) | undefined = undefined;
  #freshness: Freshness = "current";
  #checkedAt = 0;
  #poll: Timer | undefined = undefined;
  #lasting: Timer | undefined = undefined;
  #isStopped = false;

  constructor(turn: Turn, logger: Logger) {
    this.#turn = turn;
    this.#logger = logger;
  }

  get isRaised(): boolean {
    return this.#assess !== undefined && this.#read() === "stale";
  }

  /** Whether the node may destroy a message by a rule that could have been lifted. */
  get mayDrop(): boolean {
    return this.#assess === undefined || this.#read() === "current";
  }

  /** Without this call the fence is never raised. */
  checkWith(assess: () => Freshness): void {
    this.#assess = assess;
  }

  /** `observer` is called after each change, and never from inside another call. */
  observe(observer: () => void): void {
    this.#observers.add(observer);
  }

  /** Resolves when it is lifted, or has been raised for so long that waiting is pointless. */
  settled(): Promise<void> {
    return new Promise((resolve) => {
      const finish = (): void => {
        timer.cancel();
        this.#observers.delete(check);
        resolve();
      };
      const check = (): void => {
        if (this.#isStopped || !this.isRaised) finish();
      };
      const timer = this.#turn.clock.after(this.isLasting ? 0 : MAX_WAIT_MILLISECONDS, finish);
      this.#observers.add(check);
      check();
    });
  }

  /** Throws `BrokerError` while it is raised. The code is one after which clients connect again. */
  check(): void {
    if (this.isRaised) throw new BrokerError("disconnect", `${FENCED_REASON}: use another node`);
  }

  /** Waits for a fence that is raised for a moment, and rejects as `check` throws if it stays. */
  async awaitLifted(): Promise<void> {
    if (this.isRaised) await this.settled();
    this.check();
  }

  /** Call this when the node's freshness may have changed. */
  review(): void {
    if (this.#isStopped || this.#assess === undefined) return;
    const { clock, now } = this.#turn;
    const previous = this.#freshness;
    const freshness = (this.#freshness = this.#assess());
    this.#checkedAt = now;
    if (freshness !== "current") {
      this.#poll ??= clock.after(POLL_MILLISECONDS, () => {
        this.#poll = undefined;
        this.review();
      });
    }
    if (freshness === previous) return;
    if (freshness === "stale") this.#raise();
    else if (previous === "stale") this.#lift();
    this.#notify();
  }

  /**
   * Freezes the fence. A stopping node gives up its etcd lease, and that must not hold up the work that it has left.
   */
  stop(): void {
    this.#isStopped = true;
    this.#poll?.cancel();
    this.#lasting?.cancel();
    this.#notify();
  }

  /**
   * Assesses anew whenever the time has moved on. The lease can run out while the process is paused, and a queue's
   * timer may then fire before the timer that would report it.
   */
  #read(): Freshness {
    if (this.#turn.now !== this.#checkedAt) this.review();
    return this.#freshness;
  }

  #raise(): void {
    this.#logger.warn({}, "this node has no lease in etcd: publishes are held");
    this.#lasting = this.#turn.clock.after(LASTING_MILLISECONDS, () => {
      this.isLasting = true;
      this.#notify();
    });
  }

  #lift(): void {
    this.#logger.info({}, "publishes are no longer held for a lease");
    this.#lasting?.cancel();
    this.isLasting = false;
  }

  #notify(): void {
    this.#turn.clock.soon(() => this.#observers.forEach((observer) => observer()));
  }
}
