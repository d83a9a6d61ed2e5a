import { expect, test } from "vitest";
import { eventually } from "../../support/client.ts";
import { startOperated } from "../../support/operated.ts";

const policy = (name, pattern, definition, rest = {}) => ({ vhost: "/", name, pattern, definition, ...rest });
const operatorPolicy = (definition) => ({
  parameters: [{ vhost: "/", component: "operator_policy", name: "ceiling", value: { pattern: "", definition } }],
});

async function start() {
  const operated = await startOperated();
  const setPolicies = (...policies) => operated.define({ policies });
  return { ...operated, setPolicies, client: await operated.connect() };
}

test("a length limit trims a queue that exists, and ends with its policy", async () => {
  const { client, setPolicies, broker, remove } = await start();
  await client.send(await client.declare("work"), ["1", "2", "3"]);
  await setPolicies(policy("short", "^work$", { "max-length": 1 }));
  await client.untilCount("work", 1);

  await remove(broker.context.catalog.all("policy")[0]);
  await client.send("work", ["4"]);
  expect(await client.drain("work")).toEqual(["3", "4"]);
});

test("a time to live and a dead-letter exchange reach a queue that exists, from its next message on", async () => {
  const { client, setPolicies } = await start();
  await client.declareBound("dead", "amq.fanout");
  await client.send(await client.declare("work"), ["old"]);
  await setPolicies(policy("brief", "^work$", { "message-ttl": 1, "dead-letter-exchange": "amq.fanout" }));
  await client.send("work", ["new"]);
  expect(await client.drain("dead", 1)).toEqual(["new"]);
  expect(await client.drain("work")).toEqual(["old"]);
});

test("a quorum queue passes over a policy for mirroring, and takes the next", async () => {
  const { client, setPolicies } = await start();
  await setPolicies(
    policy("mirror", "", { "ha-mode": "all", "max-length": 1 }, { priority: 1 }),
    policy("bounded", "", { "max-length": 2 }),
  );
  for (const type of ["classic", "quorum"]) {
    await client.channel.assertQueue(type, { arguments: { "x-queue-type": type } });
    await client.send(type, ["1", "2", "3"]);
  }
  expect([await client.drain("classic"), await client.drain("quorum")]).toEqual([["3"], ["2", "3"]]);
});

test("expires removes a queue that was already idle", async () => {
  const { client, setPolicies, broker } = await start();
  await client.declare("idle");
  await setPolicies(policy("tidy", "^idle$", { expires: 1 }));
  await eventually(() => expect(broker.findVhost("/")!.queues.has("idle")).toBe(false));
});

test("an alternate exchange reaches a channel that has already published on the route", async () => {
  const { client, setPolicies } = await start();
  await client.declareBound("strays", "amq.fanout");
  await client.channel.assertExchange("orders", "direct");
  await client.publish("orders", "key", "before");
  await setPolicies(policy("catch", "^orders$", { "alternate-exchange": "amq.fanout" }, { "apply-to": "exchanges" }));
  await client.publish("orders", "key", "after");
  expect(await client.drain("strays")).toEqual(["after"]);
});

test("only the matching policy with the highest priority applies, and only to its kind of queue", async () => {
  const { client, setPolicies } = await start();
  await setPolicies(
    policy("low", "", { "max-length": 1, overflow: "reject-publish" }),
    policy("high", "", { "max-length": 2 }, { priority: 1 }),
    policy("quorum", "", { "max-length": 3 }, { priority: 2, "apply-to": "quorum_queues" }),
  );
  await client.send(await client.declare("classic"), ["1", "2", "3", "4"]);
  await client.send(await client.declare("quorum", { "x-queue-type": "quorum" }), ["1", "2", "3", "4"]);
  expect(await client.drain("classic")).toEqual(["3", "4"]);
  expect(await client.drain("quorum")).toEqual(["2", "3", "4"]);
});

test.for([
  [1, 2, 3],
  [3, 1, 2],
  [2, 3, 1],
])("the lowest limit holds of argument %i, policy %i and operator policy %i", async ([own, stated, imposed]) => {
  const { client, setPolicies, define } = await start();
  await client.declare("work", { "x-max-length": own });
  await setPolicies(policy("short", "work", { "max-length": stated }));
  await define(operatorPolicy({ "max-length": imposed }));
  await client.send("work", ["1", "2", "3", "4"]);
  expect(await client.drain("work")).toEqual(["4"]);
});

test("a pattern may look ahead", async () => {
  const { client, setPolicies } = await start();
  const names = [await client.declare("work"), await client.declare("")];
  await setPolicies(policy("named", String.raw`^(?!amq\.).*`, { "max-length": 1 }));
  for (const name of names) await client.send(name, ["1", "2"]);
  expect(await Promise.all(names.map((name) => client.count(name)))).toEqual([1, 2]);
});

test.for([
  { pattern: "^(a+)+$", warningCount: 0 },
  { pattern: "^(?!b)(a+)+$", warningCount: 1 },
])("$pattern, which would backtrack for years, does not stall the broker", async ({ pattern, warningCount }) => {
  const { client, setPolicies, warnings } = await start();
  const names = Array.from({ length: 50 }, (_, index) => `${"a".repeat(100)}-${index}`);
  for (const name of names) await client.declare(name);
  await setPolicies(policy("slow", pattern, { "max-length": 0 }));
  await client.send(names[0], ["kept"]);
  expect(await client.drain(names[0])).toEqual(["kept"]);
  expect(warnings.filter((warning) => warning.pattern === pattern)).toHaveLength(warningCount);
});
