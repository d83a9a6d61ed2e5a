import { expect, onTestFinished } from "vitest";
import { atLength, type Client, text } from "./client.ts";
import type { Api } from "./http.ts";

export const numbers = (count: number, first = 0) => Array.from({ length: count }, (_, index) => `${first + index}`);

/** Each body once, where it first came. A bridge may repeat messages, but must neither skip nor swap any. */
export const withoutRepeats = (bodies: string[]) => [...new Set(bodies)];

/** Stores a definition, and deletes it when the test ends. */
export async function define(api: Api, path: string, body: object) {
  const { status, text: answer } = await api(`PUT ${path}`, body);
  if (status >= 300) throw new Error(`PUT ${path}: ${status} ${answer}`);
  onTestFinished(async () => {
    await api(`DELETE ${path}`).catch(() => {});
  });
}

/** Both ends are in the broker itself, unless `value` says otherwise. */
export function addShovel(api: Api, name: string, value: object) {
  const defaults = { "src-uri": "amqp://", "dest-uri": "amqp://", "reconnect-delay": 0.1 };
  return define(api, `parameters/shovel/%2F/${name}`, { value: { ...defaults, ...value } });
}

export const shovelStatus = async (api: Api, name: string) => (await api(`GET shovels/vhost/%2F/${name}`)).body;

/** Federates the exchange or queue called `name` from an upstream of the same name, and waits for the link. */
export async function federate(api: Api, name: string, upstream: object, vhost = "%2F") {
  const value = { "reconnect-delay": 0.1, ...upstream };
  await define(api, `parameters/federation-upstream/${vhost}/${name}`, { value });
  await define(api, `policies/${vhost}/${name}`, {
    pattern: `${name}( |$)`,
    definition: { "federation-upstream": name },
  });
  return atLength(async () => {
    const { body: links } = await api(`GET federation-links/${vhost}`);
    const link = links.find(({ upstream, status }) => upstream === name && status === "running");
    if (!link) throw new Error(`no link runs: ${JSON.stringify(links)}`);
    return link;
  });
}

/** Consumes a queue, with a pause before each ack if one is given. The lists fill as messages come. */
export async function collect(client: Client, queue: string, { prefetch = 0, pause = 0 } = {}) {
  const channel = await client.openChannel();
  await channel.prefetch(prefetch);
  const [messages, bodies] = [[], []];
  let isOpen = true;
  channel.on("close", () => (isOpen = false));
  await channel.consume(queue, (message) => {
    if (!message) return;
    messages.push(message);
    bodies.push(text(message));
    if (pause === 0) channel.ack(message);
    else setTimeout(() => isOpen && channel.ack(message), pause);
  });
  const stop = async () => {
    if (!isOpen) return;
    isOpen = false;
    await channel.close();
  };
  onTestFinished(() => stop().catch(() => {}));
  return { messages, bodies, stop };
}

/** The offset at which the bridge will go on reading a stream. */
export async function storedOffset(api: Api, name: string) {
  const store = (await api("GET queues")).body.find((queue) => queue.name.startsWith(`position: ${name} `));
  if (!store) return undefined;
  const { offsets } = (await api(`GET stream/%2F/${encodeURIComponent(store.name)}/tracking`)).body;
  return Object.entries(offsets).find(([key]) => key.startsWith("offset"))?.[1];
}

/** The bodies in a stream, once it has so many. */
export async function readStream(client: Client, stream: string, count: number) {
  const channel = await client.openChannel();
  await channel.prefetch(10_000);
  const bodies: string[] = [];
  await channel.consume(stream, (message) => bodies.push(text(message)), { arguments: { "x-stream-offset": "first" } });
  await atLength(() => expect(bodies.length).toBeGreaterThanOrEqual(count));
  await channel.close();
  return bodies;
}
