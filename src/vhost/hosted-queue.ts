import type { Declaration, QueueDefinition } from "../catalog/definitions.ts";
import { declarationKey, isSameDeclaration } from "../catalog/equivalence.ts";
import type { AppliedPolicies } from "../catalog/policies.ts";
import { QUEUE_TYPES } from "../catalog/queue-types.ts";
import type { Target } from "../queue/forwarder.ts";
import type { Message } from "../queue/message.ts";
import { Queue, type QueueOwner } from "../queue/queue.ts";
import type { DeathReason, DropReason, QueueSettings } from "../queue/settings.ts";
import type { Subscriber } from "../queue/subscribers.ts";
import type { Timer } from "../runtime/clock.ts";
import { Commit } from "../storage/commit.ts";
import type { QueueLog } from "../storage/queue-log.ts";
import { Stream } from "../stream/stream.ts";
import { Closing, type ClosingOutcome } from "./closing.ts";
import type { Binding, BoundQueue } from "./exchange.ts";
import { LetterRoutes } from "./letter-routes.ts";
import { labelOf } from "./log-labels.ts";
import { MessageStats } from "./message-stats.ts";
import { type DeathCounts, noDeaths } from "./node-counters.ts";
import type { Engine, QueueHandle } from "./queue-handle.ts";
import { describeIgnoredPriorities } from "./queue-settings.ts";
import type { VirtualHost } from "./virtual-host.ts";

/** How often an abandoned queue that could not be deleted is looked at again. */
const RETRY_MILLISECONDS = 1000;

export interface FormerDeclares {
  readonly count: number;
  readonly lastAt: number;
  readonly lastUser: string;
}

/** What the broker does for its queues. */
export interface QueueServices {
  /** The queue has its definition, policies and settings, and is to get its handle. */
  open(queue: HostedQueue): QueueHandle;
  /** One attempt, which rejects if the queue stays. */
  deleteAbandoned(queue: HostedQueue): Promise<unknown>;
}

/**
 * A queue's place in its vhost: its definition, policies and bindings, and the handle that reaches its messages. It is
 * live, then perhaps closing and live again any number of times, and in the end gone.
 */
export class HostedQueue implements BoundQueue, QueueOwner {
  readonly kind = "queue";
  readonly vhost: VirtualHost;
  readonly name: string;
  readonly handle: QueueHandle;
  readonly stats = new MessageStats();
  /** A list of just this queue, so that routing to it allocates nothing. */
  readonly asTargets: readonly Target[] = [this];

  definition: QueueDefinition;
  policies: AppliedPolicies;
  settings: QueueSettings;
  /** Set while it is closing. */
  closing: Closing | undefined = undefined;
  isGone = false;
  /** This node's attempt to delete it as abandoned, with the auto-delete exchanges that go with it. Never rejects. */
  removal: Promise<void> | undefined = undefined;
  /** The number of the last routing that reached it, so that one message reaches it only once. */
  visitedBy = 0;
  /** Its messages that have died on this node. Unset until the first does. */
  deaths: DeathCounts | undefined = undefined;
  /** This node's declares that matched a former declaration, by its `declarationKey`. Made on first use. */
  formerDeclares: Record<string, FormerDeclares> | undefined = undefined;
  /** Made on first use. */
  #consumers: Set<Subscriber> | undefined = undefined;
  #incoming: Set<Binding> | undefined = undefined;
  #routes: LetterRoutes | undefined = undefined;
  /** It is exclusive, and its connection has ended. */
  #hasLostOwner = false;
  #lastProblem = "";
  #retry: Timer | undefined = undefined;

  constructor(vhost: VirtualHost, definition: QueueDefinition, policies: AppliedPolicies) {
    this.vhost = vhost;
    this.definition = definition;
    this.name = definition.name;
    this.policies = policies;
    this.settings = vhost.settingsFor(definition, policies);
    this.handle = vhost.queueServices.open(this);
    this.#warnOfIgnoredPriorities();
  }

  get incoming(): Set<Binding> {
    return (this.#incoming ??= new Set());
  }

  /** The resource that errors name and permissions apply to. For a hidden queue that is its exchange. */
  get resource(): [kind: "queue" | "exchange", name: string] {
    const exchange = this.definition.exchangeId && this.vhost.exchangeById(this.definition.exchangeId);
    return exchange ? ["exchange", exchange.name] : ["queue", this.name];
  }

  get isStream(): boolean {
    return QUEUE_TYPES[this.definition.type].engine === "stream";
  }

  /** The engine of a queue that this node leads, unless it is a stream. */
  get localQueue(): Queue | undefined {
    const { local } = this.handle;
    return local instanceof Queue ? local : undefined;
  }

  /** Whether a policy asks for mirrors of it. */
  get isMirrored(): boolean {
    const { type, owner } = this.definition;
    return (
      QUEUE_TYPES[type].replication === "mirroring" &&
      owner === undefined &&
      this.policies.settings["ha-mode"] !== undefined
    );
  }

  get logLabel(): string {
    return labelOf(this.vhost.name, this.name);
  }

  /** Starts the queue itself, on the node that leads it. */
  createEngine(log: QueueLog): Engine {
    return new (this.isStream ? Stream : Queue)(this.name, log, this.settings, this.vhost.context.turn, this);
  }

  /** The consumers of this node's own clients, in order of arrival. */
  get consumers(): Iterable<Subscriber> {
    return this.#consumers ?? [];
  }

  addConsumer(consumer: Subscriber): void {
    (this.#consumers ??= new Set()).add(consumer);
  }

  removeConsumer(consumer: Subscriber): void {
    this.#consumers?.delete(consumer);
  }

  applyPolicies(policies: AppliedPolicies): void {
    const previous = this.policies;
    this.policies = policies;
    if (policies.policy === previous.policy && policies.operatorPolicy === previous.operatorPolicy) return;
    this.#configure();
    const { events } = this.vhost.context;
    if (!events.isWatched || !this.handle.local || policies.policy === previous.policy) return;
    const { pattern, applyTo, priority, definition } = policies.policy ?? {};
    const queue = { vhost: this.vhost.name, name: this.name, type: `rabbit_${this.definition.type}_queue` };
    const fields = { ...queue, pattern, "apply-to": applyTo, priority, definition };
    events.publish(policies.policy ? "queue.policy.updated" : "queue.policy.cleared", fields);
  }

  /** It has been changed in place. A new type can bring other policies. */
  redefine(definition: QueueDefinition, policies: AppliedPolicies): void {
    const previous = this.definition;
    this.definition = definition;
    if (definition.formerly === undefined) this.formerDeclares = undefined;
    if (isSameDeclaration(definition, previous)) return;
    this.policies = policies;
    if (this.formerDeclares) delete this.formerDeclares[declarationKey(previous)];
    this.#configure();
  }

  countFormerDeclare(former: Declaration, lastUser: string): void {
    const key = declarationKey(former);
    const count = (this.formerDeclares?.[key]?.count ?? 0) + 1;
    (this.formerDeclares ??= {})[key] = { count, lastAt: this.vhost.context.turn.clock.now(), lastUser };
  }

  get isFenced(): boolean {
    return this.vhost.context.fence.isRaised;
  }

  get mayDrop(): boolean {
    return this.vhost.context.fence.mayDrop;
  }

  /** Whether it is due to be deleted by rule. Only its leader can tell. */
  get isAbandoned(): boolean {
    return this.#hasLostOwner || this.handle.local?.use.isAbandoned === true;
  }

  /** Whether a client of this node consumes from it, or waits to be told that it has been made. */
  get isUsedHere(): boolean {
    return (this.#consumers?.size ?? 0) > 0 || this.vhost.queuesBeingCreated.has(this.name);
  }

  /**
   * A queue that is closing or gone refuses. `Publisher` waits for the outcome beforehand, and a `Forwarder` retries.
   */
  publish(message: Message): Commit {
    if (this.closing !== undefined || this.isGone) return Commit.UNAVAILABLE;
    this.stats.published++;
    return this.handle.publish(message);
  }

  route(letter: Message): readonly Target[] | undefined {
    return this.#letterRoutes().route(letter);
  }

  stranded(letter: Message): void {
    this.#letterRoutes().stranded(letter);
  }

  isBehindStranded(letter: Message): boolean {
    return this.#letterRoutes().isBehindStranded(letter);
  }

  hasNewRoutes(): boolean {
    return this.#letterRoutes().hasNewRoutes();
  }

  died(reason: DeathReason, count: number): void {
    (this.deaths ??= noDeaths())[reason] += count;
    this.vhost.context.counters.deathsOf(this.definition.type, this.settings)[reason] += count;
  }

  dropped(reason: DropReason, count: number, message?: Message): void {
    this.vhost.context.dropped[reason] += count;
    // Retention is how every message of a stream ends, and nothing to draw an operator's attention to.
    if (reason === "retention") return;
    this.vhost.drops.add(reason, this.settings.belongsToExchange ? null : this.name, count, message);
  }

  describe(): string {
    return this.vhost.describe(...this.resource);
  }

  /** Resolves when it is live or gone. Rejects with `BrokerError` if that takes too long. */
  async settled(): Promise<void> {
    while (this.closing) await this.closing.outcome(this.describe());
  }

  /** `node` leads the queue, and is about to decide whether to delete it. */
  beginClosing(node: string): void {
    if (this.isGone) return;
    if (!this.closing) this.vhost.countClosing(1);
    (this.closing ??= new Closing(this.vhost.context.turn.clock)).deciders.add(node);
  }

  /** `node` has decided to keep the queue, or no longer leads it. */
  reopen(node: string): void {
    if (this.closing?.deciders.delete(node) && this.closing.deciders.size === 0) this.#endClosing("live");
  }

  ownerLeft(): void {
    this.#hasLostOwner = true;
    this.abandoned();
  }

  /** Tries to delete it, and goes on trying for as long as it is abandoned. Each attempt decides afresh. */
  abandoned(): void {
    const { logger, turn } = this.vhost.context;
    if (this.vhost.isClosed || this.isGone || this.removal || !this.isAbandoned) return;
    this.#retry?.cancel();
    const report = (error: unknown): void => {
      const reason = error instanceof Error ? error.message : String(error);
      const isNews = reason !== this.#lastProblem && this.isAbandoned && !this.vhost.isClosed;
      if (isNews) logger.info({ vhost: this.vhost.name, queue: this.name, reason }, "an unused queue stays for now");
      this.#lastProblem = reason;
    };
    this.removal = this.vhost.queueServices
      .deleteAbandoned(this)
      .then(() => {}, report)
      .then(() => {
        this.removal = undefined;
        if (this.vhost.isClosed || this.isGone || !this.isAbandoned) return;
        this.#retry = turn.clock.after(RETRY_MILLISECONDS, () => this.abandoned());
      });
  }

  /** The fence has been lifted. */
  resume(): void {
    this.handle.local?.use.reachableAgain();
    this.handle.local?.wake();
    this.abandoned();
  }

  /** Its definition has left the catalog. */
  deleted(): void {
    this.isGone = true;
    this.close();
  }

  /** Stops the queue, and leaves its messages as they are. */
  close(): void {
    this.#retry?.cancel();
    this.#endClosing(this.isGone ? "gone" : "unknown");
    this.handle.close();
  }

  #configure(): void {
    this.settings = this.vhost.settingsFor(this.definition, this.policies);
    this.handle.configure(this.settings);
    this.#warnOfIgnoredPriorities();
  }

  #warnOfIgnoredPriorities(): void {
    const { name: vhost, context } = this.vhost;
    const reason = describeIgnoredPriorities(this.definition, this.policies);
    if (reason) context.logger.warn({ vhost, queue: this.name, reason }, "a queue ignores its priorities");
  }

  #endClosing(outcome: ClosingOutcome): void {
    const { closing } = this;
    if (!closing) return;
    this.closing = undefined;
    this.vhost.countClosing(-1);
    closing.end(outcome);
  }

  #letterRoutes(): LetterRoutes {
    return (this.#routes ??= new LetterRoutes(this.vhost, this.name, this.definition.exchangeId));
  }
}
