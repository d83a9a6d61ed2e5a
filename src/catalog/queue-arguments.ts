import type { FieldTable, FieldValue } from "../protocols/amqp091/field-table.ts";
import { asInteger, asText, typeName } from "../protocols/amqp091/field-value.ts";
import { ORDER_BY_FORMS, parseOrderBy } from "../protocols/amqp091/order-by.ts";
import { BrokerError } from "../runtime/broker-error.ts";
import { parseAge } from "./max-age.ts";
import { isQueueType, QUEUE_TYPE_NAMES, QUEUE_TYPES, type QueueType } from "./queue-types.ts";

/** Returns what is wrong with a value, in RabbitMQ's words. */
type Check = (value: FieldValue, all: FieldTable) => string | undefined;

/** Ten years. */
export const MAX_EXPIRY_MILLISECONDS = 315_360_000_000;

/** The index of this many deduplication keys takes 1.6 GB of memory. */
const MAX_CACHE_SIZE = 100_000_000;

const wrongType = (value: FieldValue): string => `{unacceptable_type,${typeName(value)}}`;

const integer =
  (least: number, most = Infinity, tooLarge = "value_too_large"): Check =>
  (value) => {
    const number = asInteger(value);
    if (number === undefined) return `"expected integer, got ${typeName(value)}"`;
    if (number < least) return `{${number === 0 ? "value_zero" : "value_negative"},${number}}`;
    return number > most ? `{${tooLarge},${number}}` : undefined;
  };

const oneOf =
  (problem: string, ...words: string[]): Check =>
  (value) =>
    value.tag === "S" && words.includes(asText(value)!) ? undefined : value.tag === "S" ? problem : wrongType(value);

/** A name must fit a short string. It is measured after decoding, which turns an invalid UTF-8 byte into three. */
const name: Check = (value) =>
  value.tag !== "S" ? wrongType(value) : Buffer.byteLength(asText(value)!) > 255 ? "too_long" : undefined;
const flag: Check = (value) => (value.tag === "t" ? undefined : wrongType(value));
const orderBy: Check = (value, all) =>
  name(value, all) ??
  (parseOrderBy(asText(value)!) ? undefined : `expected ${ORDER_BY_FORMS}`) ??
  (all.has("x-max-priority") ? "x-max-priority would reorder the messages of a key" : undefined);
const age: Check = (value, all) => name(value, all) ?? (parseAge(asText(value)!) ? undefined : "invalid_max_age");
const locator = oneOf(
  "invalid_queue_locator_arg",
  "client-local",
  "balanced",
  "random",
  "min-masters",
  "least-leaders",
);

interface ArgumentRule {
  readonly check: Check;
  /** The only queue type that takes it. */
  readonly only?: QueueType;
  /** A stream takes it too. It refuses the others that are not its own. */
  readonly suitsStreams?: true;
  /** Declaring the queue again with another value is not an error, except that the queue's type must not change. */
  readonly mayDiffer?: true;
  /** RabbitMQ takes any value, so a wrong one is not refused. It has no effect, which `ignoredArguments` points out. */
  readonly isLenient?: true;
}

export const QUEUE_ARGUMENTS: ReadonlyMap<string, ArgumentRule> = new Map<string, ArgumentRule>([
  ["x-expires", { check: integer(1, MAX_EXPIRY_MILLISECONDS) }],
  ["x-message-ttl", { check: integer(0, MAX_EXPIRY_MILLISECONDS) }],
  ["x-dead-letter-exchange", { check: name }],
  [
    "x-dead-letter-routing-key",
    {
      check: (value, all) =>
        name(value, all) ?? (all.has("x-dead-letter-exchange") ? undefined : "routing_key_but_no_dlx_defined"),
    },
  ],
  [
    "x-dead-letter-strategy",
    { check: oneOf("invalid_dlx_strategy", "at-most-once", "at-least-once"), mayDiffer: true },
  ],
  ["x-internal-purpose", { check: () => undefined, suitsStreams: true, mayDiffer: true }],
  ["x-max-length", { check: integer(0) }],
  ["x-max-length-bytes", { check: integer(0), suitsStreams: true }],
  ["x-max-in-memory-length", { check: integer(0) }],
  ["x-max-in-memory-bytes", { check: integer(0) }],
  ["x-max-priority", { check: integer(0, 255, "max_value_exceeded") }],
  ["x-overflow", { check: oneOf("invalid_overflow", "drop-head", "reject-publish", "reject-publish-dlx") }],
  ["x-queue-mode", { check: oneOf("invalid_queue_mode", "default", "lazy"), only: "classic" }],
  ["x-queue-version", { check: integer(1, 2), only: "classic" }],
  ["x-single-active-consumer", { check: flag }],
  ["x-order-by", { check: orderBy }],
  [
    "x-queue-type",
    { check: oneOf("invalid_queue_type", ...QUEUE_TYPE_NAMES, "undefined"), mayDiffer: true, suitsStreams: true },
  ],
  ["x-queue-master-locator", { check: name, only: "classic" }],
  ["x-queue-leader-locator", { check: locator, mayDiffer: true, suitsStreams: true }],
  ["x-quorum-initial-group-size", { check: integer(1), only: "quorum" }],
  ["x-quorum-target-group-size", { check: integer(1), isLenient: true }],
  // A negative limit is how RabbitMQ 4 spells "none".
  ["x-delivery-limit", { check: integer(-Infinity), mayDiffer: true, isLenient: true }],
  ["x-consumer-timeout", { check: integer(1), suitsStreams: true, mayDiffer: true, isLenient: true }],
  ["x-delayed-retry-type", { check: oneOf("invalid_delayed_retry_type", "disabled", "all", "failed", "returned") }],
  ["x-delayed-retry-min", { check: integer(0, MAX_EXPIRY_MILLISECONDS) }],
  ["x-delayed-retry-max", { check: integer(0, MAX_EXPIRY_MILLISECONDS) }],
  ["x-message-deduplication", { isLenient: true, check: flag }],
  ["x-cache-size", { check: integer(1, MAX_CACHE_SIZE) }],
  ["x-cache-ttl", { check: integer(1, MAX_EXPIRY_MILLISECONDS) }],
  ["x-max-age", { check: age, only: "stream" }],
  ["x-stream-max-segment-size-bytes", { check: integer(0), only: "stream" }],
  // Filters are exact here, so the size of a Bloom filter changes nothing.
  ["x-stream-filter-size-bytes", { check: integer(16, 255), only: "stream", mayDiffer: true }],
  ["x-initial-cluster-size", { check: integer(1), only: "stream" }],
]);

export interface QueueRequest {
  readonly durable: boolean;
  readonly exclusive: boolean;
  readonly autoDelete: boolean;
  readonly arguments: FieldTable;
  /** How a generated name begins, if not with `amq.gen-`. */
  readonly generatedPrefix?: string;
  /** The broker makes it to keep a subscriber's messages until they are acked. */
  readonly isSubscription?: boolean | undefined;
}

/** Some versions of RabbitMQ store and export the type `undefined`, which means that none was given. */
export function statedType(table: FieldTable): FieldValue | undefined {
  const type = table.get("x-queue-type");
  return asText(type) === "undefined" ? undefined : type;
}

/**
 * The type that a request asks for. A vhost's default applies only to queues that could be of any type. One that serves
 * a subscriber or a bridge must keep their place while they are away, so no default makes it a stream.
 */
export function requestedType(request: QueueRequest, defaultType: string | undefined): string {
  const isInternal = request.isSubscription === true || request.arguments.has("x-internal-purpose");
  const canBeAnyType = request.durable && !request.exclusive && !request.autoDelete;
  const takesDefault = canBeAnyType && !(isInternal && defaultType === "stream");
  return asText(statedType(request.arguments)) ?? (takesDefault ? defaultType : undefined) ?? "classic";
}

/** Throws `BrokerError` unless a new queue can be made as requested. `resource` names the queue in that error. */
export function checkNewQueue(request: QueueRequest, type: string, resource: string): QueueType {
  const refuse = (problem: string): never => {
    throw new BrokerError("precondition-failed", problem);
  };
  const exchange = request.arguments.get("x-dead-letter-exchange");
  if (exchange && exchange.tag !== "S") {
    refuse(`invalid type '${typeName(exchange)}' for arg 'x-dead-letter-exchange' in ${resource}`);
  }
  for (const [argument, { check, isLenient }] of QUEUE_ARGUMENTS) {
    const value = request.arguments.get(argument);
    const problem = value && !isLenient && check(value, request.arguments);
    if (problem) refuse(`invalid arg '${argument}' for ${resource}: ${problem}`);
  }
  if (!isQueueType(type)) {
    return refuse(`invalid arg 'x-queue-type' for ${resource}: ${type} queues are not supported`);
  }
  for (const argument of request.arguments.keys()) {
    const rule = QUEUE_ARGUMENTS.get(argument);
    if (rule && !suits(rule, type)) {
      refuse(`invalid arg '${argument}' for ${resource} of queue type rabbit_${type}_queue`);
    }
  }
  if (!QUEUE_TYPES[type].mayBeTemporary) {
    if (request.autoDelete) refuse(`invalid property 'auto-delete' for ${resource}`);
    if (request.exclusive) refuse(`invalid property 'exclusive-owner' for ${resource}`);
    if (!request.durable) refuse(`invalid property 'non-durable' for ${resource}`);
  }
  return type;
}

function suits({ only, suitsStreams }: ArgumentRule, type: QueueType): boolean {
  return only === undefined ? suitsStreams === true || QUEUE_TYPES[type].engine === "queue" : only === type;
}
