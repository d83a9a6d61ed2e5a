import { toError } from "../errors.ts";
import { rabbitmq } from "../rabbitmq.ts";
import type { Values } from "../rules.ts";
import type { Connection } from "./connection.ts";
import type { Settings } from "./options.ts";
import { Unsettled } from "./unsettled.ts";

/** The most extra consumers that are opened for failed messages, and the most that one pause adds to the prefetch. */
const STEP = 100;
/** Brokers pass `prefetch-count` on to AMQP 0-9-1, which has 16 bits for it. */
const MAX_PREFETCH = 65_535;
const EXTRA = "#extra-";

/** The id of the program's subscription, given that of one of its extra consumers. */
export function withoutExtra(id: string): string {
  return id.slice(0, Math.max(id.lastIndexOf(EXTRA), 0));
}

/** The program's side of a subscription. */
interface Recipient {
  readonly headers: Values;
  readonly isIdle: boolean;
}

/**
 * One subscription as the server has it, on one connection. When failed messages fill its `prefetch-count`, it makes
 * room for the rest. Giving them back would not do that: they return to the head of their queue.
 */
export class ServerSubscription {
  readonly connection: Connection;
  readonly unsettled: Unsettled;
  readonly #settings: Settings;
  readonly #inbox: Recipient;
  readonly #headers: Record<string, unknown>;
  readonly #openSpare: () => Promise<Connection>;
  /** 0 if no room is to be made. */
  #prefetch: number;
  /** The headers of the extra consumers. */
  readonly #extras: (Values & { id: string })[] = [];
  #isRaisingPrefetch = false;

  constructor(connection: Connection, settings: Settings, inbox: Recipient, openSpare: () => Promise<Connection>) {
    const { headers } = inbox;
    this.#inbox = inbox;
    this.connection = connection;
    this.#settings = settings;
    this.#openSpare = openSpare;
    this.unsettled = new Unsettled(connection, settings, headers.ack === "client", {
      onHeld: (count) => this.#makeRoom(count),
      onPauseEnd: (count) =>
        void this.#raisePrefetch(count).catch((error: unknown) => settings.onError(toError(error))),
    });
    const needsAcks = (headers.ack ?? "auto") !== "auto";
    this.#headers = needsAcks ? { ...headers, ack: "client-individual" } : headers;
    // Each new consumer of a stream would read it again.
    const isStream = headers["x-queue-type"] === "stream" || headers["x-stream-offset"] !== undefined;
    const isLimited = needsAcks && !isStream && settings.specification.isBasedOn(rabbitmq);
    this.#prefetch = isLimited ? Number(headers["prefetch-count"] ?? 0) : 0;
    if (this.#prefetch > 0 && this.#isQueueUnnamed && !headers.durable && !headers.persistent) {
      this.#headers["x-queue-name"] = `stomp-subscription-${crypto.getRandomValues(new Uint32Array(4)).join("-")}`;
    }
  }

  open(): Promise<void> {
    return this.connection.request("SUBSCRIBE", this.#headers);
  }

  /** Call this before the subscription's own UNSUBSCRIBE. */
  close(): void {
    this.unsettled.close();
    if (this.connection.loss !== undefined || this.connection.isClosing) return;
    for (const { id } of this.#extras.splice(0)) this.connection.write("UNSUBSCRIBE", { id }, undefined);
  }

  /** The server chooses the queue's name, so no second consumer can ask for it. */
  get #isQueueUnnamed(): boolean {
    return /^\/(topic|exchange)\//.test(String(this.#headers.destination)) && !this.#headers["x-queue-name"];
  }

  /** A held message uses up prefetch. This adds a consumer of one message for each, or else renews a full subscription. */
  #makeRoom(held: number): void {
    if (this.#prefetch === 0) return;
    try {
      if (this.#isQueueUnnamed) {
        const excess = held - this.#prefetch;
        // This durable queue outlives its consumer, and a new consumer starts with an empty window.
        if (this.#headers["auto-delete"] === false && excess >= 0 && excess < STEP) this.#renew();
      } else if (this.#extras.length < Math.min(held, STEP)) {
        // It stays until the subscription ends, because RabbitMQ takes no ACK for a consumer that has gone.
        const id = `${String(this.#headers.id)}${EXTRA}${this.#extras.length + 1}`;
        const extra = { ...this.#headers, id, "prefetch-count": 1 };
        this.connection.send("SUBSCRIBE", extra);
        this.#extras.push(extra);
      }
    } catch (error) {
      this.#settings.onError(toError(error));
    }
  }

  /** The window may be full of held messages, or of those and a batch that the program acks only when it is complete. */
  #mayBeStalled(held: number): boolean {
    if (held >= this.#prefetch) return true;
    const wanted = Number(this.#inbox.headers["prefetch-count"]) + held;
    return this.#inbox.isIdle && this.unsettled.count >= this.#prefetch && this.#prefetch < wanted;
  }

  /**
   * Subscribes again with a higher prefetch, when the extra consumers are too few or get nothing, as under a single
   * active consumer. It happens only after a pause, so that a program which fails at everything does not race through
   * its queue.
   */
  async #raisePrefetch(held: number): Promise<void> {
    if (this.#prefetch === 0 || this.#prefetch >= MAX_PREFETCH || this.#isRaisingPrefetch || !this.#mayBeStalled(held))
      return;
    this.#isRaisingPrefetch = true;
    let spare: Connection | undefined;
    try {
      if (this.#isQueueUnnamed && this.#headers["auto-delete"] !== false) {
        // The queue would go with its only consumer. Only the same id reaches it, and that needs another connection.
        spare = await this.#openSpare();
        await spare.request("SUBSCRIBE", { ...this.#headers, "prefetch-count": 1 });
        if (this.unsettled.isTooLate || spare.loss !== undefined) return;
      }
      this.#prefetch = Math.min(this.#prefetch + Math.min(held, STEP), MAX_PREFETCH);
      this.#headers["prefetch-count"] = this.#prefetch;
      this.#renew();
      if (spare !== undefined) await this.connection.roundTrip();
    } finally {
      await spare?.disconnect();
      this.#isRaisingPrefetch = false;
    }
  }

  /**
   * Cancels and opens each consumer in turn. An auto-delete queue thus always has one, and under a single active
   * consumer the program's own is first in line again.
   */
  #renew(): void {
    for (const headers of [this.#headers, ...this.#extras]) {
      this.connection.write("UNSUBSCRIBE", { id: String(headers.id) }, undefined);
      this.connection.send("SUBSCRIBE", headers);
    }
  }
}
