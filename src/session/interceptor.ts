import type { Content } from "../protocols/amqp091/content.ts";
import { editTable, type FieldValue } from "../protocols/amqp091/field-table.ts";
import { field } from "../protocols/amqp091/field-value.ts";
import type { Context } from "../vhost/context.ts";

/** Stamps a message that is being published, as RabbitMQ's `message_interceptors` do. Call it only if one is set. */
export function intercept(message: Content, { settings, turn, cluster }: Context): void {
  const { timestamp, routingNode } = settings.interceptors!;
  const present = message.readHeaders();
  const headers = new Map<string, FieldValue>();
  if (isDue(timestamp, present.get("timestamp_in_ms"))) headers.set("timestamp_in_ms", field.integer(turn.now));
  if (isDue(routingNode, present.get("x-routed-by"))) headers.set("x-routed-by", field.text(cluster.nodeName));
  message.editProperties({
    headers: editTable(message.readProperty("headers") ?? Buffer.alloc(0), headers),
    ...(isDue(timestamp, message.readProperty("timestamp")) && { timestamp: Math.floor(turn.now / 1000) }),
  });
}

function isDue(mode: string | undefined, own: unknown): boolean {
  return mode === "overwrite" || (mode === "if-missing" && own === undefined);
}
