import { Broker } from "./brokers.ts";
import { processorMicroseconds } from "./features/measure.ts";
import type { NamedLoad } from "./named-load.ts";
import { perf } from "./perf.ts";
import type { Figure } from "./table.ts";

const QUORUM = "--properties --persistent --confirm 1000 --prefetch 1000 --ack 1 --queue-type quorum";
const WARMUP_SECONDS = 3;

/** What it costs to encrypt the links between nodes. Each run measures a plain cluster, and then an encrypted one. */
export const ENCRYPTION_LOADS: NamedLoad[] = [
  compare("forwarded", "256 B, consumer on another node", ({ otherUrl }) => `--size 256 --consumer-url ${otherUrl}`),
  compare("quorum-small", "quorum, 16 B", () => `--size 16 ${QUORUM}`),
  compare("quorum-kilobyte", "quorum, 1 KiB", () => `--size 1024 ${QUORUM}`),
];

function compare(name: string, title: string, flagsFor: (broker: Broker) => string): NamedLoad {
  return {
    name: `encrypted-${name}`,
    group: "encryption",
    only: "leveret",
    setup: "cluster",
    figures: ["plain", "encrypted"].flatMap((links): Figure[] => [
      { title: `${title}, ${links}`, unit: "/s" },
      { title: "the nodes' CPU time per message", unit: "µs" },
    ]),
    async measure(plain, seconds) {
      const run = (broker: Broker): Promise<number[]> => rateAndCost(broker, flagsFor(broker), seconds);
      const figures = await run(plain);
      await plain.kill();
      return [...figures, ...(await Broker.use("leveret", "encrypted-cluster", run))];
    },
  };
}

async function rateAndCost(broker: Broker, flags: string, seconds: number): Promise<number[]> {
  const usage = async (): Promise<number> => {
    const each = await Promise.all(broker.nodes.map(({ pid }) => processorMicroseconds(pid)));
    return each.reduce((sum, microseconds) => sum + microseconds);
  };
  const runFor = (duration: number) => perf(broker, `${flags} --warmup 0.2 --duration ${duration}`);
  // The nodes warm up in a separate run, since the processor time and the count cover all of the second.
  await runFor(WARMUP_SECONDS);
  const before = await usage();
  const { rates, counts } = await runFor(seconds);
  return [rates.consumed, ((await usage()) - before) / counts.consumed];
}
