import { cp, rm } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { catalogView } from "../../support/catalog-view.ts";
import { atLength } from "../../support/client.ts";
import { servedCluster } from "../../support/cluster.ts";
import { sharedEtcd } from "../../support/etcd.ts";
import { apiAt, connect } from "../../support/http.ts";

const etcd = sharedEtcd();
const PERSISTENT = { persistent: true };
const QUEUES = ["quorum", "mirrored"];

test("a node that is restored from a copy of its folder costs nothing, though only the absent leader has it all", async () => {
  const { nodes, start, dataDirOf, env } = await servedCluster(etcd, 3);
  const view = catalogView(etcd, env.LEVERET_ETCD_PREFIX);
  const api = apiAt(`http://127.0.0.1:${nodes.a.ready.http}`);
  await api("PUT policies/%2F/mirror", { pattern: "^mirrored", definition: { "ha-mode": "all" } });
  const client = await connect(nodes.a.amqpUrl);
  await client.declare("quorum", { "x-queue-type": "quorum" });
  await client.declare("mirrored");
  const send = async (body: string) => {
    for (const queue of QUEUES) expect(await client.send(queue, [body], PERSISTENT)).toEqual(["ack"]);
  };
  await atLength(async () => expect((await api("GET queues/%2F/quorum")).body.members).toHaveLength(3));
  await view.untilCopies("mirrored", 3);
  await send("early");

  await nodes.b.stop();
  await cp(dataDirOf("b"), dataDirOf("backup"), { recursive: true });
  const heightAtBackup = await view.watermarkOf("b");
  await start("b");
  await view.untilCopies("mirrored", 3);
  await nodes.c.stop();
  await send("late");
  // The backup itself may be one step ahead of etcd.
  await atLength(async () => {
    await client.channel.purgeQueue(await client.declare("stirred", { "x-queue-type": "quorum" }));
    await client.send("stirred", ["anything"]);
    expect(await view.watermarkOf("b")).toBeGreaterThan(heightAtBackup + 1);
  });

  // Frozen first, the leader does not drop the mirror that stops next.
  nodes.a.child.kill("SIGSTOP");
  await Promise.all([nodes.a.stop("SIGKILL"), nodes.b.stop("SIGKILL")]);
  await rm(dataDirOf("b"), { recursive: true });
  await cp(dataDirOf("backup"), dataDirOf("b"), { recursive: true });
  await Promise.all([start("b"), start("c")]);
  expect(nodes.b.logs.map(({ msg }) => msg)).toContainEqual(expect.stringContaining("the data folder is older"));
  const patient = await connect(nodes.c.amqpUrl);
  const outcomes = Promise.all(QUEUES.map((queue) => patient.publish("", queue, "last", PERSISTENT)));
  // Longer than either kind of queue takes to choose a leader.
  expect(await Promise.race([outcomes, sleep(2000, "waiting")])).toBe("waiting");

  await start("a");
  expect(await outcomes).toEqual(["ack", "ack"]);
  const reader = await connect(nodes.b.amqpUrl);
  for (const queue of QUEUES) expect(await reader.drain(queue, 3)).toEqual(["early", "late", "last"]);
});

test("a node that was forgotten while it was frozen stops when it wakes, and stays out", async () => {
  const { nodes, start } = await servedCluster(etcd, 2);
  const api = apiAt(`http://127.0.0.1:${nodes.a.ready.http}`);
  nodes.b.child.kill("SIGSTOP");
  await atLength(async () =>
    expect((await api("DELETE nodes/b?confirm=true")).body).toEqual({ deleted: [], endangered: [] }),
  );
  nodes.b.child.kill("SIGCONT");

  const verdict = "the cluster has forgotten node 'b'";
  expect(await nodes.b.exited).toMatchObject({ code: 1 });
  expect(nodes.b.logs).toContainEqual(
    expect.objectContaining({ level: "error", msg: expect.stringContaining(verdict) }),
  );
  await expect(start("b")).rejects.toThrow(verdict);
  expect((await api("GET nodes")).body).toMatchObject([{ name: "a" }]);
});
