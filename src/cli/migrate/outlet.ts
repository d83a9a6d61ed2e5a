import { Content } from "../../protocols/amqp091/content.ts";
import { RESTORE_EXCHANGE } from "../../protocols/amqp091/restore.ts";
import type { ClientChannel } from "../../protocols/amqp091-client/channel.ts";
import type { Delivery } from "../../protocols/amqp091-client/delivery.ts";

/** Puts messages at the end of one of Leveret's queues. After a refusal it is of no more use, and must be closed. */
export class Outlet {
  readonly #channel: ClientChannel;
  readonly #envelope = new Content();
  #firstRefused = Infinity;
  #wake: (() => void) | undefined;

  constructor(channel: ClientChannel) {
    this.#channel = channel;
    this.#envelope.setRoute(RESTORE_EXCHANGE, "");
    this.#envelope.setProperties(Buffer.alloc(2));
    channel.onFailure = () => this.#wake?.();
  }

  get failure(): Error | undefined {
    return this.#channel.failure;
  }

  async open(queue: string): Promise<void> {
    await this.#channel.selectConfirms({
      settled: (first, _last, isAccepted) => {
        if (!isAccepted) this.#firstRefused = Math.min(this.#firstRefused, first);
        this.#wake?.();
      },
    });
    await this.#channel.request("queue.bind", { queue, exchange: RESTORE_EXCHANGE });
  }

  /** Resolves to how many of the messages, from the first on, Leveret has confirmed. */
  async put(messages: readonly Delivery[]): Promise<number> {
    const channel = this.#channel;
    const numbers: number[] = [];
    for (const message of messages) {
      if (message.envelopeLength > 0) {
        this.#envelope.setBody(message.readEnvelope());
        channel.publish(this.#envelope);
      }
      numbers.push(channel.publish(message, message.isRedelivered));
      // Should it be sent again, Leveret may have this copy too.
      message.isRedelivered = true;
    }
    while (channel.settledThrough < (numbers.at(-1) ?? 0) && !channel.failure)
      await new Promise<void>((resolve) => (this.#wake = resolve));
    const lastConfirmed = Math.min(channel.settledThrough, this.#firstRefused - 1);
    return numbers.findLastIndex((number) => number <= lastConfirmed) + 1;
  }

  /** Never rejects: all that matters has been confirmed by now. */
  async close(): Promise<void> {
    await this.#channel.close().catch(() => {});
  }
}
