import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";

export const MAIN_FILE = fileURLToPath(new URL("../../dist/cli/main.js", import.meta.url));

export const FREE_PORTS = Object.fromEntries(
  ["AMQP", "HTTP", "STOMP", "WS", "METRICS"].map((listener) => [`LEVERET_${listener}_PORT`, "0"]),
);

export interface ServeOptions {
  /** They follow `serve --data-dir DIR`. */
  flags?: string[];
  env?: Record<string, string>;
  /** The limit on its file descriptors. */
  openFiles?: number;
  /** Another copy of the command than the one in dist/. */
  mainFile?: string;
}

/**
 * Runs the built `leveret serve` on free ports, and resolves when it is ready. If it ends before that, the error holds
 * all that it printed. The caller must `stop` it.
 */
export async function serve(
  dataDir: string,
  { flags = [], env = {}, openFiles, mainFile = MAIN_FILE }: ServeOptions = {},
) {
  const limiter = openFiles ? ["sh", "-c", `ulimit -n ${openFiles} && exec "$@"`, "sh"] : [];
  const [program, ...words] = [...limiter, process.execPath, mainFile, "serve", "--data-dir", dataDir, ...flags];
  const child = spawn(program!, words, {
    env: { ...process.env, ...FREE_PORTS, LEVERET_LOG_FORMAT: "json", ...env },
    stdio: ["ignore", "pipe", "pipe"],
  });
  const exited = once(child, "close").then(([code, signal]) => ({ code, signal }));
  /** Every line so far, parsed. One that is not JSON becomes `{ msg }`. */
  const logs: Record<string, unknown>[] = [];
  const ready = await new Promise<Record<string, unknown>>((resolve, reject) => {
    for (const input of [child.stdout, child.stderr]) {
      createInterface({ input }).on("line", (line) => {
        const entry = line.startsWith('{"') ? JSON.parse(line) : { msg: line };
        logs.push(entry);
        if (entry.msg === "Leveret is ready") resolve(entry);
      });
    }
    exited.then(({ code, signal }) => {
      const output = logs.map((entry) => JSON.stringify(entry)).join("\n");
      reject(new Error(`leveret serve ended with ${signal ?? `status ${code}`}:\n${output}`));
    }, reject);
  });
  return {
    child,
    logs,
    exited,
    /** The fields of the line that says it is ready, with a port for each protocol: `amqp` and so on. */
    ready,
    amqpUrl: `amqp://guest:guest@127.0.0.1:${ready.amqp}`,
    stop(signal: NodeJS.Signals = "SIGTERM") {
      child.kill(signal);
      return exited;
    },
  };
}

export type Served = Awaited<ReturnType<typeof serve>>;
