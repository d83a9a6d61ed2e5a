import { spawn } from "node:child_process";
import { once } from "node:events";
import { rmSync } from "node:fs";
import { mkdir, mkdtemp, readFile } from "node:fs/promises";
import { connect } from "node:net";
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { PROTOCOL_HEADER } from "../src/amqp/frames.ts";
import { exited, freePorts, startRabbitMq } from "../test/support/rabbitmq.ts";

export const BROKER_NAMES = ["leveret", "rabbitmq"] as const;
export type BrokerName = (typeof BROKER_NAMES)[number];

/** npm runs scripts from the project's root. */
export const LEVERET_COMMAND = resolve("dist/cli/main.js");
/** Inside the project, because the system's temporary folder is often in memory, where a sync costs nothing. */
const DATA_ROOT = resolve("build/bench-data");

interface Server {
  amqpUrl: string;
  httpPort?: number | undefined;
  stompPort: number | undefined;
  webStompPort: number | undefined;
  pid: number;
  /** Ends it with SIGKILL. */
  stop(): Promise<void>;
}

/** A broker with its default settings and an empty data folder, for the length of one measurement. */
export class Broker {
  readonly name: BrokerName;
  /** From starting the process until it accepted clients. */
  startSeconds = 0;
  readonly #folder: string;
  readonly #needsStomp: boolean;
  #server: Server | undefined;

  /** RabbitMQ is given its STOMP plugins only if they are needed, as they add to its start-up time and memory. */
  static async use<Value>(
    name: BrokerName,
    needsStomp: boolean,
    action: (broker: Broker) => Promise<Value>,
  ): Promise<Value> {
    await mkdir(DATA_ROOT, { recursive: true });
    const broker = new Broker(name, needsStomp, await mkdtemp(join(DATA_ROOT, `${name}-`)));
    const removeData = (): void => rmSync(broker.#folder, { recursive: true, force: true, maxRetries: 3 });
    process.once("exit", removeData);
    try {
      await broker.start();
      return await action(broker);
    } finally {
      await broker.kill();
      process.off("exit", removeData);
      removeData();
    }
  }

  private constructor(name: BrokerName, needsStomp: boolean, folder: string) {
    this.#needsStomp = needsStomp;
    this.name = name;
    this.#folder = folder;
  }

  get url(): string {
    return this.#server!.amqpUrl;
  }

  get httpUrl(): string {
    return `http://127.0.0.1:${this.#server!.httpPort}`;
  }

  get stompUrl(): string {
    return `stomp://127.0.0.1:${this.#server!.stompPort}`;
  }

  get wsUrl(): string {
    return `ws://127.0.0.1:${this.#server!.webStompPort}/ws`;
  }

  async start(): Promise<void> {
    const folder = this.#folder;
    const plugins = this.#needsStomp ? ["rabbitmq_stomp", "rabbitmq_web_stomp"] : [];
    const startedAt = performance.now();
    this.#server = await (this.name === "leveret" ? startLeveret(folder) : startRabbitMq({ folder, plugins }));
    this.startSeconds = (performance.now() - startedAt) / 1000;
  }

  async kill(): Promise<void> {
    await this.#server?.stop();
    this.#server = undefined;
  }

  /** Resident memory, now or at its highest since the start. */
  async megabytes(when: "now" | "peak"): Promise<number> {
    const status = await readFile(`/proc/${this.#server!.pid}/status`, "utf8");
    const kibibytes = (when === "now" ? /^VmRSS:\s*(\d+)/m : /^VmHWM:\s*(\d+)/m).exec(status)![1];
    return (Number(kibibytes) * 1024) / 1e6;
  }
}

async function startLeveret(folder: string): Promise<Server> {
  const { amqp, http, stomp, ws } = await freePorts("amqp", "http", "stomp", "ws");
  const flags = ["--data-dir", folder, "--amqp-port", String(amqp), "--http-port", String(http), "--metrics-port", "0"];
  flags.push("--stomp-port", String(stomp), "--ws-port", String(ws));
  const child = spawn(process.execPath, [LEVERET_COMMAND, "serve", ...flags], { stdio: ["ignore", "pipe", "pipe"] });
  const kill = (): void => void child.kill("SIGKILL");
  process.prependOnceListener("exit", kill);
  let log = "";
  for (const stream of [child.stdout, child.stderr]) stream.on("data", (chunk: Buffer) => (log += chunk.toString()));

  while (!(await answersAmqp(amqp))) {
    if (child.exitCode !== null || child.signalCode !== null) throw new Error(`Leveret did not start:\n${log}`);
    await sleep(5);
  }
  return {
    amqpUrl: `amqp://127.0.0.1:${amqp}`,
    httpPort: http,
    stompPort: stomp,
    webStompPort: ws,
    pid: child.pid!,
    async stop() {
      process.off("exit", kill);
      kill();
      await exited(child);
    },
  };
}

async function answersAmqp(port: number): Promise<boolean> {
  const socket = connect(port, "127.0.0.1");
  socket.write(PROTOCOL_HEADER);
  try {
    await once(socket, "data", { signal: AbortSignal.timeout(60_000) });
    return true;
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "ECONNREFUSED") return false;
    throw error;
  } finally {
    socket.destroy();
  }
}
