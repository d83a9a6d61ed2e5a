import { newId } from "../catalog/definitions.ts";
import type { Message } from "../queue/message.ts";
import { Commit } from "../storage/commit.ts";
import type { ConsumerOutput } from "./consumer.ts";
import type { Target } from "./router.ts";
import type { Session } from "./session.ts";

export const DIRECT_REPLY_QUEUE = "amq.rabbitmq.reply-to";

/** A session that waits for direct replies. They go straight to its socket, through no queue. */
export class Caller implements Target {
  readonly name = `${DIRECT_REPLY_QUEUE}.${newId()}`;
  readonly tag: string;
  readonly #session: Session;
  readonly #output: ConsumerOutput;

  constructor(session: Session, tag: string, output: ConsumerOutput) {
    this.#session = session;
    this.tag = tag;
    this.#output = output;
    const { vhost } = session.client;
    vhost.callers.set(this.name, this);
    session.publisher.replyName = this.name;
  }

  publish(message: Message): Commit {
    const session = this.#session;
    // A publisher may still remember the route to a caller who has left.
    if (session.publisher.replyName !== this.name) return Commit.DONE;
    if (session.client.transport.isOverflowing) return Commit.FAILED;
    this.#output.deliver(session.track(undefined, message), message);
    return Commit.DONE;
  }

  stop(): void {
    this.#session.client.vhost.callers.delete(this.name);
    this.#session.publisher.replyName = undefined;
  }
}
