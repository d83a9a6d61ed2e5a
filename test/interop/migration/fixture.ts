import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, onTestFinished } from "vitest";
import { Client } from "../../support/client.ts";
import { freePorts, type RabbitMq, startRabbitMq } from "../../support/rabbitmq.ts";
import { MAIN_FILE, serve, type Served } from "../../support/serve.ts";

type SideName = "rabbitmq" | "leveret";

/** A RabbitMQ and a Leveret for one file of tests. Each keeps its ports and its data when it is killed. */
export function useBrokers(plugins: string[] = []) {
  let folder: string;
  let rabbitmq: RabbitMq;
  let leveret: Served;
  let ports: Record<"amqp" | "http" | "stream", number>;
  const start = {
    rabbitmq: async () => {
      const options = { plugins: ["rabbitmq_management", ...plugins], folder };
      rabbitmq = await startRabbitMq(rabbitmq ? { ...options, successorOf: rabbitmq } : options);
    },
    leveret: async () => {
      leveret = await serve(join(folder, "leveret"), {
        flags: ["--stream-port", `${ports.stream}`],
        env: { LEVERET_AMQP_PORT: `${ports.amqp}`, LEVERET_HTTP_PORT: `${ports.http}` },
      });
    },
  };
  const kill = (side: SideName) => (side === "rabbitmq" ? rabbitmq.stop() : leveret.stop("SIGKILL"));
  const httpUrl = (side: SideName) => `http://127.0.0.1:${side === "rabbitmq" ? rabbitmq.managementPort : ports.http}`;
  const amqpUrl = (side: SideName, vhost: string, login = "guest:guest") =>
    `amqp://${login}@127.0.0.1:${side === "rabbitmq" ? rabbitmq.amqpPort : ports.amqp}/${vhost}`;

  beforeAll(async () => {
    folder = await mkdtemp(join(tmpdir(), "leveret-migration-"));
    ports = await freePorts("amqp", "http", "stream");
    await Promise.all([start.rabbitmq(), start.leveret()]);
  }, 120_000);
  afterAll(async () => {
    await Promise.all([kill("rabbitmq"), kill("leveret")]);
    await rm(folder, { recursive: true, force: true });
  });

  return {
    kill,
    start: (side: SideName) => start[side](),
    amqpUrl,
    httpUrl,
    streamUrl: (side: SideName) =>
      `rabbitmq-stream://127.0.0.1:${side === "rabbitmq" ? rabbitmq.streamPort : ports.stream}`,
    version: () => Number.parseInt(rabbitmq.version),
    async api(this: void, side: SideName, method: string, path: string, body?: unknown) {
      const headers = { authorization: `Basic ${btoa("guest:guest")}`, "content-type": "application/json" };
      const answer = await fetch(`${httpUrl(side)}/api/${path}`, {
        method,
        headers,
        ...(body && { body: JSON.stringify(body) }),
      });
      const text = await answer.text();
      if (!answer.ok) throw new Error(`${answer.status} ${text}`);
      return text && JSON.parse(text);
    },
    async connect(this: void, side: SideName, vhost: string, login?: string) {
      const client = await Client.connect(amqpUrl(side, vhost, login), (channel, name, options) =>
        channel.assertQueue(name, options),
      );
      onTestFinished(() => client.connection.close().catch(() => {}));
      return client;
    },
    /** Runs the built command. Its standard input is `input`. */
    migrate(this: void, words: string[], input = "") {
      const child = spawn(process.execPath, [
        MAIN_FILE,
        "migrate",
        "--from",
        httpUrl("rabbitmq"),
        "--url",
        httpUrl("leveret"),
        ...words,
      ]);
      onTestFinished(() => void child.kill("SIGKILL"));
      child.stdin.end(input);
      const run = { child, output: "", ended: once(child, "close").then(([code]) => ({ code, output: run.output })) };
      for (const stream of [child.stdout, child.stderr]) stream.on("data", (text) => (run.output += text));
      return run;
    },
  };
}

export const numbers = (count: number, first = 0) => Array.from({ length: count }, (_, index) => `${first + index}`);

export async function fill(client: Client, queue: string, bodies: string[], options = {}) {
  for (const body of bodies) client.channel.sendToQueue(queue, Buffer.from(body), { persistent: true, ...options });
  await client.channel.waitForConfirms();
}

export const depth = async (client: Client, queue: string) => (await client.channel.checkQueue(queue)).messageCount;
