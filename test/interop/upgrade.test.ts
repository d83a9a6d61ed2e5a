import { mkdtemp, rm, symlink } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import * as amqp091 from "../chaos/clients/amqp091.ts";
import * as stomp from "../chaos/clients/stomp.ts";
import { startCluster } from "../chaos/cluster.ts";
import { ask, declare, ONE_CONSUMER, QUEUE_TYPES } from "../chaos/definitions.ts";
import { untilAtRest, untilFlowing } from "../chaos/recovery.ts";
import { Traffic } from "../chaos/traffic.ts";
import deadLetters from "../chaos/workloads/dead-letters.ts";
import deduplication from "../chaos/workloads/deduplication.ts";
import delays from "../chaos/workloads/delays.ts";
import transactions from "../chaos/workloads/transactions.ts";
import { Random } from "../simulation/world/random.ts";
import { atLength, deadLettersTo, numbers } from "../support/client.ts";
import { scratchFolder } from "../support/data-folder.ts";
import { apiAt, connect, FULL_RIGHTS } from "../support/http.ts";
import { output } from "../support/programs.ts";
import { serve } from "../support/serve.ts";

/** Version 0.1.0. It is built from this repository's history, with today's dependencies. */
const RELEASE = "f1d8708";
let built: string;
const releasedMain = () => join(built, "dist/cli/main.js");

beforeAll(async () => {
  built = await mkdtemp(join(tmpdir(), "leveret-release-"));
  await output("git", ["archive", "--output", join(built, "source.tar"), RELEASE]);
  await output("tar", ["-xf", "source.tar"], { cwd: built });
  await symlink(resolve("node_modules"), join(built, "node_modules"));
  await output("node_modules/.bin/tsc", ["-p", "tsconfig.build.json"], { cwd: built });
});
afterAll(() => rm(built, { recursive: true }));

test.for(["SIGTERM", "SIGKILL"] as const)("the folder that 0.1.0 leaves after %s opens whole", async (signal) => {
  const folder = await scratchFolder();
  const start = async (mainFile?: string) => {
    const node = await serve(folder, { mainFile });
    onTestFinished(() => node.stop("SIGKILL").then(() => {}));
    return { ...node, client: await connect(node.amqpUrl), url: `http://127.0.0.1:${node.ready.http}` };
  };
  const bodies = numbers(300).map((text, index) => text.padEnd(index % 30 === 0 ? 1_000_000 : 100, "."));
  const persistent = { persistent: true };
  const unique = { ...persistent, headers: { "x-deduplication-header": "key" } };

  const old = await start(releasedMain());
  await apiAt(old.url)("PUT users/ann", { password: "her secret", tags: "administrator" });
  await apiAt(old.url)("PUT permissions/%2F/ann", FULL_RIGHTS);
  await apiAt(old.url)("PUT policies/%2F/short", { pattern: "^short$", definition: { "max-length": 1 } });
  for (const type of ["classic", "quorum"])
    await old.client.send(await old.client.declare(type, { "x-queue-type": type }), bodies, persistent);
  await old.client.declare("unique", { "x-message-deduplication": true, "x-cache-size": 10 });
  await old.client.send("unique", ["first"], unique);
  await old.client.declare("short", deadLettersTo("missing"));
  await old.client.send("short", ["dead", "alive"], persistent);
  await old.client.channel.assertExchange("later", "x-delayed-message", { arguments: { "x-delayed-type": "fanout" } });
  await old.client.declareBound("due", "later");
  await old.client.publish("later", "", "delayed", { ...persistent, headers: { "x-delay": 3_600_000 } });
  await old.stop(signal);

  const { client, url, logs } = await start();
  for (const type of ["classic", "quorum"]) expect(await client.drain(type)).toEqual(bodies);
  await client.send("unique", ["second"], unique);
  expect(await client.drain("unique")).toEqual(["first"]);
  await client.declare("missing");
  await client.send("short", ["newest"], persistent);
  expect((await client.drain("missing", 2)).toSorted()).toEqual(["alive", "dead"]);
  const asAnn = apiAt(url, "ann:her secret");
  const { items } = (await asAnn("GET exchanges/%2F/later/messages")).body;
  await asAnn("POST exchanges/%2F/later/messages/release", { ids: items.map(({ id }) => id) });
  expect(await client.drain("due", 1)).toEqual(["delayed"]);
  expect(logs.filter(({ level }) => level === "error")).toEqual([]);
});

test("no stream is made while a node of 0.1.0 is a member, even one that is down", async () => {
  const [a, b, c] = (await startCluster(releasedMain())).nodes;
  const upgrade = async (node) => {
    await node.stop("SIGTERM");
    await node.start();
  };
  await upgrade(a);
  await upgrade(b);
  const api = apiAt(`http://127.0.0.1:${a.http}`);
  const stream = { durable: true, auto_delete: false, arguments: { "x-queue-type": "stream" } };
  const refusal = { status: 400, text: expect.stringContaining("node 'c' is too old for streams: upgrade it first") };
  expect(await api("PUT queues/%2F/s", stream)).toMatchObject(refusal);
  await c.stop("SIGTERM");
  expect(await api("POST definitions", { queues: [{ vhost: "/", name: "s", ...stream }] })).toMatchObject(refusal);
  await c.start();
  await atLength(async () => expect((await api("PUT queues/%2F/s", stream)).status).toBe(201));
});

test.for(["node by node", "all at once"])("a busy cluster of 0.1.0 is upgraded %s, and loses nothing", async (way) => {
  const { nodes, deaths } = await startCluster(releasedMain());
  const traffic = new Traffic(nodes, new Random(1), () => {});
  onTestFinished(() => traffic.stop());
  for (const workload of [deadLetters, deduplication, delays, transactions]) await workload(traffic);
  const flowsOf = async (name: string) => {
    const ledgers = [];
    for (const type of QUEUE_TYPES) {
      const queue = await declare(traffic, `${name}-${type}`, type, ONE_CONSUMER);
      ledgers.push(traffic.ledger(queue, { repeats: "marked", order: "strict" }));
      stomp.publish(traffic, ledgers.at(-1), queue);
    }
    return ledgers;
  };
  for (const ledger of await flowsOf("busy")) amqp091.consume(traffic, ledger, ledger.name);
  traffic.phase = "publishing";
  expect(await untilFlowing(traffic)).toEqual([]);
  const backlogs = await flowsOf("backlog");
  await atLength(() => expect(Math.min(...backlogs.map((ledger) => ledger.figures().confirmed))).toBeGreaterThan(100));

  if (way === "all at once") {
    await Promise.all(nodes.map((node) => node.stop("SIGTERM")));
    await Promise.all(nodes.map((node) => node.start()));
  } else {
    // These are the changelog's steps.
    for (const node of nodes.slice(0, -1)) await ask(node, `PUT nodes/${node.name}/drain`, {});
    for (const node of nodes) {
      await node.stop("SIGTERM");
      await node.start();
    }
    for (const node of nodes.slice(0, -1)) await ask(node, `DELETE nodes/${node.name}/drain`);
  }

  for (const ledger of backlogs) amqp091.consume(traffic, ledger, ledger.name);
  const stalls = await untilFlowing(traffic);
  traffic.phase = "draining";
  const debts = await untilAtRest(traffic);
  // A node of 0.1.0 that loses a link may repeat a dead or delayed message without a mark, and out of order.
  const isOfOldNode = (breach: string) => /^(expired|rejected|delayed)-\w+: (repeated without|overtaken)/.test(breach);
  const breaches = traffic.ledgers.flatMap((ledger) => ledger.breaches()).filter((breach) => !isOfOldNode(breach));
  expect([...deaths, ...stalls, ...debts, ...breaches]).toEqual([]);
});
