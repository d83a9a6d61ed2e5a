import type { Depth } from "./side.ts";

/** RabbitMQ drops a connection after up to three of our heartbeats in silence. */
const LONGEST_MILLISECONDS = 35_000;
/** A quorum queue that has just restarted answers before it has read all its log, and may not count the consumer yet. */
const STEADY_MILLISECONDS = 1000;

/**
 * The command's consumer on a connection that has failed. RabbitMQ puts its messages back only when it has noticed, and
 * until then would deliver later ones first.
 */
export class LostConsumer {
  #deadline: number | undefined;
  #absentSince: number | undefined;

  /** Takes the queue's present counts. A consumer that outstays the deadline is somebody else's. */
  hasGone({ consumers }: Depth, now: number): boolean {
    this.#deadline ??= now + LONGEST_MILLISECONDS;
    this.#absentSince = consumers > 0 ? undefined : (this.#absentSince ?? now);
    return now > this.#deadline || now >= (this.#absentSince ?? Infinity) + STEADY_MILLISECONDS;
  }
}
