import type { ClientChannel, PublishListener } from "../../protocols/amqp091-client/channel.ts";
import type { ClientConnection } from "../../protocols/amqp091-client/connection.ts";
import type { Content } from "../../protocols/amqp091/content.ts";
import type { Target } from "../../queue/forwarder.ts";
import type { Message } from "../../queue/message.ts";
import { Commit } from "../../storage/commit.ts";
import { type Sink, type SinkListener, UNROUTABLE } from "./endpoint.ts";

interface Publish {
  readonly message: Message;
  readonly commit: Commit;
  refusal: string | undefined;
}

export interface RemoteSinkParts {
  readonly connection: ClientConnection;
  readonly channel: ClientChannel;
  readonly isMandatory: boolean;
  /** The broker refuses all that follows a refused publish: see `OrderedSession`. */
  readonly keepsOrder: boolean;
  readonly mayReorder: boolean;
  readonly listener: SinkListener;
}

/** Another broker, as the one target of a forwarder. It finishes the commits in the order of publishing. */
export class RemoteSink implements Sink, Target, PublishListener {
  readonly name = "the other broker";
  blockedReason: string | undefined;
  readonly #parts: RemoteSinkParts;
  readonly #targets = [this];
  /** The first is the publish after number `#finishedCount`. */
  #unfinished: Publish[] = [];
  #finishedCount = 0;
  /** The messages confirmed since the last refusal. */
  #streak = 0;
  #mustResume = false;

  constructor(parts: RemoteSinkParts) {
    this.#parts = parts;
  }

  /**
   * RabbitMQ decides on each publish alone, and does not tell whether a queue has a limit. Of any two that are under way
   * it may refuse the first and store the second, so it is sent one at a time.
   */
  get hasRoom(): boolean {
    const { keepsOrder, mayReorder, connection } = this.#parts;
    return this.#unfinished.length <= (keepsOrder || mayReorder ? this.#streak : 0) && !connection.isCongested;
  }

  route(): readonly Target[] {
    return this.#targets;
  }

  /** The message must not change until its commit has finished. */
  publish(message: Message): Commit {
    const { channel, isMandatory } = this.#parts;
    if (this.#mustResume) channel.send("confirm.select", { noWait: true });
    this.#mustResume = false;
    const commit = new Commit();
    channel.publish(message, isMandatory);
    this.#unfinished.push({ message, commit, refusal: undefined });
    return commit;
  }

  /** A return does not say which publish it was. But returns come in order, and equal messages have the same fate. */
  returned(content: Content): void {
    const candidates = this.#unfinished.filter(({ refusal }) => refusal === undefined);
    const same = candidates.filter(({ message }) => hasSameRouteAndBody(message, content));
    const exact = same.find(({ message }) => hasSameProperties(message, content));
    // A broker may have encoded the properties anew. Then it is safe only to send all again that it could have meant.
    for (const publish of exact ? [exact] : same.length > 0 ? same : candidates) publish.refusal = UNROUTABLE;
  }

  settled(first: number, last: number, isAccepted: boolean): void {
    const unfinished = this.#unfinished;
    if (last > this.#finishedCount + unfinished.length) throw new Error("the broker confirmed what was never sent");
    for (let number = first; !isAccepted && number <= last; number++) {
      unfinished[number - this.#finishedCount - 1]!.refusal ??= "the broker refuses it; is its queue full?";
    }
    const finished = unfinished.splice(0, this.#parts.channel.settledThrough - this.#finishedCount);
    this.#finishedCount += finished.length;
    for (const { message, commit, refusal } of finished) {
      if (refusal !== undefined) this.#refused(message, refusal);
      else this.#streak++;
      commit.finish(refusal === undefined ? "stored" : "refused");
    }
  }

  setBlocked(reason: string | undefined): void {
    this.blockedReason = reason;
  }

  drained(): void {
    this.#parts.listener.wake();
  }

  /** The connection is over. */
  ended(): void {
    for (const { message, commit } of this.#unfinished.splice(0)) {
      this.#parts.listener.refused(message, "the connection ended before its confirm");
      commit.finish("in-doubt");
    }
  }

  #refused(message: Message, reason: string): void {
    this.#streak = 0;
    this.#mustResume = this.#parts.keepsOrder;
    this.#parts.listener.refused(message, reason);
  }
}

function hasSameRouteAndBody(left: Content, right: Content): boolean {
  return (
    left.routeLength === right.routeLength &&
    left.bodyLength === right.bodyLength &&
    left.route.equals(left.routeStart, right.route, right.routeStart, left.routeLength) &&
    left.body.equals(left.bodyStart, right.body, right.bodyStart, left.bodyLength)
  );
}

function hasSameProperties(left: Content, right: Content): boolean {
  return (
    left.propertiesLength === right.propertiesLength &&
    left.properties.equals(left.propertiesStart, right.properties, right.propertiesStart, left.propertiesLength)
  );
}
