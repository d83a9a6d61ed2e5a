import { expect, onTestFinished, test } from "vitest";
import { collect, define, federate, numbers } from "../../support/bridges.ts";
import { eventually, text } from "../../support/client.ts";
import { connect, FULL_RIGHTS } from "../../support/http.ts";
import { FaultyProxy } from "../../support/proxy.ts";
import { sharedBroker } from "./fixture.ts";

const down = sharedBroker();
const up = sharedBroker();

/** The keys that the links of other brokers have bound to an exchange. */
const linkedKeys = async ({ api }, exchange, vhost = "%2F") =>
  (await api(`GET exchanges/${vhost}/${exchange}/bindings/source`)).body
    .filter(({ destination }) => destination.startsWith("federation:"))
    .map(({ routing_key }) => routing_key)
    .sort();
const expectKeys = (side, exchange, keys, vhost?) =>
  eventually(async () => expect(await linkedKeys(side, exchange, vhost)).toEqual(keys));
const namesOn = async ({ api }, kind, prefix) =>
  (await api(`GET ${kind}`)).body.map(({ name }) => name).filter((name) => name.startsWith(prefix));

test("an exchange link follows the bindings, marks its messages, and cleans up after itself", async () => {
  await down.client.channel.assertExchange("news", "topic");
  await down.client.declareBound("sport", "news", "sport.#");
  await down.client.declareBound("also-sport", "news", "sport.#");
  const link = await federate(down.api, "news", { uri: up.uri });
  const uri = `amqp://127.0.0.1:${up.broker.amqpPort}`;
  expect(link).toMatchObject({ type: "exchange", exchange: "news", upstream_exchange: "news", uri });
  const { name: clusterName } = (await down.api("GET cluster-name")).body;
  expect(clusterName).toMatch(/^leveret-.{8}$/);
  expect(await namesOn(up, "queues", "federation: news")).toEqual([`federation: news -> ${clusterName}`]);

  await down.client.declareBound("weather", "news", "weather");
  await expectKeys(up, "news", ["sport.#", "weather"]);
  await up.client.publish("news", "sport.golf", "hole", { userId: "guest" });
  const { fields, properties } = await down.client.take("sport");
  expect(fields).toMatchObject({ exchange: "news", routingKey: "sport.golf" });
  expect(properties.userId).toBeUndefined();
  expect(properties.headers["x-received-from"]).toEqual([
    { uri, exchange: "news", redelivered: false, "cluster-name": expect.any(String), vhost: "/" },
  ]);

  await down.client.channel.unbindQueue("also-sport", "news", "sport.#");
  await down.client.channel.deleteQueue("weather");
  await expectKeys(up, "news", ["sport.#"]);
  await down.api("DELETE policies/%2F/news");
  await eventually(async () => expect(await namesOn(up, "queues", "federation: news")).toEqual([]));
  expect(await namesOn(up, "exchanges", "federation: news")).toEqual([]);
  expect([...up.logs, ...down.logs].join()).not.toMatch(/no effect|guest:guest/);
});

test("what is published while a link is down arrives later, and bindings that went meanwhile go", async () => {
  const proxy = await FaultyProxy.open(up.broker.amqpPort);
  onTestFinished(() => proxy.close());
  await down.client.channel.assertExchange("gap", "direct");
  for (const key of ["kept", "stale"]) await down.client.declareBound("gap.q", "gap", key);
  await federate(down.api, "gap", { uri: `amqp://${proxy.address}`, "reconnect-delay": 0.1, exchange: "gap" });
  proxy.cut();
  await eventually(async () =>
    expect((await down.api("GET federation-links/state/down")).body).toContainEqual(
      expect.objectContaining({ exchange: "gap", status: "error", error: expect.stringContaining(proxy.address) }),
    ),
  );
  await down.client.channel.unbindQueue("gap.q", "gap", "stale");
  for (const body of numbers(5)) await up.client.publish("gap", "kept", body);
  // New settings must not cost the messages that wait on the upstream.
  await define(down.api, "parameters/federation-upstream/%2F/gap", { value: { uri: up.uri, "prefetch-count": 2 } });
  const { bodies } = await collect(down.client, "gap.q");
  await eventually(() => expect(bodies).toEqual(numbers(5)));
  await expectKeys(up, "gap", ["kept"]);
});

test("two brokers that federate each other by a loose pattern get each message once, and breed no links", async () => {
  const sides = [
    [down, up],
    [up, down],
  ];
  for (const [side] of sides) {
    await side.client.channel.assertExchange("both", "fanout");
    await side.client.declareBound("copy", "both");
  }
  for (const [side, other] of sides) await federate(side.api, "both", { uri: other.uri, "max-hops": 5 });
  const received = await Promise.all(sides.map(([side]) => collect(side.client, "copy")));
  for (const [index, [side]] of [...sides, ...sides].entries()) {
    await side.client.publish("both", "", `${index}`);
    await eventually(() =>
      expect(received.map(({ bodies }) => bodies)).toEqual([numbers(index + 1), numbers(index + 1)]),
    );
  }
  for (const [side] of sides) expect((await side.api("GET federation-links")).body).toHaveLength(1);
});

test.each([
  [1, ["own"]],
  [2, ["far", "own"]],
])("with max-hops %i, a chain of vhosts in one broker carries %j", async (hops, expected) => {
  const [first, second, third] = ["a", "b", "c"].map((letter) => `${letter}${hops}`);
  const clients = {};
  for (const vhost of [first, second, third]) {
    await define(down.api, `vhosts/${vhost}`, {});
    await down.api(`PUT permissions/${vhost}/guest`, FULL_RIGHTS);
    clients[vhost] = await connect(`${down.uri}/${vhost}`);
    await clients[vhost].channel.assertExchange("chain", "direct");
  }
  await clients[second].declareBound("middle", "chain", "key");
  await clients[third].declareBound("end", "chain", "key");
  await federate(down.api, "chain", { uri: `amqp:///${first}`, "max-hops": hops }, second);
  await federate(down.api, "chain", { uri: `amqp:///${second}`, "max-hops": hops }, third);
  await expectKeys(down, "chain", Array(hops).fill("key"), first);
  const { bodies } = await collect(clients[third], "end");
  await clients[first].publish("chain", "key", "far");
  await clients[second].take("middle");
  await clients[second].publish("chain", "key", "own");
  await eventually(() => expect(bodies).toEqual(expected));
});

test("a queue link fetches only for a consumer that has nothing to do", async () => {
  await down.client.declare("work");
  await up.client.declareBound("work", "amq.direct", "job");
  const forged = { "x-received-from": [{ uri: 1 }, { uri: 1 }, "text"], CC: ["other"] };
  await up.client.publish("amq.direct", "job", "0");
  await up.client.publish("amq.direct", "job", "1", { headers: forged });
  await up.client.send("work", numbers(98, 2));
  const { id, node } = await federate(down.api, "work", { uri: up.uri, "prefetch-count": 5 });
  expect(await up.client.channel.checkQueue("work")).toMatchObject({ messageCount: 100, consumerCount: 0 });

  const channel = await down.client.openChannel();
  await channel.prefetch(2);
  const held = [];
  await channel.consume("work", (message) => held.push(message));
  await eventually(async () => {
    expect(held.map(text)).toEqual(["0", "1"]);
    expect(await up.client.channel.checkQueue("work")).toMatchObject({ consumerCount: 0 });
  });
  expect(await up.depth("work")).toBeGreaterThanOrEqual(90);
  const entry = { queue: "work", "visit-count": 1 };
  expect(held.map(({ properties }) => properties.headers)).toMatchObject([
    { "x-original-exchange": "amq.direct", "x-original-routing-key": "job", "x-received-from": [entry] },
    { "x-original-cc": ["other"], "x-received-from": [entry, { uri: 1 }, { uri: 1 }, "text"] },
  ]);
  await channel.close();

  expect((await down.api(`DELETE federation-links/vhost/%2F/${id}/${node}/restart`)).status).toBe(204);
  const { bodies } = await collect(down.client, "work");
  await eventually(() => expect(bodies).toEqual(numbers(100)));
});

test("after a failure a queue link waits for a consumer that could be its old one", async () => {
  const proxy = await FaultyProxy.open(up.broker.amqpPort);
  onTestFinished(() => proxy.close());
  for (const { client } of [up, down]) await client.declare("late");
  await federate(down.api, "late", { uri: `amqp://${proxy.address}` });
  proxy.cut();
  await up.client.send("late", numbers(10));
  const old = await up.client.openChannel();
  await old.prefetch(3);
  await old.consume("late", () => {});
  const { bodies } = await collect(down.client, "late");
  let requests = 0;
  proxy.onBytes = (_, direction) => {
    if (direction === "forward") requests++;
  };
  proxy.pass();
  await eventually(() => expect(requests).toBeGreaterThan(9));
  await old.close();
  await eventually(() => expect(bodies).toEqual(numbers(10)));
});

test("a policy names its upstreams in one way: by name, set or pattern", async () => {
  await down.client.channel.assertExchange("many", "fanout");
  for (const name of ["east", "west"]) {
    await define(down.api, `parameters/federation-upstream/%2F/${name}`, { value: { uri: up.uri, exchange: name } });
  }
  const members = [{ upstream: "east", exchange: "north" }, { upstream: "missing" }];
  await define(down.api, "parameters/federation-upstream-set/%2F/some", { value: members });
  const linksUnder = async (definition) => {
    await define(down.api, "policies/%2F/many", { pattern: "^many$", definition });
    return (await down.api("GET federation-links")).body.map((link) => link.upstream_exchange);
  };
  expect(await linksUnder({ "federation-upstream-set": "all" })).toEqual(["east", "west"]);
  expect(await linksUnder({ "federation-upstream-set": "some" })).toEqual(["north"]);
  expect(await linksUnder({ "federation-upstream-pattern": "^w" })).toEqual(["west"]);
  await expect(linksUnder({ "federation-upstream": "east", "federation-upstream-set": "all" })).rejects.toThrow("both");
});
