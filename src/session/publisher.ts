import type { Access } from "../access/access.ts";
import { Block } from "../bytes/block.ts";
import { MalformedError } from "../bytes/byte-reader.ts";
import { ByteWriter } from "../bytes/byte-writer.ts";
import { MAX_EXPIRY_MILLISECONDS } from "../catalog/queue-arguments.ts";
import { typeName } from "../protocols/amqp091/field-value.ts";
import { PropertyFlag, PropertySummary } from "../protocols/amqp091/properties.ts";
import type { Target } from "../queue/forwarder.ts";
import type { Message } from "../queue/message.ts";
import { BrokerError } from "../runtime/broker-error.ts";
import { Cost } from "../runtime/budget.ts";
import { addSample } from "../runtime/distribution.ts";
import { Commit } from "../storage/commit.ts";
import type { Closing, ClosingOutcome } from "../vhost/closing.ts";
import type { Context } from "../vhost/context.ts";
import type { Exchange } from "../vhost/exchange.ts";
import { HostedQueue } from "../vhost/hosted-queue.ts";
import { MessageStats } from "../vhost/message-stats.ts";
import type { Party } from "../vhost/tracing/tap.ts";
import type { VirtualHost } from "../vhost/virtual-host.ts";
import { DIRECT_REPLY_QUEUE } from "./direct-reply.ts";
import { intercept } from "./interceptor.ts";
import type { Restorer } from "./restorer.ts";

/**
 * A body is stored once and shared by its queues if its copies would add up to this much. If it arrived in a block of
 * its own, that counts as a copy.
 */
const SHARED_TOTAL_BYTES = 256 * 1024;
/** Below this, keeping track of a shared body costs more than copying it. */
const SMALLEST_SHARED_BYTES = 4096;

/** With more queues than this, each is no longer in the processor's cache when the next message comes. */
const WIDE_ROUTE_TARGETS = 32;

const CHECKED_PROPERTIES = PropertyFlag.userId | PropertyFlag.expiration | PropertyFlag.replyTo;

/** A message's `user_id` names another user. */
export class ImpersonationError extends BrokerError {}

/**
 * Checks messages, routes them and hands them to their queues, with the rights of one user. It caches the last route,
 * which holds only until a definition changes.
 */
export class Publisher {
  /** The name under which direct replies reach this publisher, while it waits for them. */
  #replyName: string | undefined = undefined;
  readonly stats = new MessageStats();
  readonly #vhost: VirtualHost;
  readonly #context: Context;
  readonly #access: Access;
  readonly #maxMessageBytes: number;
  readonly #intercepts: boolean;
  readonly #onReturn: (message: Message) => void;
  readonly #sender: { readonly party: Party };
  readonly #summary = new PropertySummary();
  #backPressure: Commit | undefined = undefined;
  #cost = 0;
  #restorer: Restorer | undefined = undefined;

  // The last route, which holds for as long as the context's version does.
  readonly #routeBytes = new ByteWriter();
  #routeVersion = -1;
  #exchange: Exchange | undefined = undefined;
  #targets: readonly Target[] = [];
  /** Whether the targets followed from exchange and routing key alone. */
  #isRouteReusable = false;

  /** `onReturn` gets the mandatory messages that no queue takes. */
  constructor(
    vhost: VirtualHost,
    access: Access,
    sender: { readonly party: Party },
    onReturn: (message: Message) => void,
  ) {
    this.#vhost = vhost;
    this.#context = vhost.context;
    this.#access = access;
    this.#maxMessageBytes = vhost.context.settings.maxMessageBytes;
    this.#intercepts = vhost.context.settings.interceptors !== undefined;
    this.#onReturn = onReturn;
    this.#sender = sender;
  }

  /**
   * Whether to wait, with `Flow.whenChanged`, before the next publish: because of `Flow`, or a queue's back-pressure.
   */
  get isHeld(): boolean {
    return this.#context.flow.isHeld || this.#backPressure !== undefined;
  }

  forgetRoute(): void {
    this.#routeVersion = -1;
  }

  /** From now on all messages go to the restorer, unrouted, and `isMandatory` marks one that may be a repeat. */
  restoreWith(restorer: Restorer): void {
    this.#restorer = restorer;
    this.#exchange = undefined;
  }

  setReplyName(name: string | undefined): void {
    this.#replyName = name;
  }

  /** What its work has cost since this was last called, for the budget of whoever asked for it. */
  takeCost(): number {
    const cost = this.#cost;
    this.#cost = 0;
    return cost;
  }

  /** Takes a message whose route, properties and body are set. Throws `BrokerError` if it is not acceptable. */
  publish(message: Message, isMandatory: boolean): Commit {
    const targets = this.#prepare(message);
    if (this.#restorer !== undefined) message.mayRepeat = isMandatory;
    const commit = this.#enqueue(message, this.#exchange, targets, isMandatory);
    if (commit.backPressure !== undefined) this.#holdBackFor(commit.backPressure);
    return commit;
  }

  /**
   * Gives a stream a batch of `count` messages, which passes no exchange. The caller has checked their sizes, and the
   * user's right to write to the stream.
   */
  publishBatch(batch: Message, stream: HostedQueue, count: number): Commit {
    const commit = stream.closing ? publishAfter(stream.closing, batch.clone(), stream) : stream.publish(batch);
    if (commit.backPressure !== undefined) this.#holdBackFor(commit.backPressure);
    this.#cost += Cost.publish + Cost.enqueue;
    this.stats.published += count;
    this.stats.publishedWithConfirm += count;
    this.stats.routed += count;
    // The stream counts the batch as one.
    stream.stats.published += count - 1;
    return commit;
  }

  /** Makes all the checks, fills in the rest of the message, and returns where it goes. */
  #prepare(message: Message): readonly Target[] {
    checkMessageSize(message.bodyLength, this.#maxMessageBytes);
    addSample(this.#context.counters.messageSizes, message.bodyLength);
    try {
      const summary = this.#summary;
      summary.scan(message.properties, message.propertiesStart, message.propertiesStart + message.propertiesLength);
      message.isPersistent = summary.isPersistent;
      message.priority = summary.priority;
      message.timeToLive = Infinity;
      message.blindKeys = undefined;
      if (summary.hasExtraKeys) takeExtraKeys(message);
      if (this.#restorer !== undefined) return prepareToRestore(message, this.#restorer);
      if (this.#intercepts) intercept(message, this.#context);
      const targets = this.#route(message, summary.hasExtraKeys);
      if ((summary.flags & CHECKED_PROPERTIES) !== 0) this.#checkProperties(message, summary.flags);
      return targets;
    } catch (error) {
      throw error instanceof MalformedError
        ? new BrokerError("malformed", `malformed message: ${error.message}`)
        : error;
    }
  }

  /** Checks and counts a message as `publish` does, but leaves it to a `Forwarder` to give it to its targets. */
  route(message: Message): readonly Target[] {
    const targets = this.#prepare(message);
    this.#exchange!.publishedIn++;
    this.#exchange!.publishedOut += targets.length;
    if (this.#vhost.isTapped) this.#reportPublish(message, targets);
    return targets;
  }

  /** Checks, routes and copies a message now. Calling the result publishes it. */
  postpone(message: Message, isMandatory: boolean): () => Commit {
    const targets = this.#prepare(message);
    const exchange = this.#exchange;
    const copy = message.clone();
    return () => this.#enqueue(copy, exchange, targets.filter(stillExists), isMandatory);
  }

  #holdBackFor(backPressure: Commit): void {
    if (this.#backPressure !== undefined || !backPressure.isPending) return;
    this.#backPressure = backPressure;
    backPressure.whenFinished(() => {
      this.#backPressure = undefined;
      this.#context.flow.notify();
    });
  }

  #route(message: Message, hasExtraKeys: boolean): readonly Target[] {
    const isSame = this.#isRouteReusable && !hasExtraKeys && this.#repeatsRoute(message, message.routeLength);
    return isSame ? this.#targets : this.#routeAnew(message, hasExtraKeys);
  }

  /** Whether the route begins as the last one did, and no definition has changed since. */
  #repeatsRoute({ route, routeStart }: Message, length: number): boolean {
    const last = this.#routeBytes;
    return (
      this.#routeVersion === this.#context.version &&
      length <= last.length &&
      last.block.equals(0, route, routeStart, length)
    );
  }

  #routeAnew(message: Message, hasExtraKeys: boolean): readonly Target[] {
    const { router } = this.#vhost;
    const routingKey = message.readRoutingKey();
    const keys = hasExtraKeys ? [routingKey, ...message.extraKeys()] : [routingKey];
    const exchange = this.#repeatsRoute(message, message.exchangeBytes)
      ? checkKeys(this.#access, this.#exchange!, keys)
      : checkPublish(this.#vhost, this.#access, message.readRoute().exchange, keys);

    this.#targets = router.route(exchange, keys, message);
    this.#cost += Cost.routingKey * keys.length + (router.hasReadContent ? exchange.outgoing.size : 0);
    this.#exchange = exchange;
    this.#isRouteReusable = !hasExtraKeys && !router.hasReadContent;
    this.#routeVersion = this.#context.version;
    this.#routeBytes.length = 0;
    this.#routeBytes.copy(message.route, message.routeStart, message.routeLength);
    return this.#targets;
  }

  #checkProperties(message: Message, flags: number): void {
    if ((flags & PropertyFlag.userId) !== 0) {
      const claimed = message.readProperty("userId")!;
      const { userName } = this.#access;
      if (claimed !== userName && !this.#access.hasTag("impersonator")) {
        const problem = `user_id property set to '${claimed}' but authenticated user was '${userName}'`;
        throw new ImpersonationError("precondition-failed", problem);
      }
    }
    if ((flags & PropertyFlag.expiration) !== 0)
      message.timeToLive = parseExpiration(message.readProperty("expiration")!);
    if ((flags & PropertyFlag.replyTo) !== 0 && message.readProperty("replyTo") === DIRECT_REPLY_QUEUE) {
      if (this.#replyName === undefined)
        throw new BrokerError("precondition-failed", "fast reply consumer does not exist");
      message.editProperties({ replyTo: this.#replyName });
    }
  }

  #enqueue(message: Message, exchange: Exchange | undefined, targets: readonly Target[], isMandatory: boolean): Commit {
    const copyCost = Math.floor(Math.min(message.bodyLength, SMALLEST_SHARED_BYTES) * Cost.copiedByte);
    this.#cost +=
      Cost.publish +
      targets.length * (copyCost + (targets.length > WIDE_ROUTE_TARGETS ? Cost.coldEnqueue : Cost.enqueue));
    this.stats.published++;
    this.stats.routed += targets.length;
    if (exchange !== undefined) {
      exchange.publishedIn++;
      exchange.publishedOut += targets.length;
      if (this.#vhost.isTapped) this.#reportPublish(message, targets);
    }
    if (targets.length === 0) return this.#unroutable(message, exchange, isMandatory);
    if (this.#vhost.closingCount > 0 && targets.some(closingOf))
      return this.#awaitClosing(message.clone(), exchange, targets, isMandatory);
    return targets.length > WIDE_ROUTE_TARGETS ? this.#fanOut(message, targets) : this.#store(message, targets);
  }

  /** Counts the real time too. A queue's first message, or the growth of all at once, takes many times the estimate. */
  #fanOut(message: Message, targets: readonly Target[]): Commit {
    const { clock } = this.#context.turn;
    const startedAt = clock.elapsed();
    const commit = this.#store(message, targets);
    this.#cost += Math.max(
      0,
      Math.floor((clock.elapsed() - startedAt) * Cost.millisecond) - targets.length * Cost.coldEnqueue,
    );
    return commit;
  }

  #store(message: Message, targets: readonly Target[]): Commit {
    const { bodyLength } = message;
    if (
      bodyLength < SMALLEST_SHARED_BYTES ||
      bodyLength * (targets.length + (message.ownsBody ? 1 : 0)) < SHARED_TOTAL_BYTES
    ) {
      return publishToAll(message, targets);
    }

    if (!message.ownsBody) {
      const copy = Block.allocate(bodyLength);
      message.body.copyTo(copy, 0, message.bodyStart, bodyLength);
      message.body = copy;
      message.bodyStart = 0;
    }
    const { bodies } = this.#context;
    const sharedBody = (message.sharedBody = bodies.share(message.body));
    const commit = publishToAll(message, targets);
    message.sharedBody = undefined;
    bodies.release(sharedBody, false);
    return commit;
  }

  /** Live queues get the message now, and closing ones if they survive. If none is left, it is routed again. */
  #awaitClosing(
    message: Message,
    exchange: Exchange | undefined,
    targets: readonly Target[],
    isMandatory: boolean,
  ): Commit {
    const result = new Commit();
    const commits: Commit[] = [];
    let left = targets.length;
    const conclude = (target: Target, outcome: ClosingOutcome): void => {
      if (outcome !== "gone") commits.push(outcome === "live" ? target.publish(message) : Commit.UNAVAILABLE);
      if (--left > 0) return;
      if (commits.length > 0) return result.follow(commits.reduce((all, commit) => Commit.both(all, commit)));
      const others = exchange
        ? this.#vhost.router.route(exchange, [message.readRoutingKey(), ...message.extraKeys()], message)
        : [];
      this.stats.published--;
      result.follow(this.#enqueue(message, undefined, others, isMandatory));
    };
    for (const target of targets) {
      const closing = closingOf(target);
      result.backPressure ??= closing?.backPressure;
      if (closing) closing.wait(message.bodyLength, (outcome) => conclude(target, outcome));
      else conclude(target, "live");
    }
    return result;
  }

  #reportPublish(message: Message, queues: readonly Target[]): void {
    this.#vhost.passed({ kind: "publish", message, queues, party: this.#sender.party });
  }

  #unroutable(message: Message, exchange: Exchange | undefined, isMandatory: boolean): Commit {
    if (exchange !== undefined) exchange[isMandatory ? "returned" : "droppedUnroutable"]++;
    if (isMandatory) {
      this.stats.returned++;
      this.#onReturn(message);
    } else {
      this.stats.droppedUnroutable++;
      this.#vhost.unroutable(message);
    }
    return Commit.DONE;
  }
}

/** A gateway calls this too as soon as it knows a body's size, so that it never has to hold one that is too large. */
export function checkMessageSize(size: number, maxBytes: number): void {
  if (size > maxBytes)
    throw new BrokerError("precondition-failed", `message size ${size} is larger than configured max size ${maxBytes}`);
}

/** Returns the exchange, or throws `BrokerError` unless the user may publish to it with these keys. */
export function checkPublish(vhost: VirtualHost, access: Access, name: string, keys: readonly string[]): Exchange {
  access.check("write", "exchange", name);
  const exchange = vhost.requireExchange(name);
  if (exchange.definition.internal) {
    throw new BrokerError("access-refused", `cannot publish to internal ${vhost.describe("exchange", name)}`);
  }
  return checkKeys(access, exchange, keys);
}

function checkKeys(access: Access, exchange: Exchange, keys: readonly string[]): Exchange {
  for (const key of keys) access.checkTopic("write", exchange, key);
  return exchange;
}

/** Checks the `CC` and `BCC` headers, and hides the latter. */
export function takeExtraKeys(message: Message): void {
  const headers = message.readHeaders();
  for (const name of ["CC", "BCC"]) {
    const value = headers.get(name);
    if (value && value.tag !== "A") {
      const problem = `{unacceptable_type_in_header,"${name}",${typeName(value)}}`;
      throw new BrokerError("precondition-failed", `invalid message: ${problem}`);
    }
  }
  message.blindKeys = headers.get("BCC")?.data;
  if (message.blindKeys) message.editHeaders(new Map([["BCC", undefined]]));
}

function prepareToRestore(message: Message, restorer: Restorer): readonly Target[] {
  restorer.checkRights();
  restorer.prepare(message);
  const expiration = message.readProperty("expiration");
  if (expiration !== undefined) message.timeToLive = parseExpiration(expiration);
  return restorer.asTargets;
}

/** A stream that has gone meanwhile refuses. */
function publishAfter(closing: Closing, batch: Message, stream: HostedQueue): Commit {
  const result = new Commit();
  result.backPressure = closing.backPressure;
  closing.wait(batch.bodyLength, () => result.follow(stream.publish(batch)));
  return result;
}

function stillExists(target: Target): boolean {
  return !(target instanceof HostedQueue && target.isGone);
}

function closingOf(target: Target): Closing | undefined {
  return target instanceof HostedQueue ? target.closing : undefined;
}

function publishToAll(message: Message, targets: readonly Target[]): Commit {
  let commit = targets[0]!.publish(message);
  for (let index = 1; index < targets.length; index++) commit = Commit.both(commit, targets[index]!.publish(message));
  return commit;
}

function parseExpiration(text: string): number {
  const [, digits, rest] = /^([+-]?\d+)(.*)$/s.exec(text) ?? [];
  const milliseconds = Number(digits);
  let problem: string | undefined;
  if (digits === undefined) problem = "no_integer";
  else if (rest !== "") problem = `{leftover_string,"${rest}"}`;
  else if (milliseconds < 0) problem = `{value_negative,${digits}}`;
  else if (milliseconds > MAX_EXPIRY_MILLISECONDS) problem = `{value_too_large,${digits}}`;
  if (problem) throw new BrokerError("precondition-failed", `invalid expiration '${text}': ${problem}`);
  return milliseconds;
}
