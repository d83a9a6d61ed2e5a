import { tableFromJson } from "../../protocols/amqp091/field-value.ts";
import { ChunkField } from "../../protocols/stream/chunk-header.ts";
import type { OffsetSpec, Properties } from "../../protocols/stream/fields.ts";
import type { Request } from "../../protocols/stream/requests.ts";
import type { Message } from "../../queue/message.ts";
import type { Consumer } from "../../session/consumer.ts";
import type { Reading } from "../../stream/reading.ts";
import type { HostedQueue } from "../../vhost/hosted-queue.ts";
import type { StreamContext } from "./context.ts";

/**
 * The answer to a subscribe goes ahead of the first chunk. If RabbitMQ's JavaScript client gets both in one read, it
 * calls a program's handler before it has given the program its consumer.
 */
const HEAD_START_MILLISECONDS = 5;

/** A client's subscription, with its credit. It has a consumer while it is active, which in a group comes and goes. */
export class StreamSubscription {
  readonly id: number;
  readonly stream: HostedQueue;
  readonly properties: Properties;
  /** Counted in chunks. */
  credit: number;
  consumed = 0;
  /** That of the last message delivered. */
  offset = 0;
  consumer: Consumer | undefined = undefined;
  readonly #context: StreamContext;
  readonly #start: OffsetSpec;
  #isClosed = false;

  constructor(context: StreamContext, stream: HostedQueue, request: Request<"subscribe">) {
    this.id = request.subscriptionId;
    this.stream = stream;
    this.properties = request.properties;
    this.credit = request.credit;
    this.#context = context;
    this.#start = request.start;
  }

  /** Calls `accepted` before the first delivery. The next call must wait for this one, and for a `deactivate`. */
  async activate(start = this.#start, accepted?: () => void): Promise<void> {
    const { session } = this.#context;
    await session.consume({
      queue: this.stream.name,
      tag: `stream.subid-${this.id}`,
      isAutoAck: true,
      credit: 0,
      reading: { start, inChunks: true, ...filterOf(this.properties) },
      arguments: tableFromJson(Object.fromEntries(this.properties)),
      createOutput: () => ({
        deliver: (_tag, chunk) => this.#deliver(chunk),
        cancelled: () => this.#context.lose(this.stream),
      }),
      accepted: (tag) => {
        this.consumer = session.consumers.get(tag)!;
        accepted?.();
        this.stream.vhost.context.turn.clock.after(HEAD_START_MILLISECONDS, () => this.addCredit(0));
      },
    });
    if (this.#isClosed) this.deactivate();
  }

  deactivate(): void {
    this.consumer?.stop().catch((error: unknown) => this.#context.connection.fail(error));
    this.consumer = undefined;
  }

  addCredit(credit: number): void {
    this.credit += credit;
    this.consumer?.setCredit(this.credit);
  }

  close(): void {
    this.#isClosed = true;
    this.deactivate();
  }

  #deliver(chunk: Message): void {
    this.credit--;
    this.consumed += chunk.body.view.getUint32(chunk.bodyStart + ChunkField.messageCount);
    this.offset = chunk.nextOffset - 1;
    this.#context.output.deliver(this.id, chunk);
  }
}

function filterOf(properties: Properties): Pick<Reading, "filterValues" | "matchesUnfiltered"> {
  const filterValues = [...properties].filter(([key]) => key.startsWith("filter.")).map(([, value]) => value);
  if (filterValues.length === 0) return {};
  return { filterValues, matchesUnfiltered: properties.get("match-unfiltered") === "true" };
}
