import type { Actor } from "../catalog/attribution.ts";
import { encodeTable } from "../protocols/amqp091/field-table.ts";
import { type Json, tableFromJson } from "../protocols/amqp091/field-value.ts";
import { encodeProperties, PERSISTENT_MODE } from "../protocols/amqp091/properties.ts";
import { Message } from "../queue/message.ts";
import type { Logger } from "../runtime/logger.ts";
import type { Turn } from "../runtime/turn.ts";
import { EVENT_EXCHANGE } from "./exchange.ts";

const REMEMBERED_EVENTS = 1000;
/** A client chooses some of the values, and an event must fit into a frame and a line of the log. */
const MAX_FIELD_LENGTH = 2000;
/** The name under which RabbitMQ acts by itself. */
const INTERNAL_USER = "rmq-internal";

export type EventFields = { readonly [name: string]: Json | undefined };

export interface BrokerEvent {
  /** Such as `queue.deleted`. It is the routing key. */
  readonly event: string;
  readonly fields: EventFields;
  readonly actor?: Actor | undefined;
}

/** An event as the audit log and the HTTP API show it. */
export type AuditEntry = EventFields & { readonly event: string; readonly at: number };

/** An `InternalPublisher`. */
interface EventPublisher {
  readonly isBound: boolean;
  publish(message: Message): void;
  publishAll(messages: Iterable<Message>): void;
}

/** One node's audit log, and its events on `amq.rabbitmq.event`. Each event is made on one node only. */
export class Events {
  /** Set by the vhost that has the exchange. */
  publisher: EventPublisher | undefined = undefined;
  readonly #turn: Turn;
  readonly #logger: Logger;
  readonly #changes: AuditEntry[] = [];
  /** Kept apart, or anybody could push the changes out by guessing passwords. */
  readonly #refusals: AuditEntry[] = [];

  constructor(turn: Turn, logger: Logger) {
    this.#turn = turn;
    this.#logger = logger;
  }

  /** Whether anything is bound to the exchange. Check this before making an event that is only published. */
  get isWatched(): boolean {
    return this.publisher?.isBound ?? false;
  }

  /** Newest first. */
  get recent(): AuditEntry[] {
    return [...this.#changes, ...this.#refusals].reverse().sort((left, right) => right.at - left.at);
  }

  /** Writes to the audit log. */
  record(event: string, fields: EventFields, actor: Actor | undefined): void {
    const entry = this.#remember(this.#changes, { event, fields, actor });
    if (this.#logger.infoBatched) this.#logger.infoBatched(entry, "audit");
    else this.#logger.info(entry, "audit");
  }

  /** For a login that the caller has logged, as a warning. */
  recordRefusal(event: string, fields: EventFields, actor: Actor): void {
    this.#remember(this.#refusals, { event, fields, actor });
  }

  publish(event: string, fields: EventFields, actor?: Actor): void {
    if (this.isWatched) this.publisher!.publish(toMessage({ event, fields, actor }, this.#turn.now));
  }

  /** The events are made as they are published, so there may be any number. */
  publishAll(events: Iterable<BrokerEvent>): void {
    if (this.isWatched) this.publisher!.publishAll(toMessages(events, this.#turn.now));
  }

  #remember(entries: AuditEntry[], { event, fields, actor = { via: "broker" } }: BrokerEvent): object {
    const { user: by, ...origin } = actor;
    const shown = { event, ...bounded({ ...fields, by, ...origin }) };
    if (entries.push({ at: this.#turn.now, ...shown }) > REMEMBERED_EVENTS) entries.shift();
    return shown;
  }
}

function* toMessages(events: Iterable<BrokerEvent>, now: number): Generator<Message> {
  for (const event of events) yield toMessage(event, now);
}

function toMessage({ event, fields, actor }: BrokerEvent, now: number): Message {
  const table = bounded({ ...fields, user_who_performed_action: actor?.user ?? INTERNAL_USER, timestamp_in_ms: now });
  const headers = encodeTable(tableFromJson(table));
  const message = new Message();
  message.setRoute(EVENT_EXCHANGE, event);
  message.setProperties(
    encodeProperties({ headers, deliveryMode: PERSISTENT_MODE, timestamp: Math.floor(now / 1000) }),
  );
  message.isPersistent = true;
  return message;
}

/** Leaves out what is unset, and turns a value that is too long, or has too long a name in it, into a short text. */
function bounded(fields: EventFields): Record<string, Json> {
  const result: Record<string, Json> = {};
  for (const [name, value] of Object.entries(fields)) {
    if (value === undefined) continue;
    const text = typeof value === "string" ? value : JSON.stringify(value);
    if (text.length > MAX_FIELD_LENGTH) result[name] = `${text.slice(0, MAX_FIELD_LENGTH)}…`;
    else result[name] = fitsTable(value) ? value : text;
  }
  return result;
}

function fitsTable(value: Json): boolean {
  if (typeof value !== "object" || value === null) return true;
  return Object.entries(value).every(([name, item]) => Buffer.byteLength(name) <= 255 && fitsTable(item as Json));
}
