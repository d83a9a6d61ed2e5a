import { setTimeout as sleep } from "node:timers/promises";
import { EMPTY_TABLE } from "../protocols/amqp091/field-table.ts";
import { field } from "../protocols/amqp091/field-value.ts";
import type { Broker } from "../session/broker.ts";
import type { Receiver, Source } from "./ends/endpoint.ts";
import { LocalEndpoint } from "./ends/local-endpoint.ts";
import { ensureQueue } from "./ends/topology.ts";
import { PURPOSE } from "./names.ts";
import type { Pump, Rewrite } from "./pump.ts";

/** A message that passes within this time needs no copy. */
const DELAY_MILLISECONDS = 100;
const REPLAY_PREFETCH = 1000;
const QUEUE_ARGUMENTS = new Map([
  ["x-queue-type", field.text("quorum")],
  [PURPOSE[0], field.text("held messages")],
]);

export interface HeldCopiesOptions {
  readonly broker: Broker;
  readonly vhost: string;
  /** The bridge's, such as `Shovel orders`. */
  readonly name: string;
  /** The queue for the copies, which has the same name after every restart. */
  readonly heldQueue: string;
}

/** The queue of copies while they are being added. A consumer takes each at once, so that an ack can remove it. */
interface Store {
  readonly endpoint: LocalEndpoint;
  consumer?: Source;
  /** Of the latest copy that no mark covers, or else 0. */
  lastTag: number;
  /** The pump's messages up to this number have their copies. */
  savedThrough: number;
  /** The copies up to `tag` can go once the pump has passed on `through` messages. */
  mark?: { readonly tag: number; readonly through: number };
}

/**
 * A quorum queue drops a message that comes back too often, as it does whenever a bridge stops, and AMQP does not tell
 * the limit. So while a pump holds a message that has come back before, a queue of the bridge's vhost has a copy. The
 * next run passes the copies on first, and until then takes nothing from the source that it might have to give back.
 */
export class HeldCopies {
  readonly #options: HeldCopiesOptions;
  readonly #pump: Pump;
  #store: Store | undefined;
  /** This run has made the queue, and has yet to delete it. */
  #hasQueue = false;
  #timer: NodeJS.Timeout | undefined;
  #update = Promise.resolve();
  #isFailing = false;
  #isClosed = false;

  constructor(options: HeldCopiesOptions, pump: Pump) {
    this.#options = options;
    this.#pump = pump;
  }

  /** Resolves when the pump has passed on the copies that an earlier run left. It must have no other source meanwhile. */
  async replay(rewrite: Rewrite, signal: AbortSignal, fail: (error: unknown) => void): Promise<void> {
    const { broker, vhost, heldQueue } = this.#options;
    const queue = broker.findVhost(vhost)?.findQueue(heldQueue);
    if (!queue || this.#hasQueue) return;
    const pump = this.#pump;
    const { allowance } = pump;
    const endpoint = this.#createEndpoint(fail);
    pump.allowance = Infinity;
    try {
      const open = (receiver: Receiver): Promise<Source> =>
        this.#consume(endpoint, REPLAY_PREFETCH, (tag, content) => receiver(tag, content, true, 0));
      await (await pump.attach(open, rewrite)).start();
      for (let left = Infinity; left > 0;) {
        await sleep(DELAY_MILLISECONDS, undefined, { signal });
        const { ready, unacked } = await queue.handle.counts();
        left = ready + unacked;
      }
      await endpoint.close();
      endpoint.destroy();
      await this.#deleteQueue();
    } finally {
      endpoint.destroy();
      pump.detach();
      pump.allowance = allowance;
    }
  }

  /** The pump has taken or passed on messages. */
  review(): void {
    const isSomeSpare = this.#hasQueue && this.#pump.passedCount >= (this.#store?.mark?.through ?? 0);
    if (this.#isClosed || this.#timer || !(isSomeSpare || this.#isSomeUnsaved)) return;
    this.#timer = setTimeout(() => {
      this.#update = this.#updateNow().then(() => {
        this.#timer = undefined;
        this.review();
      });
    }, DELAY_MILLISECONDS);
  }

  /** Saves what has no copy yet. Call it before the source is closed. It never rejects. */
  async close(): Promise<void> {
    this.#isClosed = true;
    clearTimeout(this.#timer);
    await this.#update;
    await this.#updateNow();
    this.#closeStore();
  }

  get #isSomeUnsaved(): boolean {
    return this.#pump.atRiskThrough > Math.max(this.#pump.passedCount, this.#store?.savedThrough ?? 0);
  }

  async #updateNow(): Promise<void> {
    const { passedCount, atRiskThrough } = this.#pump;
    try {
      if (passedCount < atRiskThrough) await this.#save(this.#store ?? (await this.#openStore()));
      else if (this.#hasQueue) await this.#deleteQueue();
      this.#isFailing = false;
    } catch (error) {
      this.#closeStore();
      const reason = (error as Error).message;
      if (!this.#isFailing) this.#log("error", "a bridge cannot keep copies of what it holds", { reason });
      this.#isFailing = true;
    }
  }

  async #openStore(): Promise<Store> {
    const endpoint = this.#createEndpoint(() => {
      if (this.#store === store) this.#closeStore();
      this.review();
    });
    const store: Store = (this.#store = { endpoint, lastTag: 0, savedThrough: 0 });
    await ensureQueue(endpoint.topology, this.#options.heldQueue, QUEUE_ARGUMENTS);
    this.#hasQueue = true;
    store.consumer = await this.#consume(endpoint, 0, (tag) => (store.lastTag = tag));
    await store.consumer.start();
    this.#log("info", "a bridge keeps copies of held messages, which their source could drop");
    return store;
  }

  async #save(store: Store): Promise<void> {
    const { broker, vhost, heldQueue } = this.#options;
    const pump = this.#pump;
    const { atRiskThrough } = pump;
    const queue = broker.findVhost(vhost)?.findQueue(heldQueue);
    if (!queue) throw new Error("the queue has been deleted");
    const outcomes = pump.originals(store.savedThrough, atRiskThrough).map((copy) => {
      copy.isPersistent = copy.wasQueued = copy.mustFit = true;
      return queue.publish(copy).outcome();
    });
    if (!(await Promise.all(outcomes)).every(Boolean)) throw new Error("the queue is full or unavailable");
    store.savedThrough = atRiskThrough;
    if (store.mark && pump.passedCount < store.mark.through) return;
    if (store.mark?.tag) store.consumer!.ackThrough(store.mark.tag);
    store.mark = { tag: store.lastTag, through: atRiskThrough };
    store.lastTag = 0;
  }

  async #deleteQueue(): Promise<void> {
    this.#closeStore();
    const endpoint = this.#createEndpoint(() => {});
    await endpoint.topology.deleteQueue(this.#options.heldQueue).finally(() => endpoint.destroy());
    this.#hasQueue = false;
  }

  #closeStore(): void {
    const store = this.#store;
    this.#store = undefined;
    // A failure is reported in the middle of a call from the queue.
    queueMicrotask(() => store?.endpoint.destroy());
  }

  #createEndpoint(onFailure: (error: Error) => void): LocalEndpoint {
    return new LocalEndpoint({ ...this.#options, uri: "amqp://", onFailure });
  }

  #consume(endpoint: LocalEndpoint, prefetch: number, receiver: Receiver): Promise<Source> {
    const options = { queue: this.#options.heldQueue, consumerTag: "", arguments: EMPTY_TABLE, prefetch };
    return endpoint.openSource(options, receiver);
  }

  #log(level: "info" | "error", text: string, fields = {}): void {
    const { broker, name, vhost, heldQueue } = this.#options;
    broker.context.logger[level]({ bridge: name, vhost, queue: heldQueue, ...fields }, text);
  }
}
