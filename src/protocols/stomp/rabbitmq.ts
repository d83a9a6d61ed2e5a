import { boolean, type HeaderType, integer, text } from "./header-types.ts";
import { stomp12 } from "./stomp12.ts";

const count = integer();

/** Headers that stand for AMQP's message properties. */
const properties = {
  persistent: boolean,
  priority: integer({ max: 255 }),
  /** Milliseconds. Text, as in AMQP. */
  expiration: text,
  /** Seconds since 1970. */
  timestamp: count,
  "reply-to": text,
  "correlation-id": text,
  "content-encoding": text,
  "amqp-message-id": text,
  type: text,
  "user-id": text,
  "app-id": text,
};

/** Headers that shape the queue which a frame declares. */
const queue = {
  durable: boolean,
  "auto-delete": boolean,
  exclusive: boolean,
  "x-queue-name": text,
  "x-queue-type": text,
  "x-message-ttl": count,
  "x-expires": count,
  "x-max-length": count,
  "x-max-length-bytes": count,
  "x-max-priority": count,
  "x-overflow": text,
  "x-order-by": text,
  "x-dead-letter-exchange": text,
  "x-dead-letter-routing-key": text,
  "x-dead-letter-strategy": text,
  "x-delivery-limit": integer({ min: -1 }),
  "x-consumer-timeout": count,
  "x-single-active-consumer": boolean,
  "x-queue-leader-locator": text,
  "x-quorum-initial-group-size": count,
  "x-max-age": text,
  "x-stream-max-segment-size-bytes": count,
  "x-stream-filter-size-bytes": count,
  "x-initial-cluster-size": count,
  "x-delayed-retry-type": text,
  "x-delayed-retry-min": count,
  "x-delayed-retry-max": count,
  "x-message-deduplication": boolean,
  "x-cache-size": count,
  "x-cache-ttl": count,
};

/** An AMQP publisher may give a header of its own the name of a property, and its message must still arrive. */
function orText<Value>(type: HeaderType<Value>): HeaderType<Value | string> {
  return {
    parse(value) {
      try {
        return type.parse(value);
      } catch {
        return value;
      }
    },
    format: (value) => (typeof value === "string" ? value : type.format(value)),
  };
}

const connect = { optional: { "accept-version": stomp12.commands.CONNECT.required["accept-version"], host: text } };
/** 1.2 names a message by `id`, 1.1 by `message-id` and `subscription`, and 1.0 by `message-id` alone. */
const settled = { id: text, "message-id": text, subscription: text };

const declared = stomp12.extend({
  commands: {
    CONNECT: connect,
    STOMP: connect,
    SEND: { optional: { ...properties, ...queue } },
    SUBSCRIBE: {
      optional: {
        id: text,
        "prefetch-count": count,
        persistent: boolean,
        "x-priority": integer({ min: -(2 ** 31) }),
        "x-stream-offset": text,
        "x-stream-filter": text,
        "x-stream-match-unfiltered": boolean,
        ...queue,
      },
    },
    UNSUBSCRIBE: { optional: { id: text, destination: text, persistent: boolean, ...queue } },
    ACK: { optional: settled },
    NACK: { optional: { ...settled, requeue: boolean } },
    CONNECTED: { optional: { version: stomp12.commands.CONNECTED.required.version } },
    MESSAGE: {
      optional: {
        subscription: text,
        redelivered: boolean,
        ...properties,
        persistent: orText(properties.persistent),
        priority: orText(properties.priority),
        timestamp: orText(properties.timestamp),
      },
    },
  },
});

type Declared = typeof declared;
/** An interface, so that the compiler's messages show this name and not the whole declaration. */
export interface Rabbitmq extends Declared {}

/**
 * STOMP as RabbitMQ and Leveret speak it: 1.2 with their extra headers.
 * What 1.2 requires but 1.0 and 1.1 lack is optional here, so that this one specification serves all three.
 */
export const rabbitmq: Rabbitmq = declared;
