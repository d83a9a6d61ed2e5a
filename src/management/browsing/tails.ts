import { BrokerError } from "../../runtime/broker-error.ts";
import type { Timer } from "../../runtime/clock.ts";
import type { Broker } from "../../session/broker.ts";
import type { Passage } from "../../vhost/tracing/tap.ts";
import type { VirtualHost } from "../../vhost/virtual-host.ts";
import { defineOnAllNodes } from "../on-nodes.ts";
import { BodyText } from "./body-text.ts";
import { type Filter, matchesHead } from "./filter.ts";
import { copyOf, type MessageCopy, PAGE_BYTES } from "./listing.ts";

/** The most that one node keeps for a tail between two polls. The rest is only counted. */
const MAX_WAITING_MESSAGES = 1000;
/** A tail that is not polled for this long has lost its reader, or its reader is stuck. */
const LEASE_MILLISECONDS = 10_000;
const MAX_TAILS = 16;

export interface TailRequest {
  readonly id: string;
  readonly vhost: string;
  readonly kind: "queue" | "exchange";
  readonly name: string;
  readonly filter: Filter;
  readonly bodyBytes: number;
  readonly includesDeliveries: boolean;
}

export interface TailedMessage extends MessageCopy, Pick<Passage, "kind" | "party"> {
  readonly at: number;
  readonly queues: readonly string[];
}

export interface TailBatch {
  readonly messages: TailedMessage[];
  skipped: number;
  /** The node has only begun to watch. Unless this is the reader's first poll, it may have missed any number. */
  readonly isFirst?: true;
}

/**
 * Shows what passes an exchange or a queue. A message is seen on the node where it is routed or delivered, so a reader
 * polls all nodes. A node begins to watch at the first poll that reaches it, and stops when the polls do.
 */
export class Tails {
  /** Resolves to what each node has seen since the last poll. */
  readonly poll: (request: TailRequest) => Promise<(TailBatch & { node: string })[]>;
  readonly stop: (id: string) => Promise<unknown>;
  readonly #broker: Broker;
  readonly #tails = new Map<string, Tail>();

  constructor(broker: Broker) {
    const { cluster } = broker.context;
    this.#broker = broker;
    this.poll = defineOnAllNodes(cluster, "poll tail", (request) => this.#poll(request));
    this.stop = defineOnAllNodes(cluster, "stop tail", (id) => (this.#end(id), []));
  }

  /** Every tail slows its vhost on all nodes, so their number is limited. Throws `BrokerError`. */
  checkRoom(): void {
    if (this.#tails.size >= MAX_TAILS)
      throw new BrokerError("unavailable", `${MAX_TAILS} tails are running, which is the limit: stop one`);
  }

  close(): void {
    for (const id of this.#tails.keys()) this.#end(id);
  }

  #poll(request: TailRequest): TailBatch[] {
    const vhost = this.#broker.findVhost(request.vhost);
    if (!vhost || vhost.isClosed) return [];
    const tail = this.#tails.get(request.id) ?? new Tail(vhost, request);
    this.#tails.set(request.id, tail);
    tail.lease?.cancel();
    tail.lease = vhost.context.turn.clock.after(LEASE_MILLISECONDS, () => this.#end(request.id));
    return [tail.take()];
  }

  #end(id: string): void {
    this.#tails.get(id)?.close();
    this.#tails.delete(id);
  }
}

/** One node's part of one tail. */
class Tail {
  lease: Timer | undefined = undefined;
  readonly #vhost: VirtualHost;
  readonly #request: TailRequest;
  readonly #text: BodyText | undefined;
  #batch: TailBatch = { messages: [], skipped: 0, isFirst: true };
  #bytes = 0;

  constructor(vhost: VirtualHost, request: TailRequest) {
    this.#vhost = vhost;
    this.#request = request;
    this.#text = request.filter.body ? new BodyText(request.filter.body) : undefined;
    vhost.setTap(this.#tap, true);
  }

  take(): TailBatch {
    const batch = this.#batch;
    this.#batch = { messages: [], skipped: 0 };
    this.#bytes = 0;
    return batch;
  }

  close(): void {
    this.lease?.cancel();
    this.#vhost.setTap(this.#tap, false);
  }

  readonly #tap = (passage: Passage): void => {
    const { kind, message, queues, party } = passage;
    const { filter, bodyBytes } = this.#request;
    if (!this.#passesHere(passage) || !matchesHead(filter, message)) return;
    if (this.#text && !this.#text.isIn(message.readBody())) return;
    const batch = this.#batch;
    if (batch.messages.length >= MAX_WAITING_MESSAGES || this.#bytes >= PAGE_BYTES) {
      batch.skipped++;
      return;
    }
    const copy = copyOf(message, Math.min(bodyBytes, PAGE_BYTES));
    const names = queues.map(({ name }) => name).filter((name) => this.#vhost.queues.has(name));
    this.#bytes += copy.body.length + copy.properties.length + names.join().length;
    batch.messages.push({ ...copy, kind, party, at: this.#vhost.context.turn.now, queues: names });
  };

  #passesHere({ kind, message, queues }: Passage): boolean {
    const { name, includesDeliveries } = this.#request;
    if (this.#request.kind === "queue")
      return (kind !== "deliver" || includesDeliveries) && queues.some((queue) => queue.name === name);
    if (kind === "deliver" || kind === "move") return false;
    const { exchange, routingKey } = message.readRoute();
    const first = this.#vhost.exchanges.get(exchange);
    if (exchange === name) return true;
    // What waits in a delayed exchange has passed no other exchange yet. It is seen there when it is released.
    if (!first || exchange === "" || queues[0] === (first.hiddenQueue ?? first)) return false;
    let hasPassed = false;
    this.#vhost.router.route(first, [routingKey, ...message.extraKeys()], message, (passed) => {
      hasPassed ||= passed.name === name;
    });
    return hasPassed;
  }
}
