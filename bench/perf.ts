import { execFile } from "node:child_process";
import { promisify } from "node:util";
import type { Result } from "../src/cli/perf/run.ts";
import type { Broker } from "./brokers.ts";
import { LEVERET_COMMAND } from "./leveret.ts";

/** Rejects if perf found a fault, so a wrong run gives no figure. */
export async function perf(broker: Broker, flags: string, environment = {}): Promise<Result> {
  const command = [LEVERET_COMMAND, "perf", "--json", "--url", broker.url, "--timeout", "120", ...flags.split(" ")];
  const { stdout } = await promisify(execFile)(process.execPath, command, { env: { ...process.env, ...environment } });
  return JSON.parse(stdout) as Result;
}
