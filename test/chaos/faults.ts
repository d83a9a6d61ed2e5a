import { setTimeout as sleep } from "node:timers/promises";
import { Random } from "../simulation/world/random.ts";
import type { Direction } from "../support/proxy.ts";
import type { Cluster, Node } from "./cluster.ts";
import { insist, keepPicking, operate } from "./operator.ts";
import type { Traffic } from "./traffic.ts";

/** Begins a fault and resolves to what ends it. It gets the nodes in a random order, which its name gives as 1, 2 and 3. */
type Fault = (nodes: Node[], cluster: Cluster, traffic: Traffic) => Promise<() => unknown> | (() => unknown);

const stopping =
  (count: number, signal: NodeJS.Signals): Fault =>
  async (nodes) => {
    await Promise.all(nodes.slice(0, count).map((node) => node.stop(signal)));
    // The next fault may hit them while they start.
    return () => nodes.slice(0, count).forEach((node) => void node.start());
  };

const cuttingPower =
  (count: number): Fault =>
  async (nodes, ...rest) => {
    const restart = await stopping(count, "SIGKILL")(nodes, ...rest);
    await Promise.all(nodes.slice(0, count).map(({ disk }) => disk!.loseUnsynced()));
    return restart;
  };

const OPPOSITE = { forward: "backward", backward: "forward" } as const;

/** Either node may have dialled their link. */
function silence(from: Node, to: Node, direction?: Direction): void {
  to.links.drop(direction, `"from":"${from.name}"`);
  from.links.drop(direction && OPPOSITE[direction], `"from":"${to.name}"`);
}

function isolate([node, ...others]: Node[]): void {
  for (const other of others) silence(node, other);
  node.links.drop();
}

const onNetwork =
  (harm: (nodes: Node[]) => unknown): Fault =>
  (nodes) => {
    harm(nodes);
    return () => nodes.flatMap(({ links, toEtcd }) => [links, ...toEtcd]).forEach((proxy) => proxy.pass());
  };

const memberBeside = (node: Node, { nodes, etcd }: Cluster) => etcd.members[nodes.indexOf(node)];

/** Each group has one fault at a time, and the groups run side by side. */
const GROUPS: Record<string, Fault>[] = [
  {
    "kill 1": stopping(1, "SIGKILL"),
    "kill 1 and 2": stopping(2, "SIGKILL"),
    "kill all nodes": stopping(3, "SIGKILL"),
    "cut the power of 1 and its disk": cuttingPower(1),
    "cut the power of all nodes and their disks": cuttingPower(3),
    "stop 1": stopping(1, "SIGTERM"),
    "freeze 1": ([node]) => {
      node.send("SIGSTOP");
      return () => node.send("SIGCONT");
    },
  },
  {
    "part 1 from the other nodes": onNetwork(isolate),
    "part 1 from 2": onNetwork(([one, other]) => silence(one, other)),
    "hold what 1 sends to 2": onNetwork(([one, other]) => silence(one, other, "forward")),
    "reset the links to 1": onNetwork(([node]) => node.links.cut()),
    "part 1 from etcd": onNetwork(([node]) => node.toEtcd.forEach((proxy) => proxy.drop())),
    "part 1 from everything": onNetwork((nodes) => {
      isolate(nodes);
      for (const proxy of nodes[0].toEtcd) proxy.drop();
    }),
  },
  {
    "fill the disk of 1": async ([{ disk }]) => {
      await disk!.fill();
      return disk!.free;
    },
    "kill the member of etcd beside 1": async ([node], cluster) => {
      await memberBeside(node, cluster).stop();
      return () => memberBeside(node, cluster).start();
    },
    "freeze the member of etcd beside 1": ([node], cluster) => {
      memberBeside(node, cluster).freeze();
      return memberBeside(node, cluster).thaw;
    },
    "drop half of the clients": (_nodes, _cluster, traffic) => {
      const timer = setInterval(() => traffic.dropClients(), 1500);
      return () => clearInterval(timer);
    },
    "kill all of etcd": async (_nodes, { etcd }) => {
      await etcd.stop();
      return etcd.start;
    },
  },
  {
    "drain 1": async ([{ name }], _cluster, traffic) => {
      await operate(traffic, `PUT nodes/${name}/drain`, {});
      return () => insist(traffic, `DELETE nodes/${name}/drain`);
    },
    "move some leaders to 1, and rebalance": ([{ name }], _cluster, traffic) => {
      const stop = keepPicking(traffic, (path) => operate(traffic, `PUT ${path}/leader`, { node: name }));
      return () => {
        stop();
        return operate(traffic, "POST rebalance/queues", {});
      };
    },
    "remove the quorum members on 1": async ([{ name }], _cluster, traffic) => {
      const path = `queues/quorum/replicas/on/${name}`;
      await operate(traffic, `DELETE ${path}/shrink`);
      return () => insist(traffic, `POST ${path}/grow`, { vhost_pattern: "", queue_pattern: "", strategy: "all" });
    },
    "change the types of some queues": (_nodes, _cluster, traffic) => {
      const change = (path: string, type: string) =>
        operate(traffic, `PATCH ${path}`, { type: type === "quorum" ? "classic" : "quorum" });
      return keepPicking(traffic, change);
    },
  },
];

function shuffled<Item>(items: Item[], random: Random): Item[] {
  const ranked = items.map((item) => ({ item, rank: random.fraction() }));
  return ranked.toSorted((left, right) => left.rank - right.rank).map(({ item }) => item);
}

/** Harms the cluster for so long, and resolves to the faults that it made once all have ended. */
export async function makeFaults(
  cluster: Cluster,
  traffic: Traffic,
  seed: number,
  seconds: number,
  tell: (text: string) => void,
) {
  const endsAt = Date.now() + 1000 * seconds;
  const made: string[] = [];
  const run = async (group: Record<string, Fault>, index: number) => {
    const random = new Random(GROUPS.length * seed + index);
    const wait = (least: number, most: number) =>
      sleep(Math.max(0, Math.min(random.between(least, most), endsAt - Date.now())));
    const names = Object.keys(group).filter(
      (name) => !(name.includes("disk") && cluster.impossible.has("faulty disks")),
    );
    // Each has its turn before any comes again.
    for (let left: string[] = []; ;) {
      await wait(1000, 16_000);
      if (Date.now() >= endsAt - 500) return;
      if (left.length === 0) left = shuffled(names, random);
      const [name, nodes] = [left.pop()!, shuffled(cluster.nodes, random)];
      const text = name.replaceAll(/\d/g, (place) => nodes[Number(place) - 1].name);
      tell(`begin: ${text}`);
      made.push(name);
      const end = await group[name](nodes, cluster, traffic);
      // A few outlast the 30 s for which a publish waits for a leader.
      await (random.chance(0.05) ? wait(31_000, 36_000) : wait(300, 9000));
      await end();
      tell(`end:   ${text}`);
    }
  };
  await Promise.all(GROUPS.map(run));
  return { made, missed: GROUPS.flatMap(Object.keys).filter((name) => !made.includes(name)) };
}
