import { expect, test } from "vitest";
import { follow, open, PATIENCE, shows } from "../support/console.ts";
import { faultyCluster } from "../support/faulty-cluster.ts";
import { connect } from "../support/http.ts";

const MB = 1e6;

test("the overview keeps its past when a node is killed, and the node's copy is seen to catch up", async () => {
  const { nodes, start, proxies } = await faultyCluster();
  const client = await connect(nodes.a.amqpUrl);
  await client.declare("orders", { "x-queue-type": "quorum" });
  const page = await open({ httpUrl: `http://127.0.0.1:${nodes.b.ready.http}` }, "overview");
  const backlog = page.getByRole("region", { name: "Backlog" });
  await shows(backlog, "Blank where a node has no samples");
  await follow(page, "Cluster");
  const row = page.getByRole("row").filter({ hasText: "orders" });
  await shows(row, "c: follower");

  await nodes.c.stop("SIGKILL");
  await page.goBack();
  expect(await backlog.innerText()).not.toContain("Gathering samples");

  const bodies = Array.from({ length: 300 }, () => "".padEnd(MB / 10));
  expect(await client.send("orders", bodies, { persistent: true })).not.toContain("nack");
  const throttle = (bytesPerSecond: number) => {
    for (const proxy of Object.values(proxies)) proxy.throttle(bytesPerSecond, '"c"');
  };
  throttle(MB / 2);
  await start("c");
  await follow(page, "Cluster");
  const progress = page.getByRole("progressbar", { name: "Copy on c" });
  const sent = async () => Number(await progress.getAttribute("value"));
  const first = await sent();
  expect(Number(await progress.getAttribute("max")) / (30 * MB)).toBeCloseTo(1, 1);
  await expect.poll(sent, PATIENCE).toBeGreaterThan(first);
  await follow(page, "orders");
  const replicas = page.getByRole("region", { name: "Replicas" });
  await shows(replicas, "MiB to go");
  throttle(Infinity);
  await shows(replicas, "c\tfollower\tsynced");
});
