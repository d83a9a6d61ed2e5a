import { ClientError } from "../protocols/amqp091-client/errors.ts";
import { redactUri } from "../protocols/amqp091-client/uri.ts";
import type { FieldTable, FieldValue } from "../protocols/amqp091/field-table.ts";
import { asText, field, fingerprint } from "../protocols/amqp091/field-value.ts";
import { OFFSET_HEADER, readOffsetHeader } from "../protocols/amqp091/stream-offset.ts";
import type { Broker } from "../session/broker.ts";
import type { HostedQueue } from "../vhost/hosted-queue.ts";
import { parseStart } from "../vhost/stream-start.ts";
import type { Receiver, Source } from "./ends/endpoint.ts";
import { LocalEndpoint } from "./ends/local-endpoint.ts";
import { type EndpointTopology, ensureQueue, type InspectedQueue } from "./ends/topology.ts";
import { digestOf, PURPOSE } from "./names.ts";
import type { EndSettings } from "./settings/fields.ts";

/** A kill can repeat what was passed on in this time. */
const SAVE_MILLISECONDS = 200;
const STORE_ARGUMENTS = new Map([
  ["x-queue-type", field.text("stream")],
  [PURPOSE[0], field.text("position")],
]);

export interface StreamPositionOptions {
  readonly broker: Broker;
  readonly vhost: string;
  readonly name: string;
  readonly source: EndSettings;
  /** The stream that stores the position, which has the same name after every restart. */
  readonly positionStream: string;
}

/**
 * A stream forgets its consumers, so a bridge that reads one must remember how far it has come. It stores that offset in
 * an empty stream of its own vhost, which any node can read. Until its first message it has only the time when it began.
 *
 * AMQP does not tell a queue's type. Unless the bridge's settings say so, a stream on another broker is known by the
 * offset in its first delivery.
 */
export class StreamPosition {
  /** Unset while `load` has left that open. */
  isStream: boolean | undefined = false;
  readonly #options: StreamPositionOptions;
  /** Names the source, so that a bridge which is given another one begins afresh. */
  #key = "";
  /** Where a consumer begins if there is no offset. Unset for where its arguments say. */
  #start: FieldValue | undefined;
  /** Of the first message that has not been passed on. */
  #offset: number | undefined;
  /** It is a stream only by the look of its messages, which may have come from a stream into a queue. */
  #isGuessed = false;
  #hasGuessedWrong = false;
  #timer: NodeJS.Timeout | undefined;
  #saving = Promise.resolve();
  #problem: string | undefined;

  constructor(options: StreamPositionOptions) {
    this.#options = options;
  }

  /** Call it before each consumer is made. `given` has the arguments of the consumer, and any that declare the queue. */
  async load(queue: string, found: InspectedQueue & { isNew: boolean }, given: FieldTable): Promise<void> {
    await this.flush();
    const start = given.get(OFFSET_HEADER);
    const isDeclared = start !== undefined || asText(given.get("x-queue-type")) === "stream";
    this.isStream = found.isStream ?? (this.#hasGuessedWrong ? false : isDeclared || undefined);
    this.#isGuessed = this.isStream === undefined;
    this.#key = digestOf(queue, this.#options.source.uris.map(redactUri).toSorted(), start && fingerprint(start));
    this.#start = this.#offset = undefined;
    if (this.isStream === false) return;

    const { offsets = {} } = (await this.#store?.handle.ask({ kind: "tracking" })) ?? {};
    const [offset, time, knownId] = ["offset", "time", "id"].map((kind) => offsets[`${kind} ${this.#key}`]);
    if (offset !== undefined) this.isStream = true;
    if (!this.isStream) return;
    const id = Number.parseInt(digestOf(found.id), 16);
    // A stream that has just been made, or made again, has its offsets anew, and all its messages are due.
    if (found.isNew || Number(knownId ?? id) !== id) await this.#save("offset", (this.#offset = 0));
    else if (offset !== undefined) this.#offset = Number(offset);
    else if (time !== undefined) this.#start = field.timestamp(Math.floor(Number(time) / 1000));
    else await this.#saveTime(start ?? field.text("next"));
    if (found.id !== undefined && Number(knownId) !== id) await this.#save("id", id);
  }

  /** The source that `open` makes, whose consumers begin at the position, and whose acks move it on. */
  async follow(open: (receiver: Receiver) => Promise<Source>, receiver: Receiver): Promise<Source> {
    if (this.isStream === false) return open(receiver);
    /** Each delivery that is not acked yet, and the offset after the last one. */
    const unacked: { tag: number; offset: number }[] = [];
    let next = this.#offset;
    const source = await open((tag, content, isRedelivered, deliveryCount) => {
      const offset = this.isStream === false ? undefined : readOffsetHeader(content);
      this.isStream ??= offset !== undefined;
      if (offset !== undefined) {
        if (next === undefined) this.#moveTo(offset);
        unacked.push({ tag, offset });
        next = offset + 1;
      }
      receiver(tag, content, isRedelivered, deliveryCount);
    });
    return {
      ...source,
      start: () => source.start(next === undefined ? this.#start : field.integer(next)).catch(this.#refused),
      ackThrough: (tag) => {
        const count = unacked.findLastIndex((each) => each.tag <= tag) + 1;
        if (count > 0) this.#moveTo(unacked.splice(0, count).at(-1)!.offset + 1);
        source.ackThrough(tag);
      },
    };
  }

  /** Stores the offset now, if it has moved. It never rejects. */
  flush(): Promise<void> {
    if (this.#timer === undefined) return this.#saving;
    clearTimeout(this.#timer);
    this.#timer = undefined;
    return (this.#saving = this.#saving.then(async () => {
      const { broker, name, vhost } = this.#options;
      const reason = await this.#save("offset", this.#offset!).catch((error: Error) => error.message);
      if (reason !== undefined && reason !== this.#problem)
        broker.context.logger.error({ bridge: name, vhost, reason }, "a bridge cannot store its position in a stream");
      this.#problem = reason;
    }));
  }

  /** It never rejects: the vhost may be going too. */
  async remove(): Promise<void> {
    if (this.#store)
      await this.#change((topology) => topology.deleteQueue(this.#options.positionStream)).catch(() => {});
  }

  get #store(): HostedQueue | undefined {
    const { broker, vhost, positionStream } = this.#options;
    return broker.findVhost(vhost)?.findQueue(positionStream);
  }

  #moveTo(offset: number): void {
    this.#timer ??= setTimeout(() => void this.flush(), this.#offset === undefined ? 0 : SAVE_MILLISECONDS);
    this.#offset = offset;
  }

  /** RabbitMQ refuses an offset for a queue. */
  readonly #refused = async (error: unknown): Promise<never> => {
    if (this.#isGuessed && error instanceof ClientError && error.message.includes(`invalid arg '${OFFSET_HEADER}'`)) {
      this.#hasGuessedWrong = true;
      await this.flush();
      await this.remove();
    }
    throw error;
  };

  /** A start such as `next` would stand for a later message after each restart. */
  async #saveTime(given: FieldValue): Promise<void> {
    const now = this.#options.broker.context.turn.clock.now();
    const start = parseStart(asText(given) ?? "first", now) ?? "first";
    if (start !== "first") await this.#save("time", typeof start === "object" && "time" in start ? start.time : now);
  }

  async #save(kind: "offset" | "time" | "id", value: number): Promise<undefined> {
    if (!this.#store)
      await this.#change((topology) => ensureQueue(topology, this.#options.positionStream, STORE_ARGUMENTS));
    await this.#store!.handle.ask({ kind: "store-offset", name: `${kind} ${this.#key}`, offset: String(value) });
    return undefined;
  }

  async #change(action: (topology: EndpointTopology) => Promise<unknown>): Promise<void> {
    const endpoint = new LocalEndpoint({ ...this.#options, uri: "amqp://", onFailure() {} });
    await action(endpoint.topology).finally(() => endpoint.destroy());
  }
}
