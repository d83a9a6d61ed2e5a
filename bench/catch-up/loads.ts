import { readdir, rm, statfs } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { NODE_NAMES } from "../clusters.ts";
import { type QueueType, TYPES } from "../failover.ts";
import type { NamedLoad } from "../named-load.ts";
import type { Figure } from "../table.ts";
import { type ClusterOptions, TestCluster, until } from "./test-cluster.ts";
import { Traffic } from "./traffic.ts";

const MB = 1e6;
const SIZE = 10_000;

type Measure = (cluster: TestCluster, scale: number) => Promise<number[]>;

const figure = (title: string, unit: Figure["unit"], atMost?: number): Figure =>
  atMost === undefined ? { title, unit } : { title, unit, target: { atMost } };

/** Each load ends by reading every confirmed message from the copies that had to catch up. */
export const CATCH_UP_LOADS: NamedLoad[] = [
  rollingRestart(),
  ...TYPES.flatMap((type) =>
    [follower, leader, largeMessages, starved, smallDisks, slowLink, secondFailure].map((load) => load(type)),
  ),
];

function define(
  name: string,
  title: string,
  figures: Figure[],
  measure: Measure,
  options: (scale: number) => ClusterOptions = () => ({}),
): NamedLoad {
  return {
    name,
    group: "catch-up",
    only: "leveret",
    figures: figures.map((each) => ({ ...each, title: `${title}: ${each.title}` })),
    measure: ({ folder }, _seconds, scale) =>
      TestCluster.use(folder, options(scale), (cluster) => measure(cluster, scale)),
  };
}

/** Queues that node `a` leads, whose copies are in sync. */
async function backlog(cluster: TestCluster, type: QueueType, bytes: number, queueCount = 1): Promise<Traffic> {
  const traffic = await new Traffic(type, "backlog", queueCount, SIZE).declare(cluster.nodes.a);
  await cluster.untilSynced("a");
  await traffic.publish(cluster.nodes.a, bytes);
  await cluster.untilSynced("a");
  return traffic;
}

/** Passes messages through a queue, so that it ends with as many as it had. */
async function passThrough(cluster: TestCluster, traffic: Traffic, bytes: number): Promise<void> {
  const stop = await traffic.flow(cluster.nodes.a, 20 * MB);
  await sleep((1000 * bytes) / (20 * MB));
  await stop();
}

async function audit(cluster: TestCluster, node: "a" | "c", ...traffics: Traffic[]): Promise<void> {
  await cluster.leadAllFrom(node);
  await Promise.all(traffics.map((traffic) => traffic.drain(cluster.nodes[node])));
}

/** Returns the seconds from being ready to being in sync, and the megabytes received and written. */
async function rejoin(cluster: TestCluster, node: "a" | "c"): Promise<number[]> {
  await cluster.start(node);
  const seconds = await cluster.untilSynced("b");
  const received = cluster.receivedMegabytes(node);
  // What a transfer has put in the journal is written again by the next checkpoint.
  await sleep(3000);
  return [seconds, received, (await cluster.usageOf(node)).written];
}

function rejoining(missedMegabytes: number): Figure[] {
  return [figure("back in sync", "s"), figure("is sent", "MB", 1.2 * missedMegabytes + 1), figure("writes", "MB")];
}

/** Returns the highest use of the node's disk during the action, in percent. */
async function peakDiskUse(cluster: TestCluster, node: string, action: () => Promise<unknown>): Promise<number> {
  let peak = 0;
  let isOver = false;
  const acting = action().finally(() => (isOver = true));
  const watch = async (): Promise<void> => {
    for (; !isOver; await sleep(10)) {
      const { blocks, bavail } = await statfs(cluster.folderOf(node));
      peak = Math.max(peak, 100 * (1 - bavail / blocks));
    }
  };
  await Promise.all([acting, watch()]);
  return peak;
}

async function emptyDisk(cluster: TestCluster): Promise<void> {
  await cluster.nodes.c.stop("SIGKILL");
  for (const name of await readdir(cluster.folderOf("c")))
    await rm(join(cluster.folderOf("c"), name), { recursive: true });
}

/** The clients use the next node to restart after the one that is restarting. */
function rollingRestart(): NamedLoad {
  const figures = [
    ...NODE_NAMES.map((name) => figure(`${name} is in sync, after it is ready`, "s", 10)),
    ...TYPES.map((type) => figure(`longest wait for a confirm, ${type}`, "ms", 100)),
    figure("the same before the first restart", "ms"),
    figure("most that a node is sent until then", "MB"),
    figure("most that a node writes until then", "MB"),
  ];
  return define("rolling-restart", "rolling restart, 10 GB in 1,000 queues", figures, async (cluster, scale) => {
    const { nodes } = cluster;
    const traffics = TYPES.map((type) => new Traffic(type, "backlog", 500, SIZE));
    for (const traffic of traffics) await traffic.declare(nodes.a, nodes.b, nodes.c);
    await cluster.untilSynced("a");
    await Promise.all(traffics.map((traffic) => traffic.publish(nodes.a, 5000 * MB * scale)));
    await cluster.untilSynced("a");

    const takeWaits = (): number[] =>
      traffics.map((traffic) => {
        const { longestWait } = traffic;
        traffic.longestWait = 0;
        return longestWait;
      });
    const rounds: { seconds: number; waits: number[]; calmWait: number; received: number; written: number }[] = [];
    for (const [index, name] of NODE_NAMES.entries()) {
      const other = NODE_NAMES[(index + 1) % NODE_NAMES.length]!;
      const stops = await Promise.all(traffics.map((traffic) => traffic.flow(nodes[other], MB)));
      await sleep(3000);
      takeWaits();
      await sleep(3000);
      const calmWait = Math.max(...takeWaits());
      await cluster.api(other, `PUT nodes/${name}/drain`);
      await nodes[name].stop();
      await cluster.start(name);
      const seconds = await cluster.untilSynced(other);
      await cluster.api(other, `DELETE nodes/${name}/drain`);
      await Promise.all(stops.map((stop) => stop()));
      const { written } = await cluster.usageOf(name);
      rounds.push({ seconds, waits: takeWaits(), calmWait, received: cluster.receivedMegabytes(name), written });
    }
    await audit(cluster, "c", ...traffics);
    return [
      ...rounds.map(({ seconds }) => seconds),
      ...TYPES.map((_, type) => Math.max(...rounds.map(({ waits }) => waits[type]!))),
      rounds[0]!.calmWait,
      Math.max(...rounds.map(({ received }) => received)),
      Math.max(...rounds.map(({ written }) => written)),
    ];
  });
}

function follower(type: QueueType): NamedLoad {
  const title = `${type}, a follower misses one message of 300 MB, and 50 MB through another queue`;
  return define(`${type}-follower`, title, rejoining(0), async (cluster, scale) => {
    const busy = await new Traffic(type, "busy", 1, SIZE).declare(cluster.nodes.a);
    const deep = await backlog(cluster, type, 300 * MB * scale);
    await cluster.nodes.c.stop();
    await deep.publish(cluster.nodes.a, SIZE);
    await busy.publish(cluster.nodes.a, 50 * MB * scale);
    await busy.drain(cluster.nodes.a);
    const values = await rejoin(cluster, "c");
    await audit(cluster, "c", deep);
    return values;
  });
}

function leader(type: QueueType): NamedLoad {
  const title = `${type}, the leader of 300 MB is killed, and misses 50 MB`;
  return define(`${type}-leader`, title, rejoining(50), async (cluster, scale) => {
    const traffic = await backlog(cluster, type, 300 * MB * scale);
    const stop = await traffic.flow(cluster.nodes.b, 5 * MB);
    await sleep(1000);
    await cluster.nodes.a.stop("SIGKILL");
    await stop();
    await traffic.publish(cluster.nodes.b, 50 * MB * scale);
    const values = await rejoin(cluster, "a");
    await audit(cluster, "a", traffic);
    return values;
  });
}

function largeMessages(type: QueueType): NamedLoad {
  const title = `${type}, 4 publishers of 12 MB, 60 of 1 MB, a transaction of 60 MB`;
  const figures = [
    figure("copies that leave sync", "times", 0),
    figure("longest wait for a confirm", "ms"),
    figure("peak memory of a node", "MB"),
  ];
  return define(`${type}-large`, title, figures, async (cluster, scale) => {
    const { a } = cluster.nodes;
    const [huge, large] = [new Traffic(type, "huge", 1, 12 * MB), new Traffic(type, "large", 1, MB)];
    await Promise.all([huge.declare(a), large.declare(a)]);
    await cluster.untilSynced("a");
    await Promise.all(Array.from({ length: 4 }, () => huge.publish(a, 120 * MB * scale, 1)));
    await Promise.all(Array.from({ length: 60 }, () => large.publish(a, 8 * MB * scale, 1)));
    await large.transact(a, 60 * MB);
    await cluster.untilSynced("a");
    const usages = await Promise.all(NODE_NAMES.map((name) => cluster.usageOf(name)));
    await audit(cluster, "c", huge, large);
    const longestWait = Math.max(huge.longestWait, large.longestWait);
    return [cluster.lostSyncCount, longestWait, Math.max(...usages.map(({ memory }) => memory))];
  });
}

function starved(type: QueueType): NamedLoad {
  const title = `${type}, an empty follower of 300 queues of 4.5 MB runs a tenth of the time`;
  const figures = [
    figure("in sync", "s"),
    figure("is sent, as a share of the backlog", "×", 1.1),
    figure("peak memory of a node", "MB"),
  ];
  return define(`${type}-starved`, title, figures, async (cluster, scale) => {
    const traffic = await backlog(cluster, type, 1350 * MB * scale, 300);
    await emptyDisk(cluster);
    await cluster.start("c");
    const { child } = cluster.nodes.c;
    const timer = setInterval(() => {
      child.kill("SIGCONT");
      setTimeout(() => timer.hasRef() && child.kill("SIGSTOP"), 100);
    }, 1000);
    child.kill("SIGSTOP");
    const seconds = await cluster.untilSynced("a").finally(() => clearInterval(timer.unref()));
    child.kill("SIGCONT");
    const received = cluster.receivedMegabytes("c");
    const usages = await Promise.all(NODE_NAMES.map((name) => cluster.usageOf(name)));
    await audit(cluster, "c", traffic);
    return [seconds, received / (1350 * scale), Math.max(...usages.map(({ memory }) => memory))];
  });
}

function smallDisks(type: QueueType): NamedLoad {
  const title = `${type}, 550 MB on disks of 1 GB`;
  const figures = ["after missing 40 MB", "after missing a whole new backlog"].map((when) =>
    figure(`a follower's fullest disk ${when}`, "%", 90),
  );
  const measure: Measure = async (cluster, scale) => {
    const traffic = await backlog(cluster, type, 550 * MB * scale);
    const missing = async (action: () => Promise<void>): Promise<number> => {
      await cluster.nodes.c.stop();
      await action();
      return peakDiskUse(cluster, "c", () => rejoin(cluster, "c"));
    };
    const values = [
      await missing(() => passThrough(cluster, traffic, 40 * MB * scale)),
      await missing(async () => {
        await traffic.drain(cluster.nodes.a);
        await traffic.publish(cluster.nodes.a, 550 * MB * scale);
      }),
    ];
    await audit(cluster, "c", traffic);
    return values;
  };
  return define(`${type}-small-disks`, title, figures, measure, (scale) => ({ diskBytes: 1000 * MB * scale }));
}

function slowLink(type: QueueType): NamedLoad {
  const title = `${type}, 6 MB/s through 60 MB for a minute, and an empty follower behind 4 MB/s`;
  const figures = [
    figure("its fullest disk", "MB", 300),
    figure("its links go down", "times", 0),
    figure("longest wait for a confirm", "ms"),
    figure("the leader's peak memory", "MB"),
  ];
  const measure: Measure = async (cluster, scale) => {
    const traffic = await backlog(cluster, type, 60 * MB * scale);
    await emptyDisk(cluster);
    cluster.throttle("c", 4 * MB);
    const stop = await traffic.flow(cluster.nodes.a, 6 * MB);
    traffic.longestWait = 0;
    await cluster.start("c");
    const percent = await peakDiskUse(cluster, "c", () => sleep(60_000 * scale));
    await stop();
    await cluster.untilSynced("a");
    const drops = cluster.nodes.c.logs.filter(({ msg }) => msg === "the link to a node is down").length;
    const { memory } = await cluster.usageOf("a");
    await audit(cluster, "c", traffic);
    return [percent * 10, drops, traffic.longestWait, memory];
  };
  return define(`${type}-slow-link`, title, figures, measure, () => ({ hasProxies: true, diskBytes: 1000 * MB }));
}

function secondFailure(type: QueueType): NamedLoad {
  const title = `${type}, 2 GB, a second node is killed`;
  const figures = [
    figure("pause in confirms, as a follower returns that missed 50 MB", "ms"),
    figure("the same, while an empty one is filled and the killed one restarts", "ms"),
  ];
  return define(`${type}-second-failure`, title, figures, async (cluster, scale) => {
    const { nodes } = cluster;
    const traffic = await backlog(cluster, type, 2000 * MB * scale);
    const pauseDuring = async (action: () => Promise<void>): Promise<number> => {
      const stop = await traffic.flow(nodes.a, MB);
      traffic.longestWait = 0;
      await action();
      await cluster.untilSynced("a");
      await stop();
      return traffic.longestWait;
    };
    await nodes.c.stop();
    await traffic.publish(nodes.a, 50 * MB * scale);
    const returning = await pauseDuring(async () => {
      await cluster.start("c");
      await nodes.b.stop("SIGKILL");
      await cluster.untilSynced("a", 2);
      await cluster.start("b");
    });
    await emptyDisk(cluster);
    const filling = await pauseDuring(async () => {
      await cluster.start("c");
      const isSending = async (): Promise<boolean> =>
        (await cluster.queues("a"))[0]!.replicas.some(({ sync_bytes_sent: sent }) => sent);
      await until("the transfer to begin", isSending);
      await nodes.b.stop("SIGKILL");
      await cluster.start("b");
    });
    await audit(cluster, "c", traffic);
    return [returning, filling];
  });
}
