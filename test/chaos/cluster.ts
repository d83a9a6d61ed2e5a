import { mkdir, writeFile } from "node:fs/promises";
import { basename, join } from "node:path";
import { onTestFinished } from "vitest";
import { clusterEnvironment } from "../support/cluster.ts";
import { scratchFolder } from "../support/data-folder.ts";
import { ownEtcd } from "../support/etcd.ts";
import { NAMES, openProxy } from "../support/faulty-cluster.ts";
import { freePort } from "../support/free-port.ts";
import { launch } from "../support/serve.ts";
import { capMemory, mountDisk } from "./machine.ts";

/** Three nodes and three members of etcd. Each node has its own disk and memory cap, and proxies on all its ways out. */
export async function startCluster(firstMainFile?: string) {
  const etcd = await ownEtcd({ members: 3 });
  const folder = await scratchFolder();
  const shared = clusterEnvironment(etcd);
  const config = join(folder, "leveret.conf");
  await writeFile(config, "mqtt.durable_queue_type = quorum\n");
  /** The faults that this machine cannot make, each with the reason. */
  const impossible = new Map<string, string>();
  const attempt = <Made>(fault: string, make: () => Made) => {
    try {
      return make();
    } catch (error) {
      return void impossible.set(fault, error.message.trim());
    }
  };
  const deaths: string[] = [];

  async function nodeCalled(name: string) {
    const [amqp, ws, mqtt, stream, http, linkPort] = await Promise.all(Array.from({ length: 6 }, freePort));
    const home = join(folder, name);
    await mkdir(home);
    const disk = attempt("faulty disks", () => mountDisk(home));
    const memory = attempt("a memory cap", () => capMemory(`${basename(folder)}-${name}`));
    const links = await openProxy(linkPort);
    const toEtcd = await Promise.all(etcd.urls.map((url) => openProxy(Number(new URL(url).port))));
    const settings = {
      CONFIG: config,
      NODE_NAME: name,
      AMQP_PORT: amqp,
      WS_PORT: ws,
      MQTT_PORT: mqtt,
      STREAM_PORT: stream,
      HTTP_PORT: http,
      CLUSTER_PORT: linkPort,
      ADVERTISE: links.address,
      ETCD: toEtcd.map(({ address }) => `http://${address}`).join(),
    };
    const env = Object.fromEntries(Object.entries(settings).map(([key, value]) => [`LEVERET_${key}`, `${value}`]));
    const runs: ReturnType<typeof launch>[] = [];
    const stopped = new Set();
    const stop = async (signal: NodeJS.Signals) => {
      stopped.add(runs.at(-1));
      await runs.at(-1)?.stop(signal);
    };
    onTestFinished(() => stop("SIGKILL"));
    const start = (mainFile?: string) => {
      const run = launch(join(home, "data"), { env: { ...shared, ...env }, prelude: memory?.prelude, mainFile });
      runs.push(run);
      run.ready.catch(() => {});
      void run.exited.then(({ code, signal }) => {
        if (stopped.has(run) && !code) return;
        deaths.push(
          `${name} ended by itself with ${signal ?? `status ${code}`}: ${JSON.stringify(run.logs.slice(-8))}`,
        );
      });
      return run.ready;
    };
    const send = (signal: NodeJS.Signals) => void runs.at(-1)!.child.kill(signal);
    return { name, amqp, ws, mqtt, stream, http, disk, memory, links, toEtcd, runs, start, stop, send };
  }

  const nodes = [];
  for (const name of NAMES) nodes.push(await nodeCalled(name));
  for (const node of nodes) await node.start(firstMainFile);
  return { nodes: nodes as Awaited<ReturnType<typeof nodeCalled>>[], etcd, impossible, deaths };
}

export type Cluster = Awaited<ReturnType<typeof startCluster>>;
export type Node = Cluster["nodes"][number];
