import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { startBroker } from "../../../src/index.ts";
import { Api } from "../../../src/cli/admin/api.ts";
import { BRIDGE_ACTIONS } from "../../../src/cli/admin/bridge-actions.ts";
import { ClientConnection } from "../../../src/protocols/amqp091-client/connection.ts";
import { Content } from "../../../src/protocols/amqp091/content.ts";
import { encodeTable } from "../../../src/protocols/amqp091/field-table.ts";
import { encodeProperties } from "../../../src/protocols/amqp091/properties.ts";
import { createAuthority } from "../../support/authority.ts";
import { addShovel, collect, define, numbers, shovelStatus, withoutRepeats } from "../../support/bridges.ts";
import { eventually, text } from "../../support/client.ts";
import { scratchFolder } from "../../support/data-folder.ts";
import { apiAt, connect, scrape } from "../../support/http.ts";
import { FaultyProxy } from "../../support/proxy.ts";
import { sharedBroker } from "./fixture.ts";

const near = sharedBroker();
const far = sharedBroker();

const expectStatus = (name, status) =>
  eventually(async () => expect(await shovelStatus(near.api, name)).toMatchObject(status));

const heldQueues = async (name) =>
  (await near.api("GET queues")).body.filter((queue) => queue.name.startsWith(`held: ${name} `));

async function proxyToFar() {
  const proxy = await FaultyProxy.open(far.broker.amqpPort);
  onTestFinished(() => proxy.close());
  return { proxy, uri: `amqp://guest:guest@${proxy.address}` };
}

describe.each([
  ["in", far, near],
  ["out", near, far],
  ["within", near, near],
  ["outside", far, far],
])("moving messages %s", (direction, from, to) => {
  const uriOf = (side) => (side === near ? "amqp://" : far.uri);
  const ends = (name) => ({
    "src-uri": uriOf(from),
    "src-queue": `${name}.from`,
    "dest-uri": uriOf(to),
    "dest-queue": `${name}.to`,
  });

  test("a backlog arrives once and in order, though its target keeps filling up", async () => {
    const name = `full-${direction}`;
    await from.client.send(await from.client.declare(`${name}.from`), numbers(120), { persistent: true });
    await to.client.declare(`${name}.to`, { "x-max-length": 20, "x-overflow": "reject-publish" });
    await addShovel(near.api, name, ends(name));
    await expectStatus(name, { state: "blocked", forwarded: 20, reason: expect.stringContaining("full") });
    const { bodies } = await collect(to.client, `${name}.to`, { prefetch: 7 });
    await expectStatus(name, { state: "running", forwarded: 120, pending: 0 });
    await eventually(() => expect(bodies).toEqual(numbers(120)));
    await eventually(async () => expect(await from.depth(`${name}.from`)).toBe(0));
  });

  test("an unroutable message is held and reported, and none overtakes it", async () => {
    const name = `lost-${direction}`;
    await from.client.declareBound(`${name}.from`, "amq.topic", `${name}.*`);
    await to.client.declareBound(`${name}.to`, "amq.direct", `${name}.good`);
    await Promise.all(
      numbers(40).map((body) => from.client.publish("amq.topic", `${name}.${body === "20" ? "bad" : "good"}`, body)),
    );
    await addShovel(near.api, name, { ...ends(name), "dest-queue": undefined, "dest-exchange": "amq.direct" });
    await expectStatus(name, {
      state: "blocked",
      forwarded: 20,
      reason: expect.stringMatching(/\.bad' is held: no queue/),
    });
    await to.client.channel.bindQueue(`${name}.to`, "amq.direct", `${name}.bad`);
    const { bodies } = await collect(to.client, `${name}.to`);
    await eventually(() => expect(bodies).toEqual(numbers(40)));
  });

  test.each([
    ["queue-length", 30],
    [12, 12],
    [0, 0],
  ])("with delete-after %s it moves %i messages, and deletes itself", async (limit, count) => {
    const name = `limit-${limit}-${direction}`;
    await from.client.send(await from.client.declare(`${name}.from`), numbers(30));
    await addShovel(near.api, name, { ...ends(name), "delete-after": limit, "src-prefetch-count": 5 });
    await eventually(async () => expect((await near.api(`GET parameters/shovel/%2F/${name}`)).status).toBe(404));
    expect([await from.depth(`${name}.from`), await to.depth(`${name}.to`)]).toEqual([30 - count, count]);
  });
});

test("properties pass as bytes, whatever the types of their headers", async () => {
  const headers = encodeTable(
    [..."bBsuIif"].map((tag) => [tag, { tag, data: Buffer.alloc({ b: 1, B: 1, s: 2, u: 2 }[tag] ?? 4, 0xfe) }]),
  );
  const properties = encodeProperties({ headers, userId: "guest", timestamp: 7, priority: 3, appId: "é" });
  const [source, target] = await Promise.all(
    [far, near].map(async ({ uri }) => {
      const connection = await new ClientConnection(uri, { name: "test" }).open();
      onTestFinished(() => connection.destroy());
      return connection.openChannel();
    }),
  );
  const content = new Content();
  content.setRoute("", await far.client.declare("bytes"));
  content.setProperties(properties);
  source.publish(content);
  await addShovel(near.api, "bytes", { "src-uri": far.uri, "src-queue": "bytes", "dest-queue": "bytes" });
  await expectStatus("bytes", { forwarded: 1 });
  const { properties: block, propertiesStart, propertiesLength } = await target.get("bytes");
  expect(block.bytes.subarray(propertiesStart, propertiesStart + propertiesLength)).toEqual(properties);
});

test("it sets properties and adds headers, which hold no password", async () => {
  await far.client.send(await far.client.declare("stamped"), ["x"], { headers: { "x-shovelled": "forged", mine: 1 } });
  await addShovel(near.api, "stamped", {
    "src-uri": far.uri,
    "src-queue": "stamped",
    "dest-queue": "stamped",
    "dest-add-forward-headers": true,
    "dest-add-timestamp-header": true,
    "dest-publish-properties": { delivery_mode: 2, app_id: "mover" },
  });
  await expectStatus("stamped", {
    forwarded: 1,
    src_queue: "stamped",
    dest_protocol: "amqp091",
    remaining: "unlimited",
  });
  const { properties } = await near.client.take("stamped");
  expect(properties).toMatchObject({ deliveryMode: 2, appId: "mover" });
  expect(properties.headers).toEqual({
    mine: 1,
    "x-shovelled-timestamp": expect.closeTo(Date.now() / 1000, -2),
    "x-shovelled": [
      {
        "shovelled-by": expect.any(String),
        "shovel-type": "dynamic",
        "shovel-name": "stamped",
        "shovel-vhost": "/",
        "src-uri": `amqp://127.0.0.1:${far.broker.amqpPort}`,
        "dest-uri": "amqp://",
        "src-queue": "stamped",
        "dest-queue": "stamped",
      },
    ],
  });
});

test("a full queue beside others causes no repeats in them, and no dead letters", async () => {
  await near.client.declareBound("wide.dead", "amq.direct", "wide.dead");
  await near.client.channel.assertExchange("wide", "fanout");
  await near.client.declareBound("wide.roomy", "wide");
  const deadLetters = { "x-dead-letter-exchange": "amq.direct", "x-dead-letter-routing-key": "wide.dead" };
  await near.client.declare("wide.small", { "x-max-length": 3, "x-overflow": "reject-publish-dlx", ...deadLetters });
  await near.client.channel.bindQueue("wide.small", "wide", "");
  await near.client.send(await near.client.declare("wide.from"), numbers(10));
  await addShovel(near.api, "wide", { "src-queue": "wide.from", "dest-exchange": "wide" });
  await expectStatus("wide", { state: "blocked", reason: expect.stringContaining("'wide.small' is full") });
  const { bodies } = await collect(near.client, "wide.small");
  await eventually(() => expect(bodies).toEqual(numbers(10)));
  expect([await near.depth("wide.roomy"), await near.depth("wide.dead")]).toEqual([10, 0]);
});

test("links that are cut again and again lose and reorder nothing", async () => {
  const { proxy, uri } = await proxyToFar();
  await far.client.send(await far.client.declare("cut.from"), numbers(3000), { persistent: true });
  const { bodies } = await collect(far.client, await far.client.declare("cut.to"));
  let passed = 0;
  let cuts = 0;
  proxy.onBytes = (bytes) => {
    if (cuts === 4 || (passed += bytes.length) < 60_000) return;
    [passed, cuts] = [0, cuts + 1];
    setImmediate(() => [proxy.cut(), proxy.pass()]);
  };
  await addShovel(near.api, "cut", {
    "src-uri": uri,
    "src-queue": "cut.from",
    "dest-uri": uri,
    "dest-queue": "cut.to",
    "src-prefetch-count": 100,
  });
  await eventually(() => expect(withoutRepeats(bodies)).toEqual(numbers(3000)));
  expect(cuts).toBe(4);
});

test("after a silent failure it waits until the source has given up its old consumer", async () => {
  const { proxy, uri } = await proxyToFar();
  await far.client.declare("silent");
  await addShovel(near.api, "silent", {
    "src-uri": `${uri}?heartbeat=1`,
    "src-queue": "silent",
    "dest-queue": "silent",
    "src-prefetch-count": 5,
  });
  await expectStatus("silent", { state: "running" });
  const { bodies } = await collect(near.client, "silent");
  // The far broker sees no close on the old connection, while new ones get through.
  proxy.drop(undefined, "Shovel silent");
  await far.client.send("silent", numbers(20));
  await expectStatus("silent", { state: "terminated", reason: expect.stringContaining("silent for 2 s") });
  proxy.pass();
  await eventually(() => expect(bodies).toEqual(numbers(20)));
});

test("a destination that keeps failing does not use up a message's delivery limit", async () => {
  await near.client.declare("limited", { "x-queue-type": "quorum", "x-delivery-limit": 1 });
  await near.client.send("limited", ["only"]);
  const opened = async () => (await far.api("GET overview")).body.churn_rates.connection_created;
  const before = await opened();
  await addShovel(near.api, "limited", { "src-queue": "limited", "dest-uri": far.uri, "dest-exchange": "late" });
  await expectStatus("limited", { reason: expect.stringContaining("no exchange 'late'") });
  await eventually(async () => expect(await opened()).toBeGreaterThan(before + 3));
  await far.client.channel.assertExchange("late", "fanout");
  await far.client.declareBound("limited", "late");
  expect(text(await far.client.take("limited"))).toBe("only");
});

test.each([
  ["amqp091", { "src-queue": "counted-amqp091" }],
  ["amqp10", { "src-address": "/queues/counted-amqp10" }],
])("restarts of a blocked shovel lose nothing to the delivery limit of an %s source", async (protocol, source) => {
  const name = `counted-${protocol}`;
  await far.client.declare(name, { "x-queue-type": "quorum", "x-delivery-limit": 1 });
  await far.client.send(name, numbers(30));
  await near.client.declare(name, { "x-max-length": 5, "x-overflow": "reject-publish" });
  const value = { ...source, "src-protocol": protocol, "src-uri": far.uri, "dest-add-forward-headers": true };
  await addShovel(near.api, name, { ...value, "dest-exchange": "amq.headers" });
  for (let count = 0; count < 4; count++) {
    await expectStatus(name, { state: "blocked", pending: 30 });
    await near.api(`DELETE shovels/vhost/%2F/${name}/restart`);
  }
  await expectStatus(name, { state: "blocked", pending: 30 });
  expect(await far.depth(name), "the source has dropped them").toBe(0);

  await far.client.send(name, numbers(5, 30));
  await addShovel(near.api, name, { ...value, "dest-queue": name });
  const { bodies, messages } = await collect(near.client, name);
  await eventually(() => expect(bodies).toEqual(numbers(35)));
  expect(messages[0].properties.headers["x-shovelled"]).toMatchObject([{ "dest-queue": name }]);
  await eventually(async () => expect(await heldQueues(name)).toEqual([]));
});

test("copies of held messages go as the messages pass", async () => {
  await far.client.declare("passing", { "x-queue-type": "quorum" });
  await far.client.send("passing", numbers(40));
  const channel = await far.client.openChannel();
  for (let count = 0; count < 40; count++) await channel.get("passing");
  await channel.close();
  await near.client.declare("passing", { "x-max-length": 1, "x-overflow": "reject-publish" });
  const ends = { "src-uri": far.uri, "src-queue": "passing", "dest-queue": "passing", "src-prefetch-count": 10 };
  await addShovel(near.api, "passing", ends);
  const copies = async () => (await heldQueues("passing"))[0]?.messages;
  const taken = [];
  for (const stop of [0, 8, 16, 24]) {
    while (taken.length < stop) taken.push(text(await near.client.take("passing")));
    await expectStatus("passing", { forwarded: stop + 1, pending: 10 });
    await eventually(async () => expect(await copies()).toBeGreaterThanOrEqual(10));
  }
  await eventually(async () => expect(await copies()).toBeLessThan(30));
  const { bodies } = await collect(near.client, "passing");
  await eventually(() => expect([...taken, ...bodies]).toEqual(numbers(40)));
  await eventually(async () => expect(await copies()).toBeUndefined());
});

test("an exchange is read through a queue that outlasts the link, and goes with the shovel", async () => {
  const { proxy, uri } = await proxyToFar();
  await addShovel(near.api, "tap", {
    "src-uri": uri,
    "src-exchange": "amq.topic",
    "src-exchange-key": "tap.#",
    "dest-queue": "tap",
  });
  await expectStatus("tap", { state: "running", src_exchange_key: "tap.#" });
  proxy.cut();
  await expectStatus("tap", { state: "terminated" });
  await far.client.publish("amq.topic", "tap.1", "meanwhile");
  proxy.pass();
  expect(text(await near.client.take("tap"))).toBe("meanwhile");
  const ownQueues = async () => (await far.api("GET queues")).body.filter(({ name }) => name.startsWith("shovel: tap"));
  expect(await ownQueues()).toHaveLength(1);
  await near.api("DELETE shovels/vhost/%2F/tap");
  await eventually(async () => expect(await ownQueues()).toEqual([]));
});

test("a shovel that is given another key leaves its backlog, and no empty queue", async () => {
  const withKey = async (key) => {
    const source = { "src-uri": far.uri, "src-exchange": "amq.topic", "src-exchange-key": key };
    await addShovel(near.api, "rekeyed", { ...source, "dest-exchange": "amq.direct" });
    await expectStatus("rekeyed", { state: "running", src_exchange_key: key });
  };
  await withKey("rekeyed.old");
  await far.client.publish("amq.topic", "rekeyed.old", "backlog");
  await expectStatus("rekeyed", { state: "blocked" });
  for (const key of ["rekeyed.empty", "rekeyed.new"]) await withKey(key);
  await far.client.publish("amq.topic", "rekeyed.old", "unwanted");
  const queues = (await far.api("GET queues")).body.filter(({ name }) => name.startsWith("shovel: rekeyed"));
  expect(queues).toHaveLength(2);
  expect(await far.client.drain(queues.find(({ consumers }) => consumers === 0).name)).toEqual(["backlog"]);
});

test("large messages wait at the source while the destination is blocked", async () => {
  await far.client.send(await far.client.declare("large"), Array(40).fill(Buffer.alloc(2 ** 20)));
  await near.client.declare("large", { "x-max-length": 0, "x-overflow": "reject-publish" });
  await addShovel(near.api, "large", { "src-uri": far.uri, "src-queue": "large", "dest-queue": "large" });
  await expectStatus("large", { state: "blocked", pending: 16 });
  await near.client.channel.deleteQueue("large");
  await near.client.declare("large");
  await expectStatus("large", { state: "running", forwarded: 40 });
  expect(await near.depth("large")).toBe(40);
});

test("one that cannot connect is listed with its reason, without its password, and tries its other URIs", async () => {
  const wrong = far.uri.replace(":guest@", ":hunter2@");
  await addShovel(near.api, "refused", {
    "src-uri": wrong,
    "src-queue": "a",
    "dest-queue": "b",
    "reconnect-delay": 60,
  });
  await expectStatus("refused", { state: "terminated", reason: expect.stringContaining('login refused for "guest"') });
  const malformed = await near.api("PUT parameters/shovel/%2F/bad", {
    value: { "src-uri": "amqp://me:hunter2/@x", "dest-uri": { a: "hunter2" } },
  });
  expect(malformed).toMatchObject({ status: 400, body: { reason: expect.stringMatching(/'src-uri'.*'dest-uri'/) } });
  expect([(await near.api("GET shovels")).text, malformed.text, ...near.logs].join()).not.toContain("hunter2");

  const { proxy, uri } = await proxyToFar();
  proxy.cut();
  await addShovel(near.api, "refused", {
    "src-uri": [uri, uri, far.uri],
    "src-queue": "a",
    "dest-queue": "b",
    "reconnect-delay": 60,
  });
  await expectStatus("refused", { state: "running", src_uri: `amqp://127.0.0.1:${far.broker.amqpPort}` });
});

test.each([
  ["on-confirm", 3],
  ["on-publish", 2],
  ["no-ack", 2],
])("under %s, of three messages that it cannot route, %i are left at the source", async (mode, left) => {
  await far.client.send(await far.client.declare(mode), numbers(3));
  const ends = { "src-uri": far.uri, "src-queue": mode, "dest-exchange": "amq.direct" };
  await addShovel(near.api, mode, { ...ends, "ack-mode": mode });
  await expectStatus(mode, { state: "blocked" });
  await addShovel(near.api, mode, { ...ends, "src-queue": "idle", "src-delete-after-duration": 0 });
  await eventually(async () => expect((await near.api("GET shovels")).body).toEqual([]));
  await eventually(async () => expect(await far.client.channel.checkQueue(mode)).toMatchObject({ messageCount: left }));
});

test("one that waits for a silent host is deleted at once", async () => {
  const { proxy, uri } = await proxyToFar();
  proxy.drop();
  await addShovel(near.api, "hanging", {
    "src-uri": `${uri}?connection_timeout=600000`,
    "src-queue": "a",
    "dest-queue": "b",
  });
  await expectStatus("hanging", { state: "starting" });
  expect((await near.api("DELETE shovels/vhost/%2F/hanging")).status).toBe(204);
  expect((await near.api("GET shovels")).body).toEqual([]);
});

test("over TLS it checks the server, logs in by certificate, and runs again after a restart", async () => {
  const folder = await scratchFolder();
  const { ca, issue } = createAuthority(folder);
  const [server, own] = [issue("server"), issue("guest")];
  await writeFile(join(folder, "ca.pem"), ca);
  const secure = await startBroker({
    tls: { key: server.key, cert: server.cert, ca, requestCert: true, loginFrom: "common_name" },
    authMechanisms: ["EXTERNAL", "PLAIN"],
  });
  onTestFinished(() => secure.close());
  const dataDir = join(folder, "data");
  let broker = await startBroker({ dataDir, httpPort: 0 });
  onTestFinished(() => broker.close());
  const uri = `amqps://127.0.0.1:${secure.amqpsPort}?auth_mechanism=external&certfile=${own.certFile}&keyfile=${own.keyFile}`;
  const ends = { "src-queue": "secure", "dest-queue": "secure" };
  await addShovel(apiAt(broker.httpUrl), "doubting", { ...ends, "src-uri": uri });
  await addShovel(apiAt(broker.httpUrl), "trusting", { ...ends, "src-uri": `${uri}&cacertfile=${folder}/ca.pem` });
  await broker.close();
  broker = await startBroker({ dataDir, httpPort: 0 });
  await eventually(async () =>
    expect((await apiAt(broker.httpUrl)("GET shovels")).body).toMatchObject([
      { state: "terminated", reason: expect.stringContaining("certificate") },
      { state: "running" },
    ]),
  );
  await (await connect(secure.amqpUrl)).send("secure", ["sealed"]);
  expect(text(await (await connect(broker.amqpUrl)).take("secure"))).toBe("sealed");
});

test("setting a bridge needs the rights that it will use", async () => {
  await define(near.api, "vhosts/closed", {});
  await define(near.api, "users/maker", { password: "maker", tags: "policymaker" });
  await near.api("PUT permissions/%2F/maker", { configure: "^mine", write: "^(mine|amq\\.default)", read: "^mine" });
  const maker = apiAt(near.broker.httpUrl, "maker:maker");
  const allowed = { "src-uri": "amqp://", "src-queue": "mine.a", "dest-uri": "amqp://", "dest-queue": "mine.b" };
  for (const change of [
    { "src-queue": "theirs" },
    { "dest-queue": "theirs" },
    { "src-uri": ["amqp://", "amqp:///closed"] },
    { "src-uri": "amqp://127.0.0.1:1/closed", "src-protocol": "local" },
    { "src-queue": undefined, "src-exchange": "amq.topic" },
    { "dest-queue": undefined, "dest-exchange": "amq.topic" },
    { "dest-queue": undefined },
    { "dest-queue-args": { "x-dead-letter-exchange": "amq.topic" } },
    { "src-uri": near.uri },
    { "src-uri": `${far.uri}?keyfile=own.key` },
  ]) {
    const { status } = await maker("PUT parameters/shovel/%2F/theirs", { value: { ...allowed, ...change } });
    expect({ change, status }).toEqual({ change, status: 401 });
  }
  const local = { uri: "amqp://" };
  expect((await maker("PUT parameters/federation-upstream/%2F/all", { value: local })).status).toBe(401);
  const set = [{ upstream: "any", ...local }];
  expect((await maker("PUT parameters/federation-upstream-set/%2F/some", { value: set })).status).toBe(401);
  const remote = { value: { uri: far.uri } };
  expect((await maker("PUT parameters/federation-upstream/%2F/far", remote)).status).toBe(401);
  await near.api("PUT permissions/%2F/maker", { configure: "^mine", write: ".*", read: "^mine" });
  await define(maker, "parameters/federation-upstream/%2F/far", remote);
  await addShovel(maker, "mine", allowed);
  await expectStatus("mine", { state: "running" });
  expect((await near.api("GET consumers")).body).toMatchObject([
    { channel_details: { connection_name: "Shovel mine" } },
  ]);
});

test("the commands add, list, restart and delete", async () => {
  const api = new Api(near.broker.httpUrl, "guest", "guest");
  const leveret = async (command, words = [], flags = {}) =>
    (await BRIDGE_ACTIONS[command]({ api, flags, vhost: "/" }, ...words))?.text;
  await near.client.send(await near.client.declare("404"), ["x"]);
  await leveret("shovels add", ["typed", "src-queue=404", `dest-uri=${far.uri}`, "dest-queue=typed"]);
  await eventually(async () =>
    expect(await leveret("shovels list")).toMatch(/typed +running +\S+ +amqp:\/\/127\S+ +1 /),
  );
  await leveret("shovels restart", ["typed"]);
  await expectStatus("typed", { state: "running", forwarded: 0 });
  await leveret("shovels delete", ["typed"]);
  expect(await leveret("shovels list")).not.toContain("typed");

  await leveret("federation add", ["far", `uri=${far.uri}`]);
  await define(near.api, "policies/%2F/typed", { pattern: "^404$", definition: { "federation-upstream": "far" } });
  await eventually(async () => expect(await leveret("federation list")).toMatch(/far +queue +404 +running/));
  expect(await leveret("federation list", [], { upstreams: true })).toMatch(/far +amqp:\/\/127/);
  await leveret("federation restart", ["far"]);
  await leveret("federation delete", ["far"]);
  await expect(leveret("federation restart", ["far"])).rejects.toThrow("no link");
});

test("metrics tell a shovel that runs from one that is blocked", async () => {
  await near.client.send(await near.client.declare("measured"), numbers(3));
  await near.client.declare("measured.to", { "x-max-length": 2, "x-overflow": "reject-publish" });
  await addShovel(near.api, "measured", { "src-queue": "measured", "dest-queue": "measured.to" });
  const expectValues = (values) =>
    eventually(async () => {
      const series = Object.entries(await scrape(near.broker.metricsUrl!, "/metrics"));
      const own = series.filter(([name]) => /^leveret_bridge_.*kind="shovel",name="measured"/.test(name));
      expect(Object.fromEntries(own.map(([name, value]) => [/bridge_(\w+)/.exec(name)![1], value]))).toEqual(values);
    });
  await expectValues({ running: 0, messages_forwarded_total: 2, messages_pending: 1 });
  await near.client.channel.purgeQueue("measured.to");
  await expectValues({ running: 1, messages_forwarded_total: 3, messages_pending: 0 });
});
