import { once } from "node:events";
import { type IncomingHttpHeaders, request } from "node:http";
import { request as secureRequest } from "node:https";
import { buffer } from "node:stream/consumers";
import { test as base } from "vitest";
import { type BrokerOptions, type EmbeddedBroker, startBroker } from "../../src/index.ts";
import { Client } from "./client.ts";

export interface Reply {
  status: number;
  headers: IncomingHttpHeaders;
  text: string;
  /** The parsed text, if it is JSON. */
  body: ReturnType<typeof JSON.parse>;
}

/** Takes a line such as `PUT queues/%2F/orders`. A body that is not a buffer is sent as JSON. */
export type Api = (line: string, body?: unknown, headers?: Record<string, string>) => Promise<Reply>;

/** On `node:http`, because `fetch` will not send the headers that a browser or a proxy would. */
export function apiAt(url: string, auth = "guest:guest", ca?: Buffer): Api {
  return async (line, body, headers = {}) => {
    const [method, path] = line.split(" ");
    const options = {
      method,
      path: path.startsWith("/") ? path : `/api/${path}`,
      auth,
      headers: { ...(body !== undefined && { "content-type": "application/json" }), ...headers },
      ca,
    };
    const sent = (ca ? secureRequest : request)(url, options);
    // A refusal can come while the body is still being sent.
    sent.on("error", () => {}).end(body === undefined || Buffer.isBuffer(body) ? body : JSON.stringify(body));
    const [response] = await once(sent, "response");
    const text = (await buffer(response)).toString();
    const isJson = text !== "" && response.headers["content-type"]?.includes("json");
    return {
      status: response.statusCode,
      headers: response.headers,
      text,
      body: isJson ? JSON.parse(text) : undefined,
    };
  };
}

export const FULL_RIGHTS = { configure: ".*", write: ".*", read: ".*" };

export const connect = (url: string) =>
  Client.connect(url, (channel, name, options) => channel.assertQueue(name, options));

export const test = base.extend<{
  start: (options?: BrokerOptions) => Promise<EmbeddedBroker>;
  broker: EmbeddedBroker;
  api: Api;
  client: Client;
}>({
  // oxlint-disable-next-line no-empty-pattern -- Vitest reads a fixture's dependencies from this pattern.
  start: async ({}, use) => {
    const brokers: EmbeddedBroker[] = [];
    await use(async (options) => {
      brokers.push(await startBroker({ httpPort: 0, metricsPort: 0, ...options }));
      return brokers.at(-1)!;
    });
    await Promise.all(brokers.map((broker) => broker.close()));
  },
  broker: async ({ start }, use) => use(await start()),
  client: async ({ broker }, use) => use(await connect(broker.amqpUrl)),
  api: ({ broker }, use) => use(apiAt(broker.httpUrl!)),
});

/** Without labels, a metric's key is its name. */
export async function scrape(url: string, path = "/metrics") {
  const lines = (await apiAt(url)(`GET ${path}`)).text.split("\n").filter((line) => /^\w/.test(line));
  return Object.fromEntries(
    lines.map((line) => [line.slice(0, line.lastIndexOf(" ")), Number(line.split(" ").at(-1))]),
  );
}
