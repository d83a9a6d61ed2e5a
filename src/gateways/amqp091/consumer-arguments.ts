import type { FieldTable } from "../../protocols/amqp091/field-table.ts";
import { asBoolean, asInteger, typeName } from "../../protocols/amqp091/field-value.ts";
import { BrokerError } from "../../runtime/broker-error.ts";
import type { Client } from "../../session/client.ts";
import type { ConsumerOptions } from "../../session/consumer.ts";
import { DIRECT_REPLY_QUEUE } from "../../session/direct-reply.ts";

const KNOWN_ARGUMENTS = ["x-priority", "x-consumer-timeout", "x-cancel-on-ha-failover"];

/** The options that the arguments of a `basic.consume` stand for. Throws `BrokerError` if one is of the wrong type. */
export function readConsumerArguments(client: Client, queue: string, table: FieldTable): Partial<ConsumerOptions> {
  if (table.size === 0 || queue === DIRECT_REPLY_QUEUE) return {};
  // RabbitMQ reports a queue that is forbidden or missing before it looks at the arguments.
  client.access.check("read", "queue", queue);
  const resource = client.vhost.requireQueue(queue).describe();
  client.vhost.context.advice.review(table, KNOWN_ARGUMENTS, resource);
  const priority = integerArgument(table, "x-priority", resource);
  const timeout = integerArgument(table, "x-consumer-timeout", resource) ?? 0;
  const cancelsOnFailover = asBoolean(table.get("x-cancel-on-ha-failover")) === true;
  return { priority, timeout: timeout > 0 ? timeout : undefined, cancelsOnFailover, arguments: table };
}

function integerArgument(table: FieldTable, name: string, resource: string): number | undefined {
  const value = table.get(name);
  const integer = asInteger(value);
  if (value && integer === undefined) {
    const problem = `"expected integer, got ${typeName(value)}"`;
    throw new BrokerError("precondition-failed", `invalid arg '${name}' for ${resource}: ${problem}`);
  }
  return integer;
}
