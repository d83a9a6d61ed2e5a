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
  /** A shell command that its process runs first, such as `ulimit -n 200`. */
  prelude?: string;
  /** Another copy of the command than the one in dist/. */
  mainFile?: string;
}

/**
 * Runs the built `leveret serve` on free ports. If it ends before it is `ready`, that error holds all that it printed. The
 * caller must `stop` it.
 */
export function launch(dataDir: string, { flags = [], env = {}, prelude, mainFile = MAIN_FILE }: ServeOptions = {}) {
  const shell = prelude ? ["sh", "-c", `${prelude} && exec "$@"`, "sh"] : [];
  const [program, ...words] = [...shell, process.execPath, mainFile, "serve", "--data-dir", dataDir, ...flags];
  const child = spawn(program!, words, {
    env: { ...process.env, ...FREE_PORTS, LEVERET_LOG_FORMAT: "json", ...env },
    stdio: ["ignore", "pipe", "pipe"],
  });
  const exited = once(child, "close").then(([code, signal]) => ({ code, signal }));
  /** Every line so far, parsed. One that is not JSON becomes `{ msg }`. */
  const logs: Record<string, unknown>[] = [];
  const ready = new Promise<Record<string, unknown>>((resolve, reject) => {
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
  const stop = (signal: NodeJS.Signals = "SIGTERM") => {
    child.kill(signal);
    return exited;
  };
  return { child, logs, exited, ready, stop };
}

/** The same, once it is ready. `ready` then has the fields of the line that says so, with a port for each protocol. */
export async function serve(dataDir: string, options?: ServeOptions) {
  const launched = launch(dataDir, options);
  const ready = await launched.ready;
  return { ...launched, ready, amqpUrl: `amqp://guest:guest@127.0.0.1:${ready.amqp}` };
}

export type Served = Awaited<ReturnType<typeof serve>>;
