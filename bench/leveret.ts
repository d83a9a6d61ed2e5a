import { spawn } from "node:child_process";
import { once } from "node:events";
import { connect } from "node:net";
import { resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { PROTOCOL_HEADER } from "../src/amqp/frames.ts";
import { exited, freePorts } from "../test/support/rabbitmq.ts";

/** npm runs scripts from the project's root. */
export const LEVERET_COMMAND = resolve("dist/cli/main.js");

export interface Server {
  amqpUrl: string;
  /** In a cluster, another node. */
  otherUrl?: string;
  httpPort?: number | undefined;
  stompPort: number | undefined;
  webStompPort: number | undefined;
  pid: number;
  /** All of them, if this is the first node of a cluster. */
  nodes?: readonly Server[];
  /** Ends it with SIGKILL. */
  stop(): Promise<void>;
}

export async function startLeveret(folder: string, extraFlags: string[] = [], env = {}): Promise<Server> {
  const { amqp, http, stomp, ws } = await freePorts("amqp", "http", "stomp", "ws");
  const flags = ["--data-dir", folder, "--amqp-port", String(amqp), "--http-port", String(http), "--metrics-port", "0"];
  flags.push("--stomp-port", String(stomp), "--ws-port", String(ws), ...extraFlags);
  const child = spawn(process.execPath, [LEVERET_COMMAND, "serve", ...flags], {
    stdio: ["ignore", "pipe", "pipe"],
    env: { ...process.env, ...env },
  });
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
