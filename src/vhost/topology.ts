import type { Access } from "../access/access.ts";
import type { Actor } from "../catalog/attribution.ts";
import type { Change } from "../catalog/catalog.ts";
import {
  type BindingDefinition,
  type Declaration,
  loadTable,
  newId,
  storeTable,
  survivesRestart,
} from "../catalog/definitions.ts";
import { checkSameExchange, checkSameQueue, EXCHANGE_ARGUMENTS, type ExchangeRequest } from "../catalog/equivalence.ts";
import { hiddenQueueFor } from "../catalog/hidden-queue.ts";
import { checkNodesKnow } from "../catalog/node-versions.ts";
import { checkNewQueue, QUEUE_ARGUMENTS, type QueueRequest, requestedType } from "../catalog/queue-arguments.ts";
import type { FieldTable } from "../protocols/amqp091/field-table.ts";
import { asText, typeName } from "../protocols/amqp091/field-value.ts";
import { exchangeType } from "../routing/exchange-types.ts";
import { BrokerError } from "../runtime/broker-error.ts";
import type { Eventually } from "../runtime/eventually.ts";
import { checkMayWatch, isRoutine, totalOf } from "./audit-rules.ts";
import { unclaimedKey } from "./context.ts";
import type { Exchange } from "./exchange.ts";
import type { HostedQueue } from "./hosted-queue.ts";
import { deleteOnLeader } from "./queue-deletion.ts";
import { LeaderlessError } from "./queue-handle.ts";
import { removeAbandonedExchanges, removeExchange, removeQueue } from "./removal.ts";
import type { VirtualHost } from "./virtual-host.ts";

const KNOWN_QUEUE_ARGUMENTS = [...QUEUE_ARGUMENTS.keys()];

export interface BindingRequest {
  readonly source: string;
  readonly destinationKind: "queue" | "exchange";
  readonly destination: string;
  readonly routingKey: string;
  readonly arguments: FieldTable;
}

/**
 * Declares, binds and deletes in one vhost, with the rights of one user. Every method throws `BrokerError` to refuse.
 */
export class Topology {
  readonly #vhost: VirtualHost;
  readonly #access: Access;
  /** Whom the audit log names. */
  readonly #user: { readonly actor: Actor };
  /** The connection that exclusive queues are declared for. */
  readonly #ownerId: string | undefined;

  constructor(vhost: VirtualHost, access: Access, user: { readonly actor: Actor }, ownerId?: string) {
    this.#user = user;
    this.#vhost = vhost;
    this.#access = access;
    this.#ownerId = ownerId;
  }

  /** An existing queue that is not another connection's. */
  useQueue(name: string): HostedQueue {
    const queue = this.#unlockedQueue(name);
    queue.handle.checkAvailable?.();
    return queue;
  }

  /** Like `useQueue`, for what must not happen on a fenced node, or to a queue that is closing. */
  liveQueue(name: string): Eventually<HostedQueue> {
    const { fence } = this.#vhost.context;
    const queue = this.#vhost.findQueue(name);
    if (queue?.closing) return queue.settled().then(() => this.liveQueue(name));
    return fence.isRaised ? fence.awaitLifted().then(() => this.liveQueue(name)) : this.useQueue(name);
  }

  /** An empty name asks for a generated one. */
  async declareQueue(requestedName: string, asked: QueueRequest): Promise<HostedQueue> {
    await this.#vhost.context.fence.awaitLifted();
    const { exclusive, autoDelete, isSubscription } = asked;
    const durable = asked.durable && !exclusive;
    const request = { durable, exclusive, autoDelete, isSubscription, arguments: asked.arguments };
    checkUnreserved("queue", requestedName);
    const name = requestedName || `${asked.generatedPrefix ?? "amq.gen-"}${newId()}`;
    // Decided here, because another attempt by the caller would ask the HTTP service about another generated name.
    return await this.#access.whenDecided(() => this.#declareNamed(name, request));
  }

  async #declareNamed(name: string, request: QueueRequest): Promise<HostedQueue> {
    const vhost = this.#vhost;
    this.#access.check("configure", "queue", name);
    for (;;) {
      await vhost.queues.get(name)?.removal;
      await vhost.queues.get(name)?.settled();
      if (!vhost.findQueue(name)) vhost.queuesBeingCreated.add(name);
      const queue = await this.#tryDeclare(name, request).finally(() => vhost.queuesBeingCreated.delete(name));
      // A queue that is deleted meanwhile is made anew, as if this declare had come after that.
      if (!queue) continue;
      vhost.context.churn.queuesDeclared++;
      return queue;
    }
  }

  /** Returns the number of messages that went with the queue. */
  async deleteQueue(name: string, conditions: { ifUnused: boolean; ifEmpty: boolean }): Promise<number> {
    await this.#vhost.context.fence.awaitLifted();
    this.#access.check("configure", "queue", name);
    if (!this.#vhost.findQueue(name)) return 0;
    const queue = this.#unlockedQueue(name);
    const { cluster } = this.#vhost.context;
    const { ifUnused, ifEmpty } = conditions;
    const { actor } = this.#user;
    const cause = { ifUnused, ifEmpty, actor };
    try {
      return await (cluster.deleteAtLeader?.(queue.definition.id, cause) ?? deleteOnLeader(queue, cause));
    } catch (error) {
      if (queue.isGone && error instanceof BrokerError && error.kind === "not-found") return 0;
      // A queue that has lost its copies has no leader to decide. An unconditional delete removes it from here.
      if (!(error instanceof LeaderlessError) || ifEmpty || ifUnused) throw error;
      await removeQueue(queue, (change) => (change.attribute({ actor }), true));
      return 0;
    }
  }

  /** Returns the number of messages removed, once their removal is committed. */
  async purgeQueue(name: string): Promise<number> {
    this.#access.check("read", "queue", name);
    const queue = this.liveQueue(name);
    // The user may lose the right while the request waits.
    if (queue instanceof Promise) return queue.then(() => this.purgeQueue(name));
    const { actor } = this.#user;
    const messages = await queue.handle.purge();
    if (!isRoutine(queue.definition, actor, messages))
      this.#vhost.context.events.record("queue.purged", { vhost: this.#vhost.name, name, messages }, actor);
    return messages;
  }

  useExchange(name: string): Exchange {
    checkNotDefault(name);
    return this.#vhost.requireExchange(name);
  }

  async declareExchange(name: string, request: ExchangeRequest): Promise<void> {
    await this.#vhost.context.fence.awaitLifted();
    const vhost = this.#vhost;
    const resource = vhost.describe("exchange", name);
    const type = exchangeType(request.type);
    checkNotDefault(name);
    this.#access.check("configure", "exchange", name);
    await vhost.context.catalog.changeAs(this.#user.actor, (change) => {
      const current = change.get("exchange", vhost.id, name) ?? vhost.exchanges.get(name)?.definition;
      if (current) return checkSameExchange(current, request, resource);

      checkUnreserved("exchange", name);
      type.checkArguments?.(request.arguments);
      const alternate = request.arguments.get("alternate-exchange");
      if (alternate && alternate.tag !== "S") {
        const problem = `invalid type '${typeName(alternate)}' for arg 'alternate-exchange' in ${resource}`;
        throw new BrokerError("precondition-failed", problem);
      }
      this.#checkForwarding("exchange", name, asText(alternate));
      vhost.context.advice.review(request.arguments, EXCHANGE_ARGUMENTS, resource);
      const { durable, autoDelete, internal } = request;
      const identity = { kind: "exchange", id: newId(), vhostId: vhost.id, name } as const;
      const exchange = {
        ...identity,
        type: request.type,
        durable,
        autoDelete,
        internal,
        arguments: storeTable(request.arguments),
      };
      const hiddenQueue = hiddenQueueFor(exchange);
      change.put(exchange);
      if (hiddenQueue) change.put(vhost.place(hiddenQueue));
    });
  }

  async deleteExchange(name: string, conditions: { ifUnused: boolean }): Promise<void> {
    await this.#vhost.context.fence.awaitLifted();
    const resource = this.#vhost.describe("exchange", name);
    checkNotDefault(name);
    if (name.startsWith("amq.")) throw new BrokerError("access-refused", `deletion of system ${resource} not allowed`);
    this.#access.check("configure", "exchange", name);
    const exchange = this.#vhost.exchanges.get(name);
    if (!exchange) return;
    const messages = await countWaiting(this.#vhost, exchange);
    await removeExchange(this.#vhost, exchange, (change) => {
      change.attribute({ actor: this.#user.actor, messages });
      if (conditions.ifUnused && exchange.outgoing.size > 0)
        throw new BrokerError("precondition-failed", `${resource} in use`);
      return true;
    });
  }

  async bind(request: BindingRequest): Promise<void> {
    await this.#vhost.context.fence.awaitLifted();
    this.#checkBindingRights(request);
    checkMayWatch(request.source, this.#access, this.#vhost.context.settings);
    await this.#vhost.context.catalog.changeAs(this.#user.actor, (change) => {
      const { source, binding } = this.#resolveBinding(request);
      exchangeType(source.definition.type).checkBinding?.(request, loadTable(source.definition.arguments));
      if (change.current(binding)) return;
      change.put(binding);
      // Rewriting the exchange makes a concurrent auto-delete conflict, so that it runs again and sees this binding.
      if (source.definition.autoDelete && !isKeptByBinding(change, source)) change.put(source.definition);
    });
  }

  async unbind(request: BindingRequest): Promise<void> {
    await this.#vhost.context.fence.awaitLifted();
    const vhost = this.#vhost;
    this.#checkBindingRights(request);
    const source = await vhost.context.catalog.changeAs(this.#user.actor, (change) => {
      const destination =
        request.destinationKind === "queue"
          ? vhost.findQueue(request.destination)
          : vhost.exchanges.get(request.destination);
      if (!destination || !vhost.exchanges.has(request.source)) return undefined;
      const resolved = this.#resolveBinding(request);
      const current = change.current(resolved.binding);
      if (current) change.remove(current);
      return current && resolved.source;
    });
    if (source) await removeAbandonedExchanges(vhost, [source]);
  }

  /** Resolves to nothing if the queue is being deleted. */
  async #tryDeclare(name: string, request: QueueRequest): Promise<HostedQueue | undefined> {
    const vhost = this.#vhost;
    const { former, isNew } = await vhost.context.catalog.changeAs(this.#user.actor, (change) => ({
      former: this.#planQueue(change, name, request),
      isNew: !change.get("queue", vhost.id, name),
    }));
    if (isNew) vhost.context.churn.queuesCreated++;
    if (vhost.isClosed) throw new BrokerError("disconnect", `vhost '${vhost.name}' is down`);
    const queue = vhost.findQueue(name);
    if (!queue || queue.closing) return undefined;
    if (former) queue.countFormerDeclare(former, this.#access.userName);
    try {
      await queue.handle.touch(!isNew);
      // The leader answers once a new queue has its mirrors.
      if (queue.isMirrored) await queue.handle.counts();
      return queue;
    } catch (error) {
      if (queue.isGone) return undefined;
      throw error;
    }
  }

  /** Returns the former declaration that the request matches, if it does not match the present one. */
  #planQueue(change: Change, name: string, request: QueueRequest): Declaration | undefined {
    const vhost = this.#vhost;
    const resource = vhost.describe("queue", name);
    const owner = request.exclusive ? this.#ownerId : undefined;
    const wantedType = requestedType(request, vhost.defaultQueueType);
    const current = change.get("queue", vhost.id, name);
    if (current) {
      if (vhost.findQueue(name)?.closing) return undefined;
      if (current.owner !== owner) throw this.#locked(name);
      return checkSameQueue(current, request, wantedType, resource);
    }

    const type = checkNewQueue(request, wantedType, resource);
    checkNodesKnow(type, vhost.context.catalog);
    this.#checkForwarding("queue", name, asText(request.arguments.get("x-dead-letter-exchange")));
    const { maxQueues } = vhost.definition;
    if (maxQueues !== undefined) {
      if (vhost.queues.size >= maxQueues) {
        const limit = `queue limit in vhost "${vhost.name}" (${maxQueues}) is reached`;
        throw new BrokerError("precondition-failed", `cannot declare queue "${name}": ${limit}`);
      }
      // Rewriting the vhost makes concurrent declares conflict, so that they cannot exceed the limit together.
      if (change.current(vhost.definition)?.id === vhost.id) change.put(vhost.definition);
    }
    vhost.context.advice.review(request.arguments, KNOWN_QUEUE_ARGUMENTS, resource);
    const { durable, autoDelete } = request;
    const unclaimedId = durable ? vhost.context.unclaimedQueues.get(unclaimedKey(vhost.name, name)) : undefined;
    const identity = { kind: "queue", id: unclaimedId ?? newId(), vhostId: vhost.id, name } as const;
    change.put(
      vhost.place({ type, durable, autoDelete, owner, arguments: storeTable(request.arguments), ...identity }),
    );
    return undefined;
  }

  /** A dead-letter or alternate exchange passes messages on, so it needs read on the source and write on the target. */
  #checkForwarding(kind: "queue" | "exchange", name: string, targetExchange: string | undefined): void {
    if (targetExchange === undefined) return;
    this.#access.check("read", kind, name);
    this.#access.check("write", "exchange", targetExchange);
  }

  #checkBindingRights({ source, destinationKind, destination, routingKey }: BindingRequest): void {
    this.#access.check("write", destinationKind, destination);
    if (destinationKind === "exchange") checkNotDefault(destination);
    checkNotDefault(source);
    this.#access.check("read", "exchange", source);
    const exchange = this.#vhost.exchanges.get(source);
    if (exchange) this.#access.checkTopic("read", exchange, routingKey);
  }

  #resolveBinding(request: BindingRequest): { source: Exchange; binding: BindingDefinition } {
    const vhost = this.#vhost;
    const source = vhost.requireExchange(request.source);
    const destination =
      request.destinationKind === "queue"
        ? this.useQueue(request.destination)
        : vhost.requireExchange(request.destination);
    const binding: BindingDefinition = {
      kind: "binding",
      vhostId: vhost.id,
      sourceId: source.definition.id,
      destinationId: destination.definition.id,
      routingKey: request.routingKey,
      arguments: storeTable(request.arguments),
      durable: survivesRestart(source.definition) && survivesRestart(destination.definition),
    };
    return { source, binding };
  }

  #unlockedQueue(name: string): HostedQueue {
    const queue = this.#vhost.requireQueue(name);
    if ((queue.definition.owner ?? this.#ownerId) !== this.#ownerId) throw this.#locked(name);
    return queue;
  }

  #locked(name: string): BrokerError {
    return new BrokerError(
      "locked",
      `cannot obtain exclusive access to locked ${this.#vhost.describe("queue", name)}. It could be originally ` +
        "declared on another connection or the exclusive property value does not match that of the original declaration.",
    );
  }
}

/**
 * Whether an existing binding keeps the exchange from auto-deletion. Reading it makes the change conditional on it, and
 * unlike a rewrite of the exchange does not make concurrent binds conflict.
 */
function isKeptByBinding(change: Change, exchange: Exchange): boolean {
  const [binding] = exchange.outgoing;
  if (!binding || !change.current(binding.definition)) return false;
  return change.current(binding.destination.definition)?.id === binding.definition.destinationId;
}

/** The messages that wait in a delayed exchange, if it is one and its queue has a leader. */
async function countWaiting(vhost: VirtualHost, { hiddenQueue }: Exchange): Promise<number | undefined> {
  try {
    return hiddenQueue && totalOf(await vhost.queueById(hiddenQueue.definition.id)!.handle.counts());
  } catch {
    return undefined;
  }
}

function checkNotDefault(exchange: string): void {
  if (exchange === "") throw new BrokerError("access-refused", "operation not permitted on the default exchange");
}

function checkUnreserved(kind: "queue" | "exchange", name: string): void {
  if (name.startsWith("amq.")) {
    throw new BrokerError("access-refused", `${kind} name '${name}' contains reserved prefix 'amq.*'`);
  }
}
