import { rmSync } from "node:fs";
import { mkdir, mkdtemp, readFile, writeFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import { createAuthority } from "../test/support/authority.ts";
import { freePorts, startRabbitMq } from "../test/support/rabbitmq.ts";
import { startCluster } from "./clusters.ts";
import { type Server, startLeveret } from "./leveret.ts";

export const BROKER_NAMES = ["leveret", "rabbitmq"] as const;
export type BrokerName = (typeof BROKER_NAMES)[number];

/** Inside the project, because the system's temporary folder is often in memory, where a sync costs nothing. */
const DATA_ROOT = resolve("build/bench-data");

/** With `none`, the load gets only a folder, and starts what it needs. */
export type Setup = "none" | "plain" | "stomp" | "stream" | "shovel" | "operated" | "cluster" | "encrypted-cluster";

/** RabbitMQ is given plugins only if they are needed, as they add to its start-up time and memory. */
const PLUGINS: Partial<Record<Setup, string[]>> = {
  stomp: ["rabbitmq_stomp", "rabbitmq_web_stomp"],
  stream: ["rabbitmq_stream"],
  shovel: ["rabbitmq_shovel", "rabbitmq_management"],
  operated: ["rabbitmq_stomp", "rabbitmq_web_stomp", "rabbitmq_management", "rabbitmq_prometheus"],
};

/** A broker with its default settings and an empty data folder, for the length of one measurement. */
export class Broker {
  /** Known once RabbitMQ has been started. */
  static rabbitMqVersion = "";
  readonly name: BrokerName;
  /** From starting the process until it accepted clients. */
  startSeconds = 0;
  /** How to reach AMQP over TLS, in the setup that enables it. */
  tls: { host: string; port: number; ca: Buffer } | undefined;
  readonly folder: string;
  readonly setup: Setup;
  #server: Server | undefined;

  static async use<Value>(name: BrokerName, setup: Setup, action: (broker: Broker) => Promise<Value>): Promise<Value> {
    await mkdir(DATA_ROOT, { recursive: true });
    const broker = new Broker(name, setup, await mkdtemp(join(DATA_ROOT, `${name}-`)));
    const removeData = (): void => rmSync(broker.folder, { recursive: true, force: true, maxRetries: 3 });
    process.once("exit", removeData);
    try {
      if (setup !== "none") await broker.start();
      return await action(broker);
    } finally {
      await broker.kill();
      process.off("exit", removeData);
      removeData();
    }
  }

  private constructor(name: BrokerName, setup: Setup, folder: string) {
    this.setup = setup;
    this.name = name;
    this.folder = folder;
  }

  get pid(): number {
    return this.#server!.pid;
  }

  get url(): string {
    return this.#server!.amqpUrl;
  }

  get otherUrl(): string {
    return this.#server!.otherUrl!;
  }

  get nodes(): readonly Server[] {
    return this.#server!.nodes!;
  }

  get httpUrl(): string {
    return `http://127.0.0.1:${this.#server!.managementPort}`;
  }

  get metricsUrl(): string {
    return `http://127.0.0.1:${this.#server!.metricsPort}`;
  }

  get stompUrl(): string {
    return `stomp://127.0.0.1:${this.#server!.stompPort}`;
  }

  get streamUrl(): string {
    return `rabbitmq-stream://127.0.0.1:${this.#server!.streamPort}`;
  }

  get wsUrl(): string {
    return `ws://127.0.0.1:${this.#server!.webStompPort}/ws`;
  }

  async start(): Promise<void> {
    const folder = this.folder;
    const extraConfig = this.setup === "operated" ? await this.#prepareTls() : "";
    const configFile = join(folder, "leveret.conf");
    await writeFile(configFile, extraConfig);
    const startedAt = performance.now();
    const isEncrypted = this.setup === "encrypted-cluster";
    if (this.setup === "cluster" || isEncrypted) this.#server = await startCluster(this.name, folder, isEncrypted);
    else if (this.name === "leveret") this.#server = await this.#startLeveret(["--config", configFile]);
    else this.#server = await startRabbitMq({ folder, plugins: PLUGINS[this.setup], extraConfig });
    this.startSeconds = (performance.now() - startedAt) / 1000;
    Broker.rabbitMqVersion = this.#server.version ?? Broker.rabbitMqVersion;
  }

  /** Runs the broker's own admin tool, `leveret` or `rabbitmqctl`, with the command line given for that broker. */
  command(lines: Record<BrokerName, string>): Promise<unknown> {
    return this.#server!.command(lines[this.name].split(" "));
  }

  /** Calls the HTTP API, and rejects unless that succeeds. */
  async request(method: string, path: string, body?: object): Promise<void> {
    const headers = { authorization: `Basic ${btoa("guest:guest")}`, "content-type": "application/json" };
    const response = await fetch(`${this.httpUrl}/api/${path}`, { method, headers, body: JSON.stringify(body) });
    if (!response.ok) throw new Error(`${method} ${path}: ${await response.text()}`);
  }

  async kill(): Promise<void> {
    await this.#server?.stop();
    this.#server = undefined;
  }

  /** Resident memory, now or at its highest since the start. */
  async megabytes(when: "now" | "peak"): Promise<number> {
    const status = await readFile(`/proc/${this.pid}/status`, "utf8");
    const kibibytes = (when === "now" ? /^VmRSS:\s*(\d+)/m : /^VmHWM:\s*(\d+)/m).exec(status)![1];
    return (Number(kibibytes) * 1024) / 1e6;
  }

  async #startLeveret(flags: string[]): Promise<Server> {
    if (this.setup !== "stream") return startLeveret(this.folder, flags);
    const { streamPort } = await freePorts("streamPort");
    return { ...(await startLeveret(this.folder, [...flags, "--stream-port", String(streamPort)])), streamPort };
  }

  /** Prepares TLS, and returns configuration lines for it that both brokers understand. */
  async #prepareTls(): Promise<string> {
    const { ca, issue } = createAuthority(this.folder);
    const { certFile, keyFile } = issue("broker");
    const { port } = await freePorts("port");
    this.tls = { host: "127.0.0.1", port, ca };
    return `listeners.ssl.default = 127.0.0.1:${port}\nssl_options.certfile = ${certFile}\nssl_options.keyfile = ${keyFile}`;
  }
}
