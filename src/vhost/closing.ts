import { BrokerError } from "../runtime/broker-error.ts";
import type { Clock, Timer } from "../runtime/clock.ts";
import { Commit } from "../storage/commit.ts";

/** If etcd leaves a deletion unanswered for this long, the requests that wait for it are refused. */
const MAX_WAIT_MILLISECONDS = 30_000;
/** With this much waiting, the queue's publishers are held back. */
const WAITING_BYTES = 2 ** 20;
const OVERHEAD_BYTES_PER_WAITER = 512;

/** `unknown` if the outcome has not come in time. */
export type ClosingOutcome = "live" | "gone" | "unknown";

/**
 * The period in which a queue's leader decides whether to delete it. Publishes and other requests for the queue wait
 * here, and are told the outcome once, in order of arrival.
 */
export class Closing {
  /** The nodes that are deciding on it. Around a change of leader there can be two. */
  readonly deciders = new Set<string>();
  readonly #timer: Timer;
  readonly #ended = new Commit();
  #waiters: ((outcome: ClosingOutcome) => void)[] | undefined = [];
  #bytes = 0;

  constructor(clock: Clock) {
    this.#timer = clock.after(MAX_WAIT_MILLISECONDS, () => this.end("unknown"));
  }

  /** Set if publishers should hold back until it has finished. */
  get backPressure(): Commit | undefined {
    return this.#bytes > WAITING_BYTES && this.#ended.isPending ? this.#ended : undefined;
  }

  /** `bytes` is how much memory the waiter holds. */
  wait(bytes: number, waiter: (outcome: ClosingOutcome) => void): void {
    this.#bytes += bytes + OVERHEAD_BYTES_PER_WAITER;
    if (this.#waiters) this.#waiters.push(waiter);
    else waiter("unknown");
  }

  /** Rejects with `BrokerError` if the outcome stays unknown. `resource` names the queue in that error. */
  async outcome(resource: string): Promise<void> {
    if ((await new Promise<ClosingOutcome>((resolve) => this.wait(0, resolve))) !== "unknown") return;
    throw new BrokerError(
      "unavailable",
      `${resource} may be about to be deleted, and etcd has yet to say whether it is`,
    );
  }

  end(outcome: ClosingOutcome): void {
    const waiters = this.#waiters ?? [];
    this.#waiters = undefined;
    this.#timer.cancel();
    for (const waiter of waiters) waiter(outcome);
    this.#ended.finish("stored");
  }
}
