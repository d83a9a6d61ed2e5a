import { spawn } from "node:child_process";
import { once } from "node:events";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { expect, onTestFinished, test } from "vitest";
import { CLUSTER_SECRET, servedCluster } from "../support/cluster.ts";
import { scratchFolder } from "../support/data-folder.ts";
import { ownEtcd, sharedEtcd } from "../support/etcd.ts";
import { connect } from "../support/http.ts";
import { output } from "../support/programs.ts";
import { MAIN_FILE } from "../support/serve.ts";

const shared = sharedEtcd();

test("a frozen node delays a bind only until its lease ends, and on waking routes nothing by its old view", async () => {
  const { nodes } = await servedCluster(shared, 2);
  const [client, sleeper] = [await connect(nodes.a.amqpUrl), await connect(nodes.b.amqpUrl)];
  await sleeper.declare("q");
  nodes.b.child.kill("SIGSTOP");
  await client.channel.bindQueue("q", "amq.direct", "key");
  const verdict = sleeper.publish("amq.direct", "key", "sent while frozen");
  await client.channel.assertExchange("x", "topic");
  nodes.b.child.kill("SIGCONT");
  expect(await verdict).toBe("ack");
  expect(await sleeper.drain("q")).toEqual(["sent while frozen"]);
});

test("a killed node has all that was declared in its own copy, and gets its name back", async () => {
  const etcd = await ownEtcd();
  const { nodes, start } = await servedCluster(etcd, 2);
  await (await connect(nodes.a.amqpUrl)).channel.assertExchange("x", "topic");
  await nodes.b.stop("SIGKILL");
  await etcd.stop();
  expect(await (await connect((await start("b")).amqpUrl)).hasExchange("x")).toBe(true);

  await etcd.start();
  await nodes.a.stop("SIGKILL");
  await (await connect((await start("a")).amqpUrl)).channel.assertExchange("y", "topic");
});

test("leveret cluster restore refills etcd, by the configuration file that serve uses", async () => {
  const etcd = await ownEtcd();
  const folder = await scratchFolder();
  const config = join(folder, "leveret.conf");
  await writeFile(join(folder, "secret"), `\uFEFF${CLUSTER_SECRET}\r\n`);
  await writeFile(config, `etcd.endpoints = ${etcd.urls}\netcd.prefix = /shop\ncluster.secret_file = secret\n`);
  const env = { LEVERET_ETCD: "", LEVERET_ETCD_PREFIX: "", LEVERET_CLUSTER_SECRET: "" };
  const { nodes, start, dataDirOf } = await servedCluster(etcd, 1, { flags: ["--config", config], env });
  await (await connect(nodes.a.amqpUrl)).channel.assertExchange("x", "topic");
  await nodes.a.stop();
  await etcd.empty();

  const command = [MAIN_FILE, "cluster", "restore", "--config", config, "--data-dir", dataDirOf("a")];
  expect(await output(process.execPath, [...command, "--dry-run"])).toContain("Nothing was changed");
  await expect(start("a")).rejects.toThrow(/status 1.*leveret cluster restore/s);
  expect(await output(process.execPath, command)).toContain("etcd now holds them");
  await start("a");
  const joiner = await start("b", { env: { LEVERET_CLUSTER_SECRET: CLUSTER_SECRET } });
  expect(await (await connect(joiner.amqpUrl)).hasExchange("x")).toBe(true);
});

test("npm run cluster starts three nodes, and Ctrl-C stops them", async () => {
  const script = fileURLToPath(new URL("../../scripts/cluster.js", import.meta.url));
  const child = spawn(process.execPath, [script], { stdio: ["ignore", "pipe", "inherit"] });
  const exited = once(child, "close");
  onTestFinished(async () => {
    child.kill();
    await exited;
  });
  const lines = [];
  await new Promise((resolve) => {
    const reader = createInterface({ input: child.stdout }).on("close", resolve);
    reader.on("line", (line) => (line.startsWith("The cluster is ready") ? resolve(line) : lines.push(line)));
  });
  const nodes = [...lines.join("\n").matchAll(/(amqp:\S+) .* process (\d+)/g)];
  expect(nodes).toHaveLength(3);
  await (await connect(nodes[0][1])).channel.assertExchange("x", "topic");
  expect(await (await connect(nodes[2][1])).hasExchange("x")).toBe(true);

  // In a pipeline, Ctrl-C ends the reader too.
  child.stdout.destroy();
  child.kill("SIGINT");
  expect(await exited).toEqual([0, null]);
  for (const [, , id] of nodes) expect(() => process.kill(Number(id), 0)).toThrow("ESRCH");
});
