import { expect, onTestFinished, test } from "vitest";
import { startBroker } from "../../../src/index.ts";
import { atLength, text } from "../../support/client.ts";
import { connect as connectTo } from "../../support/http.ts";
import { depth, fill, numbers, useBrokers } from "./fixture.ts";

const { api, connect, migrate, amqpUrl, httpUrl } = useBrokers(["rabbitmq_shovel", "rabbitmq_federation"]);

async function newVhost(name: string) {
  await api("rabbitmq", "PUT", `vhosts/${name}`, { description: "from RabbitMQ" });
  return connect("rabbitmq", name);
}

const untilCounted = (vhost: string, queue: string, figures: object) =>
  atLength(async () => expect(await api("rabbitmq", "GET", `queues/${vhost}/${queue}`)).toMatchObject(figures));

/** RabbitMQ lists a new connection some seconds late. */
const untilListed = (vhost: string) =>
  atLength(async () => {
    const connections = await api("rabbitmq", "GET", `vhosts/${vhost}/connections`);
    expect(connections.map((each) => each.client_properties?.product)).toContain("amqplib");
  });

test("the plan changes nothing, and then a lived-in vhost arrives as it was", async () => {
  const old = await newVhost("shop");
  await api("rabbitmq", "PUT", "users/ann", { password: "secret", tags: "" });
  await api("rabbitmq", "PUT", "permissions/shop/ann", { configure: ".*", write: ".*", read: ".*" });
  await api("rabbitmq", "PUT", "policies/shop/dead", {
    pattern: "^work",
    definition: { "dead-letter-exchange": "amq.fanout" },
  });
  await old.channel.assertExchange("orders", "topic");
  for (const name of ["work", "audit", "twin"])
    await old.declareBound(name, "orders", name === "twin" ? "cc" : "order.#");
  await old.declareBound("dead", "amq.fanout");
  await old.channel.bindQueue(await old.declare("traced"), "amq.headers", "", { trace: null });
  await old.declare("log", { "x-queue-type": "stream" });
  await old.declare("mine", {}, { exclusive: true });
  await old.declare("unread", {}, { autoDelete: true });
  await old.declare("full", { "x-max-length": 300 });
  await old.declare("safe", { "x-queue-type": "quorum", "x-delivery-limit": 0 });
  await old.declare("ranked", { "x-max-priority": 5 });
  for (const name of ["log", "unread", "full", "safe"]) await fill(old, name, numbers(300));
  for (const priority of [1, 5, 3]) await fill(old, "ranked", [`${priority}`], { priority });
  const ann = await connect("rabbitmq", "shop", "ann:secret");
  const headers = { CC: ["cc"], small: { "!": "short", value: 7 }, bytes: Buffer.of(255) };
  await ann.publish("orders", "order.new", Buffer.alloc(3_000_000, "x"), {
    userId: "ann",
    headers,
    expiration: "900000",
  });
  old.channel.reject(await old.channel.get("work"), false);
  await untilCounted("shop", "dead", { messages: 1 });
  const peek = async (client, queue) => {
    const { fields, properties, content } = await client.channel.get(queue);
    await client.channel.recover();
    return { route: [fields.exchange, fields.routingKey], properties, body: content.toString("base64") };
  };
  const originals = [await peek(old, "dead"), await peek(old, "audit")];
  expect(originals[0].properties).toMatchObject({ userId: "ann", headers: { "x-death": [{ queue: "work" }] } });

  const before = await api("leveret", "GET", "definitions");
  const refused = await migrate(["--vhost", "shop", "--only-amqp091"], "n\n").ended;
  expect(refused.code).toBe(1);
  for (const part of [
    /Without the stream protocol.*\n +'log'/,
    /exclusive.*\n +'mine'/,
    /user 'ann' from 127/,
    /at its delivery limit.*--risk-delivery-limit:\n +'safe'/,
    /nothing was changed/,
  ])
    expect(refused.output).toMatch(part);
  expect(await api("leveret", "GET", "definitions")).toEqual(before);

  const done = await migrate(["--vhost", "shop", "--risk-delivery-limit", "--only-amqp091"], "yes\n").ended;
  expect(done).toMatchObject({ code: 0, output: expect.stringContaining("Moved 906 messages.") });
  expect(await migrate(["--vhost", "shop", "--yes"]).ended).toMatchObject({
    code: 0,
    output: expect.stringContaining("Moved 0 messages."),
  });
  const moved = await connect("leveret", "shop", "ann:secret");
  expect([await peek(moved, "dead"), await peek(moved, "audit")]).toEqual(originals);
  expect(await depth(moved, "twin")).toBe(1);
  await moved.publish("amq.headers", "", "any value", { headers: { trace: 7 } });
  expect(await depth(moved, "traced")).toBe(1);
  for (const name of ["unread", "full", "safe"]) {
    expect(await moved.drain(name)).toEqual(numbers(300));
    expect(await depth(old, name)).toBe(0);
  }
  expect(done.output).toContain("Copied 300 messages of streams");
  expect(await moved.drain("ranked")).toEqual(["5", "3", "1"]);
  expect(await api("leveret", "GET", "vhosts/shop")).toMatchObject({ description: "from RabbitMQ" });
});

test("what Leveret would drop stays on RabbitMQ, and is named", async () => {
  const old = await newVhost("risky");
  await api("leveret", "PUT", "vhosts/risky");
  await api("leveret", "PUT", "operator-policies/risky/short", {
    pattern: "^capped",
    definition: { "message-ttl": 1 },
  });
  const here = await connect("leveret", "risky");
  const names = ["capped", "crowded", "heavy", "to-capped", "perishable", "expiring"];
  await old.declare("capped");
  for (const [name, table] of Object.entries({
    crowded: { "x-max-length": 10 },
    heavy: { "x-max-length-bytes": 10 },
  })) {
    for (const client of [old, here]) await client.declare(name, table);
    await fill(here, name, [..."abcdef"]);
  }
  await old.channel.bindQueue("capped", "amq.fanout", "");
  await old.declare("to-capped", { "x-message-ttl": 900_000, "x-dead-letter-exchange": "amq.fanout" });
  await old.declare("perishable", { "x-message-ttl": 900_000 });
  await old.declare("expiring");
  for (const name of names) await fill(old, name, numbers(10), name === "expiring" ? { expiration: "900000" } : {});
  await old.channel.prefetch(1);
  for (const name of ["perishable", "expiring"]) await old.channel.consume(name, () => {});

  const { code, output } = await migrate(["--vhost", "risky", "--yes"]).ended;
  expect(code).toBe(1);
  for (const part of [
    /capped .* message-ttl 1 in place of none/,
    /crowded .* is full/,
    /to-capped .* go to 'capped'/,
    /expiring .* consumers .*on RabbitMQ: switch them/,
  ])
    expect(output).toMatch(part);
  expect(await Promise.all(names.map((name) => depth(old, name)))).toEqual([10, 6, 6, 10, 9, 9]);
  for (const name of ["crowded", "heavy"]) expect(await here.drain(name)).toEqual([..."abcdef0123"]);

  await old.connection.close();
  await api("leveret", "DELETE", "operator-policies/risky/short");
  await atLength(async () => expect(await api("rabbitmq", "GET", "consumers/risky")).toEqual([]));
  await untilCounted("risky", "perishable", { consumers: 0 });
  await migrate(["--vhost", "risky", "--yes"]).ended;
  for (const name of ["crowded", "heavy"]) expect(await here.drain(name)).toEqual(numbers(6, 4));
  for (const name of ["capped", "perishable", "expiring"]) expect(await here.drain(name)).toEqual(numbers(10));
});

test("a message that RabbitMQ would drop if it came back is held until Leveret has room", async () => {
  const old = await newVhost("last");
  await api("leveret", "PUT", "vhosts/last");
  const here = await connect("leveret", "last");
  for (const client of [old, here]) {
    await client.declare("q", { "x-queue-type": "quorum", "x-delivery-limit": 0, "x-max-length-bytes": 5 });
    await fill(client, "q", [client === old ? "old" : "new"]);
  }
  const run = migrate(["--vhost", "last", "--yes", "--risk-delivery-limit", "--only-amqp091"]);
  await atLength(() => expect(run.output).toContain("Still trying"));
  expect(text(await here.channel.get("q", { noAck: true }))).toBe("new");
  expect((await run.ended).code).toBe(0);
  expect(await here.drain("q")).toEqual(["old"]);
});

test("a kill loses no message that is at RabbitMQ's delivery limit, and the limit is as before afterwards", async () => {
  const old = await newVhost("limit");
  await api("leveret", "PUT", "vhosts/limit");
  const here = await connect("leveret", "limit");
  for (const client of [old, here]) {
    await client.declare("default", { "x-queue-type": "quorum", "x-max-length-bytes": 5 });
    await fill(client, "default", [client === old ? "old" : "new"]);
  }
  await fill(old, await old.declare("own", { "x-queue-type": "quorum", "x-delivery-limit": 3 }), ["kept"]);
  for (let count = 0; count < 20; count++) {
    old.channel.nack(await old.channel.get("default"));
    await atLength(async () => expect(await depth(old, "default")).toBe(1));
  }

  const doomed = migrate(["--vhost", "limit", "--yes", "--follow"]);
  await atLength(() => expect(doomed.output).toMatch(/'default'.* is full/));
  doomed.child.kill("SIGKILL");
  await atLength(async () => expect(await depth(old, "default")).toBe(1));
  expect(await here.drain("default")).toEqual(["new"]);
  expect(await migrate(["--vhost", "limit", "--yes"]).ended).toMatchObject({
    code: 1,
    output: expect.stringMatching(/own .*at its delivery limit/),
  });
  expect(await here.drain("default")).toEqual(["old"]);
  expect(await old.drain("own")).toEqual(["kept"]);
  for (const side of ["rabbitmq", "leveret"] as const)
    expect(await api(side, "GET", "operator-policies/limit")).toEqual([]);
});

test("a second run keeps what was changed on Leveret, and copies what was changed on RabbitMQ", async () => {
  await newVhost("again");
  const policy = (length) => ({ pattern: "^q", definition: { "max-length": length } });
  await api("rabbitmq", "PUT", "users/bob", { password: "leaked", tags: "" });
  await api("rabbitmq", "PUT", "permissions/again/bob", { configure: ".*", write: ".*", read: ".*" });
  for (const name of ["deleted", "here", "there"]) await api("rabbitmq", "PUT", `policies/again/${name}`, policy(1));
  const lengthsAfterRun = async () => {
    expect((await migrate(["--vhost", "again", "--yes"]).ended).code).toBe(0);
    const policies = await api("leveret", "GET", "policies/again");
    return Object.fromEntries(policies.map(({ name, definition }) => [name, definition["max-length"]]));
  };
  await lengthsAfterRun();
  await api("leveret", "PUT", "users/bob", { password: "renewed", tags: "" });
  await api("leveret", "DELETE", "policies/again/deleted");
  await api("leveret", "PUT", "policies/again/here", policy(2));
  await api("rabbitmq", "PUT", "policies/again/there", policy(3));
  expect(await lengthsAfterRun()).toEqual({ here: 2, there: 3 });
  await connect("leveret", "again", "bob:renewed");

  await api("leveret", "DELETE", "vhosts/again");
  expect(await lengthsAfterRun()).toEqual({ deleted: 1, here: 1, there: 3 });
});

test("following does not wait for a shovel between RabbitMQ's own queues", async () => {
  const old = await newVhost("inner");
  await fill(old, await old.declare("from"), numbers(5));
  const value = { "src-uri": "amqp:///inner", "src-queue": "from", "dest-uri": "amqp:///inner", "dest-queue": "to" };
  await api("rabbitmq", "PUT", "parameters/shovel/inner/inner", { value });
  await untilCounted("inner", "to", { messages: 5 });
  await old.connection.close();
  const { code, output } = await migrate(["--vhost", "inner", "--yes", "--follow"]).ended;
  expect(code).toBe(0);
  expect(output).not.toContain("has no effect");
  expect(await (await connect("leveret", "inner")).drain("to")).toEqual(numbers(5));
});

test.each(["federation-upstream", "shovel"])("a %s that reads an exchange switches last", async (component) => {
  const vhost = component;
  const far = await startBroker();
  onTestFinished(() => far.close());
  const upstream = await connectTo(far.amqpUrl);
  const old = await newVhost(vhost);
  for (const { channel } of [upstream, old]) await channel.assertExchange("news", "fanout");
  await old.channel.bindQueue(await old.declare("inbox"), "news", "");
  const uri = `amqp://guest:guest@127.0.0.1:${far.amqpPort}/%2F`;
  const shovel = { "src-uri": uri, "src-exchange": "news", "dest-uri": `amqp:///${vhost}`, "dest-exchange": "news" };
  const parameter = `parameters/${component}/${vhost}/far`;
  await api("rabbitmq", "PUT", parameter, { value: component === "shovel" ? shovel : { uri } });
  const definition = { "federation-upstream": "far" };
  await api("rabbitmq", "PUT", `policies/${vhost}/news`, { pattern: "^news$", definition });
  const untilArrives = (client, body) =>
    atLength(async () => {
      await upstream.publish("news", "", body);
      expect(await client.drain("inbox")).toContain(body);
    });
  await untilArrives(old, "probe");
  await untilListed(vhost);

  const refusal = { code: 1, output: expect.stringContaining("not copied while RabbitMQ has clients") };
  expect(await migrate(["--vhost", vhost, "--yes"]).ended).toMatchObject(refusal);
  const run = migrate(["--vhost", vhost, "--yes", "--follow"]);
  await atLength(() => expect(run.output).toContain("Waiting for"));
  const [fresh, arrived] = [await connect("leveret", vhost), []];
  for (const body of numbers(20)) await upstream.publish("news", "", body);
  await atLength(async () => {
    arrived.push(...(await fresh.drain("inbox")).filter((body) => body !== "probe"));
    expect(arrived).toEqual(numbers(20));
  });
  expect(await api("leveret", "GET", `parameters/${component}/${vhost}`)).toEqual([]);

  await old.connection.close();
  await atLength(() => api("leveret", "GET", parameter));
  await api("rabbitmq", "DELETE", parameter);
  await untilArrives(fresh, "direct");
  run.child.kill();
  expect((await run.ended).code).toBe(0);
  await api("leveret", "DELETE", `vhosts/${vhost}`);
});

test("a shovel that reads RabbitMQ's own exchange is copied at once, for the publishers that switch", async () => {
  await newVhost("own");
  const uri = amqpUrl("rabbitmq", "own");
  const value = { "src-uri": uri, "src-exchange": "amq.fanout", "dest-uri": uri, "dest-queue": "copies" };
  await api("rabbitmq", "PUT", "parameters/shovel/own/own", { value });
  await untilListed("own");
  expect((await migrate(["--vhost", "own", "--yes"]).ended).code).toBe(0);
  await api("leveret", "DELETE", "parameters/shovel/own/own");
});

test("federation is not copied to a Leveret that has RabbitMQ's name", async () => {
  const old = await newVhost("twins");
  await old.channel.assertExchange("news", "fanout");
  const value = { uri: amqpUrl("leveret", "%2F") };
  await api("rabbitmq", "PUT", "parameters/federation-upstream/twins/far", { value });
  const definition = { "federation-upstream-set": "all" };
  await api("rabbitmq", "PUT", "policies/twins/news", { pattern: "^news$", definition });
  const own = await api("leveret", "GET", "cluster-name");
  await api("leveret", "PUT", "cluster-name", await api("rabbitmq", "GET", "cluster-name"));
  const { code, output } = await migrate(["--vhost", "twins", "--yes"]).ended;
  await api("leveret", "PUT", "cluster-name", own);
  await api("rabbitmq", "DELETE", "vhosts/twins");
  expect({ code, output }).toMatchObject({ code: 1, output: expect.stringContaining("another cluster_name") });
  await expect(api("leveret", "GET", "vhosts/twins")).rejects.toThrow("404");
});

test("wrong addresses and logins are named before anything changes", async () => {
  for (const [words, problem] of [
    [["--from-amqp", amqpUrl("leveret", "")], /another broker answers there: Leveret.*--from-amqp/],
    [["--url", httpUrl("rabbitmq")], /--url must be Leveret's address/],
    [["--from", httpUrl("leveret")], /both the Leveret/],
    [
      ["--from", httpUrl("rabbitmq").replace("//", "//guest:hunter2@")],
      /RabbitMQ: the broker refused user 'guest'.*--from-user/,
    ],
    [["--vhost", "absent"], /no vhost 'absent'/],
  ]) {
    const { code, output } = await migrate([...words, "--yes"]).ended;
    expect(code).not.toBe(0);
    expect(output).toMatch(problem);
    expect(output).not.toMatch(/hunter2|copied/);
  }
});

test("the way back: RabbitMQ takes Leveret's export, and a shovel fetches the messages", async () => {
  await api("leveret", "PUT", "vhosts/back");
  const here = await connect("leveret", "back");
  await here.declare("orders", { "x-queue-type": "quorum" });
  await fill(here, "orders", numbers(50));
  const old = await newVhost("back");
  await api("rabbitmq", "POST", "definitions/back", await api("leveret", "GET", "definitions/back"));
  const ends = {
    "src-uri": amqpUrl("leveret", "back"),
    "src-queue": "orders",
    "dest-uri": "amqp:///back",
    "dest-queue": "orders",
  };
  await api("rabbitmq", "PUT", "parameters/shovel/back/orders", { value: ends });
  await atLength(async () => expect(await depth(old, "orders")).toBe(50));
  expect(await old.drain("orders")).toEqual(numbers(50));
});
