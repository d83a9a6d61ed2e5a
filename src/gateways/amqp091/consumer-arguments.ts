import type { FieldTable, FieldValue } from "../../protocols/amqp091/field-table.ts";
import { asArray, asBoolean, asInteger, asText, typeName } from "../../protocols/amqp091/field-value.ts";
import { BrokerError } from "../../runtime/broker-error.ts";
import type { Client } from "../../session/client.ts";
import type { ConsumerOptions } from "../../session/consumer.ts";
import { DIRECT_REPLY_QUEUE } from "../../session/direct-reply.ts";
import type { Reading, StreamStart } from "../../stream/reading.ts";
import { parseStart, START_FORMS } from "../../vhost/stream-start.ts";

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

function readingOf(table: FieldTable, resource: string, now: number): Reading {
  const offset = table.get("x-stream-offset");
  const filter = table.get("x-stream-filter");
  const matchesUnfiltered = table.get("x-stream-match-unfiltered");
  const start = offset ? startOf(offset, now) : "next";
  const filterValues = filter && (asArray(filter) ?? [filter]).map(asText);
  if (start === undefined) throw invalid("x-stream-offset", resource, `expected ${START_FORMS}`);
  if (filterValues?.includes(undefined)) throw invalid("x-stream-filter", resource, "expected text, or an array of it");
  if (matchesUnfiltered && matchesUnfiltered.tag !== "t")
    throw invalid("x-stream-match-unfiltered", resource, `expected bool, got ${typeName(matchesUnfiltered)}`);
  return { start, filterValues: filterValues as string[] | undefined, matchesUnfiltered: asBoolean(matchesUnfiltered) };
}

function startOf(value: FieldValue, now: number): StreamStart | undefined {
  if (value.tag === "T") return { time: Number(value.data.readBigUInt64BE()) * 1000 };
  const offset = asInteger(value);
  if (offset === undefined) return parseStart(asText(value) ?? "", now);
  return offset >= 0 ? { offset } : undefined;
}

function invalid(name: string, resource: string, problem: string): BrokerError {
  return new BrokerError("precondition-failed", `invalid arg '${name}' for ${resource}: "${problem}"`);
}

function integerArgument(table: FieldTable, name: string, resource: string): number | undefined {
  const value = table.get(name);
  const integer = asInteger(value);
  if (value && integer === undefined) throw invalid(name, resource, `expected integer, got ${typeName(value)}`);
  return integer;
}
