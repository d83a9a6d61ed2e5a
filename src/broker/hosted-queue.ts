import type { QueueDefinition } from "../catalog/definitions.ts";
import type { AppliedPolicies } from "../catalog/policies.ts";
import type { Message } from "../queue/message.ts";
import type { QueueOwner } from "../queue/queue.ts";
import type { DropReason, QueueSettings } from "../queue/settings.ts";
import type { Timer } from "../runtime/clock.ts";
import { Commit } from "../storage/commit.ts";
import type { Consumer } from "./consumer.ts";
import type { Binding } from "./exchange.ts";
import type { QueueHandle } from "./queue-handle.ts";
import { removeQueue } from "./removal.ts";
import type { Target } from "./router.ts";
import type { Session } from "./session.ts";
import { Tally } from "./tally.ts";
import type { VirtualHost } from "./virtual-host.ts";

const WARNING_INTERVAL_MILLISECONDS = 60_000;
const RETRY_MILLISECONDS = 2000;

/** A queue's place in its vhost: its definition, policies and bindings, and the handle that reaches its messages. */
export class HostedQueue implements Target, QueueOwner {
  readonly kind = "queue";
  readonly vhost: VirtualHost;
  readonly definition: QueueDefinition;
  readonly name: string;
  readonly handle: QueueHandle;
  readonly tally = new Tally();
  /** The route of a message that comes here and nowhere else. */
  readonly alone: readonly Target[] = [this];
  /** Those on this node. Made on first use. */
  consumers: Map<Consumer, Session> | undefined = undefined;
  policies: AppliedPolicies;
  settings: QueueSettings;
  /** Set from the moment the queue is condemned. From then on it counts as missing. */
  removal: Promise<void> | undefined = undefined;
  /** The last routing that came through here. */
  visitedBy = 0;
  #incoming: Set<Binding> | undefined = undefined;
  #nextWarningAt = 0;
  #retry: Timer | undefined = undefined;

  constructor(vhost: VirtualHost, definition: QueueDefinition, policies: AppliedPolicies) {
    this.vhost = vhost;
    this.definition = definition;
    this.name = definition.name;
    this.policies = policies;
    this.settings = vhost.settingsFor(definition, policies);
    this.handle = vhost.context.cluster.openQueue(this);
  }

  get incoming(): Set<Binding> {
    return (this.#incoming ??= new Set());
  }

  /** What users know it as, and have rights to. A hidden queue is known as its exchange. */
  get resource(): [kind: "queue" | "exchange", name: string] {
    const exchange = this.definition.exchangeId && this.vhost.exchangeById(this.definition.exchangeId);
    return exchange ? ["exchange", exchange.name] : ["queue", this.name];
  }

  /** Whether a policy asks for mirrors of it. */
  get isMirrored(): boolean {
    const { type, owner } = this.definition;
    return type === "classic" && owner === undefined && this.policies.settings["ha-mode"] !== undefined;
  }

  applyPolicies(policies: AppliedPolicies): void {
    if (policies.policy === this.policies.policy && policies.operatorPolicy === this.policies.operatorPolicy) return;
    this.policies = policies;
    this.settings = this.vhost.settingsFor(this.definition, policies);
    this.handle.configure(this.settings);
  }

  publish(message: Message): Commit {
    // A transaction can name a queue that has gone by the time it commits.
    if (this.removal !== undefined) return Commit.DONE;
    this.tally.published++;
    return this.handle.publish(message);
  }

  route(letter: Message): readonly Target[] | undefined {
    const { exchange: exchangeName, routingKey } = letter.readRoute();
    const { exchangeId } = this.definition;
    const exchange =
      exchangeId === undefined ? this.vhost.exchanges.get(exchangeName) : this.vhost.exchangeById(exchangeId);
    const targets = exchange && this.vhost.router.route(exchange, [routingKey, ...letter.extraKeys()], letter);
    if (exchangeId !== undefined) return targets ?? [];
    return exchangeName === "" && targets?.length === 0 ? undefined : targets;
  }

  stranded(letter: Message): void {
    const { turn, logger } = this.vhost.context;
    if (turn.now < this.#nextWarningAt) return;
    this.#nextWarningAt = turn.now + WARNING_INTERVAL_MILLISECONDS;
    const fields = { vhost: this.vhost.name, queue: this.name, ...letter.readRoute() };
    logger.warn(fields, "dead letters are held, because their exchange or queue does not exist");
  }

  dropped(reason: DropReason, count: number, message?: Message): void {
    this.vhost.context.dropped[reason] += count;
    this.vhost.drops.add(reason, this.settings.isDelayQueue ? null : this.name, count, message);
  }

  abandoned(): void {
    const { logger, turn } = this.vhost.context;
    if (this.vhost.isClosed || this.removal) return;
    removeQueue(this).catch((error: unknown) => {
      if (this.vhost.isClosed) return;
      logger.warn({ vhost: this.vhost.name, queue: this.name, error }, "could not delete an unused queue yet");
      this.#retry = turn.clock.after(RETRY_MILLISECONDS, () => {
        if (!this.handle.local?.counts().consumers) this.abandoned();
      });
    });
  }

  /** Stops the queue, and leaves its messages as they are. */
  close(): void {
    this.#retry?.cancel();
    this.handle.close();
  }
}
