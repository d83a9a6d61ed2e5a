import { redactUri } from "../protocols/amqp091-client/uri.ts";
import type { FieldTable, FieldValue } from "../protocols/amqp091/field-table.ts";
import { asText, field, fingerprint } from "../protocols/amqp091/field-value.ts";
import { OFFSET_HEADER, readOffsetHeader } from "../protocols/amqp091/stream-offset.ts";
import { parseStart } from "../vhost/stream-start.ts";
import type { Endpoint, Receiver, Source } from "./ends/endpoint.ts";
import { isOffsetRefused } from "./ends/stream-probe.ts";
import { ensureQueue } from "./ends/topology.ts";
import { digestOf } from "./names.ts";
import { PositionStore, type PositionStoreOptions, type StoredPosition } from "./position-store.ts";
import type { EndSettings } from "./settings/fields.ts";
import { isAnotherStream } from "./stream-head.ts";
import { within } from "./waiting.ts";

/** A kill can repeat what was passed on in this time. */
const SAVE_MILLISECONDS = 200;
/** How long a consumer waits to hear whether its stream is still the same. An empty one does not say. */
const CHECK_MILLISECONDS = 1000;

export interface StreamPositionOptions extends PositionStoreOptions {
  readonly source: EndSettings;
}

/** One connection's source. */
export interface SourceQueue {
  readonly endpoint: Endpoint;
  readonly queue: string;
  readonly queueArguments: FieldTable;
  readonly consumerArguments: FieldTable;
  readonly mayDeclare: boolean;
  /** Consumers come and go with demand, so the first need not follow at once. */
  readonly isOnDemand: boolean;
  /** Ends the connection. */
  readonly fail: (error: unknown) => void;
}

/**
 * A stream forgets its consumers, so a bridge that reads one must remember how far it has come, and in which stream.
 * Until its first message it has only the time when it began.
 *
 * Leveret and RabbitMQ can be asked whether a queue is a stream. On any other broker, unless the bridge's settings say so,
 * a stream is known by the offset in its first delivery.
 */
export class StreamPosition {
  /** Unset while `load` has left that open. */
  isStream: boolean | undefined = false;
  readonly #options: StreamPositionOptions;
  readonly #store: PositionStore;
  #source: SourceQueue | undefined;
  /** Names the source, so that a bridge which is given another one begins afresh. */
  #key = "";
  #stored: StoredPosition = {};
  /** Of the first message that has not been passed on. */
  #offset: number | undefined;
  /** The next consumer is the bridge's very first, and begins where its arguments say. */
  #isFresh = false;
  /** It is a stream only by the look of its messages, which may have come from a stream into a queue. */
  #isGuessed = false;
  #hasGuessedWrong = false;
  #check: AbortController | undefined;
  #timer: NodeJS.Timeout | undefined;
  #saving = Promise.resolve();
  #problem: string | undefined;

  constructor(options: StreamPositionOptions) {
    this.#options = options;
    this.#store = new PositionStore(options);
  }

  /** Call it on each connection. It declares the queue if that is missing, and finds out what it is. */
  async load(source: SourceQueue): Promise<void> {
    const { endpoint, queue, queueArguments } = source;
    this.#check?.abort();
    this.#source = source;
    await this.flush();
    const start = source.consumerArguments.get(OFFSET_HEADER);
    this.#key = digestOf(queue, this.#options.source.uris.map(redactUri).toSorted(), start && fingerprint(start));
    const { offset, time, id: knownId } = (this.#stored = await this.#store.read(this.#key));
    this.#offset = offset;
    const wasStream = (offset ?? time ?? knownId) !== undefined;
    const declaresStream = asText(queueArguments.get("x-queue-type")) === "stream";
    // A queue in its place would keep its owner from declaring the stream again.
    if (wasStream && !declaresStream && !(await endpoint.topology.inspectQueue(queue)))
      throw new Error(`stream '${queue}' has been deleted, and is read again once it is declared`);

    const found = await ensureQueue(endpoint.topology, queue, queueArguments, source.mayDeclare);
    const told = found.isStream ?? (await endpoint.streamProbe?.isStream(queue));
    const isDeclared = start !== undefined || declaresStream;
    this.#isGuessed = told === undefined && !isDeclared;
    this.isStream = told ?? (this.#hasGuessedWrong ? false : isDeclared || wasStream || undefined);
    this.#isFresh = !wasStream && !source.isOnDemand;
    if (!this.isStream) return;

    const id = found.id === undefined ? undefined : numberOf(found.id);
    // A stream that has just been made, or made again, has its offsets anew, and all its messages are due.
    if (found.isNew || (id !== undefined && id !== (knownId ?? id))) await this.#save({ offset: (this.#offset = 0) });
    else if ((offset ?? time) === undefined) await this.#saveStart(start ?? field.text("next"));
    if (id !== undefined && id !== knownId) await this.#save({ id });
  }

  /** The source that `open` makes, whose consumers begin at the position, and whose acks move it on. */
  async follow(open: (receiver: Receiver) => Promise<Source>, receiver: Receiver): Promise<Source> {
    if (this.isStream === false) return open(receiver);
    const origin = this.#source!;
    /** Each delivery that is not acked yet, and the offset after the last one. */
    const unacked: { tag: number; offset: number }[] = [];
    let next = this.#offset;
    const source = await open((tag, content, isRedelivered, deliveryCount) => {
      const offset = this.isStream === false ? undefined : readOffsetHeader(content);
      this.isStream ??= offset !== undefined;
      if (offset !== undefined) {
        if (next === undefined) this.#moveTo(origin, offset);
        unacked.push({ tag, offset });
        next = offset + 1;
      }
      receiver(tag, content, isRedelivered, deliveryCount);
    });
    return {
      ...source,
      start: async () => {
        if (this.isStream && !this.#isGuessed) {
          const checked = this.#checkIdentity(origin, next ?? 0).catch(origin.fail);
          if (next) await within(CHECK_MILLISECONDS, checked);
        }
        if (origin !== this.#source) throw new Error("the source has ended");
        await source.start(next === undefined ? this.#takeStart() : field.integer(next)).catch(this.#refused);
      },
      ackThrough: (tag) => {
        const count = unacked.findLastIndex((each) => each.tag <= tag) + 1;
        if (count > 0) this.#moveTo(origin, unacked.splice(0, count).at(-1)!.offset + 1);
        source.ackThrough(tag);
      },
    };
  }

  /** Stores the offset now, if it has moved. It never rejects. */
  flush(): Promise<void> {
    if (this.#timer === undefined) return this.#saving;
    clearTimeout(this.#timer);
    this.#timer = undefined;
    return this.#saveInTurn({ time: this.#now, offset: this.#offset! });
  }

  /** It never rejects. */
  remove(): Promise<void> {
    return this.#store.remove();
  }

  get #now(): number {
    return this.#options.broker.context.turn.clock.now();
  }

  #moveTo(origin: SourceQueue, offset: number): void {
    if (origin !== this.#source) return;
    this.#timer ??= setTimeout(() => void this.flush(), this.#offset === undefined ? 0 : SAVE_MILLISECONDS);
    this.#offset = offset;
  }

  /** Where a consumer begins if there is no offset. It is an age, since the source's clock may differ from ours. */
  #takeStart(): FieldValue | undefined {
    const time = this.#isFresh ? undefined : this.#stored.time;
    this.#isFresh = false;
    return time === undefined ? undefined : field.text(`${Math.max(0, Math.ceil((this.#now - time) / 1000)) + 1}s`);
  }

  /** Nothing tells a bridge without a consumer that its stream was deleted, so each new consumer must look. */
  async #checkIdentity(origin: SourceQueue, offset: number): Promise<void> {
    const { endpoint, queue } = origin;
    this.#check?.abort();
    const { signal } = (this.#check = new AbortController());
    const { id, head: headOffset, checksum = 0, seen = 0, time: savedAt = this.#now } = this.#stored;
    const remade = new Error(`stream '${queue}' has been made again, and will be read from its start`);
    if (id !== undefined) {
      const found = await endpoint.topology.inspectQueue(queue);
      if (found?.id !== undefined && numberOf(found.id) !== id) throw remade;
      if (found?.id !== undefined) return;
    }
    const probe = endpoint.streamProbe;
    const peeked = await probe?.peek(queue, "first", signal);
    if (!probe || !peeked) return;
    const head = { ...peeked, seenAt: this.#now };
    const known = headOffset === undefined ? undefined : { offset: headOffset, checksum, seenAt: seen };
    const isAnother = await isAnotherStream(head, { head: known, offset, savedAt }, probe.peek.bind(probe, queue));
    if (signal.aborted) return;
    const values = { seen: head.seenAt, checksum: head.checksum, head: head.offset };
    if (isAnother) {
      // Acks for the old stream no longer count. The offset is stored first, so that a crash cannot keep the old one.
      this.#source = undefined;
      void this.flush();
      void this.#saveInTurn({ offset: 0, ...values });
      throw remade;
    }
    if (offset === 0 || head.offset !== headOffset) await this.#saveInTurn(values);
  }

  readonly #refused = async (error: unknown): Promise<never> => {
    if (this.#isGuessed && isOffsetRefused(error)) {
      this.#hasGuessedWrong = true;
      await this.flush();
      await this.remove();
    }
    throw error;
  };

  /** A start such as `next` would stand for a later message after each restart. */
  async #saveStart(given: FieldValue): Promise<void> {
    const now = this.#now;
    const start = parseStart(asText(given) ?? "first", now) ?? "first";
    if (start !== "first") await this.#save({ time: typeof start === "object" && "time" in start ? start.time : now });
  }

  async #save(values: StoredPosition): Promise<undefined> {
    await this.#store.write(this.#key, values);
    Object.assign(this.#stored, values);
    return undefined;
  }

  /** After the earlier ones. It never rejects. */
  #saveInTurn(values: StoredPosition): Promise<void> {
    return (this.#saving = this.#saving.then(async () => {
      const { broker, name, vhost } = this.#options;
      const reason = await this.#save(values).catch((error: Error) => error.message);
      if (reason !== undefined && reason !== this.#problem)
        broker.context.logger.error({ bridge: name, vhost, reason }, "a bridge cannot store its position in a stream");
      this.#problem = reason;
    }));
  }
}

function numberOf(id: string): number {
  return Number.parseInt(digestOf(id), 16);
}
