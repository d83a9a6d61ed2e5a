import { newId } from "../../../catalog/definitions.ts";
import { BrokerError } from "../../../runtime/broker-error.ts";
import { Budget, Cost } from "../../../runtime/budget.ts";
import { sleep, type Timer, yieldTurn } from "../../../runtime/clock.ts";
import type { HostedQueue } from "../../../vhost/hosted-queue.ts";
import type { VirtualHost } from "../../../vhost/virtual-host.ts";
import { REVIEW_MILLISECONDS } from "./leader.ts";
import type { OperationName, Operations, StoreAnswers, StoreRequest } from "./protocol.ts";

const STORE_NAME = "amq.mqtt";
const RETRY_MILLISECONDS = 50;
/** How long a request waits for the store to have a leader. */
const PATIENCE_MILLISECONDS = 8000;
const SHORTEST_SWEEP_MILLISECONDS = 100;
const BATCH_REQUESTS = 2000;
const BATCH_BYTES = 4 * 2 ** 20;

interface Waiting {
  readonly request: StoreRequest;
  readonly bytes: number;
  readonly askedAt: number;
  resolve(answer: unknown): void;
  reject(error: unknown): void;
}

/** The hidden quorum queue whose log is the vhost's store. It is made when something is first to be stored. */
export function storeQueueOf(vhost: VirtualHost): HostedQueue | undefined {
  const definition = vhost.context.catalog.get("queue", vhost.id, STORE_NAME);
  return definition && vhost.queueById(definition.id);
}

/** A node's way to one vhost's store, wherever that is led. Requests go in order, in batches, one batch at a time. */
export class StoreClient {
  readonly #vhost: VirtualHost;
  readonly #send: (node: string, requests: StoreRequest[]) => Promise<StoreAnswers>;
  readonly #waiting: Waiting[] = [];
  #waitingBytes = 0;
  #working: Promise<void> | undefined = undefined;
  #batch: Promise<void> | undefined = undefined;
  #sweep: { timer: Timer; at: number } | undefined = undefined;
  #isStopped = false;

  constructor(vhost: VirtualHost, send: (node: string, requests: StoreRequest[]) => Promise<StoreAnswers>) {
    this.#vhost = vhost;
    this.#send = send;
    if (this.exists) this.#sweepIn(0);
  }

  /** If not, there is nothing to read, and no need to ask. */
  get exists(): boolean {
    return this.#working !== undefined || storeQueueOf(this.#vhost) !== undefined;
  }

  /** What a publisher of retained messages must wait for, while too many are on their way. */
  get backPressure(): Promise<void> | undefined {
    return this.#waitingBytes > BATCH_BYTES || this.#waiting.length > 2 * BATCH_REQUESTS ? this.#batch : undefined;
  }

  /** Rejects with `BrokerError` if the store has no leader for long. The request may then have been carried out. */
  ask<Name extends OperationName>(name: Name, request: Operations[Name][0], bytes = 0): Promise<Operations[Name][1]> {
    return new Promise((resolve, reject) => {
      const askedAt = this.#vhost.context.turn.now;
      this.#waiting.push({ request: [name, request] as StoreRequest, bytes, askedAt, resolve, reject });
      this.#waitingBytes += bytes;
      this.#working ??= this.#work();
    });
  }

  /** Asks until the store answers, or this node stops. */
  insist<Name extends OperationName>(name: Name, request: Operations[Name][0]): void {
    if (this.#isStopped || this.#vhost.isClosed) return;
    this.ask(name, request).catch((error: unknown) => error instanceof BrokerError && this.insist(name, request));
  }

  /** Resolves when the requests so far are answered, or have failed once more. */
  async stop(): Promise<void> {
    this.#isStopped = true;
    this.#sweep?.timer.cancel();
    await this.#working;
  }

  async #work(): Promise<void> {
    while (this.#waiting.length > 0) await (this.#batch = this.#sendBatch());
    this.#working = undefined;
  }

  async #sendBatch(): Promise<void> {
    const { turn, cluster } = this.#vhost.context;
    await yieldTurn(turn.clock);
    let count = 0;
    for (let bytes = 0; count < Math.min(this.#waiting.length, BATCH_REQUESTS) && bytes < BATCH_BYTES; count++)
      bytes += this.#waiting[count]!.bytes;
    try {
      const { id } = (storeQueueOf(this.#vhost) ?? (await this.#create())).definition;
      const leader = cluster.remote ? cluster.remote.leaderOf(id) : cluster.nodeName;
      if (leader === undefined) throw new BrokerError("unavailable", "the store of MQTT's sessions has no leader");
      const requests = this.#waiting.slice(0, count).map(({ request }) => request);
      const { answers, sweepIn } = await this.#send(leader, requests);
      const budget = new Budget();
      for (const [index, waiting] of this.#take(count).entries()) {
        waiting.resolve(answers[index]);
        if (budget.mustYieldAfter(Cost.request)) await yieldTurn(turn.clock);
      }
      this.#sweepIn(sweepIn);
    } catch (error) {
      const isFinal = this.#isStopped || this.#vhost.isClosed || !(error instanceof BrokerError);
      const since = isFinal ? Infinity : turn.clock.now() - PATIENCE_MILLISECONDS;
      for (const waiting of this.#take(this.#waiting.findLastIndex(({ askedAt }) => askedAt < since) + 1))
        waiting.reject(error);
      this.#sweepIn(REVIEW_MILLISECONDS);
      if (!isFinal) await sleep(turn.clock, RETRY_MILLISECONDS);
    }
  }

  #take(count: number): Waiting[] {
    const taken = this.#waiting.splice(0, count);
    for (const { bytes } of taken) this.#waitingBytes -= bytes;
    return taken;
  }

  /** The leader keeps no timer of its own, so that a new one needs no telling. Its clients ask it to sweep. */
  #sweepIn(milliseconds: number): void {
    const { clock } = this.#vhost.context.turn;
    const wait = Math.max(milliseconds, SHORTEST_SWEEP_MILLISECONDS);
    const at = clock.now() + wait;
    if (this.#isStopped || this.#vhost.isClosed || at >= (this.#sweep?.at ?? Infinity)) return;
    this.#sweep?.timer.cancel();
    const timer = clock.after(wait, () => {
      this.#sweep = undefined;
      if (this.exists && !this.#vhost.isClosed) this.ask("sweep", {}).catch(() => {});
    });
    this.#sweep = { timer, at };
  }

  async #create(): Promise<HostedQueue> {
    const vhost = this.#vhost;
    await vhost.context.catalog.change((change) => {
      if (change.get("queue", vhost.id, STORE_NAME)) return;
      // Naming an exchange, which need not exist, is what hides a queue.
      const identity = { kind: "queue", id: newId(), vhostId: vhost.id, name: STORE_NAME } as const;
      const traits = { type: "quorum", durable: true, autoDelete: false, arguments: "" } as const;
      change.put(vhost.place({ ...identity, ...traits, exchangeId: `${vhost.id}:${STORE_NAME}` }));
    });
    return storeQueueOf(vhost) ?? vhost.requireQueue(STORE_NAME);
  }
}
