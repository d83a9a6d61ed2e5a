import type { Access } from "../access/access.ts";
import { RESTORE_EXCHANGE } from "../protocols/amqp091/restore.ts";
import { checkEnvelope } from "../protocols/amqp10/envelope.ts";
import type { Target } from "../queue/forwarder.ts";
import type { Message } from "../queue/message.ts";
import { BrokerError } from "../runtime/broker-error.ts";
import { Commit } from "../storage/commit.ts";
import type { HostedQueue } from "../vhost/hosted-queue.ts";

const NO_ENVELOPE = Buffer.alloc(0);

/**
 * Takes the messages that another broker held in a queue of the same name. They keep their order, none is taken for a
 * duplicate, and none pushes another out of a full queue.
 */
export class Restorer implements Target {
  readonly name: string;
  readonly asTargets: readonly Target[] = [this];
  readonly #queue: HostedQueue;
  readonly #access: Access;
  /** The version of the definitions for which the user's tag was checked. */
  #checkedVersion = -1;
  #last = Commit.DONE;
  /** Set from the publish that brings an envelope until the next, which it belongs to. */
  #envelope: Buffer | undefined;

  constructor(queue: HostedQueue, access: Access) {
    this.name = queue.name;
    this.#queue = queue;
    this.#access = access;
    this.checkRights();
  }

  /** It passes over permissions and can write any `user_id`, which only an administrator could grant. */
  checkRights(): void {
    const { version } = this.#queue.vhost.context;
    if (version !== this.#checkedVersion && !this.#access.hasTag("administrator"))
      throw new BrokerError(
        "access-refused",
        `only an administrator may restore messages to ${this.#queue.describe()}`,
      );
    this.#checkedVersion = version;
  }

  /** Comes before each `publish`. Throws `MalformedError` for a bad envelope. */
  prepare(message: Message): void {
    // This throws if a name is not UTF-8, which no later reader of the route expects.
    const isEnvelope = message.readRoute().exchange === RESTORE_EXCHANGE;
    if (this.#envelope || message.envelopeLength > 0) message.setEnvelope(this.#envelope ?? NO_ENVELOPE);
    this.#envelope = isEnvelope ? Buffer.from(message.readBody()) : undefined;
    if (message.envelopeLength > 0) checkEnvelope(message);
  }

  publish(message: Message): Commit {
    if (this.#envelope) return Commit.DONE;
    // After one failure all are refused, or a small message could overtake a large one that did not fit.
    if (!this.#last.isPending && !this.#last.succeeded) return Commit.REFUSED;
    // Even a transient message is stored, since the other broker forgets it at the confirm.
    message.isPersistent = message.wasQueued = message.mustFit = true;
    message.chain = this;
    this.#last = this.#queue.publish(message);
    message.wasQueued = message.mustFit = message.mayRepeat = false;
    message.chain = undefined;
    return this.#last;
  }
}
