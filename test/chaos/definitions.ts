import { atLength } from "../support/client.ts";
import { apiAt } from "../support/http.ts";
import type { Address, Traffic } from "./traffic.ts";

export const QUEUE_TYPES = ["classic", "mirrored", "quorum"] as const;
export type QueueType = (typeof QUEUE_TYPES)[number];

/** Makes order strict, since a new consumer gets nothing until its predecessor's messages are back. */
export const ONE_CONSUMER = { "x-single-active-consumer": true };

/** Resolves to the body of a successful answer. */
export async function ask(node: Address, line: string, body?: object) {
  const reply = await apiAt(`http://127.0.0.1:${node.http}`)(line, body);
  if (reply.status >= 300) throw new Error(`${line} on ${node.name}: ${reply.status} ${reply.text}`);
  return reply.body;
}

/** Through a random node, which for a queue becomes its leader. */
export const define = (traffic: Traffic, path: string, body: object) =>
  ask(traffic.random.pick(traffic.nodes), `PUT ${path}`, body);

/** Returns its name. `policy` has further keys for a policy of its own. */
export async function declare(
  traffic: Traffic,
  name: string,
  type: QueueType | "stream",
  table = {},
  { vhost = "%2F", policy = {} } = {},
) {
  const mirroring = traffic.random.pick([{ "ha-mode": "all" }, { "ha-mode": "exactly", "ha-params": 2 }]);
  const definition = { ...(type === "mirrored" && mirroring), ...policy };
  if (Object.keys(definition).length > 0)
    await define(traffic, `policies/${vhost}/${name}`, { pattern: `^${name}$`, definition, "apply-to": "queues" });
  const typed = { "x-queue-type": type === "mirrored" ? "classic" : type, ...table };
  await define(traffic, `queues/${vhost}/${name}`, { durable: true, arguments: typed });
  return name;
}

/** For a bridge that reaches the cluster as it would another one. */
export const urisOf = ({ nodes }: Traffic, vhost = "") =>
  nodes.map(({ amqp }) => `amqp://guest:guest@127.0.0.1:${amqp}${vhost && `/${vhost}`}`);

export const untilBound = ({ nodes }: Traffic, vhost: string, exchange: string) =>
  atLength(async () => {
    const bindings = await ask(nodes[0], `GET exchanges/${vhost}/${exchange}/bindings/source`);
    if (bindings.length === 0) throw new Error(`nothing is bound to ${exchange}`);
  });
