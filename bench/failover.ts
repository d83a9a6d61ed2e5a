import { readFile } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { type ConfirmChannel, connect } from "amqplib";
import { routeDigits } from "../src/cli/perf/load.ts";
import type { Server } from "./leveret.ts";
import type { NamedLoad } from "./named-load.ts";
import { perf } from "./perf.ts";

/** The cluster's policy mirrors the queues that have `mirrored` in their name. */
export const ARGUMENTS = { quorum: { "x-queue-type": "quorum" }, mirrored: {} };
export type QueueType = keyof typeof ARGUMENTS;
export const TYPES = ["quorum", "mirrored"] as const;

const MANY_QUEUES = 1000;
const SETTLE_MILLISECONDS = 2000;
const IDLE_SECONDS = 4;
const BODY = Buffer.alloc(256);

export const FAILOVER_LOADS: NamedLoad[] = [
  ...TYPES.flatMap((type) => [
    pause(type, "kill", "SIGKILL", 100),
    pause(type, "freeze", "SIGSTOP", 3000),
    manyQueues(type),
  ]),
  {
    name: "reaping",
    group: "failover",
    only: "leveret",
    figures: [{ title: "a killed node's non-durable queue lasts", unit: "s", target: { atMost: 10 } }],
    async measure({ nodes: [home, survivor] }) {
      await (await openChannel(home!)).assertQueue("transient", { durable: false });
      const killedAt = performance.now();
      process.kill(home!.pid, "SIGKILL");
      // Declaring it is refused for as long as the old one exists.
      const declare = async (): Promise<unknown> => (await openChannel(survivor!)).assertQueue("transient");
      while (!(await declare().catch(() => false))) await sleep(100);
      return [(performance.now() - killedAt) / 1000];
    },
  },
  {
    name: "saturated",
    group: "failover",
    only: "leveret",
    figures: [{ title: "a leader changes under full load", unit: "times", target: { atMost: 0 } }],
    async measure(broker, seconds) {
      let changes = 0;
      const flags = (type: QueueType): string =>
        `--name ${type} --queue-type ${type === "quorum" ? type : "classic"} --size 1024 --persistent`;
      // These consumers count leader changes. One unacked message fills each prefetch, so they take none of the load.
      for (const type of TYPES) {
        const [channel, queue] = [await openChannel(broker.nodes[0]!), `leveret-perf.${type}.${routeDigits(0)}`];
        await channel.assertQueue(queue, { arguments: ARGUMENTS[type] });
        await confirmed(channel, queue);
        await channel.prefetch(1);
        const options = { arguments: { "x-cancel-on-ha-failover": true } };
        await channel.consume(queue, (message) => message ?? changes++, options);
      }
      const load = `--publishers 4 --confirm 5000 --prefetch 5000 --ack 100 --consumer-url ${broker.otherUrl}`;
      await Promise.all(TYPES.map((type) => perf(broker, `${flags(type)} ${load} --duration ${5 * seconds}`)));
      return [changes];
    },
  },
];

/** One publisher waits for each confirm through a surviving node. Another connects just after the fault. */
function pause(type: QueueType, fault: string, signal: NodeJS.Signals, atMost: number): NamedLoad {
  return {
    name: `${type}-${fault}`,
    group: "failover",
    only: "leveret",
    figures: ["pause in confirms", "first confirm on a new connection"].map((what) => ({
      title: `${type}, ${fault} the leader: ${what}`,
      unit: "ms",
      target: { atMost },
    })),
    async measure({ nodes: [leader, , survivor] }) {
      await (await openChannel(leader!)).assertQueue(type, { arguments: ARGUMENTS[type] });
      const channel = await openChannel(survivor!);
      const longestWait = async (isOver: () => boolean): Promise<number> => {
        let longest = 0;
        while (!isOver()) longest = Math.max(longest, await timed(() => confirmed(channel, type)));
        return longest;
      };
      const warmAt = performance.now() + SETTLE_MILLISECONDS;
      await longestWait(() => performance.now() > warmAt);

      let hasRecovered = false;
      const existing = longestWait(() => hasRecovered);
      process.kill(leader!.pid, signal);
      const fresh = await timed(async () => confirmed(await openChannel(survivor!), type));
      await sleep(500);
      hasRecovered = true;
      return [await existing, fresh];
    },
  };
}

function manyQueues(type: QueueType): NamedLoad {
  const title = `1,000 ${type} queues`;
  return {
    name: `${type}-thousand`,
    group: "failover",
    only: "leveret",
    figures: [
      { title: `${title}, idle: added to their leader's use of a core`, unit: "%", target: { atMost: 1 } },
      { title: `${title}, idle: all that their leader writes`, unit: "kB/s", target: { atMost: 10 } },
      { title: `${title}, kill their leader: until all confirm`, unit: "s", target: { atMost: 5 } },
    ],
    async measure({ nodes: [leader, , survivor] }) {
      const bare = await idleUsageOf(leader!);
      const queues = Array.from({ length: MANY_QUEUES }, (_, index) => `${type}.${index}`);
      const undeclared = [...queues];
      const declare = async (): Promise<void> => {
        const channel = await openChannel(leader!);
        for (let queue; (queue = undeclared.pop());) await channel.assertQueue(queue, { arguments: ARGUMENTS[type] });
      };
      await Promise.all(Array.from({ length: 20 }, declare));
      const channel = await openChannel(survivor!);
      const confirmAll = (): Promise<unknown> => Promise.all(queues.map((queue) => confirmed(channel, queue)));
      await confirmAll();
      const { percent, kilobytes } = await idleUsageOf(leader!);
      process.kill(leader!.pid, "SIGKILL");
      return [percent - bare.percent, kilobytes, (await timed(confirmAll)) / 1000];
    },
  };
}

/** Opens a confirm channel. Its connection is never closed here, since it ends when the node stops. */
export async function openChannel({ amqpUrl }: Pick<Server, "amqpUrl">): Promise<ConfirmChannel> {
  const connection = await connect(amqpUrl, { noDelay: true });
  return (await connection.on("error", () => {}).createConfirmChannel()).on("error", () => {});
}

/** Rejects on a nack. */
export function confirmed(channel: ConfirmChannel, queue: string, body: Buffer = BODY): Promise<void> {
  return new Promise((resolve, reject) => {
    channel.sendToQueue(queue, body, { persistent: true }, (error: Error | null) =>
      error ? reject(error) : resolve(),
    );
  });
}

async function timed(action: () => Promise<unknown>): Promise<number> {
  const startedAt = performance.now();
  await action();
  return performance.now() - startedAt;
}

/** An idle node's processor use and writes per second, measured after it has settled. */
async function idleUsageOf(node: Server): Promise<{ percent: number; kilobytes: number }> {
  await sleep(2 * SETTLE_MILLISECONDS);
  const before = await usageOf(node);
  await sleep(IDLE_SECONDS * 1000);
  const after = await usageOf(node);
  return {
    percent: (after.centiseconds - before.centiseconds) / IDLE_SECONDS,
    kilobytes: (after.writtenBytes - before.writtenBytes) / IDLE_SECONDS / 1000,
  };
}

/** Time on a core, and bytes written to peers, etcd and files together. */
async function usageOf({ pid }: Server): Promise<{ centiseconds: number; writtenBytes: number }> {
  const [user, system] = (await readFile(`/proc/${pid}/stat`, "utf8")).split(") ")[1]!.split(" ").slice(11, 13);
  const written = /^wchar: (\d+)/m.exec(await readFile(`/proc/${pid}/io`, "utf8"))![1];
  return { centiseconds: Number(user) + Number(system), writtenBytes: Number(written) };
}
