import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { connect } from "node:net";
import { resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { PROTOCOL_HEADER } from "../src/protocols/amqp091/frames.ts";
import { exited, freePorts } from "../test/support/rabbitmq.ts";

/** npm runs scripts from the project's root. */
export const LEVERET_COMMAND = resolve("dist/cli/main.js");

export interface Server {
  amqpUrl: string;
  /** In a cluster, another node. */
  otherUrl?: string;
  managementPort: number | undefined;
  metricsPort: number | undefined;
  stompPort: number | undefined;
  webStompPort: number | undefined;
  streamPort?: number | undefined;
  pid: number;
  /** Only RabbitMQ has one. */
  version?: string;
  /** All of them, if this is the first node of a cluster. */
  nodes?: readonly Server[];
  /** Runs the broker's own tool for operators. */
  command(words: string[]): Promise<unknown>;
  /** Ends it with SIGKILL. */
  stop(): Promise<void>;
}

export async function startLeveret(folder: string, extraFlags: string[] = [], env = {}): Promise<Server> {
  const ports = await freePorts("amqp", "http", "metrics", "stomp", "ws");
  const { amqp, http, metrics, stomp, ws } = ports;
  const portFlags = Object.entries(ports).flatMap(([name, port]) => [`--${name}-port`, String(port)]);
  const flags = ["--data-dir", folder, ...portFlags, ...extraFlags];
  const child = spawn(process.execPath, [LEVERET_COMMAND, "serve", ...flags], {
    stdio: ["ignore", "pipe", "pipe"],
    env: { ...process.env, ...env },
  });
  const kill = (): void => void child.kill("SIGKILL");
  process.prependOnceListener("exit", kill);
  let log = "";
  for (const stream of [child.stdout, child.stderr]) stream.on("data", (chunk: Buffer) => (log += chunk.toString()));

  // AMQP is the first port to open.
  while (!(await answersAmqp(amqp)) || !log.includes("Leveret is ready")) {
    if (child.exitCode !== null || child.signalCode !== null) throw new Error(`Leveret did not start:\n${log}`);
    await sleep(5);
  }
  return {
    amqpUrl: `amqp://127.0.0.1:${amqp}`,
    managementPort: http,
    metricsPort: metrics,
    stompPort: stomp,
    webStompPort: ws,
    pid: child.pid!,
    command(words) {
      const line = [LEVERET_COMMAND, ...words, "--url", `http://127.0.0.1:${http}`];
      return promisify(execFile)(process.execPath, line, { maxBuffer: Infinity });
    },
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
