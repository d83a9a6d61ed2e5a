import type { Block } from "../../bytes/block.ts";
import { ByteWriter } from "../../bytes/byte-writer.ts";
import { ClientError } from "../amqp091-client/errors.ts";
import { composite, type Fields, parseAs } from "../amqp10/composites.ts";
import { type Disposition, State, type Transfer, writeSettlement } from "../amqp10/transfers.ts";
import { array, itemsOf, symbol, textOf, type Value, valueAt } from "../amqp10/values.ts";
import { type Amqp10Client, describeError, type LinkHandler } from "./connection.ts";

/** A terminus that is to survive a restart, should attaching it make a queue. */
const DURABLE = 2;
/** The most that RabbitMQ takes. */
const MAX_MESSAGE_BYTES = 2 ** 29;

export interface SenderListener {
  /** The outcome of the messages with these tags. `refusal` is unset if they were accepted. */
  settled(firstTag: number, lastTag: number, refusal: string | undefined): void;
  /** There may be credit or room again. */
  wake(): void;
}

export class Sender implements LinkHandler {
  readonly channel = 0;
  readonly handle = 0;
  readonly isSettled: boolean;
  credit = 0;
  /** Messages are numbered from 1. */
  #lastTag = 0;
  readonly #client: Amqp10Client;
  readonly #listener: SenderListener;

  constructor(client: Amqp10Client, isSettled: boolean, listener: SenderListener) {
    this.#client = client;
    this.isSettled = isSettled;
    this.#listener = listener;
  }

  /** Without an address, each message names its own. Resolves to whether the broker offers the capability. */
  async attach(address: string | undefined, capability?: string): Promise<boolean> {
    const ends = { source: composite("source"), target: composite("target", { address, durable: DURABLE }) };
    const desiredCapabilities = capability === undefined ? undefined : array([symbol(capability)]);
    const { offeredCapabilities } = await this.#client.attach(
      {
        isReceiver: false,
        senderSettleMode: Number(this.isSettled),
        initialDeliveryCount: 0,
        desiredCapabilities,
        ...ends,
      },
      this,
    );
    return itemsOf(offeredCapabilities).some((each) => textOf(each) === capability);
  }

  /** Tells the broker the link's state. It can overtake messages while the session's output is blocked. */
  sendFlow(): void {
    this.#client.output.sendFlow({ handle: this.handle, deliveryCount: this.#lastTag >>> 0, linkCredit: this.credit });
  }

  /** It needs credit. The bytes must not change while the session's output is blocked. */
  send(block: Block, start: number, end: number): void {
    this.credit--;
    this.#client.output.deliverBytes(this, ++this.#lastTag, block, start, end);
  }

  flow({ handle, deliveryCount = 0, linkCredit = 0 }: Fields<"flow">): void {
    if (handle !== undefined) this.credit = Math.max(0, linkCredit - ((this.#lastTag - deliveryCount) | 0));
    this.#listener.wake();
  }

  disposition({ first, last, state, isSettled, fields }: Disposition): void {
    if (!isSettled && state <= State.received) return;
    const { output } = this.#client;
    const rejection = state === State.rejected ? parseAs("rejected", valueAt(fields)) : undefined;
    const refusal = rejection ? `the broker rejects it: ${describeError(rejection.error)}` : "no queue takes it";
    if (!isSettled) output.send(composite("disposition", { isReceiver: false, first, last, settled: true }));
    this.#listener.settled(output.tagOf(first), output.tagOf(last), state === State.accepted ? undefined : refusal);
  }

  drained(): void {
    this.#listener.wake();
  }
}

export interface ReceiverListener {
  /** The bytes are valid during the call only. */
  message(id: number, block: Block, start: number, end: number): void;
  caughtUp?(): void;
}

export class Receiver implements LinkHandler {
  readonly #client: Amqp10Client;
  readonly #listener: ReceiverListener;
  readonly #parts = new ByteWriter();
  #partsId = -1;
  #deliveryCount = 0;
  #whenFlow: (() => void) | undefined;
  /** While draining, the delivery count at which the credit is used up. */
  #drain: { until: number; resolve(): void } | undefined;

  constructor(client: Amqp10Client, listener: ReceiverListener) {
    this.#client = client;
    this.#listener = listener;
  }

  async attach(address: string, isSettled: boolean, filter?: Value): Promise<void> {
    const ends = { source: composite("source", { address, durable: DURABLE, filter }), target: composite("target") };
    const answer = await this.#client.attach({ isReceiver: true, senderSettleMode: Number(isSettled), ...ends }, this);
    this.#deliveryCount = answer.initialDeliveryCount ?? 0;
  }

  /** Allows so many messages beyond those that have arrived. */
  setCredit(linkCredit: number, echo = false): void {
    this.#client.output.sendFlow({ handle: 0, deliveryCount: this.#deliveryCount, linkCredit, echo });
  }

  /** Takes all credit away, and resolves when the messages that were on their way have arrived. */
  stop(): Promise<void> {
    this.setCredit(0, true);
    return new Promise((resolve) => (this.#whenFlow = resolve));
  }

  /** Asks for up to so many messages, and resolves when those that the broker has now have arrived. */
  drain(linkCredit: number): Promise<void> {
    const deliveryCount = this.#deliveryCount;
    this.#client.output.sendFlow({ handle: 0, deliveryCount, linkCredit, drain: true });
    return new Promise((resolve) => (this.#drain = { until: (deliveryCount + linkCredit) >>> 0, resolve }));
  }

  accept(firstId: number, lastId: number): void {
    writeSettlement(this.#client.open(), 0, firstId, lastId, State.accepted);
  }

  flow({ handle, deliveryCount }: Fields<"flow">): void {
    if (handle === undefined) return;
    this.#whenFlow?.();
    if (this.#drain && deliveryCount === this.#drain.until) this.#deliveryCount = deliveryCount;
  }

  transfer({ deliveryId, hasMore, isAborted }: Transfer, block: Block, start: number, end: number): void {
    const parts = this.#parts;
    const isFirst = this.#partsId < 0;
    const id = isFirst ? deliveryId : this.#partsId;
    if (isFirst) this.#deliveryCount = (this.#deliveryCount + 1) >>> 0;
    if (isFirst && !hasMore && !isAborted) return this.#listener.message(id, block, start, end);
    if (parts.length > MAX_MESSAGE_BYTES) throw new ClientError(`a message is larger than ${MAX_MESSAGE_BYTES} bytes`);
    parts.copy(block, start, end - start);
    this.#partsId = hasMore && !isAborted ? id : -1;
    if (!hasMore && !isAborted) this.#listener.message(id, parts.block, 0, parts.length);
    if (this.#partsId < 0) parts.release();
  }

  caughtUp(): void {
    if (this.#deliveryCount === this.#drain?.until && this.#partsId < 0) this.#drain.resolve();
    this.#listener.caughtUp?.();
  }
}
