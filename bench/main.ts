import { availableParallelism } from "node:os";
import { Argument, Command, Option } from "commander";
import { positiveNumber, wholeNumber } from "../src/cli/perf/flag-values.ts";
import { Broker, BROKER_NAMES, type BrokerName, type Setup } from "./brokers.ts";
import { LOADS } from "./loads.ts";
import type { NamedLoad } from "./named-load.ts";
import { soakCommand } from "./soak.ts";
import { formatTable, formatValue, type Row } from "./table.ts";

interface Flags {
  runs: number;
  seconds: number;
  scale: number;
  only?: BrokerName;
}

const SETUPS: Partial<Record<NamedLoad["group"], Setup>> = {
  "catch-up": "none",
  stomp: "stomp",
  stream: "stream",
  cluster: "cluster",
  failover: "cluster",
  operations: "operated",
};

async function bench(names: string[], flags: Flags): Promise<void> {
  const rows: Row[] = [];
  for (const load of LOADS) {
    if (names.includes(load.name) || names.includes(load.group)) rows.push(...(await compare(load, flags)));
  }
  console.log(`\n${formatTable(rows, `RabbitMQ ${Broker.rabbitMqVersion}`)}\n`);
  if (flags.scale !== 1) console.log(`Backlogs and crowds are ${flags.scale} times as large as the titles say.`);
  console.log(`Medians of ${flags.runs}, on ${availableParallelism()} ${process.arch} cores, Node ${process.version}.`);
}

/** The brokers take turns, so that a change in the machine's load falls on both. */
async function compare(load: NamedLoad, { runs, seconds, scale, only = load.only }: Flags): Promise<Row[]> {
  const rows = load.figures.map((figure): Row => ({ figure, leveret: [], rabbitmq: [] }));
  for (let run = 1; run <= runs; run++) {
    for (const name of only ? [only] : BROKER_NAMES) {
      const values = await Broker.use(name, load.setup ?? SETUPS[load.group] ?? "plain", (broker) =>
        load.measure(broker, seconds, scale),
      );
      for (const [index, row] of rows.entries()) row[name].push(values[index]!);
      const shown = load.figures.map(({ unit }, index) => formatValue(values[index], unit));
      console.error(`${load.name}, run ${run}, ${name}: ${shown.join(", ")}`);
    }
  }
  return rows;
}

// An orderly exit ends the broker that is running, and removes its data.
for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => process.exit(1));

const choices = new Set([...LOADS.map((load) => load.group), ...LOADS.map((load) => load.name)]);
await new Command("npm run bench --")
  .description("run named loads against Leveret and RabbitMQ (Debian's, or the one in RABBITMQ_PROGRAMS) in turn")
  .addArgument(new Argument("[loads...]", "loads or groups").choices([...choices]).default(["core"]))
  .option("--runs <number>", "per load and broker", wholeNumber(1), 3)
  .option("--seconds <number>", "how long to measure a rate, after a warm-up", positiveNumber, 3)
  .option("--scale <number>", "make backlogs and crowds this many times as large", positiveNumber, 1)
  .addOption(new Option("--only <broker>", "leave the other broker out").choices(BROKER_NAMES))
  .action(bench)
  .addCommand(soakCommand())
  .parseAsync();
