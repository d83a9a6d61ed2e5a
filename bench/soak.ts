import { readdir, stat } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Command } from "commander";
import { positiveNumber } from "../src/cli/perf/flag-values.ts";
import { Broker } from "./brokers.ts";
import { type Workload, prepareWorkloads } from "./soak-workloads.ts";
import { median } from "./table.ts";

const SAMPLE_MILLISECONDS = 1000;
const PATIENCE_MILLISECONDS = 60_000;

const GAUGES: Record<string, (broker: Broker) => Promise<number>> = {
  "resident memory, MB": (broker) => broker.megabytes("now"),
  "open descriptors": async ({ pid }) => (await readdir(`/proc/${pid}/fd`)).length,
  "data folder, MB": async ({ folder }) => (await bytesIn(folder)) / 1e6,
};

export function soakCommand(): Command {
  return new Command("soak")
    .description("run a light mixed load with churn against Leveret, and see whether anything grows")
    .option("--minutes <number>", "how long to run", positiveNumber, 20)
    .action(({ minutes }: { minutes: number }) => Broker.use("leveret", "stomp", (broker) => soak(broker, minutes)));
}

async function soak(broker: Broker, minutes: number): Promise<void> {
  const { workloads, close } = await prepareWorkloads(broker);
  const endsAt = performance.now() + minutes * 60_000;
  const [samples, ...rounds] = await Promise.all([
    watch(broker, endsAt),
    ...workloads.map((workload) => repeat(workload, endsAt)),
  ]);
  await close();

  console.table(Object.fromEntries(workloads.map(({ name }, index) => [name, { rounds: rounds[index] }])));
  console.table(Object.fromEntries(Object.keys(GAUGES).map((name, index) => [name, compare(samples[index]!)])));
  console.log(`Early is the second fifth of ${minutes} minutes, since the first warms up. Late is the last fifth.`);
}

/** Returns the number of rounds. One that fails or hangs ends the soak. */
async function repeat({ name, everyMilliseconds, run }: Workload, endsAt: number): Promise<number> {
  let round = 0;
  for (; performance.now() < endsAt; round++) {
    const watchdog = setTimeout(() => {
      throw new Error(`round ${round} of "${name}" hangs`);
    }, PATIENCE_MILLISECONDS);
    await Promise.all([run(round), sleep(everyMilliseconds)]);
    clearTimeout(watchdog);
  }
  return round;
}

/** Returns each gauge's samples, and prints one in 60. */
async function watch(broker: Broker, endsAt: number): Promise<number[][]> {
  const samples = Object.values(GAUGES).map((): number[] => []);
  for (let count = 0; performance.now() < endsAt; count++) {
    const values = await Promise.all(Object.values(GAUGES).map((read) => read(broker)));
    for (const [index, value] of values.entries()) samples[index]!.push(value);
    const shown = Object.keys(GAUGES).map((name, index) => `${name}: ${Math.round(values[index]!)}`);
    if (count % 60 === 0) console.error(shown.join("; "));
    await sleep(SAMPLE_MILLISECONDS);
  }
  return samples;
}

function compare(samples: number[]): Record<string, number> {
  const fifth = Math.ceil(samples.length / 5);
  const [early, late] = [samples.slice(fifth, 2 * fifth), samples.slice(-fifth)];
  return {
    "early median": Math.round(median(early)!),
    "late median": Math.round(median(late)!),
    "early peak": Math.round(Math.max(...early)),
    "late peak": Math.round(Math.max(...late)),
  };
}

async function bytesIn(folder: string): Promise<number> {
  let bytes = 0;
  for (const name of await readdir(folder, { recursive: true })) {
    // The broker may have deleted the file since it was listed.
    bytes += (await stat(join(folder, name)).catch(() => undefined))?.size ?? 0;
  }
  return bytes;
}
