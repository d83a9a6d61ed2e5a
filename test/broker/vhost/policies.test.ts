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

/** The names of the policy and the operator policy that a new queue of this type gets. */
async function chosenFor({ client, broker }, type: string) {
  await client.channel.assertQueue(type, { arguments: { "x-queue-type": type } });
  const { policies } = broker.findVhost("/").findQueue(type);
  return [policies.policy?.name, policies.operatorPolicy?.name];
}

test("a policy for lazy queues neither trims a quorum queue nor hides its dead-letter policy", async () => {
  const { client, setPolicies } = await start();
  await client.declareBound("dead", "amq.fanout");
  await setPolicies(
    policy("lazy", "^work$", { "queue-mode": "lazy", "max-length": 1 }, { priority: 1 }),
    policy("letters", "^work$", { "dead-letter-exchange": "amq.fanout" }),
  );
  await client.send(await client.declare("work", { "x-queue-type": "quorum" }), ["1", "2", "3"]);
  client.channel.reject(await client.channel.get("work"), false);
  expect(await client.drain("dead", 1)).toEqual(["1"]);
  expect(await client.drain("work")).toEqual(["2", "3"]);
});

test.for([
  ["queues", ["job"]],
  ["classic_queues", []],
])("a delivery limit for %s leaves %j in a classic queue", async ([scope, left]) => {
  const { client, setPolicies } = await start();
  await setPolicies(policy("limit", "", { "delivery-limit": 0 }, { "apply-to": scope }));
  await client.send(await client.declare("work"), ["job"]);
  client.channel.reject(await client.channel.get("work"), true);
  expect(await client.drain("work")).toEqual(left);
});

test.for([
  ["queue-mode", "lazy", ["quorum"]],
  ["queue-master-locator", "client-local", ["quorum"]],
  ["ha-mode", "all", ["quorum"]],
  ["delivery-limit", 3, ["classic"]],
  ["dead-letter-strategy", "at-least-once", ["classic"]],
  ["max-in-memory-length", 5, ["classic"]],
  ["max-in-memory-bytes", 5, ["classic"]],
  ["target-group-size", 3, ["classic"]],
  ["max-age", "1D", ["classic", "quorum"]],
  ["stream-max-segment-size-bytes", 5000, ["classic", "quorum"]],
  ["initial-cluster-size", 3, ["classic", "quorum"]],
  ["queue-leader-locator", "client-local", []],
  ["queue-version", 2, []],
  ["stream-filter-size-bytes", 32, []],
  ["consumer-timeout", 60_000, []],
  ["overflow", "reject-publish-dlx", []],
] as const)("a policy with %s %s is passed over by %j, and says so", async ([key, value, passing]) => {
  const started = await start();
  const { notices } = await started.setPolicies(policy("high", "", { [key]: value }, { priority: 1 }));
  await started.setPolicies(policy("low", "", { "consumer-timeout": 90_000 }));
  for (const type of ["classic", "quorum"]) {
    const isPassedOver = (passing as readonly string[]).includes(type);
    expect(await chosenFor(started, type)).toEqual([isPassedOver ? "low" : "high", undefined]);
    const notice = new RegExp(`${type} queues (may )?pass over this policy, because it has ${key}`);
    expect(notice.test(notices.join())).toBe(isPassedOver || (type === "classic" && key === "queue-leader-locator"));
  }
});

test("an operator policy is passed over in the same way", async () => {
  const started = await start();
  const { notices } = await started.define(operatorPolicy({ "delivery-limit": 3, "max-length": 1 }));
  expect(notices).toEqual([expect.stringContaining("classic queues pass over this policy")]);
  expect(await chosenFor(started, "classic")).toEqual([undefined, undefined]);
  expect(await chosenFor(started, "quorum")).toEqual([undefined, "ceiling"]);
});

test.for([
  [{ "max-in-memory-length": 0, "dead-letter-exchange": "dead" }, "disputed"],
  [{ "max-in-memory-length": 0, "max-length": 1 }, undefined],
  [{ "queue-leader-locator": "balanced", "dead-letter-exchange": "dead" }, "disputed"],
  [{ "queue-leader-locator": "balanced", "message-ttl": 1 }, undefined],
])("where RabbitMQ's versions differ about %j, a classic queue keeps its messages", async ([definition, chosen]) => {
  const started = await start();
  const { notices } = await started.setPolicies(policy("disputed", "", definition));
  expect(await chosenFor(started, "classic")).toEqual([chosen, undefined]);
  expect(notices).toEqual([expect.stringContaining("classic queues may pass over this policy")]);
});

test("the log at start names the queues that pass over a policy", async () => {
  const queue = (name, type) => ({ vhost: "/", name, arguments: { "x-queue-type": type } });
  const { warnings } = await startOperated({
    definitions: {
      vhosts: [{ name: "/" }],
      policies: [
        policy("limit", "^work", { "delivery-limit": 3 }),
        policy("own", "^work-own", { "max-length": 9 }, { priority: 1 }),
      ],
      queues: [
        queue("work-1", "classic"),
        queue("work-2", "quorum"),
        queue("work-own", "classic"),
        queue("other", "classic"),
      ],
    },
  });
  expect(warnings.filter(({ queues }) => queues)).toMatchObject([{ vhost: "/", policy: "limit", queues: ["work-1"] }]);
});
