import { randomInt } from "node:crypto";
import type { Driver, PublisherLink } from "./driver.ts";
import type { Load } from "./load.ts";
import { MessageBatch } from "./message-batch.ts";
import { microseconds } from "./stamp.ts";

/** Totals over a run's publishers. */
export interface Sent {
  published: number;
  confirmed: number;
  nacked: number;
}

/** Sends batches over one link, one at a time and within its confirm window. */
export class Publisher {
  /** Stamped on each message. It is random, so that the messages of different runs in one queue can be told apart. */
  readonly id = randomInt(2 ** 31);
  readonly link: PublisherLink;
  readonly batch: MessageBatch;
  isWriting = false;
  readonly #sent: Sent;
  /** How many more messages may be unconfirmed. */
  #credit: number;

  /** `wake` is called whenever the publisher may have more room. */
  static async open(driver: Driver, load: Load, sent: Sent, wake: () => void): Promise<Publisher> {
    const link = await driver.openPublisher({
      settled(count, isAccepted) {
        publisher.#credit += count;
        if (isAccepted) sent.confirmed += count;
        else sent.nacked += count;
        wake();
      },
      written() {
        publisher.isWriting = false;
        wake();
      },
    });
    const publisher: Publisher = new Publisher(link, load, sent);
    return publisher;
  }

  private constructor(link: PublisherLink, load: Load, sent: Sent) {
    this.link = link;
    this.batch = new MessageBatch(link.template, load, this.id);
    this.#sent = sent;
    this.#credit = load.confirm ?? Infinity;
  }

  /** Sends as many as it can, up to `wanted`, and returns that number. */
  send(wanted: number): number {
    const count = this.isWriting ? 0 : Math.min(wanted, this.#credit, this.batch.capacity);
    if (count === 0) return 0;
    this.isWriting = true;
    this.#credit -= count;
    this.#sent.published += count;
    this.link.write(this.batch.next(count, microseconds()));
    return count;
  }
}
