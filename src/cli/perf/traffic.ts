import { Audit } from "./audit.ts";
import type { ConsumerLink, Driver } from "./driver.ts";
import { copiesOf, type Load } from "./load.ts";
import { Publisher, type Sent } from "./publisher.ts";

export interface Counts extends Sent {
  consumed: number;
}

/** A run's publishers and consumers, and the limits that decide when the next batch leaves. */
export class Traffic {
  readonly audit: Audit;
  /** By `performance.now()`. */
  firstDeliveryAt: number | undefined;
  readonly #load: Load;
  readonly #onProgress: () => void;
  readonly #sent: Sent = { published: 0, confirmed: 0, nacked: 0 };
  readonly #publishers: Publisher[] = [];
  readonly #consumers: ConsumerLink[] = [];
  /** How many messages there are to publish in all, and how many of them the rate allows so far. */
  #total: number;
  #due = 0;
  #nextPublisher = 0;
  #isAwake = false;
  #pacer: NodeJS.Timeout | undefined;

  constructor(load: Load, onProgress: () => void) {
    this.#load = load;
    this.#onProgress = onProgress;
    this.#total = load.publishers === 0 ? 0 : (load.count ?? Infinity);
    this.audit = new Audit(load.queues, load.size);
  }

  get counts(): Counts {
    return { ...this.#sent, consumed: this.audit.received };
  }

  get hasPublishedAll(): boolean {
    return this.#sent.published === this.#total;
  }

  /** Whether the broker has yet to read, confirm or deliver something that was published. */
  get isWaiting(): boolean {
    const { published, confirmed, nacked } = this.#sent;
    if (this.#load.confirm !== undefined && confirmed + nacked < published) return true;
    return this.#underWay() > 0 || this.#publishers.some((publisher) => publisher.isWriting);
  }

  async open(driver: Driver): Promise<void> {
    const load = this.#load;
    for (let index = 0; index < load.publishers; index++) {
      const publisher = await Publisher.open(driver, load, this.#sent, this.#wake);
      this.#publishers.push(publisher);
      this.audit.senders.set(publisher.id, publisher.batch);
    }
    for (let index = 0; index < load.consumers; index++) {
      const queue = index % load.queues;
      this.#consumers.push(await driver.openConsumer(queue, this.audit.listenTo(queue, this.#caughtUp)));
    }
  }

  async startConsuming(): Promise<void> {
    await Promise.all(this.#consumers.map((consumer) => consumer.start()));
  }

  startPublishing(): void {
    const { rate } = this.#load;
    const startedAt = performance.now();
    if (rate === undefined) {
      this.#due = Infinity;
    } else {
      // With a fixed rate, only this timer makes messages due. If deliveries did too, a faster broker would get another
      // load.
      this.#pacer = setInterval(() => {
        this.#due = Math.ceil(((performance.now() - startedAt) / 1000) * rate);
        this.#publish();
      }, 1);
    }
    this.#wake();
  }

  stopPublishing(): void {
    this.#total = this.#sent.published;
    clearInterval(this.#pacer);
  }

  async closePublishers(): Promise<void> {
    await Promise.all(this.#publishers.map((publisher) => publisher.link.close()));
  }

  async closeConsumers(): Promise<void> {
    await Promise.all(this.#consumers.map((consumer) => consumer.close()));
  }

  readonly #caughtUp = (): void => {
    if (this.audit.received > 0) this.firstDeliveryAt ??= performance.now();
    this.#wake();
  };

  /** Publishing waits for the end of the turn, so that all sockets are read between one batch and the next. */
  readonly #wake = (): void => {
    if (this.#isAwake) return;
    this.#isAwake = true;
    setImmediate(this.#endTurn);
  };

  readonly #endTurn = (): void => {
    this.#isAwake = false;
    this.#publish();
    this.#onProgress();
  };

  #publish(): void {
    const publishers = this.#publishers;
    const unsent = Math.min(this.#total, this.#due) - this.#sent.published;
    let room = Math.min(unsent, this.#load.consumers === 0 ? Infinity : this.#load.underWay - this.#underWay());
    for (let tried = 0; tried < publishers.length && room > 0; tried++) {
      room -= publishers[this.#nextPublisher]!.send(room);
      this.#nextPublisher = (this.#nextPublisher + 1) % publishers.length;
    }
  }

  #underWay(): number {
    if (this.#load.consumers === 0) return 0;
    return this.#sent.published - this.#sent.nacked - Math.floor(this.audit.receivedOwn / copiesOf(this.#load));
  }
}
