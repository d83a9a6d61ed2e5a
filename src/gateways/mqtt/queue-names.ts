import { hash } from "node:crypto";
import { fitsKey } from "./routing-keys.ts";

const SESSION_PREFIX = "mqtt-subscription-";
export const SHARED_PREFIX = "mqtt-shared-";

/** So that the names of its queues are short strings. */
export const MAX_CLIENT_ID_BYTES = 255 - `${SESSION_PREFIX}qos0`.length;

/** As in RabbitMQ. QoS 1 and 2 share a queue. Permissions go by these names, even for a session without queues. */
export function sessionQueueName(clientId: string, qos: number): string {
  return `${SESSION_PREFIX}${clientId}qos${Math.min(qos, 1)}`;
}

export function sessionQueueNames(clientId: string): string[] {
  return [0, 1].map((qos) => sessionQueueName(clientId, qos));
}

/** `$share/GROUP/FILTER` has the queue `mqtt-shared-GROUP/FILTER`, or a digest if that is too long. */
export function sharedQueueName(text: string): string {
  const name = SHARED_PREFIX + text.slice(text.indexOf("/") + 1);
  if (fitsKey(name)) return name;
  const digest = `#${hash("sha256", name, "base64url")}#`;
  const start = name.slice(0, name.indexOf("/") + 1);
  return (fitsKey(start + digest) ? start : SHARED_PREFIX) + digest;
}

export function isQos0Queue(name: string): boolean {
  return name.startsWith(SESSION_PREFIX) && name.endsWith("qos0");
}

export function isMqttQueue(name: string): boolean {
  return name.startsWith(SESSION_PREFIX) || name.startsWith(SHARED_PREFIX);
}
