import { randomInt } from "node:crypto";
import { mkdir, writeFile } from "node:fs/promises";
import { expect, onTestFinished, test } from "vitest";
import { Random } from "../simulation/world/random.ts";
import { type Cluster, startCluster } from "./cluster.ts";
import { makeFaults } from "./faults.ts";
import { PATIENCE_SECONDS, untilAtRest, untilFlowing } from "./recovery.ts";
import { Traffic } from "./traffic.ts";

const SEED = Number(process.env.CHAOS_SEED ?? randomInt(1_000_000));
const SECONDS = Number(process.env.CHAOS_SECONDS ?? 120);
if (!Number.isInteger(SEED) || !(SECONDS > 0))
  throw new Error("CHAOS_SEED must be a whole number, and CHAOS_SECONDS positive");

const WORKLOADS = Object.values(import.meta.glob("./workloads/*.ts", { import: "default", eager: true }));

const logsOf = ({ nodes }: Cluster) =>
  nodes.flatMap(({ name, runs }) => runs.flatMap(({ logs }) => logs.map((entry) => ({ ...entry, at: name }))));

/** The logs of all nodes, the faults and the clients' comings and goings, in the order of time. */
async function saveLog(cluster: Cluster, notes: string[]) {
  const lines = logsOf(cluster).map(
    ({ time, at, level, msg, ...rest }) => `${time} ${at} ${level} ${msg} ${JSON.stringify(rest)}`,
  );
  const file = `build/chaos-${SEED}.log`;
  await mkdir("build", { recursive: true });
  await writeFile(file, [...lines, ...notes].toSorted().join("\n"));
  console.log(`The log of this run is ${file}`);
}

function report(cluster: Cluster, { ledgers }: Traffic) {
  console.table(Object.fromEntries(ledgers.map((ledger) => [ledger.name, ledger.figures()])));
  for (const { name, runs, memory } of cluster.nodes)
    console.log(
      `Node ${name} started ${runs.length} times${memory ? `, and met its memory cap ${memory.timesReached()} times` : ""}.`,
    );
  const errors = logsOf(cluster).filter(({ level }) => level === "error");
  for (const text of new Set(errors.map(({ msg }) => msg)))
    console.log(`Logged as an error ${errors.filter(({ msg }) => msg === text).length} times: ${text}`);
}

test(
  `every promise holds through ${SECONDS} s of faults, with CHAOS_SEED=${SEED}`,
  { timeout: 1000 * (SECONDS + 5 * PATIENCE_SECONDS) },
  async () => {
    const notes: string[] = [];
    const note = (text: string) => void notes.push(`${new Date().toISOString()} ${text}`);
    const tell = (text: string) => {
      note(`## ${text}`);
      console.log(notes.at(-1));
    };
    tell(`CHAOS_SEED=${SEED}`);
    const cluster = await startCluster();
    onTestFinished(() => saveLog(cluster, notes));
    const traffic = new Traffic(cluster.nodes, new Random(SEED), note);
    onTestFinished(() => traffic.stop());
    for (const workload of WORKLOADS) await workload(traffic);
    traffic.phase = "publishing";
    expect(await untilFlowing(traffic), "before any fault").toEqual([]);

    const { made, missed } = await makeFaults(cluster, traffic, SEED, SECONDS, tell);
    tell(`${made.length} faults are over. This run did not get to: ${missed.join("; ") || "(none)"}`);
    const stalls = await untilFlowing(traffic);
    tell("publishing stops");
    traffic.phase = "draining";
    const debts = await untilAtRest(traffic);
    tell("the run is over");

    report(cluster, traffic);
    const breaches = traffic.ledgers.flatMap((ledger) => ledger.breaches());
    const impossible = [...cluster.impossible].map(
      ([fault, reason]) => `THIS MACHINE CANNOT MAKE ${fault.toUpperCase()}: ${reason}`,
    );
    const findings = [...cluster.deaths, ...breaches, ...stalls, ...debts, ...impossible];
    expect(findings.join("\n")).toBe("");
  },
);
