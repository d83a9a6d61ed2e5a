import type { Block } from "../../../bytes/block.ts";
import type { Delivery } from "../../../protocols/amqp091-client/delivery.ts";
import { ClientError } from "../../../protocols/amqp091-client/errors.ts";
import type { Amqp10Client } from "../../../protocols/amqp10-client/connection.ts";
import { Receiver } from "../../../protocols/amqp10-client/links.ts";
import { queueAddress } from "../../../protocols/amqp10/addresses.ts";
import type { Holder } from "../intake.ts";
import type { QueueAddress, Side } from "../side.ts";
import { type Preview, PreviewReader } from "./preview.ts";

const PATIENCE_MILLISECONDS = 60_000;

/** The queue has a message that cannot be read over AMQP 1.0. */
export class UnreadableError extends Error {}

/**
 * Reads the head of a queue over AMQP 1.0, once. It ends up with either `previews` of messages that are to be taken over
 * AMQP 0-9-1, or `held` messages that RabbitMQ cannot deliver in that protocol. Closing it gives back what is not acked.
 */
export class Amqp10Intake implements Holder {
  readonly previews: Preview[] = [];
  readonly held: Delivery[] = [];
  failure: Error | undefined;
  /** From then on RabbitMQ may have counted deliveries, even if none arrived. */
  hasAsked = false;
  readonly #client: Amqp10Client;
  readonly #link: Receiver;
  readonly #queue: string;
  readonly #reader = new PreviewReader();
  /** A message has come that belongs in neither list, so all after it must wait too. */
  #isComplete = false;
  #unreadable: Error | undefined;
  #timer: NodeJS.Timeout | undefined;
  #abort: ((error: Error) => void) | undefined;

  constructor(source: Side, { vhost, name }: QueueAddress) {
    this.#queue = name;
    this.#client = source.amqp10Client(vhost, (error) => {
      this.failure = error;
      this.#abort?.(error);
    });
    this.#link = new Receiver(this.#client, { message: (...message) => this.#add(...message) });
  }

  /** If it rejects, it needs no closing. */
  async read(count: number): Promise<void> {
    try {
      await this.#client.connect();
      await this.#link.attach(queueAddress(this.#queue), false);
      this.hasAsked = true;
      await new Promise<void>((resolve, reject) => {
        this.#abort = reject;
        this.#timer = setTimeout(() => reject(new ClientError("the queue does not answer")), PATIENCE_MILLISECONDS);
        void this.#link.drain(count).then(resolve);
      });
      if (this.#unreadable && this.previews.length + this.held.length === 0)
        throw new UnreadableError(this.#unreadable.message);
    } catch (error) {
      this.#client.destroy();
      throw classify(error as Error);
    } finally {
      clearTimeout(this.#timer);
    }
  }

  async hasMore(): Promise<boolean> {
    if (this.failure) throw this.failure;
    return this.held.length > 0;
  }

  /** Its credit is used up already. */
  async cancel(): Promise<void> {}

  ack(count: number): void {
    const acked = this.held.splice(0, count);
    if (count > 0) this.#link.accept(acked[0]!.tag, acked.at(-1)!.tag);
  }

  /** Resolves once the messages are back. Unlike the outcome `released`, this leaves a quorum queue in order. */
  async close(): Promise<void> {
    try {
      await this.#client.detach();
      await this.#client.close();
    } finally {
      this.#client.destroy();
    }
  }

  #add(id: number, block: Block, start: number, end: number): void {
    this.#timer?.refresh();
    if (this.#isComplete) return;
    try {
      const preview = this.#reader.read(block, start, end);
      this.#isComplete = (preview.whole ? this.previews : this.held).length > 0;
      if (this.#isComplete) return;
      if (preview.whole) this.held.push(Object.assign(preview.whole, { tag: id }));
      else this.previews.push(preview);
    } catch (error) {
      this.#unreadable = error as Error;
      this.#isComplete = true;
    }
  }
}

function classify(error: Error): Error {
  const { message } = error;
  // RabbitMQ's session ends so at a decimal among the headers, and at a body that is not what the type `amqp-1.0` says.
  if (/mc_amqpl|bad_return_value/.test(message)) return new UnreadableError("RabbitMQ cannot convert it");
  return /unauthorized-access|exclusive/.test(message) ? new ClientError(message, { replyCode: 403 }) : error;
}
