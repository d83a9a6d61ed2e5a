import { field } from "../../protocols/amqp091/field-value.ts";
import type { ClientChannel } from "../../protocols/amqp091-client/channel.ts";
import type { Delivery } from "../../protocols/amqp091-client/delivery.ts";

/** With no delivery for this long, others have taken the rest, or it has expired. */
const PATIENCE_MILLISECONDS = 5000;

/** What moving needs of an intake, whatever its protocol. */
export type Holder = Pick<Intake, "held" | "failure" | "hasMore" | "cancel" | "ack" | "close">;

/** Takes messages from a queue of RabbitMQ, and holds them until they are acked. Closing it gives back the rest. */
export class Intake {
  /** In the order of the queue. */
  readonly held: Delivery[] = [];
  readonly #channel: ClientChannel;
  #isConsuming = false;
  #window = 0;
  #wake: (() => void) | undefined;

  constructor(channel: ClientChannel) {
    this.#channel = channel;
    channel.onFailure = () => this.#wake?.();
  }

  /** Once this is set, RabbitMQ has taken back all that was held. */
  get failure(): Error | undefined {
    return this.#channel.failure;
  }

  /** Keeps up to `window` messages held. Any other consumer that has room is served first. */
  async consume(queue: string, window: number): Promise<void> {
    await this.#channel.request("basic.qos", { prefetchCount: window });
    this.#isConsuming = true;
    this.#window = window;
    await this.#channel.consume(
      { queue, arguments: new Map([["x-priority", field.integer(-1)]]) },
      {
        deliver: (delivery) => {
          this.held.push(delivery.copy());
          this.#wake?.();
        },
        cancelled: () => this.#wake?.(),
      },
    );
  }

  /** Slower, but it cannot make RabbitMQ delete an auto-delete queue, and never waits for what other consumers took. */
  async get(queue: string, count: number): Promise<void> {
    const deliveries = await Promise.all(Array.from({ length: count }, () => this.#channel.get(queue)));
    this.held.push(...deliveries.filter((delivery) => delivery !== undefined));
  }

  /** Resolves to whether it holds messages, once it does or no more will come. */
  async hasMore(): Promise<boolean> {
    if (!(await this.#untilHeld(1))) await this.#cancelNow();
    if (this.failure) throw this.failure;
    return this.held.length > 0;
  }

  /**
   * Waits until the window is full first. A quorum queue takes back a delivery that crosses the cancel, counts it against
   * its delivery limit, and in 3.10 puts it last. So the caller must not ack so much that the queue cannot fill the window.
   */
  async cancel(): Promise<void> {
    await this.#untilHeld(this.#window);
    await this.#cancelNow();
  }

  /** Keeps the first `count` messages. The rest go back to RabbitMQ at `close`. It must not be consuming. */
  keep(count: number): void {
    this.held.length = count;
  }

  /** Removes the first `count` messages from RabbitMQ. */
  ack(count: number): void {
    if (count > 0) this.#channel.ack(this.held.splice(0, count).at(-1)!.tag, true);
  }

  /** Resolves once RabbitMQ has handled the acks. Unlike a nack, it leaves a quorum queue of 3.10 in order. */
  close(): Promise<void> {
    return this.#channel.close();
  }

  async #cancelNow(): Promise<void> {
    if (!this.#isConsuming) return;
    this.#isConsuming = false;
    await this.#channel.cancel();
  }

  /** Resolves to false if deliveries stop before it holds so many. */
  async #untilHeld(count: number): Promise<boolean> {
    while (this.held.length < count && this.#isConsuming && !this.failure) {
      const before = this.held.length;
      let timer: NodeJS.Timeout | undefined;
      await new Promise<void>((resolve) => (timer = setTimeout((this.#wake = resolve), PATIENCE_MILLISECONDS)));
      clearTimeout(timer);
      if (this.held.length === before) return false;
    }
    return true;
  }
}
