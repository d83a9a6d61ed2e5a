import type { FieldTable } from "../../protocols/amqp091/field-table.ts";
import { asBoolean, asInteger, typeName } from "../../protocols/amqp091/field-value.ts";
import type { Client } from "../../session/client.ts";
import type { ConsumerOptions } from "../../session/consumer.ts";
import { DIRECT_REPLY_QUEUE } from "../../session/direct-reply.ts";
import { invalidArgument, readingOf } from "../../vhost/stream-start.ts";

const KNOWN_ARGUMENTS = ["x-priority", "x-consumer-timeout", "x-cancel-on-ha-failover"];
const STREAM_ARGUMENTS = [...KNOWN_ARGUMENTS, "x-stream-offset", "x-stream-filter", "x-stream-match-unfiltered"];

/** The options that the arguments of a `basic.consume` stand for. Throws `BrokerError` if one is of the wrong type. */
export function readConsumerArguments(client: Client, queue: string, table: FieldTable): Partial<ConsumerOptions> {
  if (table.size === 0 || queue === DIRECT_REPLY_QUEUE) return {};
  // RabbitMQ reports a queue that is forbidden or missing before it looks at the arguments.
  client.access.check("read", "queue", queue);
  const hosted = client.vhost.requireQueue(queue);
  const resource = hosted.describe();
  const { advice, turn } = client.vhost.context;
  advice.review(table, hosted.isStream ? STREAM_ARGUMENTS : KNOWN_ARGUMENTS, resource);
  const reading = hosted.isStream ? readingOf(table, resource, turn.clock.now()) : undefined;
  const priority = integerArgument(table, "x-priority", resource);
  const timeout = integerArgument(table, "x-consumer-timeout", resource) ?? 0;
  const cancelsOnFailover = asBoolean(table.get("x-cancel-on-ha-failover")) === true;
  return { priority, timeout: timeout > 0 ? timeout : undefined, cancelsOnFailover, reading, arguments: table };
}

function integerArgument(table: FieldTable, name: string, resource: string): number | undefined {
  const value = table.get(name);
  const integer = asInteger(value);
  if (value && integer === undefined) throw invalidArgument(name, resource, `expected integer, got ${typeName(value)}`);
  return integer;
}
