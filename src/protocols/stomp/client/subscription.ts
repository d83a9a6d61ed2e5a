import { toError } from "../errors.ts";
import type { rabbitmq } from "../rabbitmq.ts";
import type { Values } from "../rules.ts";
import type { Specification } from "../specification.ts";
import type { ServerSubscription } from "./server-subscription.ts";
import type { Delivery, Message } from "./message.ts";
import type { Settings } from "./options.ts";
import type { Unsettled } from "./unsettled.ts";

export interface Subscription {
  readonly id: string;
  /** Resolves once the server has stopped delivering. Give `headers` to delete a durable subscription, for one. */
  unsubscribe(headers?: Values): Promise<void>;
}

/** Leaving a `for await` loop unsubscribes. */
export interface MessageStream<S extends Specification = typeof rabbitmq>
  extends Subscription, AsyncIterableIterator<Message<S>, undefined> {}

export interface InboxOwner {
  unsubscribe(inbox: Inbox, headers: Values | undefined): Promise<void>;
  onBacklog(inbox: Inbox, isBacklogged: boolean): void;
  readonly onError: Settings["onError"];
}

type Result = IteratorResult<Delivery, undefined>;

const HIGH_WATER_MESSAGES = 1024;
const HIGH_WATER_BYTES = 4 * 1024 * 1024;

/**
 * A subscription's messages, in order, on their way to a callback or an iterator. It tells its owner when too many
 * wait, so that the connection can stop reading.
 */
export class Inbox {
  readonly id: string;
  readonly headers: Values;
  readonly needsAcks: boolean;
  /** False from the moment that unsubscribing starts. */
  isActive = true;
  /** Its latest SUBSCRIBE. A temporary queue has none. */
  onServer: ServerSubscription | undefined;
  readonly #owner: InboxOwner;
  readonly #callback: ((message: Delivery) => unknown) | undefined;
  // A queue made of two stacks: `shift` on a long array costs time in proportion to its length.
  #arrived: Delivery[] = [];
  #leaving: Delivery[] = [];
  #bytes = 0;
  readonly #takers: ((result: Result | Promise<Result>) => void)[] = [];
  #isBacklogged = false;
  #isCallbackBusy = false;
  #hasEnded = false;
  #failure: Error | undefined;
  #unsubscribed: Promise<void> | undefined;

  constructor(id: string, headers: Values, owner: InboxOwner, callback?: (message: Delivery) => unknown) {
    this.id = id;
    this.headers = headers;
    this.needsAcks = (headers.ack ?? "auto") !== "auto";
    this.#owner = owner;
    this.#callback = callback;
  }

  get unsettled(): Unsettled | undefined {
    return this.needsAcks ? this.onServer?.unsettled : undefined;
  }

  /** The program has had every message, and is ready for another. */
  get isIdle(): boolean {
    return this.#callback === undefined ? this.#takers.length > 0 : !this.#isCallbackBusy;
  }

  deliver(message: Delivery): void {
    if (!this.isActive && this.needsAcks) return;
    if (this.#callback !== undefined && !this.#isCallbackBusy) return this.#call(message);
    const taker = this.#takers.shift();
    if (taker !== undefined) return taker({ done: false, value: message });
    this.#arrived.push(message);
    this.#bytes += message.content.bytes.length;
    const count = this.#arrived.length + this.#leaving.length;
    if (count >= HIGH_WATER_MESSAGES || this.#bytes >= HIGH_WATER_BYTES) this.#setBacklogged(this.isActive);
  }

  /** Messages that need an ack are dropped, since the server still has them. The others can still be taken. */
  deactivate(): void {
    this.isActive = false;
    this.onServer?.close();
    if (this.needsAcks) this.#arrived.length = this.#leaving.length = 0;
    this.#setBacklogged(false);
  }

  end(failure?: Error): void {
    this.deactivate();
    this.#hasEnded = true;
    this.#failure = failure;
    for (const taker of this.#takers.splice(0)) taker(this.next());
  }

  unsubscribe(headers?: Values): Promise<void> {
    return (this.#unsubscribed ??= this.#hasEnded ? Promise.resolve() : this.#owner.unsubscribe(this, headers));
  }

  next(): Promise<Result> {
    const value = this.#take();
    if (value !== undefined) return Promise.resolve({ done: false, value });
    if (this.#failure !== undefined) return Promise.reject(this.#failure);
    if (this.#hasEnded) return Promise.resolve({ done: true, value: undefined });
    return new Promise((resolve) => this.#takers.push(resolve));
  }

  async return(): Promise<Result> {
    await this.unsubscribe();
    return { done: true, value: undefined };
  }

  [Symbol.asyncIterator](): this {
    return this;
  }

  #take(): Delivery | undefined {
    if (this.#leaving.length === 0) {
      [this.#leaving, this.#arrived] = [this.#arrived.reverse(), this.#leaving];
    }
    const message = this.#leaving.pop();
    if (message === undefined) return undefined;
    this.#bytes -= message.content.bytes.length;
    const count = this.#arrived.length + this.#leaving.length;
    if (count <= HIGH_WATER_MESSAGES / 2 && this.#bytes <= HIGH_WATER_BYTES / 2) this.#setBacklogged(false);
    return message;
  }

  /** A callback that returns a promise gets its next message when that has settled. */
  #call(message: Delivery): void {
    try {
      const result = this.#callback!(message);
      // Not `instanceof`: a library's promise, or one of another realm, can reject too.
      if (typeof (result as Partial<PromiseLike<unknown>> | undefined)?.then !== "function") return;
      this.#isCallbackBusy = true;
      void Promise.resolve(result)
        .catch((error: unknown) => this.#fail(message, error))
        .finally(() => this.#catchUp());
    } catch (error) {
      this.#fail(message, error);
    }
  }

  #fail(message: Delivery, error: unknown): void {
    message.fail();
    this.#owner.onError(toError(error), { headers: message.headers, body: message.content.bytes });
  }

  #catchUp(): void {
    this.#isCallbackBusy = false;
    while (!this.#isCallbackBusy) {
      const message = this.#take();
      if (message === undefined) return;
      this.#call(message);
    }
  }

  #setBacklogged(isBacklogged: boolean): void {
    if (isBacklogged === this.#isBacklogged) return;
    this.#isBacklogged = isBacklogged;
    this.#owner.onBacklog(this, isBacklogged);
  }
}
