import { execFile } from "node:child_process";
import { cp, rm } from "node:fs/promises";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { atLength } from "../../support/client.ts";
import { faultyCluster, NAMES } from "../../support/faulty-cluster.ts";
import { connect, scrape } from "../../support/http.ts";
import { MAIN_FILE } from "../../support/serve.ts";

const PERSISTENT = { persistent: true };
const ARGUMENTS = { quorum: { "x-queue-type": "quorum" }, mirrored: {} };
const QUEUES = Object.keys(ARGUMENTS);
const MB = 1e6;

/** Three nodes, with a quorum and a mirrored queue that `a` leads. */
async function replicating() {
  const cluster = await faultyCluster();
  const { nodes } = cluster;
  const api = (name: string, line: string, body?: unknown) => cluster.apiOf(name)(line, body);
  const copyOf = async (queue: string, node: string) =>
    (await api("b", `GET queues/%2F/${queue}`)).body.replicas.find((replica) => replica.node === node);
  const untilSynced = () =>
    atLength(async () => {
      for (const queue of QUEUES)
        for (const node of NAMES) expect(await copyOf(queue, node)).toMatchObject({ state: "synced", lag: 0 });
    });
  const sent: Record<string, string[]> = { quorum: [], mirrored: [] };

  const client = await connect(nodes.a.amqpUrl);
  for (const queue of QUEUES) await client.declare(queue, ARGUMENTS[queue]);
  await untilSynced();
  return {
    ...cluster,
    api,
    client,
    copyOf,
    untilSynced,
    linesOf: (name: string, message: string) => nodes[name].logs.filter(({ msg }) => msg === message),
    /** Sends so many bytes to each queue. */
    fill: async (through: string, bytes: number, size = 100_000) => {
      const publisher = await connect(nodes[through].amqpUrl);
      const fillOne = async (queue: string) => {
        const names = Array.from({ length: bytes / size }, (_, index) => `${sent[queue].length + index}`);
        sent[queue].push(...names);
        const bodies = names.map((name) => name.padEnd(size));
        expect(await publisher.send(queue, bodies, PERSISTENT)).not.toContain("nack");
      };
      await Promise.all(QUEUES.map(fillOne));
    },
    /** Checks that the node's own copies hold all that was sent. */
    audit: async (node: string) => {
      const reader = await connect(nodes[node].amqpUrl);
      for (const queue of QUEUES) {
        expect((await api(node, `PUT queues/%2F/${queue}/leader`, { node })).status).toBe(204);
        const bodies = await reader.drain(queue, sent[queue].length);
        expect(bodies.map((body) => body.trimEnd())).toEqual(sent[queue]);
      }
    },
  };
}

test.for([
  { role: "follower", node: "c", signal: "SIGTERM" },
  { role: "killed leader", node: "a", signal: "SIGKILL" },
] as const)("a $role is sent about what it has missed", async ({ node, signal }) => {
  const { nodes, start, proxies, fill, untilSynced, audit } = await replicating();
  await fill("b", 10 * MB);
  await untilSynced();
  await nodes[node].stop(signal);
  await fill("b", MB);

  let carriedBytes = 0;
  for (const proxy of Object.values(proxies)) proxy.onBytes = (bytes) => void (carriedBytes += bytes.length);
  await start(node);
  await untilSynced();
  expect(carriedBytes).toBeGreaterThan(2 * MB);
  expect(carriedBytes).toBeLessThan(3 * MB);
  await audit(node);
});

test("large messages leave no copy out of sync", async () => {
  const { fill, untilSynced, linesOf, audit } = await replicating();
  await fill("a", 48 * MB, 12 * MB);
  await untilSynced();
  await audit("c");
  expect(linesOf("a", "copies have left sync")).toEqual([]);
});

test("an operator sees a copy leave sync and catch up, and can cancel that and begin it again", async () => {
  const { nodes, start, proxies, fill, copyOf, untilSynced, linesOf, audit } = await replicating();
  const url = `http://127.0.0.1:${nodes.b.ready.http}`;
  const leveret = async (command: string) =>
    (await promisify(execFile)(process.execPath, [MAIN_FILE, ...command.split(" "), "--url", url])).stdout;
  const untilLogged = (message: string, fields: object) =>
    atLength(() => {
      const lines = linesOf("a", message);
      for (const line of lines) expect(line).toMatchObject({ node: "c", ...fields });
      const queues = lines.flatMap((line) => line.queues as object[]);
      expect(queues).toEqual(expect.arrayContaining(QUEUES.map((queue) => ({ vhost: "/", queue }))));
    });
  const throttle = (bytesPerSecond: number) => {
    for (const proxy of Object.values(proxies)) proxy.throttle(bytesPerSecond, '"c"');
  };
  await nodes.c.stop();
  await untilLogged("copies have left sync", { level: "warn", reason: expect.stringContaining("is down") });
  await fill("a", 30 * MB);
  throttle(MB);
  await start("c");

  for (const queue of QUEUES) {
    const copy = await atLength(async () => {
      const status = await copyOf(queue, "c");
      expect(status).toMatchObject({ state: "syncing", sync_bytes_left: expect.any(Number) });
      return status;
    });
    expect((copy.sync_bytes_sent + copy.sync_bytes_left) / (30 * MB)).toBeCloseTo(1, 1);
  }
  const metrics = await scrape(`http://127.0.0.1:${nodes.a.ready.metrics}`, "/metrics/per-object");
  const totalOf = (name: string) =>
    QUEUES.reduce(
      (sum, queue) => sum + metrics[`leveret_queue_replica_${name}{vhost="/",queue="${queue}",node="c"}`],
      0,
    );
  expect(totalOf("sync_sent_bytes")).toBeGreaterThan(0);
  expect((totalOf("sync_sent_bytes") + totalOf("sync_left_bytes")) / (60 * MB)).toBeCloseTo(1, 1);
  expect(await leveret("queues list")).toMatch(/quorum .*\bc \(syncing.*, \d+\.\d of 30\.\d MB\)/);

  await Promise.all(QUEUES.map((queue) => leveret(`cluster cancel-sync ${queue}`)));
  throttle(Infinity);
  await fill("a", MB);
  for (const queue of QUEUES) expect(await copyOf(queue, "c")).toMatchObject({ state: "unsynced" });
  await Promise.all(QUEUES.map((queue) => leveret(`cluster sync ${queue}`)));
  await untilSynced();
  await untilLogged("copies are back in sync", { level: "info" });
  await audit("c");
});

test("a queue that was deleted after a backup can be declared again through the restored node", async () => {
  const { nodes, start, dataDirOf, view, api, client, fill, untilSynced } = await replicating();
  await fill("a", 10, 10);
  await nodes.c.stop();
  await cp(dataDirOf("c"), dataDirOf("backup"), { recursive: true });
  const heightAtBackup = await view.watermarkOf("c");
  await start("c");
  await untilSynced();
  for (const queue of QUEUES) await client.channel.deleteQueue(queue);
  // The backup itself may be one step ahead of etcd.
  await atLength(async () => {
    await client.send(await client.declare("stirred", ARGUMENTS.quorum), ["anything"]);
    expect(await view.watermarkOf("c")).toBeGreaterThan(heightAtBackup + 1);
  });
  await nodes.c.stop();
  await rm(dataDirOf("c"), { recursive: true });
  await cp(dataDirOf("backup"), dataDirOf("c"), { recursive: true });
  await start("c");

  const restored = await connect(nodes.c.amqpUrl);
  for (const queue of QUEUES) {
    await restored.declare(queue, ARGUMENTS[queue]);
    expect(await restored.send(queue, ["new"], PERSISTENT)).toEqual(["ack"]);
  }
  await untilSynced();
  for (const queue of QUEUES) {
    expect(await client.drain(queue, 1)).toEqual(["new"]);
    expect((await api("c", `DELETE queues/%2F/${queue}`)).status).toBe(204);
  }
});
