import { setTimeout as sleep } from "node:timers/promises";
import type { ImportJson, ImportPartJson } from "../../../gateways/http/answers.ts";
import { ClientError } from "../../../protocols/amqp091-client/errors.ts";
import { Code } from "../../../protocols/stream/commands.ts";
import { path } from "../../admin/api.ts";
import { CommandFailure, EXIT_CODES } from "../../admin/failure.ts";
import { type MoveHost, REFUSALS, TURN_MILLISECONDS } from "../queue-move.ts";
import type { QueuePlan } from "../queue-plan.ts";
import { Parts, protocolIn } from "./parts.ts";
import { ChunkReader, MessageReader, type StreamReader } from "./readers.ts";

const POLL_MILLISECONDS = 5;
/** Neither protocol tells of a stream's end. Past the reader's `last`, it is this much silence, or this much traffic. */
const END = { quietMilliseconds: 1000, busyMilliseconds: 5000 };
/** How long a stream that should have messages may deliver none. */
const PATIENCE_MILLISECONDS = 15_000;
/** The wait after a refusal. */
const RETRY_MILLISECONDS = 2000;
const AFRESH = "delete it on Leveret to copy it afresh";
const REPLACED = `RabbitMQ's stream no longer has the last message that was copied, so it is another one: ${AFRESH}`;
const BEGINNING = { next: 0, mark: "" };

/** One connection's worth of reading. */
interface Reading {
  readonly parts: Parts;
  readonly reader: StreamReader;
  /** Leveret has all below this offset, since `advancedAt`. */
  next: number;
  advancedAt: number;
  /** When it passed the reader's `last`. */
  passedAt?: number;
}

/** Copies one stream, a turn at a time. Leveret knows how far it has come, so after any failure it goes on from there. */
export class StreamCopy {
  plan: QueuePlan;
  copied = 0;
  /** How many messages have another offset on Leveret, and how many offsets RabbitMQ removed before they were read. */
  renumbered = 0;
  missed = 0;
  problem: string | undefined;
  /** The problem is that a broker could not be reached. */
  isCutOff = false;
  isMissingOnLeveret = false;
  /** Leveret has all that the stream had when reading last began. */
  isCaughtUp = false;
  readonly #host: MoveHost;
  #reading: Reading | undefined;
  #retryAt = 0;
  #left: number | undefined;

  constructor(plan: QueuePlan, host: MoveHost) {
    this.plan = plan;
    this.#host = host;
  }

  /** Whether more turns will bring more of its backlog. */
  get isUnderWay(): boolean {
    return !this.isCaughtUp && (this.problem === undefined || this.isCutOff);
  }

  /** About how many messages are still to be copied. */
  get left(): number {
    return this.isUnderWay ? (this.#left ?? this.plan.queue.messages ?? 0) : 0;
  }

  async takeTurn(): Promise<void> {
    if (Date.now() < this.#retryAt) return;
    this.isCutOff = this.isMissingOnLeveret = false;
    try {
      if (this.plan.heldBecause) throw new CommandFailure(this.plan.heldBecause);
      await this.#copy(this.#reading ?? (await this.#open()));
    } catch (error) {
      if (!(error instanceof ClientError || error instanceof CommandFailure)) throw error;
      this.close();
      this.isCaughtUp = false;
      const isSource = error instanceof ClientError;
      this.problem = isSource ? `${this.#host.source.name}: ${error.message}` : error.message;
      this.isCutOff = isSource ? !isRefusal(error) : error.exitCode === EXIT_CODES.unreachable;
      this.isMissingOnLeveret = !isSource && error.exitCode === EXIT_CODES.missing;
      if (!this.isCutOff && !this.isMissingOnLeveret) this.#retryAt = Date.now() + RETRY_MILLISECONDS;
    }
  }

  close(): void {
    this.#reading?.reader.close();
    this.#reading = undefined;
  }

  async #open(): Promise<Reading> {
    const { source } = this.#host;
    let { state } = await this.#ask("GET");
    // Once the import has begun, a publisher that comes early only changes offsets.
    if (!state && !this.plan.messagesOnLeveret)
      ({ state } = await this.#ask("POST", new Parts("amqp", BEGINNING).cut().part));
    this.renumbered = state?.renumbered ?? 0;
    const { next, mark } = state ?? BEGINNING;
    const protocol = protocolIn(mark) ?? (source.hasStreamProtocol ? "stream" : "amqp");
    if (protocol === "stream" && !source.hasStreamProtocol)
      throw new CommandFailure(`its copy was begun over the stream protocol: give --from-stream, or ${AFRESH}`);
    const parts = new Parts(protocol, { next, mark });
    const reader = protocol === "stream" ? new ChunkReader(parts) : new MessageReader(parts);
    this.#reading = { parts, reader, next, advancedAt: Date.now() };
    await reader.open(source, this.plan.queue);
    this.#reading.advancedAt = Date.now();
    return this.#reading;
  }

  async #copy(reading: Reading): Promise<void> {
    const { parts, reader, next: before } = reading;
    for (const endsAt = Date.now() + TURN_MILLISECONDS; !this.#host.isStopping;) {
      if (parts.isSameStream === false) throw new CommandFailure(REPLACED);
      if (parts.next > reading.next) await this.#send(reading);
      if (reader.failure) throw reader.failure;
      if (parts.isSameStream && reading.next > (reader.last ?? Infinity)) reading.passedAt ??= Date.now();
      const isIdle = reading.passedAt !== undefined || (reader.last === undefined && !this.plan.queue.messages);
      if ((isIdle && !parts.isFull) || Date.now() > endsAt) break;
      if (!parts.isFull) await sleep(POLL_MILLISECONDS);
    }
    this.#judge(reading);
    // Only a stream that is nearly copied keeps its reader between turns, so that memory does not grow with their number.
    if (reading.passedAt === undefined && reading.next > before && !this.isCaughtUp) this.close();
  }

  async #send(reading: Reading): Promise<void> {
    const { parts, reader } = reading;
    const { part, count } = parts.cut();
    reader.resume();
    const { state } = await this.#ask("POST", part);
    if (state!.next !== part.to) throw new ClientError("another run has copied some of the stream meanwhile");
    [reading.next, reading.advancedAt] = [part.to, Date.now()];
    this.#left = Math.max(0, (reader.last ?? part.to) - part.to);
    this.copied += count;
    this.renumbered = state!.renumbered;
    this.missed += parts.missed;
    parts.missed = 0;
    this.problem = undefined;
    this.#host.moved(count);
  }

  #judge({ parts, reader, next, advancedAt, passedAt }: Reading): void {
    const silence = parts.next > next ? 0 : Date.now() - advancedAt;
    const isEmpty = reader.last === undefined && parts.isSameStream === true;
    if (passedAt !== undefined)
      this.isCaughtUp ||= silence > END.quietMilliseconds || Date.now() > passedAt + END.busyMilliseconds;
    else if (isEmpty)
      this.isCaughtUp = silence > (this.plan.queue.messages ? PATIENCE_MILLISECONDS : END.quietMilliseconds);
    else if (silence > PATIENCE_MILLISECONDS)
      throw parts.isSameStream ? new ClientError("the stream delivers nothing") : new CommandFailure(REPLACED);
    if (this.isCaughtUp) this.problem = undefined;
  }

  async #ask(method: string, part?: ImportPartJson): Promise<ImportJson> {
    const { vhost, name } = this.plan.queue;
    return this.#host.target.send(method, path`queues/${vhost}/${name}/import`, part);
  }
}

/** The codes of both protocols. A stream is unavailable for a while after a restart. */
function isRefusal({ replyCode = 0 }: ClientError): boolean {
  return (
    REFUSALS.includes(replyCode) ||
    [Code.noStream, Code.vhostRefused, Code.accessRefused].some((code) => code === replyCode)
  );
}
